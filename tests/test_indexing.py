"""Empty axes, unusual padding, and indices out of range."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_like_numpy, assert_like_xla, assert_same, on_xla, sample

INT_MIN, INT_MAX = np.iinfo(np.int32).min, np.iinfo(np.int32).max
WILD_INDICES = np.array([0, 6, 7, -1, -7, -8, 100, INT_MAX, INT_MIN, 3], np.int32)

ON_EMPTY = {
    "elementwise": lambda xp, x: xp.tanh(x) + 1,
    "reduce": lambda xp, x: [
        (x.sum(axis), x.prod(axis), x.max(axis, initial=-3)) for axis in (0, 1, 2, None)
    ],
    "any_all": lambda xp, x: ((x > 0).any(1), (x > 0).all(1)),
    "cumsum": lambda xp, x: [xp.cumsum(x, axis) for axis in range(3)],
    "sort": lambda xp, x: [xp.sort(x, axis) for axis in range(3)],
    "layout": lambda xp, x: (x.T, x.ravel(), xp.flip(x), x[:, 1:, ::2]),
    "pad": lambda xp, x: xp.pad(x, 1, constant_values=5),
    "concatenate": lambda xp, x: xp.concatenate([x.ravel(), xp.ones(2, x.dtype), x.ravel()]),
    "product": lambda xp, x: (x @ xp.swapaxes(x, 1, 2), xp.swapaxes(x, 1, 2) @ x),
}


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 0, 0)], ids=str)
@pytest.mark.parametrize("name", ON_EMPTY)
def test_empty_axes(name, shape):
    assert_like_numpy(ON_EMPTY[name], sample(*shape))


def test_empty_indices_updates_and_loops():
    def function(x, none):
        carry, stacked = lax.scan(lambda c, row: (c + row, c), x[0], x[:0])
        looped = lax.fori_loop(0, 3, lambda _, s: (s[0] + 1, s[1] * 2), (x[:0], x))
        updated = lax.dynamic_update_slice(x, x[:0], (1, 0))
        return x[none], x.at[none].add(1), updated, carry, stacked, looped, lax.top_k(x, 0)

    assert_like_xla(function, sample(5, 3), np.zeros(0, np.int32))


@pytest.mark.parametrize(
    ("images", "kernel"), [((0, 2, 5), (3, 2, 2)), ((2, 0, 5), (3, 0, 2)), ((2, 2, 1), (3, 2, 4))]
)
def test_empty_convolution(images, kernel):
    assert_like_xla(lambda x, w: lax.conv(x, w, (1,), "VALID"), sample(*images), sample(*kernel))


def padded(x, value, config):
    for axis, (low, high, interior) in enumerate(config):
        x = np.moveaxis(x, axis, 0)
        spread = np.full((max(len(x) + (len(x) - 1) * interior, 0), *x.shape[1:]), value, x.dtype)
        spread[:: interior + 1] = x
        wide = np.pad(spread, [(max(low, 0), max(high, 0))] + [(0, 0)] * (x.ndim - 1), constant_values=value)
        x = np.moveaxis(wide[max(-low, 0) : len(wide) - max(-high, 0)], 0, axis)
    return x


@pytest.mark.parametrize(
    ("low", "high", "interior"), list(itertools.product([-3, 0, 2], [-2, 0, 19], [0, 1, 3]))
)
def test_negative_and_interior_padding(low, high, interior):
    x, config = sample(6, 37, dtype=np.int32), [(high, low, interior), (low, high, interior)]
    expected = padded(x + 1, 9, config)
    pad = lambda x: lax.pad(x + 1, np.int32(9), config)
    assert_same(jax.jit(pad)(x), expected)
    assert_same(jax.jit(lambda x: pad(x)[::2, 1::3].sum(0))(x), expected[::2, 1::3].sum(0))


def test_padding_that_cuts_away_every_element():
    assert_same(jax.jit(lambda x: lax.pad(x, 7.0, [(-5, 4, 0)]))(sample(3)), np.full(2, 7, np.float32))


def test_gather_out_of_range():
    x = sample(7, 19)
    wrapped = np.where(WILD_INDICES < 0, WILD_INDICES.astype(np.int64) + 7, WILD_INDICES)
    clipped, inside = x[wrapped.clip(0, 6)], ((wrapped >= 0) & (wrapped < 7))[:, None]
    assert_same(jax.jit(lambda x, i: x.at[i].get(mode="clip"))(x, WILD_INDICES), clipped)
    filled = jax.jit(lambda x, i: x.at[i].get(mode="fill", fill_value=-1))(x, WILD_INDICES)
    assert_same(filled, np.where(inside, clipped, -1))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32, np.int64, np.uint64])
def test_extreme_indices_of_any_type_clamp(dtype, x64):
    x, limits = sample(300), np.iinfo(dtype)
    for index in (limits.min, limits.max):
        start = min(max(index, 0), 296)
        window = jax.jit(lambda x, i: lax.dynamic_slice(x, (i,), (4,), allow_negative_indices=False))
        assert_same(window(x, dtype(index)), x[start : start + 4])


@pytest.mark.parametrize("mode", ["drop", "clip"])
@pytest.mark.parametrize("method", ["add", "multiply", "min", "max"])
def test_scatter_out_of_range(method, mode):
    x, updates = sample(7, 19, dtype=np.int32), sample(10, 19, dtype=np.int32)
    assert_like_xla(lambda x, i, u: getattr(x.at[i], method)(u, mode=mode), x, WILD_INDICES, updates)


@pytest.mark.parametrize(("method", "count"), [("max", 3), ("min", 40)])
@pytest.mark.parametrize(
    "dtype", [np.uint8, np.uint16, np.int8, np.int16, np.float16, jnp.bfloat16, jnp.float8_e4m3fn]
)
def test_scatter_compares_updates_that_it_narrows_itself(dtype, method, count):
    def extreme(x, indices, wide):
        updates = lax.bitcast_convert_type(wide.astype(f"uint{8 * x.dtype.itemsize}"), dtype)
        return getattr(x.at[indices], method)(updates)

    random = np.random.default_rng(0)
    x, indices = random.integers(1, 100, (4, 70)).astype(dtype), random.integers(0, 4, count, np.int32)
    # Clearing a bit of the exponent keeps the floats finite.
    arguments = x, indices, random.integers(-(2**31), 2**31, (count, 70), np.int32) & ~0x4040
    assert_same(jax.jit(extreme)(*arguments), on_xla(extreme, *arguments))


def test_scatter_drops_a_window_that_is_partly_outside():
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    starts = np.array([[-1], [1], [6], [5]], np.int32)
    result = jax.jit(lambda x, i, u: lax.scatter_add(x, i, u, numbers))(np.zeros(8), starts, np.ones((4, 3)))
    assert result.tolist() == [0, 1, 1, 1, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("outer", "inner"), [(0, 9), (50, 1), (50, 50), (-50, 50), (3, -50), (INT_MAX, INT_MAX)]
)
def test_nested_dynamic_slices_clamp_each_in_turn(outer, inner):
    def window(x, start, size):
        return lax.dynamic_slice(x, (start,), (size,), allow_negative_indices=False)

    x = sample(20)
    expected = x[np.clip(outer, 0, 12) :][:8][np.clip(inner, 0, 5) :][:3]
    assert_same(jax.jit(lambda x, i, j: window(window(x, i, 8), j, 3))(x, outer, inner), expected)
    constant = lambda x: window(window(x, jnp.full((), outer), 8), jnp.full((), inner), 3)
    assert_same(jax.jit(constant)(x), expected)


@pytest.mark.parametrize("start", [-50, 0, 17, 18, INT_MAX])
def test_dynamic_update_clamps(start):
    x, update = sample(20), sample(3)
    expected = x.copy()
    expected[np.clip(start, 0, 17) :][:3] = update
    function = jax.jit(lambda x, u, i: lax.dynamic_update_slice(x, u, (i,), allow_negative_indices=False))
    assert_same(function(x, update, start), expected)


def test_batched_gather_and_scatter():
    def function(x, indices):
        picked = jax.vmap(lambda row, i: row[i])(x, indices)
        windows = jax.vmap(lambda row, i: lax.dynamic_slice(row, (i[0], i[1]), (2, 3)))(x, indices)
        added = jax.vmap(lambda row, i, u: row.at[i].add(u))(x, indices, picked)
        return picked, windows, added, jnp.take_along_axis(x, indices[:, :, None] % 9, axis=1)

    assert_like_xla(function, sample(5, 9, 18, dtype=np.int32), sample(5, 4, dtype=np.int32) // 4)


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[::-1, ::2], lambda x: np.broadcast_to(x[0], x.shape), lambda x: x[3:3]],
    ids=["transposed", "reversed", "broadcast", "empty"],
)
def test_host_arrays_may_have_any_strides(view):
    x = view(sample(7, 10))
    assert_same(jnp.asarray(x), x)
    assert_same(jax.jit(jnp.negative)(x), -x)
