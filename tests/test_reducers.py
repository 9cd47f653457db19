"""Reducers and comparators that are more than a few elementwise ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

NUMBERS = np.random.default_rng(0).integers(1, 6, (4, 5, 6), dtype=np.int32) * 12


def gcd(a, b):
    """Euclid's algorithm: a loop inside the reducer."""
    return lax.while_loop(lambda pair: pair[1] != 0, lambda pair: (pair[1], pair[0] % pair[1]), (a, b))[0]


@pytest.mark.parametrize("dimensions", [(0,), (2,), (0, 2), (0, 1, 2)])
def test_a_reducer_may_loop(dimensions):
    result = jax.jit(lambda x: lax.reduce(x, np.int32(0), gcd, dimensions))(NUMBERS)
    np.testing.assert_array_equal(result, np.gcd.reduce(NUMBERS, dimensions))


def test_a_window_may_loop():
    x = NUMBERS[0]
    result = lax.reduce_window(x, np.int32(0), gcd, (2, 3), (2, 1), ((1, 0), (0, 2)), window_dilation=(1, 2))
    padded = np.pad(x, ((1, 0), (0, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 5))[::2, :, :, ::2]
    np.testing.assert_array_equal(result, np.gcd.reduce(windows, (2, 3)))


def test_a_running_total_may_loop():
    x = NUMBERS[0, 0]
    result = lax.reduce_window(x, np.int32(0), gcd, (6,), (1,), ((5, 0),))
    np.testing.assert_array_equal(result, np.gcd.accumulate(x))


def test_a_scatter_may_loop():
    def halve_evens(x):
        return lax.while_loop(lambda x: x % 2 == 0, lambda x: x // 2, x) + 1

    x, rows = NUMBERS[0], np.array([3, 0, 3, 9])
    expected = x.copy()
    for row in rows[:3]:
        expected[row] = expected[row] // (expected[row] & -expected[row]) + 1
    np.testing.assert_array_equal(jnp.asarray(x).at[rows].apply(halve_evens, mode="drop"), expected)


def test_padding_does_not_repeat_the_initial_value():
    x = np.arange(1, 5, dtype=np.float32)
    result = lax.reduce_window(x, np.float32(100), lambda a, b: a + 2 * b, (3,), (1,), "SAME")
    np.testing.assert_array_equal(result, [106, 112, 118, 114])
