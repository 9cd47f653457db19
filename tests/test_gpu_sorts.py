"""Sorts and `top_k` at the sizes where the GPUs change from one kernel to another."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_same, temporaries

BF16 = jnp.bfloat16


def keys(dtype, *shape):
    """Any bits in half of the places, so NaNs too, and in the others a few values that tie."""
    random = np.random.default_rng(shape)
    if dtype is bool:
        return random.random(shape) < 0.5
    bits = random.integers(256, size=(*shape, np.dtype(dtype).itemsize), dtype=np.uint8)
    few = [-np.inf, -1, -0.0, 0.0, 1, np.inf] if jnp.issubdtype(dtype, jnp.floating) else [0, 1, 100]
    x = np.where(
        random.random(shape) < 0.5, bits.view(dtype)[..., 0], random.choice(few, shape).astype(dtype)
    )
    if jnp.issubdtype(dtype, jnp.floating):
        # The CPU flushes subnormals.
        x[abs(x) < jnp.finfo(dtype).tiny] *= 0
    return x


def stable_order(x):
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float64) if jnp.issubdtype(x.dtype, jnp.floating) else x
    return np.argsort(wide, kind="stable").astype(np.int32)


def take(x, order):
    return np.take_along_axis(x, order, -1)


@pytest.mark.parametrize(
    ("dtype", "rows", "length"),
    [
        (np.float32, 1, 9001),
        (np.float32, 3, 700),
        (np.float16, 5, 200),
        (BF16, 2, 5000),
        (np.int8, 2, 4500),
        (np.float64, 1, 4100),
        (bool, 2, 300),
    ],
)
def test_keys_and_their_order(dtype, rows, length, x64):
    x = keys(dtype, rows, length)
    order = stable_order(x)
    found = jax.jit(lambda x: (jnp.sort(x), jnp.argsort(x).astype(np.int32)))(x)
    assert_same(found, (take(x, order), order))


@pytest.mark.parametrize(("dtype", "length"), [(np.float32, 4300), (np.uint8, 900), (np.int64, 100)])
def test_values_go_with_their_keys(dtype, length, x64):
    x, values = keys(np.int16, 2, length), keys(dtype, 2, length)
    order = stable_order(x)
    assert_same(jax.jit(lax.sort_key_val)(x, values), (take(x, order), take(values, order)))


def test_several_keys_along_a_first_dimension():
    arrays = [keys(dtype, 2, 4200) for dtype in (np.uint8, np.int16, np.float32)]
    order = np.lexsort(arrays[1::-1])
    found = jax.jit(lambda *arrays: lax.sort(arrays, dimension=0, num_keys=2))(*(x.T for x in arrays))
    assert_same(found, tuple(take(x, order).T for x in arrays))


@pytest.mark.parametrize(
    ("dtype", "rows", "length", "k"),
    [
        (np.float32, 70, 8, 2),
        (BF16, 33, 250, 8),
        (np.float32, 3, 200, 50),
        (np.float32, 2, 20011, 50),
        (BF16, 1, 17000, 1100),
        (np.int64, 2, 3000, 5),
        (np.int32, 1, 6000, 5000),
    ],
)
def test_top_k(dtype, rows, length, k, x64):
    x = keys(dtype, rows, length)
    x[x != x] = 7
    # The order is total, so -0 is less than 0.
    signed = x.view(f"i{x.itemsize}")
    is_float = jnp.issubdtype(dtype, jnp.floating)
    rank = np.where(is_float & (signed < 0), signed ^ np.iinfo(signed.dtype).max, signed)
    order = stable_order(~rank)[:, :k]
    assert_same(tuple(jax.jit(lambda x: lax.top_k(x, k))(x)), (take(x, order), order))


def test_top_k_of_equal_elements_takes_the_first():
    x = np.zeros((1, 17000), np.float32)
    x[0, -1] = 1
    assert_same(jax.jit(lambda x: lax.top_k(x, 40)[1])(x)[0], np.array([16999, *range(39)], np.int32))


def test_a_gpu_sorts_floats_with_no_array_of_keys(platform):
    if platform == "ferrule_cpu":
        pytest.skip("about the GPU plugins")
    assert temporaries(jnp.sort, keys(np.float32, 64, 100)) == 0
