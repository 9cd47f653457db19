"""FFTs, decompositions and solves on a GPU: their residuals, and the routines that serve them."""

import contextlib
import inspect
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax
from jax.experimental.sparse.linalg import spsolve

from support import assert_close, assert_same, sample, typical

LIBRARIES = os.environ.get("FERRULE_SIMULATOR_LIBRARIES", "present")
LETTERS = {np.float32: "S", np.float64: "D", np.complex64: "C", np.complex128: "Z"}

pytestmark = pytest.mark.usefixtures("x64")
every_type = pytest.mark.parametrize("dtype", LETTERS)


@pytest.fixture
def calls(served_by, platform):
    """Requires that the code within is planned as so many calls of a routine, named at NVIDIA and at AMD.

    A name is a pattern, in which `?` is the letter of the type. With `None`, no library may serve anything.
    """

    @contextlib.contextmanager
    def within(dtype, cuda, rocm, times=1):
        name = cuda if platform == "ferrule_cuda" else rocm
        library = name and re.match("(cu|roc)(blas|fft|solver|sparse)", name)[0]
        call = name and f"(?i)with {times} x {name.replace('?', LETTERS[dtype])}$"
        with served_by(library, library, call=call) as served:
            yield
        assert name or not served

    return within


def run(function, *arguments, **options):
    return jax.tree.map(np.asarray, jax.jit(lambda *arrays: function(*arrays, **options))(*arguments))


def wide(array):
    return array.astype(np.result_type(array, np.float64))


def assert_sums(actual, expected, dtype):
    """Each element is a sum that may cancel."""
    widened = [[wide(np.asarray(part)) for part in jax.tree.leaves(side)] for side in (actual, expected)]
    assert_close(*widened, 1e-11 if np.finfo(dtype).bits == 64 else 2e-4, scale=typical)


def adjoint(a):
    return a.swapaxes(-1, -2).conj()


def assert_orthonormal(columns):
    products = adjoint(wide(columns)) @ columns
    assert np.abs(products - np.eye(columns.shape[-1])).max() < 200 * np.finfo(columns.dtype).eps


def positive_definite(*shape, dtype=np.float32):
    a = sample(*shape, dtype=dtype)
    a = a @ adjoint(a)
    return (a + adjoint(a)) / 2 + shape[-1] * np.eye(shape[-1], dtype=dtype)


def with_nan_beyond(matrices, lower):
    """Routines that read one triangle must ignore the other."""
    inside = np.tri(matrices.shape[-1], dtype=bool)
    return np.where(inside if lower else inside.T, matrices, np.nan)


@pytest.mark.parametrize(
    ("kind", "shape", "lengths", "dtype", "function"),
    [
        ("FFT", (3, 15), (15,), np.complex64, "C2C"),
        ("IFFT", (2, 6, 5), (6, 5), np.complex128, "Z2Z"),
        ("RFFT", (3, 4, 5, 7), (4, 5, 7), np.float32, "R2C"),
        ("RFFT", (16,), (16,), np.float64, "D2Z"),
        ("IRFFT", (2, 3, 4, 4), (3, 4, 7), np.complex64, "C2R"),
        ("IRFFT", (2, 5, 4), (5, 6), np.complex128, "Z2D"),
    ],
)
def test_transforms_keep_their_operands(calls, kind, shape, lengths, dtype, function):
    x = sample(*shape, dtype=dtype)
    operand = jnp.asarray(x)
    with calls(dtype, f"cufftExec{function}", "rocfft_execute"):
        result = run(lambda x: lax.fft(x, kind, lengths), operand)
    assert_sums(result, getattr(np.fft, f"{kind.lower()}n")(wide(x), lengths, range(-len(lengths), 0)), dtype)
    assert_same(operand, x)


@every_type
@pytest.mark.parametrize("batch", [(), (3,)])
def test_cholesky(calls, dtype, batch):
    a = positive_definite(*batch, 13, 13, dtype=dtype)
    with calls(dtype, f"cusolverDn?potrf{'Batched' * len(batch)}", "rocsolver_?potrf_strided_batched"):
        factor = run(lax.linalg.cholesky, with_nan_beyond(a, True), symmetrize_input=False)
    assert_sums(factor, np.linalg.cholesky(wide(a)), dtype)


def test_only_a_matrix_with_no_factor_becomes_nan(calls):
    a = np.float32([4 * np.eye(5), -np.eye(5), np.eye(5)])
    a[2, 3, 1] = np.nan
    with calls(np.float32, "cusolverDn?potrfBatched", "rocsolver_?potrf_strided_batched"):
        factor = run(jnp.linalg.cholesky, a)
    assert_same(factor, np.float32([2 * np.eye(5), *np.tril(np.full((2, 5, 5), np.nan))]))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_sixteen_bits_are_rounded_once(calls, dtype):
    a, b = np.tril(sample(2, 5, 5)) + 4 * np.eye(5), sample(2, 5, 3, dtype=dtype)
    a = a.astype(dtype)
    solve = lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True, lower=True)
    with calls(np.float32, "cublas?trsmBatched", "rocblas_?trsm_strided_batched"):
        narrow = run(solve, a, b)
    assert_same(narrow, run(solve, a.astype(np.float32), b.astype(np.float32)).astype(dtype))


@every_type
@pytest.mark.parametrize("batch", [(), (3,)])
def test_triangular_solves(calls, dtype, batch):
    def solve(a, b, c):
        return [
            lax.linalg.triangular_solve(a, b, left_side=True, lower=True),
            lax.linalg.triangular_solve(a, b, left_side=True, transpose_a=True, conjugate_a=True),
            lax.linalg.triangular_solve(a, c, lower=True, transpose_a=True, unit_diagonal=True),
        ]

    a = positive_definite(*batch, 9, 9, dtype=dtype) / 16
    b, c = sample(*batch, 9, 5, dtype=dtype), sample(*batch, 5, 9, dtype=dtype)
    with calls(dtype, f"cublas?trsm{'Batched' if batch else '_v2'}", "rocblas_?trsm_strided_batched"):
        x, y, z = run(solve, a, b, c)
    unit = np.tril(a, -1) + np.eye(9)
    assert_sums([np.tril(a) @ x, adjoint(np.triu(a)) @ y, z @ unit.swapaxes(-1, -2)], [b, b, c], dtype)


@every_type
@pytest.mark.parametrize(
    ("shape", "function", "times"),
    [((2, 9, 13), "cusolverDn?getrf", 2), ((3, 9, 9), "cublas?getrfBatched", 1)],
    ids=["wide", "square"],
)
def test_lu(calls, platform, dtype, shape, function, times):
    a = sample(*shape, dtype=dtype)
    with calls(dtype, function, "rocsolver_?getrf_strided_batched", times if "cuda" in platform else 1):
        factors, pivots, permutation = run(lax.linalg.lu, a)
    product = (np.tril(factors[..., :9], -1) + np.eye(9)) @ np.triu(factors)
    assert_sums(product, np.take_along_axis(a, permutation[..., None], 1), dtype)
    if np.iscomplexobj(a):
        # A pivot is the largest by its modulus in cuBLAS, and by the sum of its parts' sizes in LAPACK.
        assert np.abs(np.tril(factors[..., :9], -1)).max() <= np.sqrt(2)
        assert_same(lax.linalg.lu_pivots_to_permutation(pivots, 9), permutation)
    else:
        assert_same(pivots[0], scipy.linalg.lu_factor(a[0])[1])


def assert_is_qr(q, r, a):
    assert_sums(
        [q, r], np.linalg.qr(wide(a), "complete" if q.shape[-1] == q.shape[-2] else "reduced"), a.dtype
    )


@every_type
def test_qr_of_a_large_matrix(calls, dtype):
    a = sample(300, 14, dtype=dtype)
    with (
        calls(dtype, "cusolverDn?geqrf", "rocsolver_?geqrf_strided_batched"),
        calls(dtype, "cusolverDn?(or|un)gqr", "rocsolver_?(or|un)gqr"),
    ):
        assert_is_qr(*run(jnp.linalg.qr, a), a)


@every_type
@pytest.mark.parametrize("shape", [(5, 9, 4), (5, 4, 9)], ids=["tall", "wide"])
def test_a_batch_of_qrs_is_one_call(served_by, calls, dtype, shape):
    a = sample(*shape, dtype=dtype)
    with served_by(None) as served, calls(dtype, "cublas?geqrfBatched", "rocsolver_?geqrf_strided_batched"):
        assert_is_qr(*run(jnp.linalg.qr, a, mode="complete"), a)
    assert all("geqrf" in call for _, call in served)


@pytest.mark.skipif(not hasattr(lax.linalg, "ormqr"), reason="this JAX has no ormqr")
@every_type
@pytest.mark.parametrize("shape", [(300, 14), (3, 7, 4)], ids=["large", "small"])
def test_reflectors_are_applied_from_either_side(calls, dtype, shape):
    a, c = sample(*shape, dtype=dtype), sample(*shape[:-1], 2, dtype=dtype)
    (reflectors, taus), q = np.linalg.qr(a, "raw"), np.linalg.qr(wide(a), "complete").Q

    def apply(reflectors, taus, c, d):
        ways = [(c, True, False), (c, True, True), (d, False, False), (d, False, True)]
        return [lax.linalg.ormqr(reflectors, taus, x, left=left, transpose=does) for x, left, does in ways]

    names = ("cusolverDn?(or|un)mqr", "rocsolver_?(or|un)mqr") if a.ndim == 2 else (None, None)
    with calls(dtype, *names):
        products = run(apply, reflectors.swapaxes(-1, -2), taus, c, d := adjoint(c))
    assert_sums(products, [q @ c, adjoint(q) @ c, d @ q, d @ adjoint(q)], dtype)


@every_type
def test_tridiagonal_form(calls, platform, dtype):
    a, lower = positive_definite(2, 7, 7, dtype=dtype), np.finfo(dtype).bits == 32
    names = "cusolverDn?(sy|he)trd", "rocsolver_?(sy|he)trd_strided_batched"
    with calls(dtype, *names, times=2 if "cuda" in platform else 1):
        results = run(lax.linalg.tridiagonal, a, lower=lower)
    reduce = scipy.linalg.lapack.zhetrd if np.iscomplexobj(a) else scipy.linalg.lapack.dsytrd
    for entry in range(2):
        assert_sums([part[entry] for part in results], reduce(a[entry], lower=lower)[:4], dtype)


@every_type
@pytest.mark.parametrize(
    ("shape", "lower", "function"),
    [((9, 9), True, "Xsyevd"), ((3, 9, 9), False, "?(sy|he)evjBatched"), ((2, 33, 33), True, "XsyevBatched")],
    ids=["one", "small", "large"],
)
def test_eigh_is_one_call(calls, platform, dtype, shape, lower, function):
    a, times = positive_definite(*shape, dtype=dtype), 1
    if (function, LIBRARIES, platform) == ("XsyevBatched", "declining", "ferrule_cuda"):
        function, times = "Xsyevd", 2
    with calls(dtype, f"cusolverDn{function}", "rocsolver_?(sy|he)evd_strided_batched", times):
        vectors, values = run(lax.linalg.eigh, with_nan_beyond(a, lower), lower=lower, symmetrize_input=False)
    assert_sums([values, a @ vectors], [np.linalg.eigvalsh(wide(a)), vectors * values[..., None, :]], dtype)
    assert_orthonormal(vectors)


@every_type
def test_eig(calls, dtype):
    a = sample(2, 7, 7, dtype=dtype)
    with calls(dtype, None if LIBRARIES == "declining" else "cusolverDnXgeev", None, times=2):
        (values, vectors), alone = run(lambda a: (jnp.linalg.eig(a), jnp.linalg.eigvals(a.mT)), a)
    assert (values.imag != 0).any()
    assert_sums(
        [a @ vectors, np.linalg.norm(vectors, axis=1)], [vectors * values[:, None], np.ones((2, 7))], dtype
    )
    assert_sums(alone.prod(1), np.linalg.det(wide(a)).astype(complex), dtype)


def assert_is_svd(u, values, vh, a):
    rank = values.shape[-1]
    assert_sums(values, np.linalg.svdvals(wide(a)), a.dtype)
    assert_sums(wide(u[..., :rank]) * values[..., None, :] @ vh[..., :rank, :], a, a.dtype)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))


@every_type
@pytest.mark.parametrize(
    ("shape", "function"),
    [((9, 5), "gesvdj"), ((5, 9), "gesvdj"), ((3, 9, 5), "gesvdjBatched"), ((3, 5, 9), "gesvdjBatched")],
    ids=str,
)
def test_svd(calls, dtype, shape, function):
    a = sample(*shape, dtype=dtype)
    forms = lambda a: (jnp.linalg.svd(a), jnp.linalg.svd(a, full_matrices=False), jnp.linalg.svdvals(a))
    with calls(dtype, f"cusolverDn?{function}", "rocsolver_?gesvd_strided_batched"):
        full, thin, alone = run(forms, a)
    assert_is_svd(*full, a)
    assert_is_svd(*thin, a)
    assert_sums(alone, thin.S, dtype)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1025, 3), np.float64), ((2, 1025), np.complex64), ((65, 65), np.float32)], ids=str
)
def test_svd_of_a_large_matrix_is_not_jacobis(calls, shape, dtype):
    a = sample(*shape, dtype=dtype)
    with calls(dtype, "cusolverDn?gesvd", "rocsolver_?gesvd_strided_batched"):
        assert_is_svd(*run(jnp.linalg.svd, a, full_matrices=False), a)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_svd_of_an_ill_conditioned_matrix_is_not_nan(calls, platform, dtype):
    a = sample(2, 33, 4, dtype=dtype)
    a[1, :, 3] = a[1, :, 0]
    with calls(
        dtype, "cusolverDn?gesvdj", "rocsolver_?gesvd_strided_batched", 2 if "cuda" in platform else 1
    ):
        assert_is_svd(*run(jnp.linalg.svd, a), a)


@pytest.mark.parametrize(("dtype", "power"), [(np.float32, 100), (np.complex128, 900)])
def test_iterations_get_no_extreme_matrix(served_by, dtype, power):
    scales = np.array([1, 2.0**power, 2.0**-power, 1, 1], np.finfo(dtype).dtype)[:, None]
    a = positive_definite(6, 6, dtype=dtype) * scales[..., None]
    a[3, 2, 1], a[4, 2, 1] = np.nan, np.inf
    decompose = lambda a: (jnp.linalg.svd(a), jnp.linalg.eigh(a), jnp.linalg.eig(a))
    with served_by("cuSOLVER", "rocSOLVER"):
        (_, singular, _), (real, _), (general, _) = results = run(decompose, a)
    assert all(np.isnan(part[3:]).all() and np.isfinite(part[:3]).all() for part in jax.tree.leaves(results))
    for values in singular, real, general.real:
        assert_sums(np.sort(values[:3] / scales[:3]), np.linalg.eigvalsh(wide(a[[0, 0, 0]])), dtype)


@every_type
@pytest.mark.parametrize("order", [2, 9, 200])
def test_tridiagonal_solves_pivot(calls, dtype, order):
    below, diagonal, above = sample(3, 3, order, dtype=dtype)
    diagonal += 4 * np.sign(diagonal)
    diagonal[:, 0] = below[2, 1] = 0
    # These lie outside the matrix.
    below[:, 0] = above[:, -1] = np.nan
    b = sample(3, order, 2, dtype=dtype)
    with calls(dtype, *(("cusparse?gtsv2", "rocsparse_?gtsv") if order == 200 else (None, None)), times=3):
        x = run(lax.linalg.tridiagonal_solve, below, diagonal, above, b)
    for at in range(2):
        a = np.diag(below[at, 1:], -1) + np.diag(diagonal[at]) + np.diag(above[at, :-1], 1)
        assert_sums(wide(a) @ x[at], b[at], dtype)
    assert np.isnan(x[2]).all()


@pytest.mark.skipif(
    "perturb_singular" not in inspect.signature(lax.linalg.tridiagonal_solve).parameters,
    reason="this JAX does not perturb",
)
def test_a_zero_pivot_may_be_moved_by_a_rounding(calls):
    ones, b = np.ones(2), np.float64([[1], [0]])
    with calls(np.float64, None, None):
        x = run(lax.linalg.tridiagonal_solve, ones, ones, ones, b, perturb_singular=True)
    assert_same(x, np.float64([[2**52 + 1], [-(2**52)]]))


@every_type
def test_sparse_solves_take_entries_in_any_order(calls, dtype):
    starts, columns = np.int32([0, 3, 4, 7, 9]), np.int32([2, 0, 2, 1, 3, 1, 0, 3, 2])
    values, b = sample(9, dtype=dtype), sample(4, dtype=dtype)
    dense = np.zeros((4, 4), dtype)
    np.add.at(dense, (np.repeat(range(4), np.diff(starts)), columns), values)
    solve = jax.jit(lambda *arrays: spsolve(*arrays))
    with calls(dtype, "cusolverSp?csrlsvqr", None):
        assert_sums(wide(dense) @ np.asarray(solve(values, columns, starts, b)), b, dtype)
    with pytest.raises(Exception, match="row 2 of a sparse matrix of order 4 has an entry in column 4"):
        np.asarray(solve(values, columns + 1, starts, b))
    with pytest.raises(Exception, match="row 3 of a sparse matrix runs from entry 7 to 10, of 9"):
        np.asarray(solve(values, columns, starts + np.int32([0, 0, 0, 0, 1]), b))
    for no_answer in (values * 0, starts), (values * np.nan, starts), (values, np.int32([0, 3, 3, 7, 9])):
        assert np.isnan(solve(no_answer[0], columns, no_answer[1], b)).all()


def test_a_long_batch_is_divided_among_calls(calls):
    diagonal = np.arange(1, 2**15 + 3, dtype=np.float64)[:, None, None]
    with calls(np.float64, "cusolverDn?potrfBatched", "rocsolver_?potrf_strided_batched", times=2):
        assert_same(run(lax.linalg.cholesky, diagonal**2, symmetrize_input=False), diagonal)


@pytest.mark.skipif(
    not os.environ.get("FERRULE_SIMULATOR") or LIBRARIES != "present", reason="needs stand-ins"
)
def test_a_lack_of_memory_switches_no_library_off(served_by, run_python, platform):
    script = f"""
        import ctypes, os, sys, jax, numpy as np
        jax.devices()
        gpu = ctypes.CDLL(os.environ["FERRULE_SIMULATOR"])
        if "cuda" in "{platform}":
            gpu.cuDevicePrimaryCtxRetain(ctypes.byref(context := ctypes.c_size_t()), 0)
            gpu.cuCtxPushCurrent_v2(context)
        free, total, block = (ctypes.c_size_t() for _ in range(3))
        gpu.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        assert gpu.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(free.value - (2 << 20))) == 0
        def work():
            both = lambda a: (jax.lax.linalg.cholesky(a), jax.lax.fft(a, "RFFT", (1,)))
            assert np.array_equal(jax.device_get(jax.jit(both)(np.float32([[4]]))), [[[2]], [[4]]])
        work()
        print("memory is free", file=sys.stderr, flush=True)
        assert gpu.cuMemFree_v2(block) == 0
        jax.clear_caches()
        work()
    """
    logs = run_python(script, FERRULE_LOG="info").stderr.split("memory is free")
    assert [set(re.findall("served by (?:cu|roc)([A-Z]+)", log)) for log in logs] == [
        set(),
        {"FFT", "SOLVER"},
    ]
    assert len(re.findall("WARN.*doing without", logs[0])) == 2


def test_only_what_no_library_serves_runs_on_the_host(served_by, run_python):
    script = """
        import jax, jax.numpy as jnp
        from jax.lax import linalg
        def work(a):
            return jnp.fft.rfft(a), jnp.linalg.solve(a, a), linalg.hessenberg(a), linalg.schur(a)
        jax.block_until_ready(jax.jit(work)(jnp.eye(5)))
    """
    log = run_python(script, FERRULE_LOG="info").stderr
    on_host = {"present": [], "declining": ["fft"], "absent": ["fft", "lu", "triangular_solve"]}[LIBRARIES]
    names = re.findall(r"host fallback \d+: \W*(?:\w+\.)?(\w+)", log)
    assert set(names) == {"hessenberg", "schur", *on_host}, log
