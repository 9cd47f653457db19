"""The rewrites that save copies in loops and share long scatters, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def integers(limit, *shape):
    return np.random.default_rng(len(shape)).integers(limit, size=shape, dtype=np.int32)


@pytest.mark.parametrize("steps", [0, 1, 4, 7])
def test_a_stencil_with_two_time_levels(steps):
    def step(roll, before, now):
        return now, roll(now, 1, 0) + roll(now, -1, 1) - before

    fields = expected = tuple(integers(9, 2, 40, 33))
    for _ in range(steps):
        expected = step(np.roll, *expected)
    result = jax.jit(lambda fields: lax.fori_loop(0, steps, lambda _, x: step(jnp.roll, *x), fields))(fields)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_over_stacked_weights(reverse):
    weights, x = integers(3, 5, 24, 24).astype(np.float32) - 1, integers(3, 17, 24).astype(np.float32)
    _, result = lax.scan(lambda x, w: (x @ w.T, x), x, weights, reverse=reverse)
    for layer in reversed(range(5)) if reverse else range(5):
        np.testing.assert_array_equal(result[layer], x)
        x = x @ weights[layer].T


@pytest.mark.parametrize(("layer", "clamped"), [(2, 2), (9, 4), (-1000, 0)])
def test_a_product_clamps_the_start_of_its_slice(layer, clamped):
    weights = integers(3, 5, 24, 24).astype(np.float32)
    square = jax.jit(lambda weights, at: weights[0] @ lax.dynamic_index_in_dim(weights, at, keepdims=False))
    np.testing.assert_array_equal(square(weights, layer), weights[0] @ weights[clamped])


def test_the_gradient_of_a_lookup_in_a_loop():
    rows = integers(50, 200)
    total = lambda table: lax.scan(lambda total, row: (total + table[row].sum(), None), 0.0, rows)[0]
    gradient = jax.grad(total)(jnp.ones((50, 3)))
    np.testing.assert_array_equal(gradient, np.bincount(rows, minlength=50)[:, None].repeat(3, 1))


@pytest.mark.parametrize(("name", "ufunc"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
@pytest.mark.parametrize("row", [(), (3,)])
def test_a_long_scatter(name, ufunc, row):
    positions, updates = integers(120, 60_000), integers(200, 60_000, *row).astype(np.float32) - 100
    positions[positions == 7] = 8  # One element gets no update.
    expected = integers(200, 100, *row).astype(np.float32) - 100
    result = getattr(jnp.array(expected).at[positions], name)(updates, mode="drop").block_until_ready()
    ufunc.at(expected, positions[positions < 100], updates[positions < 100])
    np.testing.assert_array_equal(result, expected)
