"""Every element type: transfers, conversions, arithmetic and data movement."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from support import assert_close, assert_like_numpy, assert_like_xla, assert_same, sample, typical

SMALL_FLOATS = [
    getattr(ml_dtypes, name)
    for name in (
        "float4_e2m1fn",
        "float8_e3m4",
        "float8_e4m3",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e4m3b11fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
    )
]
SMALL_INTEGERS = [ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [ml_dtypes.bfloat16, np.float16, np.float32, np.float64]
COMPLEX = [np.complex64, np.complex128]
ALL = [np.bool_, *SMALL_INTEGERS, *INTEGERS, *SMALL_FLOATS, *FLOATS, *COMPLEX]

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("dtype", ALL)
def test_transfer_and_data_movement(dtype):
    x = sample(7, 37, dtype=dtype)
    assert_same(jax.device_put(x), x)

    def move(xp, x, rows, mask):
        return x.T, x[1::2, ::-3], x[rows], xp.concatenate([x, x[:, :3]], axis=1), xp.where(mask, x, x[0])

    assert_like_numpy(move, x, np.array([6, 0, 3]), sample(7, 37, dtype=np.bool_))


@pytest.mark.parametrize("dtype", [*INTEGERS, *SMALL_FLOATS, *FLOATS])
def test_arithmetic_rounds_to_the_type(dtype):
    x, y = sample(131, dtype=dtype), sample(131, dtype=dtype, seed=1)
    assert_like_numpy(lambda xp, x, y: (x + y, x - y, x * y, x < y, x == y), x, y)


@pytest.mark.parametrize("dtype", SMALL_INTEGERS)
def test_small_integers_widen_and_wrap(dtype):
    x = np.arange(-20, 20, dtype=np.int32)
    assert_like_numpy(lambda xp, x: (x.astype(dtype), x.astype(dtype).astype(np.float32)), x)


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, ml_dtypes.bfloat16, np.float16])
def test_narrow_floats_round_to_nearest_even(dtype):
    bits = ml_dtypes.finfo(dtype).bits
    every = np.arange(2**bits).astype(np.uint16 if bits == 16 else np.uint8).view(dtype)
    with np.errstate(invalid="ignore"):
        wide = every.astype(np.float32)
    kept = (wide == 0) | ~(np.abs(wide) < np.finfo(np.float32).tiny)  # An f32 subnormal may be flushed.
    assert_like_numpy(lambda xp, x: x.astype(np.float32), every[kept])

    finite = np.unique(wide[kept & np.isfinite(wide)])
    ties = (finite[:-1].astype(np.float64) / 2 + finite[1:] / 2).astype(np.float32)
    ties = ties[np.abs(ties) > 2 * np.finfo(np.float32).tiny]
    near = np.concatenate([finite, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_like_numpy(lambda xp, x: x.astype(dtype), near)


@pytest.mark.parametrize("source", [np.bool_, *INTEGERS, *FLOATS])
def test_conversions(source):
    x = sample(67, dtype=source)
    if jnp.issubdtype(source, np.floating):
        x = np.abs(x) * source(20)
    assert_like_numpy(lambda xp, x: [x.astype(t) for t in (np.bool_, *INTEGERS, *FLOATS, *COMPLEX)], x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bit_operations(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(1072), dtype)
    assert_like_xla(lambda x: (lax.clz(x >> 3), lax.population_count(x), ~x, x & x[::-1], x ^ 5, x | 9), x)
    assert_like_numpy(lambda xp, x: (x.view(np.uint8), x.view(np.int64), x.astype(np.float32)), x)


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, *COMPLEX])
def test_products_and_sums(dtype):
    x, y = sample(19, 33, dtype=dtype), sample(33, 21, dtype=dtype)
    inexact = jnp.issubdtype(dtype, np.inexact)
    a, b = (array.astype(np.result_type(dtype, np.float64) if inexact else dtype) for array in (x, y))
    expected = (a @ b).astype(dtype), a.sum(0, dtype=a.dtype).astype(dtype)
    actual = jax.jit(lambda x, y: (x @ y, x.sum(0, dtype=dtype)))(x, y)
    # Sums of floats may cancel.
    assert_close(actual, expected, 8 * float(jnp.finfo(dtype).eps) if inexact else 0, scale=typical)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [(np.int8, np.int32), (ml_dtypes.bfloat16, np.float32), (ml_dtypes.float8_e4m3fn, np.float32)],
)
def test_products_into_a_wider_type(dtype, result):
    x, y = sample(19, 133, dtype=dtype), sample(133, 21, dtype=dtype)
    # By default, tensor cores add products of 8-bit floats in fewer bits.
    actual = jax.jit(lambda x, y: lax.dot(x, y, precision="highest", preferred_element_type=result))(x, y)
    assert_close(actual, x.astype(result) @ y.astype(result), scale=typical)  # Sums of floats may cancel.


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize(
    "name",
    ["abs", "angle", "conj", "exp", "expm1", "log", "log1p", "reciprocal", "sin", "sqrt", "tan", "tanh"],
)
def test_complex_functions(name, dtype):
    tolerance = 16 * float(np.finfo(dtype).eps)
    assert_like_numpy(lambda xp, x: getattr(xp, name)(x), sample(67, dtype=dtype), tolerance=tolerance)
