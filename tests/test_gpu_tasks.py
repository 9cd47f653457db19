"""A GPU runs a loop of independent tasks as one launch, with a block or a lone thread for each."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.pallas.primitives import load, store
from jax.experimental import pallas as pl

from bench import pallas_programs as programs
from support import assert_close, assert_same, sample


@pytest.fixture
def in_tasks(platform, compile_divided):
    """Runs a function, of which a GPU must make one loop of so many tasks."""

    def run(count, function, *arguments):
        compiled, tasks = compile_divided(function, *arguments)
        assert platform == "ferrule_cpu" or tasks == [count]
        return compiled(*arguments)

    return run


def whole_numbers(*shape, dtype=np.float32, seed=0):
    """Their products and sums are exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def test_add(in_tasks):
    x, y = sample(40 * 1024), sample(40 * 1024, seed=1)
    assert_same(in_tasks(40, functools.partial(programs.add, block=1024), x, y), x + y)


def test_softmax(in_tasks):
    x = sample(70, 300)
    weights = np.exp(x.astype(np.float64))
    assert_close(
        in_tasks(70, programs.softmax, x), (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    )


def test_layer_norm(in_tasks):
    x, scale, bias = sample(70, 256), sample(256, seed=1), sample(256, seed=2)
    centred = x - x.mean(1, np.float64, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * scale + bias
    # The bias may cancel the rest.
    assert_close(in_tasks(70, programs.layer_norm, x, scale, bias), expected.astype(np.float32), scale=4)


@pytest.mark.parametrize(
    ("dtype", "tile"), [(jnp.bfloat16, (64, 32, 32)), (np.float16, (24, 40, 24)), (np.float32, (32, 32, 64))]
)
def test_matmul(in_tasks, dtype, tile):
    x, y = whole_numbers(3 * tile[0], 4 * tile[2]), whole_numbers(4 * tile[2], 2 * tile[1], seed=1)
    result = in_tasks(6, functools.partial(programs.matmul, tile=tile), x.astype(dtype), y.astype(dtype))
    assert_same(result, np.maximum(x @ y, 0).astype(dtype))


def test_a_value_outlasts_the_slices_that_a_product_fetches_ahead(in_tasks):
    def kernel(x, y, out):
        def add_terms(at, sums):
            terms = pl.ds(32 * at, 32)
            return sums + jnp.dot(x[:, terms], y[terms, :], preferred_element_type=jnp.float32)

        first = jnp.abs(x[...].astype(jnp.float32)).sum(1, keepdims=True) + jnp.zeros(out.shape)
        weights = first.max(0)
        out[...] = lax.fori_loop(0, 4, add_terms, first * weights) * weights

    x, y = whole_numbers(4 * 64, 128), whole_numbers(128, 64, seed=1)
    rows, whole = pl.BlockSpec((64, 128), lambda i: (i, 0)), pl.BlockSpec(y.shape, lambda i: (0, 0))
    specs = {"in_specs": [rows, whole], "out_specs": pl.BlockSpec((64, 64), lambda i: (i, 0))}
    call = pl.pallas_call(kernel, jax.ShapeDtypeStruct((4 * 64, 64), np.float32), grid=4, **specs)
    first = np.abs(x).sum(1, keepdims=True)
    weights = first.reshape(4, 64).max(1).repeat(64)[:, None]
    assert_same(
        in_tasks(4, call, x.astype(jnp.bfloat16), y.astype(jnp.bfloat16)), (first * weights + x @ y) * weights
    )


@pytest.mark.parametrize("causal", [False, True])
def test_attention(in_tasks, causal):
    query, key, value = (sample(22, 48, 24, seed=seed).astype(jnp.bfloat16) for seed in range(3))
    result = in_tasks(66, functools.partial(programs.attention, causal=causal, block=16), query, key, value)
    weights = np.exp(query.astype(np.float64) @ key.astype(np.float64).swapaxes(1, 2) / np.sqrt(24))
    weights *= np.tri(48) if causal else 1
    expected = weights / weights.sum(2, keepdims=True) @ value.astype(np.float64)
    # The weights and the result are rounded to 8 bits, and no value is above 5.
    np.testing.assert_allclose(np.asarray(result, np.float64), expected, rtol=0, atol=5 * 2**-8)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("by_indices", [False, True])
def test_masked_stores_into_a_whole_array(in_tasks, by_indices, dtype):
    def kernel(x, out):
        first = 127 * pl.program_id(0)
        indices = first + jnp.arange(127)
        where, mask = (
            (indices if by_indices else pl.ds(first, 127),),
            (indices < x.shape[0]) & (indices % 3 > 0),
        )
        store(out, where, 2 * load(x, where, mask=mask, other=0), mask=mask)

    x, old = whole_numbers(9000, dtype=dtype), whole_numbers(9000, dtype=dtype, seed=1)
    call = pl.pallas_call(
        lambda x, _, out: kernel(x, out),
        jax.ShapeDtypeStruct(x.shape, dtype),
        grid=71,
        input_output_aliases={1: 0},
    )
    assert_same(in_tasks(71, call, x, old), np.where(np.arange(9000) % 3 > 0, x + x, old))


def test_scatters_that_meet_keep_the_order_of_the_steps(compile_divided):
    def fill(x):
        return lax.fori_loop(0, 70, lambda at, x: x.at[100 * at + jnp.arange(101)].set(at), x)

    x = np.zeros(7001, np.int32)
    compiled, tasks = compile_divided(fill, x)
    assert tasks == []
    np.testing.assert_array_equal(compiled(x), np.minimum(np.arange(7001) // 100, 69))


def collatz_steps(start):
    def step(state):
        return jnp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (start, jnp.int32(0)))[1]


def test_each_thread_takes_as_many_steps_as_its_own_task_needs(in_tasks):
    starts = np.arange(1, 1001, dtype=np.int32)
    values, expected = starts.copy(), np.zeros_like(starts)
    while (goes_on := values > 1).any():
        values, expected = (
            np.where(goes_on, np.where(values % 2, 3 * values + 1, values // 2), 1),
            expected + goes_on,
        )
    assert_same(in_tasks(1000, lambda starts: lax.map(collatz_steps, starts), starts), expected)


def test_a_scan_over_a_batch_is_divided_by_rows(in_tasks):
    def step(state, x):
        state = jnp.roll(state, 1, axis=1) * 3 + state.sum(1, keepdims=True) + x[:, None]
        return state, state.max(1)

    start, xs = whole_numbers(67, 200, dtype=np.int32), whole_numbers(20, 67, dtype=np.int32)
    state, peaks = start, []
    for x in xs:
        state = np.roll(state, 1, axis=1) * 3 + state.sum(1, np.int32, keepdims=True) + x[:, None]
        peaks.append(state.max(1))
    assert_same(in_tasks(67, functools.partial(lax.scan, step), start, xs), (state, np.stack(peaks)))


@pytest.mark.parametrize("width", [3, 40])
def test_tasks_that_stop_for_the_host_go_on_where_they_were(in_tasks, width):
    def task(arguments):
        start, count = arguments
        return lax.fori_loop(0, count, lambda at, row: jnp.roll(row, 1) + at, start)

    starts, counts = whole_numbers(70, width, dtype=np.int32), np.arange(70, dtype=np.int32)
    counts[[3, 68]] = 25_000, 40_001
    expected = [
        np.roll(row, count) + count * (count - 1) // 2
        for row, count in zip(starts, counts.tolist(), strict=True)
    ]
    assert_same(in_tasks(70, functools.partial(lax.map, task), (starts, counts)), np.stack(expected))


def test_values_too_large_for_shared_memory(in_tasks):
    def task(row):
        return lax.fori_loop(0, 2, lambda _, row: row[::-1] + jnp.roll(row, 1), row)

    rows = expected = whole_numbers(64, 40_000, dtype=np.int32)
    for _ in range(2):
        expected = expected[:, ::-1] + np.roll(expected, 1, axis=1)
    assert_same(in_tasks(64, functools.partial(lax.map, task), rows), expected)


def test_a_few_large_steps_keep_the_whole_device(platform, compile_divided):
    matrices = jax.ShapeDtypeStruct((3, 1024, 1024), jnp.bfloat16)
    _, tasks = compile_divided(functools.partial(lax.map, lambda x: x @ x), matrices)
    assert platform == "ferrule_cpu" or tasks == []


@pytest.mark.parametrize("width", [1, 40])
def test_ctrl_c_ends_tasks_that_would_go_on_for_ever(run_python, width):
    script = f"""
        import signal, threading, jax, jax.numpy as jnp
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = lambda x: jax.lax.while_loop(lambda x: x.sum() > 0, lambda x: x[::-1] * 0.5 + 1, x)
        done = -jnp.ones((64, {width}))
        compiled = jax.jit(lambda rows: jax.lax.map(endless, rows)).lower(done).compile()
        try:
            result = compiled(done.at[7].set(1))
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            result.block_until_ready()
        except KeyboardInterrupt:
            print("interrupted")
        del result
        print(compiled(done)[7, 0])
    """
    assert run_python(script).stdout == "interrupted\n-1.0\n"


def test_a_stack_that_has_no_rows_is_not_read_before_it_is_written(in_tasks):
    def step(state, at):
        return state * 3 + at, at * at

    start, times = whole_numbers(300, dtype=np.int32), np.arange(70, dtype=np.int32)
    expected = functools.reduce(lambda state, at: step(state, at)[0], times, start)
    assert_same(in_tasks(300, functools.partial(lax.scan, step), start, times), (expected, times * times))
