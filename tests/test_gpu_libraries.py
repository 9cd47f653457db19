"""cuBLASLt and hipBLASLt serve products, and the GPUs' instructions lose no bits."""

import contextlib
import ctypes
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import (
    assert_like_xla,
    assert_same,
    driver_library,
    on_xla,
    sample,
    temporaries,
    typical,
)

SIMULATOR = os.environ.get("FERRULE_SIMULATOR")
LIBRARIES = os.environ.get("FERRULE_SIMULATOR_LIBRARIES")
IS_PRESENT = LIBRARIES in (None, "present")
BF16 = jnp.bfloat16
pytestmark = pytest.mark.usefixtures("x64")


def tolerance(dtype):
    return 1e-11 if np.finfo(dtype).bits == 64 else 2e-4


def assert_sums_like_xla(function, *arguments, tolerance):
    """Each element of a product is a sum that may cancel."""
    assert_like_xla(function, *arguments, tolerance=tolerance, scale=typical)


@pytest.fixture
def multiplies(served_by):
    """Requires that the code within compiles so many library products whose text matches `call`."""

    @contextlib.contextmanager
    def within(call="", times=None):
        with (
            served_by("cuBLASLt", "hipBLASLt"),
            served_by("cublasLtMatmul", "hipblasLtMatmul", call=call, times=times)
            if IS_PRESENT
            else contextlib.nullcontext(),
        ):
            yield

    return within


@pytest.fixture
def stand_in(platform):
    """The simulator, for the tests that make its libraries misbehave."""
    if not (SIMULATOR and IS_PRESENT):
        pytest.skip("needs the stand-in for a vendor's library")
    return driver_library(platform)


def chip():
    """NVIDIA's compute capability, as a number, or the name of AMD's architecture."""
    device = jax.devices()[0]
    return (
        float(device.compute_capability)
        if hasattr(device, "compute_capability")
        else device.architecture.split(":")[0]
    )


def whole(*shape, dtype, seed=0):
    """Whole numbers that every type holds, and whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-7, 8, shape).astype(dtype)


def exactly(subscripts, a, b, dtype):
    """The product of whole numbers, rounded once."""
    return np.einsum(subscripts, a.astype(np.int64), b.astype(np.int64)).astype(dtype)


PRODUCTS = {
    "ij,jk->ik": [(37, 45), (45, 51)],
    "ji,jk->ik": [(45, 37), (45, 51)],
    "ij,kj->ki": [(37, 45), (51, 45)],
    "bij,bjk->bik": [(3, 37, 21), (3, 21, 19)],
    "bihd,bjhd->bhij": [(2, 17, 3, 21), (2, 19, 3, 21)],
    "bhij,bjhd->bihd": [(2, 3, 17, 19), (2, 19, 3, 21)],
}


@pytest.mark.parametrize(
    ("subscripts", "dtype"),
    [(subscripts, np.float32) for subscripts in PRODUCTS]
    + [("bij,bjk->bik", dtype) for dtype in (BF16, np.float16, np.float64, np.complex64)],
)
def test_products_are_one_call_each(multiplies, subscripts, dtype):
    result = jnp.promote_types(dtype, np.float32)
    operands = [sample(*shape, dtype=dtype) for shape in PRODUCTS[subscripts]]
    product = lambda a, b: jnp.einsum(subscripts, a, b, preferred_element_type=result)
    with multiplies(times=4 if dtype == np.complex64 else 1):
        assert_sums_like_xla(product, *operands, tolerance=tolerance(result))


@pytest.mark.parametrize(("dtype", "name"), [(BF16, "bf16"), (np.float16, "f16")])
def test_16_bit_products_are_written_directly_and_rounded_once(multiplies, dtype, name):
    def products(a, b, q, k):
        rounded_later = jnp.matmul(b.T, a.T, preferred_element_type=np.float32).T.astype(dtype)
        return a @ b, rounded_later, jnp.einsum("bihd,bjhd->bhij", q, k)

    # The sums pass 2,048, from where neither type holds every whole number.
    a, b = abs(whole(20, 400, dtype=dtype)), abs(whole(400, 24, dtype=dtype))
    q, k = whole(2, 17, 3, 24, dtype=dtype), whole(2, 19, 3, 24, dtype=dtype)
    with multiplies(f"product of {name} .* to {name}", times=3):
        got = jax.jit(products)(a, b, q, k)
    assert_same(got, [*[exactly("ij,jk", a, b, dtype)] * 2, exactly("bihd,bjhd->bhij", q, k, dtype)])


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(37, 45, 51), (37, 48, 56), (24, 520, 136)])
@pytest.mark.parametrize("words", ["a bias", "an array"])
def test_a_bias_or_a_residual_is_added_with_one_rounding(multiplies, dtype, rows, depth, columns, words):
    x, weights = whole(3, rows, depth, dtype=dtype), whole(depth, columns, dtype=dtype)
    addend = sample(*([] if words == "a bias" else [3, rows]), columns, dtype=dtype)
    x[0, 0], addend.flat[:3] = 0, [np.nan, -0.0, np.inf]
    dense = lambda x, w, addend: (jnp.matmul(x, w, preferred_element_type=np.float32) + addend).astype(dtype)
    would_round_twice = words == "a bias" and dtype != np.float32 and columns % 8
    with multiplies("product of" if would_round_twice else f"plus {words}", times=1):
        got = jax.jit(dense)(x, weights, addend)
    assert_same(got, (exactly("bij,jk", x, weights, np.float32) + addend.astype(np.float32)).astype(dtype))


def test_a_product_in_16_bits_is_rounded_before_its_bias(multiplies):
    x, weights, bias = abs(whole(40, 45, dtype=BF16)), abs(whole(45, 51, dtype=BF16)), np.full(51, -600, BF16)
    with multiplies(r"\] rounded to bf16", times=1):
        got = jax.jit(lambda x, weights, bias: x @ weights + bias)(x, weights, bias)
    assert_same(got, exactly("ij,jk", x, weights, BF16) + bias)


def test_sums_that_a_product_may_or_may_not_make_with_its_bias(multiplies):
    def layers(x, square, biases):
        bias = biases[1]
        batched = bias + jnp.einsum("bij,bjk->bik", x, jnp.stack([square] * 3))
        late = batched @ square + batched[0].sum(0)
        by_column = square @ square + bias[:, None]
        outside = square.T @ square
        looped = lax.scan(lambda total, bias: (total * 0.5 + (outside + bias), None), square, biases)[0]
        stacked = lax.scan(lambda y, bias: (jnp.tanh(y @ square + bias), y), x[0], biases)
        carried = lax.scan(lambda total, rows: (total + rows @ square, None), x[0], x)[0]
        chained = x[2] @ square + x[0] @ square.T + x[2] @ square.T
        constant = square @ square.T + 2, x[1] @ square + np.float32(range(45))
        return late, by_column, looped, stacked, carried, chained, constant

    with multiplies("plus an array", times=2):
        assert_sums_like_xla(layers, sample(3, 37, 45), sample(45, 45) / 4, sample(3, 45), tolerance=1e-4)


def test_a_product_of_slices_at_odd_addresses(multiplies):
    with multiplies("unaligned"):
        assert_sums_like_xla(lambda a: a[1:40, 1:46] @ a[3:48, 2:], sample(50, 53), tolerance=1e-5)


BYTE_PRODUCTS = [
    ("ij,kj->ik", (40, 32), (48, 32)),
    ("ji,jk->ki", (45, 37), (45, 51)),
    ("bihd,bjhd->bhij", (2, 17, 3, 32), (2, 16, 3, 32)),
]


@pytest.mark.parametrize(("subscripts", "lhs", "rhs"), BYTE_PRODUCTS)
def test_int8_reaches_the_tensor_cores(multiplies, subscripts, lhs, rhs):
    a, b = (np.random.default_rng(shape).integers(-128, 128, shape, np.int8) for shape in (lhs, rhs))
    with multiplies("product of i8 ", times=1):
        got = jnp.einsum(subscripts, a, b, preferred_element_type=np.int32)
    assert_same(got, exactly(subscripts, a, b, np.int32))


def test_unsigned_bytes_are_not_taken_for_signed_ones():
    a, b = sample(37, 45, dtype=np.int8), sample(45, 51, dtype=np.uint8) + np.uint8(200)
    product = jax.jit(lambda a, b: a.astype(np.int32) @ b.astype(np.int32))
    assert_same(product(a, b), exactly("ij,jk", a, b, np.int32))


@pytest.mark.parametrize(
    ("case", "formats", "result", "precision"),
    [
        (0, ("e4m3", "e4m3"), BF16, "default"),
        (1, ("e5m2", "e4m3"), np.float32, "default"),
        (2, ("e4m3", "e5m2"), np.float16, "default"),
        (0, ("e5m2", "e5m2"), BF16, "default"),
        (0, ("e4m3", "e4m3"), BF16, "highest"),
    ],
)
def test_fp8_reaches_the_tensor_cores_that_take_it(multiplies, platform, case, formats, result, precision):
    if platform == "ferrule_cuda":
        is_amds, is_taken = False, chip() >= 8.9 and "e4m3" in formats
    else:
        is_amds, is_taken = chip().startswith("gfx94"), chip().startswith(("gfx94", "gfx95", "gfx12"))
    names = {"e4m3": "e4m3fnuz" if is_amds else "e4m3fn", "e5m2": "e5m2fnuz" if is_amds else "e5m2"}
    subscripts, *shapes = BYTE_PRODUCTS[case]
    a, b = (
        whole(*shape, dtype=getattr(jnp, f"float8_{names[it]}"))
        for shape, it in zip(shapes, formats, strict=True)
    )
    (i, j), output = subscripts.split("->")[0].split(","), subscripts.split("->")[1]
    pairs = lambda kept: [
        [side.index(it) for it in i if it in j and (it in output) == kept] for side in (i, j)
    ]
    order = [it for it in i if it in j and it in output] + [it for it in i + j if (it in i) != (it in j)]
    with multiplies(
        "product of f8" if is_taken and precision == "default" else "product of (bf16|f16|f32)", times=1
    ):
        got = lax.dot_general(a, b, (pairs(False), pairs(True)), precision, preferred_element_type=result)
    assert_same(got, exactly(f"{i},{j}->{''.join(order)}", a, b, result))


@pytest.mark.parametrize(("precision", "depth"), [("default", 64), ("default", 63), ("highest", 64)])
def test_tf32_does_not_depend_on_the_batch_size(multiplies, platform, precision, depth):
    """Each sum has one term, which TF32 makes 1 whether the tensor cores round or truncate."""
    x, weights = np.full((300, depth), 1 + 2**-12, np.float32), np.eye(depth, 128, dtype=np.float32)
    batches = lambda x, w: [
        jnp.matmul(x[:size], w, precision=precision)[:, :depth] for size in (1, 2, 8, 300)
    ]
    with multiplies(times=2):
        got = jax.jit(batches)(x, weights)
    uses_tf32 = platform == "ferrule_cuda" and chip() >= 8 and (precision, depth) == ("default", 64)
    assert [set(np.unique(batch)) for batch in got] == [{1 if uses_tf32 else 1 + 2**-12}] * 4


def test_a_few_rows_read_int8_weights_as_they_are_stored(platform):
    x, weights = whole(3, 256, dtype=BF16), whole(256, 256, dtype=np.int8)
    product = lambda x, weights: x @ weights.astype(BF16)
    assert_same(jax.jit(product)(x, weights), exactly("ij,jk", x, weights, BF16))
    if platform != "ferrule_cpu":
        assert temporaries(product, x, weights) < weights.size


def test_a_matrix_times_a_vector_is_never_rounded_to_tf32():
    matrix = np.eye(200, dtype=np.float32) * np.float32(1 + 2**-12)
    assert_same(jax.jit(jnp.matmul)(matrix, np.ones(200, np.float32)), matrix.diagonal())


@pytest.mark.parametrize("quirk", ["refusing", "aligned"])
def test_the_library_still_serves_when_it_lacks_an_algorithm(multiplies, stand_in, monkeypatch, quirk):
    monkeypatch.setenv("FERRULE_SIMULATOR_PRODUCTS", quirk)
    a, b = whole(40, 48, dtype=BF16), whole(48, 24, dtype=BF16)
    with multiplies("product of bf16", times=1):
        for _ in range(4):
            assert_same(jnp.matmul(a, b), exactly("ij,jk", a, b, BF16))


TIMED = """
    import hashlib, jax, numpy as np
    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(40, 60), (60, 48)])
    for _ in range(2):
        jax.clear_caches()
        product = jax.jit(lambda x, w: x @ w)
        for _ in range(3):
            y = np.asarray(product(x, w))
            assert abs(y - x.astype(float) @ w).max() < 1e-4
            print(hashlib.sha256(y).hexdigest())
"""


def test_algorithms_are_timed_once_and_remembered(served_by, run_python, tmp_path):
    if not IS_PRESENT:
        pytest.skip("there is no algorithm to time")

    def run(tuning):
        process = run_python(TIMED, FERRULE_GPU_TUNING=tuning, FERRULE_CACHE_DIR=tmp_path, FERRULE_LOG="info")
        (bits,) = set(process.stdout.split())
        return re.findall(r"timing chose way (\d+)", process.stderr), bits

    (small, untimed), (first, bits), again = run("on"), run(" All "), run("all")
    assert (small, len(first), again) == ([], 1, ([], bits))
    if SIMULATOR:
        assert first == ["2"]
        assert bits != untimed
    process = run_python("import jax; jax.devices()", check=False, FERRULE_GPU_TUNING="fast")
    assert "FERRULE_GPU_TUNING" in process.stderr


def test_hipblaslt_is_not_started_while_memory_is_full(stand_in, platform, run_python):
    if platform != "ferrule_rocm":
        pytest.skip("about hipBLASLt")
    script = """
        import ctypes, os, sys, jax, numpy as np
        jax.devices()
        hip = ctypes.CDLL(os.environ["FERRULE_SIMULATOR"])
        free, total, block = (ctypes.c_size_t() for _ in range(3))
        hip.hipMemGetInfo(ctypes.byref(free), ctypes.byref(total))
        assert hip.hipMalloc(ctypes.byref(block), ctypes.c_size_t(free.value - (2 << 20))) == 0
        ones = np.ones((40, 40), np.float32)
        assert (np.asarray(jax.jit(lambda x: x @ x)(ones)) == 40).all()
        print("memory is free", file=sys.stderr, flush=True)
        assert hip.hipFree(block) == 0
        assert (np.asarray(jax.jit(lambda x: x @ x.T)(ones)) == 40).all()
    """
    full, free = run_python(script, FERRULE_LOG="info").stderr.split("memory is free")
    assert ("served by hipBLASLt" in full, "served by hipBLASLt" in free) == (False, True)


def test_a_scatter_keeps_subnormal_sums(platform):
    if platform not in ("ferrule_cuda", "ferrule_rocm"):
        pytest.skip("other devices may flush them everywhere")
    least = np.float32(2.0**-149)
    start, terms = np.float32([least, 0, 2.0**-125, least]), np.zeros((10, 4), np.float32)
    terms[:, 1], terms[0, 2:] = least, [least * 3 - start[2], 1]
    got = jax.jit(lambda x, at, terms: x.at[at].add(terms))(start, np.tile(np.arange(4), 10), terms.ravel())
    assert_same(np.asarray(got).view(np.uint32), np.uint32([1, 10, 3, 0x3F800000]))


def test_an_f16_nan_keeps_its_bits_when_it_is_only_moved(platform):
    if platform == "ferrule_cpu":
        pytest.skip("about the GPUs' conversions")

    def moved(x, choices):
        y = x
        for step in range(6):
            y = jnp.where(choices == step, np.float16(step), y)
        return y, jnp.zeros_like(x).at[choices - 6].set(x)

    bits = np.uint16([0x7C01, 0xFC01, 0x7E55, 0xFFFF, 0x7D00, 0x8000, 0x0001, 0xFC00, 0x3C00, 0x7DFF])
    for got in jax.jit(moved)(bits.view(np.float16), np.arange(6, 16)):
        assert_same(np.asarray(got).view(np.uint16), bits)


def test_products_in_a_graph_follow_their_arrays(multiplies, platform):
    """Each run has other addresses, which a batch's tables and a bias must take up."""

    def layers(x, weights, bias):
        y = x @ weights + bias
        return jnp.maximum(jnp.einsum("bihd,bjhd->bhij", y, x), 0) @ weights[:17, :20]

    def replays():
        name = b"cuGraphLaunch" if platform == "ferrule_cuda" else b"hipGraphLaunch"
        return ctypes.CDLL(SIMULATOR).ferrule_simulator_calls(name) if SIMULATOR else 0

    shapes = (2, 17, 3, 24), (24, 24), (24,)
    runs = [[whole(*shape, dtype=np.float32, seed=seed) for shape in shapes] for seed in range(5)]
    compiled, before = jax.jit(layers), replays()
    with multiplies(times=3):
        results = [compiled(*arguments) for arguments in jax.device_put(runs)]
    assert_same(results, [on_xla(layers, *arguments) for arguments in runs])
    assert not SIMULATOR or replays() > before
