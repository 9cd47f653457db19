"""NaN, signed zero, and the integer cases that StableHLO leaves open, where users rely on XLA's answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_like_numpy, assert_like_xla, assert_same

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [jnp.bfloat16, np.float16, np.float32, np.float64]
SPECIAL = [0.0, -0.0, np.nan, 1.0, -np.inf, -0.0, np.inf, -1.0, 0.0, np.nan, 2.5]

pytestmark = pytest.mark.usefixtures("x64")


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def extremes(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.bits - 1, limits.bits, limits.bits + 1]
    return np.array([value for value in [*values, limits.max] if value >= limits.min], dtype)


def run_time_and_folded(function, *arguments):
    """The compiler must agree with itself, whichever operands it can see."""
    expected = jax.jit(function)(*arguments)
    assert_same(jax.jit(lambda: function(*map(jnp.asarray, arguments)))(), expected)
    return expected


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division(dtype):
    x, y = all_pairs(extremes(dtype))

    def truncated(a, b):
        quotient = -1 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return quotient % 2**64, (a - quotient * b) % 2**64

    expected = np.array([truncated(int(a), int(b)) for a, b in zip(x, y, strict=True)], np.uint64).astype(
        dtype
    )
    assert_same(run_time_and_folded(lambda x, y: (lax.div(x, y), lax.rem(x, y)), x, y), tuple(expected.T))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_by_a_constant(dtype):
    divisors = extremes(dtype)
    assert_like_xla(lambda x: [(lax.div(x, d), lax.rem(x, d)) for d in divisors], np.tile(divisors, 3))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_past_the_width(dtype):
    def shifts(x, y):
        return lax.shift_left(x, y), lax.shift_right_logical(x, y), lax.shift_right_arithmetic(x, y)

    values = extremes(dtype)
    assert_like_xla(shifts, *all_pairs(values))
    assert_like_xla(lambda x: [shifts(x, amount) for amount in values], values)
    run_time_and_folded(shifts, *all_pairs(values))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_overflow_wraps(dtype):
    assert_like_numpy(
        lambda xp, x, y: (x + y, x - y, x * y, -x, abs(x), x + 1 > x), *all_pairs(extremes(dtype))
    )


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("target", INTEGERS)
def test_float_to_integer_saturates(source, target):
    limits = np.iinfo(target)
    edges = [sign * 2.0**power for sign in (1, -1) for power in (7, 8, 15, 16, 31, 32, 63, 64, 100)]
    x = np.array([*edges, np.nan, np.inf, -np.inf, -0.9, 0.9, -1.5, 126.9], source)
    x = np.concatenate([x, np.nextafter(x, source(0))])
    expected = [0 if np.isnan(v) else int(min(max(v, limits.min), limits.max)) for v in x.tolist()]
    assert_same(run_time_and_folded(lambda x: x.astype(target), x), np.array(expected, target))


@pytest.mark.parametrize("dtype", FLOATS)
def test_maximum_and_minimum_keep_nan_and_order_zeros(dtype):
    x, y = all_pairs(np.array(SPECIAL, dtype))
    both_zero = (x == 0) & (y == 0)
    with np.errstate(invalid="ignore"):
        largest = np.where(both_zero, x + y, np.maximum(x, y))
        smallest = np.where(both_zero, -(-x - y), np.minimum(x, y))
    assert_same(run_time_and_folded(lambda x, y: (lax.max(x, y), lax.min(x, y)), x, y), (largest, smallest))


@pytest.mark.parametrize("length", [5, 67, 100_003])
def test_reductions_find_a_nan_anywhere(length):
    x = np.zeros((4, length), np.float32)
    x[0, 0] = x[1, length // 2] = x[1, -1] = x[2, -1] = np.nan
    x[3, [1, -2]] = 1

    def reductions(xp, x):
        return (
            x.max(1),
            x.min(1),
            x.argmax(1),
            x.argmin(1),
            x.max(0),
            x.argmax(0),
            xp.maximum.accumulate(x[2]),
        )

    assert_like_numpy(reductions, x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("repeats", [1, 500])
def test_sort_is_stable_with_nan_last_and_zeros_equal(dtype, repeats):
    x = np.tile(np.array([*SPECIAL, -np.nan], dtype), repeats)
    order = np.argsort(x.astype(np.float64), kind="stable")
    assert_same(jax.jit(lambda x: (jnp.sort(x), jnp.argsort(x)))(x), (x[order], order))
    assert_like_xla(lambda x: jnp.argsort(x, descending=True), x)


@pytest.mark.parametrize("k", [1, 4, 33])
def test_top_k_with_nan_zeros_and_ties(k):
    x = np.tile(np.array(SPECIAL, np.float32), 3)
    assert_like_xla(lambda x: lax.top_k(x, k), np.stack([x, np.where(x == 0, x, -1), np.ones_like(x)]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_rewrite_loses_a_nan_or_a_sign(dtype):
    zero, one = dtype(0), dtype(1)
    x = np.array(SPECIAL, dtype)
    assert_like_numpy(
        lambda xp, x: (x * zero, x - x, x / x, zero - x, -x, x * one, x == x, one / x, abs(x)), x
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "sqrt", "cbrt", "sin", "tan", "tanh", "arctan", "floor", "rint"]
)
def test_functions_at_special_values(name, dtype):
    x = np.array([0.0, -0.0, np.nan, np.inf, -np.inf], dtype)
    assert_like_numpy(lambda xp, x: getattr(xp, name)(x), x, tolerance=1e-6)
    assert_like_numpy(lambda xp, x: getattr(xp, name)(x), x[:2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["power", "arctan2", "fmod", "hypot", "copysign"])
def test_binary_functions_at_special_values(name, dtype):
    assert_like_numpy(
        lambda xp, x, y: getattr(xp, name)(x, y), *all_pairs(np.array(SPECIAL, dtype)), tolerance=1e-6
    )
