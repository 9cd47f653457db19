"""Donation, and updates in place that must not be seen by another reader of the memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_same, sample


def assign(x, index, value):
    """`x[index] = value` on a copy, for JAX and for NumPy."""
    if isinstance(x, jax.Array):
        return x.at[index].set(value)
    x = x.copy()
    x[index] = value
    return x


OVERLAPS = {
    "shift_down": lambda a: assign(a, np.s_[1:], a[:-1]),
    "shift_up": lambda a: assign(a, np.s_[:-1], a[1:]),
    "shift_right": lambda a: assign(a, np.s_[:, 1:], a[:, :-1] + 1),
    "shift_then_reshape": lambda a: assign(a, np.s_[1:], a[:-1])[None],
    "reverse_part": lambda a: assign(a, np.s_[1:], a[:0:-1]),
    "transpose_part": lambda a: assign(a, np.s_[1:, 1:], a[1:, 1:].T),
    "swap_rows": lambda a: assign(a, np.array([0, 2]), a[np.array([2, 0])]),
    "old_and_new": lambda a: assign(a, 0, 7) + a[::-1],
    "two_updates": lambda a: assign(a, 0, 1) - assign(a, 1, 2),
    "transpose": lambda a: a + a.T,
    "first_row": lambda a: a - a[0],
    "own_maximum": lambda a: a - a.max(axis=0),
}


@pytest.mark.parametrize("size", [5, 403])
@pytest.mark.parametrize("name", OVERLAPS)
def test_an_update_that_overlaps_its_source(name, size):
    update, x = OVERLAPS[name], sample(size, size, dtype=np.int32)
    assert_same(jax.jit(lambda x: update(x * 2))(x), update(x * 2))

    step = lambda a: update(a).reshape(a.shape)
    assert_same(jax.jit(step, donate_argnums=0)(jnp.array(x)), step(x))
    assert_same(jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, a: step(a), x))(x), step(step(step(x))))


@pytest.mark.parametrize("size", [3, 100_003])
def test_loop_carries_that_trade_places(size):
    def step(_, state):
        a, b, c, _ = state
        return b, c, a + b, a

    x = sample(size, dtype=np.int32)
    expected = (x, x, x + 1, x)
    for index in range(5):
        expected = step(index, expected)
    assert_same(jax.jit(lambda x, n: lax.fori_loop(0, n, step, (x, x, x + 1, x)))(x, 5), expected)


def test_an_argument_is_never_written_to():
    host = sample(1000)
    x = jnp.array(host)
    looped = jax.jit(lambda x: lax.fori_loop(0, 9, lambda i, a: a.at[i].set(0), x))(x)
    assert_same((x, looped[:9]), (host, np.zeros(9, np.float32)))


def test_a_value_returned_twice_can_be_donated_once():
    host = sample(1000)
    increment = jax.jit(lambda x: x + 1, donate_argnums=0)
    for function in (lambda x: (x, x), lambda x: (jnp.negative(-x),) * 2, lambda x: (x[None][0], x.T)):
        x = jnp.array(host)
        first, second = jax.jit(function)(x)
        assert_same((increment(second), first), (host + 1, host))


def test_a_returned_constant_survives_donation():
    table = sample(1000)
    constant = jax.jit(lambda: jnp.asarray(table))
    jax.jit(lambda x: x * 0, donate_argnums=0)(constant()).block_until_ready()
    assert_same(constant(), sample(1000))


def test_donated_and_returned_elsewhere():
    a, b = sample(1000), sample(1000, seed=1)
    function = jax.jit(lambda x, y: (y + 1, x, y, x), donate_argnums=(0, 1))
    assert_same(function(jnp.array(a), jnp.array(b)), (b + 1, a, b, a))
    swap = jax.jit(lambda x, y: (y, x), donate_argnums=(0, 1))
    assert_same(swap(jnp.array(a), jnp.array(b)), (b, a))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "update",
    [
        lambda x: x * 2 + 1,
        lambda x: x.at[3].set(0),
        lambda x: x.at[jnp.array([1, 5])].add(1),
        lambda x: lax.fori_loop(0, 4, lambda i, a: a.at[i].multiply(2), x),
    ],
    ids=["elementwise", "update", "scatter", "loop"],
)
def test_donation_reuses_the_memory(update, platform):
    if platform == "ferrule_oneapi":
        pytest.skip("OpenCL's buffers have no addresses")
    x = jnp.arange(1 << 16, dtype=jnp.float32) + 1
    expected = np.array(jax.jit(update)(x))
    address = x.unsafe_buffer_pointer()
    result = jax.jit(update, donate_argnums=0)(x)
    assert x.is_deleted()
    assert result.unsafe_buffer_pointer() == address
    assert_same(result, expected)


def test_a_donated_array_cannot_be_used():
    x = jnp.ones(8)
    jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    with pytest.raises((RuntimeError, ValueError), match=r"deleted|donated"):
        jax.jit(jnp.sin)(x)


def test_donating_an_array_that_is_also_another_argument():
    """XLA refuses this. The right values would do as well; wrong ones would not."""
    x = jnp.arange(1000.0)
    try:
        result = jax.jit(lambda a, b: a + b[::-1], donate_argnums=0)(x, x).block_until_ready()
    except (RuntimeError, ValueError) as error:
        assert "donat" in str(error).lower()
    else:
        assert_same(result, np.full(1000, 999, np.float32))


def test_donation_spares_memory_that_numpy_still_sees():
    update = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.zeros(1 << 16) + 1
    view = np.asarray(x)
    assert_same((update(x), view), (np.full(1 << 16, 2, np.float32), np.ones(1 << 16, np.float32)))

    storage = np.zeros((1 << 16) + 16, np.float32)
    aligned = storage[-storage.ctypes.data % 64 // 4 :][: 1 << 16]
    assert update(jax.device_put(aligned)).min() == 1
    assert not storage.any()


def test_a_numpy_view_outlives_its_array():
    x = jnp.zeros(1 << 18) + 3
    view = np.asarray(x)
    x.delete()
    jax.block_until_ready([jnp.zeros(1 << 18) + 4 for _ in range(4)])
    assert (view == 3).all()


def test_donation_waits_for_earlier_readers():
    x = jnp.ones((300, 300)) + 0
    slow = jax.jit(lambda x: lax.fori_loop(0, 30, lambda _, a: a @ x / 300, x))(x)
    cleared = jax.jit(lambda x: x * 0, donate_argnums=0)(x)
    np.testing.assert_allclose(slow, 1, rtol=1e-4)
    assert not cleared.any()
