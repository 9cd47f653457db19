"""The bytes that `cost_analysis()` counts, against the loads and stores that the simulator sees."""

import ctypes
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bench.gpu_programs import Argument, lower, with_arrays
from bench.workload import Call
from support import driver_library
from test_topologies import chips, described  # noqa: F401

F32 = np.float32


def attention(query, keys, values, is_causal=False):
    scores = jnp.einsum("hqd,hkd->hqk", query, keys, preferred_element_type=F32)
    if is_causal:
        scores = jnp.where(jnp.tri(query.shape[1], dtype=bool), scores, -1e30)
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores).astype(values.dtype), values)


def integers(*shape):
    return Argument(shape, np.int32, high=100)


CALLS = {
    "map": Call(lambda x, y: x.T[::2] + y, (Argument((300, 200), F32), Argument((100, 300), F32))),
    "sum in parts": Call(lambda x: x.sum(0), (Argument((20000, 8), F32),)),
    "running total in three passes": Call(jnp.cumsum, (integers(60000),)),
    "softmax": Call(jax.nn.softmax, (Argument((40, 2000), F32),)),
    "product in tiles": Call(jnp.matmul, (integers(256, 32), integers(32, 192))),
    "attention": Call(attention, (Argument((2, 256, 32)),) * 3),
    "causal attention": Call(lambda *arrays: attention(*arrays, True), (Argument((2, 512, 16)),) * 3),
    "attention of one query": Call(attention, (Argument((4, 1, 64)), *[Argument((4, 1024, 64))] * 2)),
    "vector product": Call(jnp.matmul, (Argument((512,)), Argument((512, 512)))),
    "quantised weights": Call(
        lambda x, w: x @ w.astype(x.dtype), (Argument((16, 512)), Argument((512, 512), np.int8))
    ),
    "long rows": Call(jax.nn.softmax, (Argument((2, 70000), F32),)),
    "scatter": Call(
        lambda x, at, y: x.at[at].add(y), (Argument((100, 64), F32), integers(20), Argument((20, 64), F32))
    ),
    "radix sort": Call(jnp.sort, (Argument((20480,)),)),
    "top k": Call(lambda x: lax.top_k(x, 20), (Argument((2, 20000), F32),)),
}


def counts(call, chip, platform):
    costs = lower(call, described(chip, platform)[0]).compile().cost_analysis()
    return costs["bytes moved"], costs["bytes read again from cache"]


@pytest.mark.parametrize("name", CALLS)
def test_counts_are_what_the_simulator_sees(name, platform, chips):  # noqa: F811
    if "FERRULE_SIMULATOR" not in os.environ:
        pytest.skip("only the simulator counts loads and stores")
    seen = driver_library(platform).ferrule_simulator_bytes
    seen.argtypes, seen.restype = [ctypes.c_bool], ctypes.c_uint64
    call = CALLS[name]
    arguments = jax.block_until_ready(jax.device_put(with_arrays(call).arguments))
    before = seen(False), seen(True)
    jax.device_get(jax.jit(call.function)(*arguments))
    # These arrays all fit the cache, so a byte moves once in a launch, and any other block finds it there.
    moved, cached = counts(call, chips[0], platform)
    assert moved == pytest.approx(seen(False) - before[0], rel=0.02)
    assert moved + cached == pytest.approx(seen(True) - before[1], rel=0.05)


def test_tiles_of_an_array_that_outgrows_the_cache_count_each_time(platform, chips):  # noqa: F811
    def product(depth):
        return counts(Call(jnp.matmul, (integers(256, depth), integers(depth, 256))), chips[0], platform)

    operand_bytes = 16 << 20
    (moved, cached), outgrown = product(operand_bytes // 1024), product(2 * operand_bytes // 1024)
    assert cached >= 2 * operand_bytes and outgrown[1] == 0
    assert outgrown[0] >= moved + 2 * operand_bytes + 2 * cached
