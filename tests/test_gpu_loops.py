"""What a GPU does to keep the launches of a loop's steps few."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_close, assert_same, sample


@pytest.fixture
def with_schedule(monkeypatch, tmp_path):
    """Gives a function's results, and the steps of its schedule."""

    def run(function, *arguments):
        lowered = jax.jit(lambda *given: function(*given)).lower(*arguments)
        with monkeypatch.context() as patch:
            patch.setenv("FERRULE_DUMP", str(tmp_path))
            compiled = lowered.compile()
        (schedule,) = tmp_path.glob("*/*-schedule.txt")
        return compiled(*arguments), schedule.read_text().split("\nreturn")[0]

    return run


@pytest.fixture
def at_each_step(platform, with_schedule):
    """Maps a function over some arrays in a loop, in which a GPU must call no library."""

    def run(function, *arrays):
        results, steps = with_schedule(functools.partial(lax.map, lambda row: function(*row)), arrays)
        assert platform == "ferrule_cpu" or not re.search("ferrule|stablehlo|sort", steps)
        return results

    return run


def triangles(count, order):
    """Lower ones, with which all arithmetic is exact."""
    random = np.random.default_rng(order)
    below = np.tril(random.integers(-3, 4, (count, order, order)), -1)
    return (below + np.eye(order) * 2.0 ** random.integers(3, size=(count, 1, order))).astype(np.float32)


def test_tiny_cholesky_factors(at_each_step):
    factors = triangles(6, 4)
    matrices = factors @ factors.mT + np.triu(np.full((4, 4), np.nan, np.float32), 1)
    matrices[2, 3, 3], factors[2] = -1, np.nan
    result = at_each_step(functools.partial(lax.linalg.cholesky, symmetrize_input=False), matrices)
    np.testing.assert_array_equal(result, np.tril(factors))


def test_tiny_triangular_solves(at_each_step):
    lower, unknowns = triangles(4, 3), np.arange(24, dtype=np.float32).reshape(4, 3, 2)
    options, operands = [], []
    for left_side, is_lower, transpose_a in itertools.product([False, True], repeat=3):
        unit_diagonal = left_side == is_lower
        given = lower if is_lower else lower.mT
        meant = np.where(np.eye(3), 1, given) if unit_diagonal else given
        meant = meant.mT if transpose_a else meant
        ignored = np.triu(np.full((3, 3), np.nan, np.float32), 1)
        operands += [
            given + (ignored if is_lower else ignored.T),
            meant @ unknowns if left_side else unknowns.mT @ meant,
        ]
        options.append(
            {
                "left_side": left_side,
                "lower": is_lower,
                "transpose_a": transpose_a,
                "unit_diagonal": unit_diagonal,
            }
        )

    def solve(*arrays):
        return [
            lax.linalg.triangular_solve(*arrays[2 * at : 2 * at + 2], **it) for at, it in enumerate(options)
        ]

    for result, it in zip(at_each_step(solve, *operands), options, strict=True):
        np.testing.assert_array_equal(result, unknowns if it["left_side"] else unknowns.mT)


def test_tiny_lu_factors_have_the_pivots_of_lapack(at_each_step):
    linalg = pytest.importorskip("scipy.linalg")
    matrices = sample(6, 2, 4, 4)
    matrices[0, 0, :, 0], matrices[1, 0, :, 0] = 0, [1, -2, 2, 0]
    factors, pivots, order = at_each_step(lax.linalg.lu, matrices)
    for at in np.ndindex(6, 2):
        expected, swaps, _ = linalg.lapack.sgetrf(matrices[at])
        # An element is a difference of terms of about this size.
        assert_close(np.asarray(factors)[at], expected, scale=4)
        rows = np.arange(4)
        for row, other in enumerate(swaps):
            rows[[row, other]] = rows[[other, row]]
        np.testing.assert_array_equal([np.asarray(pivots)[at], np.asarray(order)[at]], [swaps, rows])


def test_tiny_sorts_are_stable(at_each_step):
    rows = np.random.default_rng(0).choice(np.float32([-np.inf, -1, 0, 2, np.nan]), (20, 2, 7))
    np.testing.assert_array_equal(at_each_step(jnp.argsort, rows), np.argsort(rows, kind="stable"))


def test_the_brief_steps_between_large_ones_share_a_launch(platform, with_schedule):
    def step(numbers, state):
        large, small = state
        small = numbers.roll(small, 1) + large.max()
        small = small[::-1] - small.sum()
        return numbers.roll(large, 1) + small.min(), small

    def repeat(*state):
        return lax.fori_loop(0, 3, lambda _, state: step(jnp, state), state)

    expected = start = sample(50_000, dtype=np.int32), sample(30, dtype=np.int32)
    for _ in range(3):
        expected = step(np, expected)
    results, steps = with_schedule(repeat, *start)
    assert_same(results, expected)
    assert platform == "ferrule_cpu" or re.search("^ +.*native", steps, re.MULTILINE)


def test_an_array_that_a_loop_hands_on_through_calls_is_not_copied(with_schedule):
    @jax.jit
    def add_row(at, table, total):
        table = lax.cond(at > 1, lambda: table, lambda: table)
        return table, 3 * total + table[at].sum()

    def total(table):
        return lax.fori_loop(0, 4, lambda at, state: add_row(at, *state), (table, 0))[1]

    table = sample(4, 5000, dtype=np.int32)
    result, steps = with_schedule(total, table)
    assert result == table.sum(1) @ [27, 9, 3, 1]
    assert max(map(int, re.findall(r"= (\d+) bytes", steps))) < table.nbytes


def test_a_window_of_what_was_padded_or_written_is_exact():
    def windows(numbers, x, y, written):
        padded = numbers.pad(x, [(1, 9), (2, 9)], constant_values=7)
        both = written(padded, y)
        return [
            it[row : row + 2, column : column + 3]
            for it in (padded, both)
            for row in (0, 1, 3, 4)
            for column in (1, 2, 4)
        ]

    def assigned(array, block):
        array = array.copy()
        array[3:5, 2:6] = block
        return array

    x, y = sample(4, 4), sample(2, 4, seed=1)
    updated = functools.partial(lax.dynamic_update_slice, start_indices=(3, 2))
    assert_same(jax.jit(lambda x, y: windows(jnp, x, y, updated))(x, y), windows(np, x, y, assigned))


def test_a_graph_takes_several_steps_in_a_turn_and_then_the_rest():
    function = jax.jit(lambda x: lax.scan(lambda x, at: (x[::-1] * 3 + at, x[0]), x, jnp.arange(23)))
    start = x = sample(9000, dtype=np.int32)
    firsts = []
    for at in range(23):
        x, firsts = x[::-1] * 3 + at, [*firsts, x[0]]
    for _ in range(3):
        assert_same(function(start), (x, np.array(firsts)))


def test_what_a_pad_has_cut_off_stays_lost_after_an_update():
    def step(x, at):
        shorter = lax.pad(x, 0, [(0, -2, 0)])
        return x, jnp.pad(lax.dynamic_update_slice(shorter, jnp.full(2, 9), [at]), (0, 2))

    x, expected = np.ones(40, np.int32), np.ones((3, 40), np.int32)
    expected[:, -2:], expected[[0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 3]] = 0, 9
    assert_same(jax.jit(lambda x: lax.scan(step, x, jnp.arange(3))[1])(x), expected)
