"""Reductions, scans and scatters large enough for threads to share, and what loops keep in memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_same, sample

# Some lengths divide into equal parts, and the primes leave a shorter one.
REDUCTIONS = [
    ((262_144,), (0,)),
    ((200_003,), (0,)),
    ((3, 70_001), (1,)),
    ((70_001, 3), (0,)),
    ((1031, 300), (0,)),
    ((7, 5, 9001), (0, 2)),
    ((2, 1201, 130), (1,)),
    ((1009, 2, 101), (0, 2)),
]


@pytest.mark.parametrize(("shape", "axes"), REDUCTIONS)
def test_every_element_is_reduced_once(shape, axes):
    x = sample(*shape, dtype=np.int32)

    def reductions(xp, x):
        # The first result is written on its way into the sum, and the last is worked out from two folds.
        y = x * 3 + 1
        complex_sum = (x * (1 + 2j)).astype(np.complex64).sum(axes)
        return y, y.sum(axes, np.int32), complex_sum, (x == 50).any(axes), x.max(axes) - x.min(axes)

    assert_same(jax.jit(lambda x: reductions(jnp, x))(x), reductions(np, x))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, jnp.bfloat16])
@pytest.mark.parametrize(("shape", "axis"), [((200_003,), 0), ((3, 70_000), 1), ((9001, 20), 0)])
def test_the_first_extreme_wins_across_parts(shape, axis, dtype):
    plain = sample(*shape, dtype=np.int32).astype(np.float32)
    late, with_nans = plain.copy(), plain.copy()
    np.moveaxis(late, axis, 0)[[-2, -1]] = np.array([-99, 99]).reshape(2, *[1] * (len(shape) - 1))
    np.moveaxis(with_nans, axis, 0)[[shape[axis] // 2, -1]] = np.nan
    extremes = jax.jit(lambda x: (x.argmax(axis), x.argmin(axis)))
    for x in [plain, late] if dtype == np.int8 else [plain, late, with_nans]:
        assert_same(extremes(x.astype(dtype)), (x.argmax(axis), x.argmin(axis)))


def test_a_split_reduction_updates_a_carry_in_place():
    x = sample(4099, 70, dtype=np.int32)
    step = lambda at, totals: totals.at[at].set((x * totals[at - 1] + at).sum(0, np.int32) % 7)
    expected = np.ones((3, 70), np.int32)
    for at in range(3):
        expected[at] = (x * expected[at - 1] + at).sum(0) % 7
    assert_same(
        jax.jit(lambda totals: lax.fori_loop(0, 3, step, totals))(np.ones((3, 70), np.int32)), expected
    )


@pytest.mark.cpu_only
def test_any_number_of_threads_gives_the_same_right_bits(run_python):
    script = """
        import hashlib, jax, jax.numpy as jnp, numpy as np
        from jax import lax

        random = np.random.default_rng(0)
        floats = lambda *shape: random.standard_normal(shape, np.float32)

        def check(function, *arguments, expected=None):
            result = np.asarray(jax.jit(function)(*arguments))
            if expected is not None:
                np.testing.assert_array_equal(result, expected)
            print(hashlib.sha256(result.tobytes()).hexdigest())

        for shape, axis in [((1_000_003,), 0), ((3, 400_000), 1), ((30_011, 37), 0)]:
            x = floats(*shape)
            whole = (x * 9).astype(np.int32)
            check(lambda x: x.sum(axis), x)
            check(lambda x: x.cumsum(axis), x)
            check(lambda x: lax.cumprod(1 + x / 1000, axis, reverse=True), x)
            check(lambda x: lax.cumlogsumexp(x, axis), x)
            check(lambda x: x.cumsum(axis), whole, expected=whole.cumsum(axis))
            check(lambda x: lax.cummax(x, axis), x, expected=np.maximum.accumulate(x, axis))

        for rows, row, count in [(300_001, (), 70_001), (100_003, (3,), 20_011), (5003, (70,), 500)]:
            table, updates = floats(rows, *row), floats(count, *row)
            # Many collide, some count from the end, and some lie outside.
            at = random.choice(random.integers(-rows, rows + rows // 9, count // 3), count).astype(np.int32)
            inside = at < rows
            last, greatest = table.copy(), table.copy()
            last[at[inside]] = updates[inside]
            np.maximum.at(greatest, at[inside], updates[inside])
            check(lambda x, at, y: x.at[at].set(y), table, at, updates, expected=last)
            check(lambda x, at, y: x.at[at].max(y), table, at, updates, expected=greatest)
            check(lambda x, at, y: x.at[at].add(y), table, at, updates)
            check(lambda x, at, y: (x * 1j).at[at].set(y + 0j).real, table, at, updates)
            batch = [np.stack([array, array[::-1]]) for array in (table, at, updates)]
            check(lambda *batch: jax.vmap(lambda x, at, y: x.at[at].set(y))(*batch)[0], *batch, expected=last)
    """
    first, *others = (run_python(script, FERRULE_THREADS=threads).stdout for threads in (1, 2, 7))
    assert first and others == [first, first]


def temporary_bytes(step, *arguments):
    """Of a loop that carries the first argument."""
    run = lambda carry, *rest: lax.fori_loop(0, 6, lambda _, carry: step(carry, *rest), carry)
    return jax.jit(run).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


SIDE = 1024
SPREADING = {
    "broadcast": lambda x, w: jnp.broadcast_to(x, w.shape),
    "mask": lambda x, w: jnp.tril(jnp.ones(w.shape)),
    "outer difference": lambda x, w: (x[:, None] - x) ** 2,
    "wider weights": lambda x, w: w.astype(np.float32),
    "scaled weights": lambda x, w: w.astype(np.float32) * x[0],
}


@pytest.mark.parametrize("name", SPREADING)
def test_a_loop_holds_no_cheap_array_that_outgrows_its_sources(name):
    def step(carry, x, w):
        matrix = SPREADING[name](x, w)
        for _ in range(4):
            carry = jnp.tanh((carry[:, None] * matrix).sum(-1))
        return carry

    x, w = sample(SIDE), sample(SIDE, SIDE, dtype=jnp.bfloat16)
    assert temporary_bytes(step, sample(2, SIDE), x, w) < SIDE * SIDE


def test_costly_work_still_leaves_a_loop():
    step = lambda carry, x: (jnp.exp(x[:, None] - x) * carry).sum(1)
    assert temporary_bytes(step, sample(SIDE), sample(SIDE)) >= 4 * SIDE * SIDE
