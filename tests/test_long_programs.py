"""Long chains of ops compile on a thread with a small stack."""

import pytest

STEPS = {
    "arithmetic": "x * 3 + 1",
    "gathers": "table.at[x].get(mode='promise_in_bounds', wrap_negative_indices=False)",
    "views": "x.reshape(6, 10).T.reshape(60)[::-1]",
    "shifts": "jnp.pad(x, (1, 0))[:-1] + 1",
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_long_chain(run_python, step):
    run_python(f"""
        import concurrent.futures, threading
        import jax, jax.numpy as jnp, numpy as np

        step = jax.jit(lambda x, table: {step})

        def chain(x, table):
            for _ in range(1000):
                x = step(x, table)
            return x

        table = np.random.default_rng(0).permutation(60).astype(np.int32)
        lowered = jax.jit(chain).lower(table, table)
        threading.stack_size(1 << 20)
        compiled = concurrent.futures.ThreadPoolExecutor().submit(lowered.compile).result()
        np.testing.assert_array_equal(compiled(table, table), chain(table, table))
    """)
