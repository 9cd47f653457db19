"""Streams, graphs and memory on GPUs. The plugin's log says what it asked of the driver, on hardware too."""

import ctypes
import os
import re
import subprocess
import textwrap
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from support import assert_same

SIMULATOR = os.environ.get("FERRULE_SIMULATOR")
EVENTS = ("graph built", "graph updated", "graph launched", "allocated", "waiting", "doing without a graph")
#: Too many points for a loop to become one kernel.
WIDE = 8200


@pytest.fixture(autouse=True)
def on_a_gpu(platform):
    if platform == "ferrule_cpu":
        pytest.skip("about the GPU plugins")


@pytest.fixture
def phases(platform, run_python):
    """Runs a script, and counts the plugin's events after each of its calls of `phase()`."""
    if platform == "ferrule_oneapi":
        pytest.skip("OpenCL has no graphs")

    def run(script):
        prelude = (
            "import sys, jax, jax.numpy as jnp, numpy as np\nfrom jax import lax\n"
            "def phase(): print('PHASE', file=sys.stderr, flush=True)\n"
        )
        process = run_python(
            prelude + textwrap.dedent(script), FERRULE_LOG="ferrule_gpu=debug", FERRULE_GPU_POOL=None
        )
        return [Counter(re.findall("|".join(EVENTS), part)) for part in process.stderr.split("PHASE")[1:]]

    return run


@pytest.fixture
def pause():
    """Holds back the kernels that are launched until it is called with `False`."""
    if not SIMULATOR:
        pytest.skip("only the stand-in can be paused")
    jax.devices()
    switch = ctypes.CDLL(SIMULATOR).ferrule_simulator_pause
    yield lambda is_paused: switch(ctypes.c_bool(is_paused))
    switch(ctypes.c_bool(False))


def has_conditionals(platform):
    if platform != "ferrule_cuda":
        return False
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value >= 12080


@pytest.mark.parametrize("donated", [(), (0,)])
def test_a_training_loop_that_keeps_its_losses_replays_and_never_waits(phases, platform, donated):
    steady, _ = phases(f"""
        def loss(w, x):
            return jnp.mean((jnp.tanh(x @ w[0]) @ w[1] - x) ** 2)

        def step(w, x):
            value, gradient = jax.value_and_grad(loss)(w, x)
            return [one - 0.5 * change for one, change in zip(w, gradient)], value

        random = np.random.default_rng(0)
        first = [random.normal(size=(40, 40)).astype(np.float32) / 7 for _ in range(2)]
        batches = random.normal(size=(12, 48, 40)).astype(np.float32)
        compiled, w, losses = jax.jit(step, donate_argnums={donated}), jax.device_put(first), []
        for number, x in enumerate(batches):
            if number == 2:
                losses[-1].block_until_ready()
                phase()
            w, value = compiled(w, x)
            losses.append(value)
            # Batches that wait for their step each have a block, and how many wait is up to chance.
            if {platform == "ferrule_rocm"}:
                value.block_until_ready()
        jax.block_until_ready(losses)
        phase()

        a, b = (np.float64(one) for one in first)
        for x, value in zip(batches, losses):
            hidden = np.tanh(x @ a)
            error = hidden @ b - x
            np.testing.assert_allclose(value, np.mean(error**2), rtol=1e-3)
            error /= error.size
            a, b = a - x.T @ (error @ b.T * (1 - hidden**2)), b - hidden.T @ error
    """)
    if platform == "ferrule_cuda":
        assert steady == {"graph launched": 10, "graph updated": 10}
    else:
        # HIP's graphs are not updated, so each turn of the blocks gets one when it comes again.
        assert steady["graph launched"] >= 6 and set(steady) <= {"graph launched", "graph built"}


def test_large_spare_temporaries_are_kept_when_another_size_is_needed(phases):
    later, _ = phases("""
        quarter = jax.devices()[0].memory_stats()["bytes_limit"] // 4
        # The loop takes no step, so its temporaries are only allocated.
        def body(_, total):
            spread = jnp.cumsum(jnp.broadcast_to(total, (quarter // 4096, 1024)), axis=1)
            return total + spread[total[0].astype(int)].sum() + spread.max()
        step = jax.jit(lambda count, x: lax.fori_loop(0, count, body, x))
        x = jnp.ones(1024)
        assert step.lower(0, x).compile().memory_analysis().temp_size_in_bytes >= quarter
        step(0, x).block_until_ready()
        kept = jax.device_put(np.ones(1 << 20))
        phase()
        step(0, x).block_until_ready()
        phase()
    """)
    assert later["allocated"] == 0


def test_branches_and_loops_are_in_the_graph(phases, platform):
    closed, unknown, _ = phases(f"""
        def mix(x):
            return (jnp.roll(x, 1) * 3 + x.sum()) % 1009

        def exact(x):
            return (np.roll(x, 1) * 3 + x.sum()) % 1009

        thrice = lambda x: lax.fori_loop(0, 3, lambda _, x: mix(x), x)
        branches = [thrice, lambda x: x, lambda x: mix(x)[::-1]]
        choose = jax.jit(lambda which, x: lax.switch(which, branches, mix(x)))
        repeat = jax.jit(lambda count, x: lax.fori_loop(0, count, lambda _, x: mix(x), x))
        x = np.arange({WIDE}, dtype=np.int32)
        once = exact(x)
        expected = [exact(exact(exact(once))), once, exact(once)[::-1]]
        choose(0, x), choose(0, x).block_until_ready(), repeat(3, x).block_until_ready()
        phase()
        results = jax.block_until_ready([choose(which, x) for which in (2, 0, 1, 7, 0)])
        phase()
        counted = repeat(9, x).block_until_ready()
        phase()
        for which, result in zip((2, 0, 1, 2, 0), results):
            np.testing.assert_array_equal(result, expected[which])
        for _ in range(9):
            x = exact(x)
        np.testing.assert_array_equal(counted, x)
    """)
    if has_conditionals(platform):
        assert (closed["graph launched"], closed["waiting"], unknown["waiting"]) == (5, 0, 2)
    else:
        assert closed["waiting"] == 5 and unknown["waiting"] >= 5
    assert not closed["doing without a graph"]


def test_a_loop_in_one_kernel_goes_on_where_its_slice_ended():
    def program(lax, outer, inner):
        def first(_, x):
            return (x * 5 + 1) % 10007

        def second(_, x):
            return (x * 7 + 3) % 10009

        def body(step, x):
            x = lax.fori_loop(0, inner, first, x + step)
            branches = [
                lambda x: lax.fori_loop(0, inner + 5, second, x * 2),
                lambda x: x + 1,
                lambda x: lax.fori_loop(0, inner + 9, first, x + 3) + 2,
            ]
            return lax.switch(step % 3, branches, x) + 11

        return lax.fori_loop(0, outer, body, outer)

    class Plain:
        @staticmethod
        def fori_loop(start, stop, body, x):
            for step in range(start, stop):
                x = body(step, x)
            return x

        @staticmethod
        def switch(which, branches, x):
            return branches[which](x)

    compiled = jax.jit(lambda *counts: program(lax, *counts))
    for counts in [(0, 0), (4, 3), (6, 50_000), (40_000, 0)]:
        assert compiled(*counts) == program(Plain, *counts)


def test_reading_a_result_does_not_wait_for_the_next_step(pause):
    step = jax.jit(lambda x: x + 1)
    first = step(np.arange(5)).block_until_ready()
    pause(True)
    second = step(first)
    assert_same(first, np.arange(1, 6))
    assert not second.is_ready()
    pause(False)
    assert_same(second, np.arange(2, 7))


def test_an_upload_overlaps_with_a_step_and_spares_what_that_reads(pause):
    corners = jax.jit(lambda x: x[np.array([0, -1])])
    corners(np.zeros(3 << 20, np.int32)).block_until_ready()
    small = np.zeros(1 << 17, np.int32)
    corners(small).block_until_ready()
    pause(True)
    # More than the staging memory holds, so the call returns only if the copy has begun.
    results = [corners(np.full(3 << 20, 7, np.int32))]
    jax.device_put(np.ones(5 << 20, np.int32)).block_until_ready()
    # These outnumber their blocks, so each must wait for an earlier step.
    results += [corners(small + number) for number in range(5)]
    assert not results[0].is_ready()
    pause(False)
    assert_same(results, [np.full(2, value) for value in (7, 0, 1, 2, 3, 4)])


@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
@pytest.mark.parametrize("size", [0, 5, 1 << 17])
def test_the_hosts_kinds_of_memory_take_none_of_the_devices(kind, size):
    device = jax.devices()[0]
    on_host = NamedSharding(Mesh([device], "x"), PartitionSpec(), memory_kind=kind)
    values = np.arange(size, dtype=np.int32)
    on_device = on_host.with_memory_kind("device")
    double = jax.jit(lambda x: jax.device_put(x, on_device) * 2, out_shardings=on_host, donate_argnums=0)
    before = device.memory_stats()["bytes_in_use"]
    put = jax.device_put(values, on_host)
    moved = jax.device_put(jax.device_put(values, on_device), on_host)
    doubled = double(double(jax.device_put(values, on_host)))
    jax.block_until_ready((put, moved, doubled))
    assert device.memory_stats()["bytes_in_use"] - before < 4096
    assert doubled.sharding.memory_kind == kind
    assert_same(
        (put, moved, doubled, jax.device_put(doubled, on_device)), (values, values, 4 * values, 4 * values)
    )


def test_a_copy_between_gpus_does_not_pass_through_the_host(platform):
    if len(jax.devices()) < 2:
        pytest.skip("needs two devices")
    values = np.arange(1 << 17, dtype=np.int32)
    here = jax.jit(jnp.negative)(values)
    count = ctypes.CDLL(SIMULATOR).ferrule_simulator_calls if SIMULATOR else lambda name: 0
    download = b"cuMemcpyDtoHAsync_v2" if platform == "ferrule_cuda" else b"hipMemcpyDtoHAsync"
    before = count(download)
    there = jax.device_put(here, jax.devices()[1]).block_until_ready()
    assert count(download) == before
    back = jax.device_put(there + 1, jax.devices()[0])
    del here, there
    assert_same(back, 1 - values)


def test_a_graph_that_has_no_room_takes_the_pools_or_is_tried_again(phases, platform):
    if platform != "ferrule_cuda" or not SIMULATOR:
        pytest.skip("fills the stand-in's memory to the byte")
    full, later, trimmed, _ = phases(f"""
        import ctypes
        def rounds(x):
            for _ in range(4):
                x = x[::-1].cumsum() % 1009
            return x
        driver, x = ctypes.CDLL({SIMULATOR!r}), jax.device_put(np.arange(2000))
        first, second = (jax.jit(lambda x: rounds(x)).lower(x).compile() for _ in range(2))
        first(x).block_until_ready(), second(x).block_until_ready()
        def fill():
            free, address = ctypes.c_size_t(), ctypes.c_void_p()
            driver.cuCtxPushCurrent_v2(ctypes.c_void_p(1))
            driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(ctypes.c_size_t()))
            assert driver.cuMemAlloc_v2(ctypes.byref(address), free) == 0
            return address
        # These keep each slab in use.
        kept = [jax.device_put(np.zeros(size, np.int8)) for size in range(256, 1 << 15, 256)]
        taken = fill()
        phase()
        np.testing.assert_array_equal(first(x), rounds(np.arange(2000)))
        phase()
        driver.cuMemFree_v2(taken)
        for _ in range(65):
            first(x).block_until_ready()
        jax.device_put(np.zeros(4 << 20, np.int8)).block_until_ready()
        fill()
        phase()
        second(x).block_until_ready()
        phase()
    """)
    assert (full["doing without a graph"], later["graph launched"], trimmed["graph launched"]) == (1, 1, 1)


def test_exit_stops_the_work_before_a_library_is_torn_down(run_python):
    script = """
        import atexit, sys, time, jax, jax.numpy as jnp
        from jax import lax
        # The first launch on a worker comes before any library.
        jax.jit(lambda n: lax.fori_loop(0, n, lambda _, x: x + 1, 0))(3).block_until_ready()
        spin = jax.jit(lambda x: lax.fori_loop(0, 2**30, lambda _, x: x @ x, x))
        result = spin(jnp.eye(40))
        time.sleep(0.3)
        atexit._clear()
        sys.exit(3)
    """
    process = run_python(script, check=False)
    assert process.returncode == 3 and "simulated GPU" not in process.stderr, process.stderr


def test_the_toolkits_stub_is_not_taken_for_the_driver(platform, run_python, tmp_path):
    if platform != "ferrule_cuda":
        pytest.skip("about NVIDIA's driver")
    source = "int cuInit(unsigned flags) { return 34; }"
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so"], input=source.encode(), check=True
    )
    folders = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    assert run_python("import jax; print(jax.default_backend())", LD_LIBRARY_PATH=folders).stdout == "gpu\n"
