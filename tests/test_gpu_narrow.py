"""Arithmetic and functions on the floats for which a GPU has instructions of its own."""

import operator
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_same, sample

NARROW = [jnp.bfloat16, np.float16]
FUNCTIONS = {
    "exp": (jnp.exp, np.exp),
    "exp2": (lax.exp2, np.exp2),
    "expm1": (jnp.expm1, np.expm1),
    "log1p": (jnp.log1p, np.log1p),
    "log": (jnp.log, np.log),
    "rsqrt": (lax.rsqrt, lambda x: 1 / np.sqrt(x)),
    "tanh": (jnp.tanh, np.tanh),
}
TINY = np.finfo(np.float32).tiny


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def kept(platform, *arrays):
    """Where no number is one that the CPU takes for zero."""
    flushed = [(np.abs(array) > 0) & (np.abs(array) < TINY) for array in arrays]
    return ~np.any(flushed, axis=0) | (platform in ("ferrule_cuda", "ferrule_rocm"))


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", NARROW)
def test_each_op_rounds_once(dtype, platform):
    """The second operands are a shuffle of the first, some of them moved to a like size."""
    a, random = every_value(dtype), np.random.default_rng(0)
    near = (
        np.arange(1 << 16) ^ random.integers(1 << 10, size=1 << 16) ^ random.integers(2, size=1 << 16) << 15
    )
    b = np.where(random.random(1 << 16) < 0.5, a[near], random.permutation(a))
    ops = [operator.add, operator.sub, operator.mul, operator.truediv]
    *results, chained = jax.jit(lambda a, b: [op(a, b) for op in ops] + [a * b - a])(a, b)
    x, y = a.astype(np.float64), b.astype(np.float64)
    for op, result in zip(ops, results, strict=True):
        exact = op(x, y)
        where = kept(platform, x, y, exact) & ((op != operator.truediv) | kept(None, exact))
        assert_same(np.asarray(result)[where], exact.astype(dtype)[where])
    exact = (x * y).astype(dtype).astype(np.float64) - x
    where = kept(platform, x, y, x * y, exact)
    assert_same(np.asarray(chained)[where], exact.astype(dtype)[where])


@pytest.mark.parametrize("dtype", NARROW)
def test_narrowing_takes_ties_to_even(dtype, platform):
    below = every_value(dtype).astype(np.float32)
    middles = (below[:-1] / 2 + below[1:] / 2).view(np.uint32)
    x = np.resize([middles - 1, middles, middles + 1], 3 << 16).view(np.float32)
    narrowed, widened = jax.jit(lambda x: (x.astype(dtype), (-x).astype(dtype).astype(np.float32)))(x)
    where, expected = kept(platform, x), x.astype(dtype)
    assert_same(np.asarray(narrowed)[where], expected[where])
    assert_same(np.asarray(widened)[where], -expected[where].astype(np.float32))


@pytest.mark.parametrize("dtype", NARROW)
def test_functions_are_within_a_step_for_every_value(dtype, platform):
    x = every_value(dtype)
    functions = dict(FUNCTIONS)
    if "multiply" in jax.jit(lax.exp2).lower(x).as_text():
        del functions["exp2"]  # Older releases of JAX round `x * log(2)` first.
    results = jax.jit(lambda x: {name: ours(x) for name, (ours, _) in functions.items()})(x)
    for name, (_, reference) in functions.items():
        exact = reference(x.astype(np.float64))
        where = kept(platform, x.astype(np.float64), exact)
        got, nearest = np.asarray(results[name])[where], exact.astype(dtype)[where]
        is_special = ~np.isfinite(exact[where]) | (exact[where] == 0) | (x[where] == 0)
        assert_same(got[is_special], nearest[is_special])
        steps = got.view(np.uint16).astype(int) - nearest.view(np.uint16)
        assert np.abs(steps[~is_special]).max() <= 1, name


@pytest.mark.parametrize(("name", "span"), [("exp", 104), ("tanh", 2)])
def test_f32_functions_are_within_three_units(name, span, platform):
    random, (ours, reference) = np.random.default_rng(0), FUNCTIONS[name]
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 200, -200])
    assert_same(jax.jit(ours)(special), reference(special))
    x = random.integers(1 << 32, size=1 << 16, dtype=np.uint32).view(np.float32)
    x[::2] = random.uniform(-span, span, 1 << 15)
    exact = reference(x.astype(np.float64))
    where = kept(platform, x, exact) & np.isfinite(exact.astype(np.float32))
    error = np.abs(np.asarray(jax.jit(ours)(x)) - exact) / np.spacing(np.abs(exact.astype(np.float32)))
    assert error[where].max() <= 3


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_floats_of_a_byte_convert_exactly(dtype):
    """Every `f16` has all their ties, and both neighbours of each."""
    x, codes = every_value(np.float16).astype(np.float32), np.arange(1 << 16).astype(np.uint8)
    small = codes.view(dtype)

    def convert(x, small):
        moved = lax.bitcast_convert_type(jnp.where(x > 0, small, small[::-1]), np.uint8)
        return x.astype(dtype), (x * 3).astype(dtype).astype(np.float32), small.astype(jnp.bfloat16), moved

    expected = x.astype(dtype), (x * 3).astype(dtype).astype(np.float32), small.astype(jnp.bfloat16)
    assert_same(jax.jit(convert)(x, small), (*expected, np.where(x > 0, codes, codes[::-1])))


def test_a_nan_stays_one_in_arithmetic():
    """Each way to a `bf16` may leave other bits in the low half of its register."""

    def doubled(wide, *others):
        narrow = [x.astype(jnp.bfloat16) for x in (wide, *others)]
        return [(x + x) * x - x for x in (*narrow, jnp.maximum(*narrow[:2]), -jnp.floor(narrow[0]))]

    types = np.float32, np.float16, jnp.float8_e4m3fn, jnp.float8_e5m2
    ones = [np.full(8, 0xFF, np.uint8).view(dtype)[:2] for dtype in types]
    assert np.isnan(np.asarray(jax.jit(doubled)(*ones), np.float32)).all()


def test_neighbouring_quotients_are_correctly_rounded(platform):
    random = np.random.default_rng(0)
    a, b = random.integers(1 << 32, size=(2, 1 << 16), dtype=np.uint32).view(np.float32)
    # A thread takes the slow way for all its elements if one needs it, so most are ordinary.
    a[: 3 << 14], b[: 3 << 14] = sample(2, 3 << 14)
    special = np.float32([0, -0.0, np.inf, np.nan, 1e-45, 1e-38, -1e-30, -3, 1e38, 3e38])
    a[:800:8], b[:800:8] = np.repeat(special, 10), np.tile(special, 10)
    where = kept(platform, a, b, a.astype(np.float64) / b)
    assert_same(np.asarray(jax.jit(jnp.divide)(a, b))[where], (a / b)[where])


@pytest.fixture
def worst(platform, x64):
    """The greatest result of a function for any word of 32 bits."""
    if platform not in ("ferrule_cuda", "ferrule_rocm") or "FERRULE_SIMULATOR" in os.environ:
        pytest.skip("only a real GPU has these instructions, and the speed to try every operand")

    def worst(function):
        part = jax.jit(lambda start: function(start + jnp.arange(1 << 26, dtype=np.uint32)).max())
        return np.max([part(np.uint32(start)) for start in range(0, 1 << 32, 1 << 26)])

    return worst


def differ(a, b):
    return ((a != b) | (jnp.signbit(a) != jnp.signbit(b))) & ~(jnp.isnan(a) & jnp.isnan(b))


@pytest.mark.parametrize("name", ["exp", "tanh"])
def test_f32_functions_for_every_operand(name, worst):
    def error(words):
        x, function = lax.bitcast_convert_type(words, np.float32), FUNCTIONS[name][0]
        got, exact = function(x), function(x.astype(np.float64))
        binade = lax.bitcast_convert_type(lax.bitcast_convert_type(exact, np.int64) & 0x7FF << 52, np.float64)
        units = jnp.abs(got - exact) / (jnp.maximum(binade, TINY) * 2.0**-23)
        return jnp.where(differ(got, exact.astype(np.float32)), units, 0)

    found = worst(error)
    print(f"{name}: {found:.3f} ULP")
    assert found <= 3


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_for_every_pair(op, dtype, worst):
    def is_wrong(words):
        a, b = (lax.bitcast_convert_type(half.astype(np.uint16), dtype) for half in (words, words >> 16))
        exact = op(a.astype(np.float64), b.astype(np.float64))
        may_tie = (op == operator.truediv) & (jnp.abs(exact) < TINY) & (exact * 2.0**133 % 1 == 0.5)
        return differ(op(a, b), exact.astype(dtype)) & ~may_tie

    assert not worst(is_wrong)


@pytest.mark.parametrize("multiplier", [1, 0x9E3779B1, 0x85EBCA77])
def test_quotients_for_every_divisor(multiplier, worst):
    def is_wrong(words):
        pair = (words * np.uint32(multiplier) + 5) % (1 << 23) + ((words >> 23) * 29 << 23), words
        a, b = lax.optimization_barrier([lax.bitcast_convert_type(each, np.float32) for each in pair])
        return differ(lax.optimization_barrier(a / b), (a.astype(np.float64) / b).astype(np.float32))

    assert not worst(is_wrong)
