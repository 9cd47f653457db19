"""`jax.profiler.trace` shows compiles, kernels and transfers, under the user's own names."""

import gzip
import inspect
import itertools
import json
import os
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import sample


def layer(x):
    with jax.named_scope("hidden"):
        return jnp.tanh(x @ x)


def record(folder, work, count=1):
    with jax.profiler.trace(folder, create_perfetto_trace=True):
        for _ in range(count):
            work()
    (path,) = folder.rglob("perfetto_trace.json.gz")
    return [
        event for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in event
    ]


def test_a_trace_names_the_work(tmp_path):
    jax.devices()
    events = record(tmp_path, lambda: np.asarray(jax.jit(layer)(sample(200, 200)[::-1])))
    by_name = {event["name"]: event for event in events}
    line = inspect.getsourcelines(layer)[1] + 2
    product, run = by_name[f"dot_general (test_profiler.py:{line})"], by_name["run jit_layer"]
    assert product["args"]["op"] == "jit(layer)/hidden/dot_general"
    assert product["args"]["source"] == f"{__file__}:{line}"
    assert by_name["copy to device"]["args"]["bytes"] == "160000"
    assert by_name["compile jit_layer"]["ts"] < run["ts"] <= product["ts"]
    # A GPU goes on after the host has queued the run.
    assert product["dur"] > 0 and (product["dur"] <= run["dur"] or "kernel" in product["args"])
    # Our clock is JAX's. So are our threads' ids, since jaxlib stopped hashing them.
    (call, *_) = sorted(
        (event for event in events if event["name"] == "PjitFunction(layer)"), key=lambda one: one["ts"]
    )
    assert call["ts"] < by_name["compile jit_layer"]["ts"] < call["ts"] + call["dur"]
    assert call["tid"] == by_name["compile jit_layer"]["tid"] or jax.__version_info__ < (0, 12)

    (path,) = tmp_path.rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    assert product["name"] in {
        event.name for plane in planes for line in plane.lines for event in line.events
    }


def test_a_trace_has_only_its_own_time(tmp_path):
    function, x = jax.jit(layer), jnp.ones((64, 64))
    for count in [2, 1]:
        function(x).block_until_ready()
        events = record(tmp_path / str(count), lambda: function(x).block_until_ready(), count)
        assert [event["name"] for event in events].count("run jit_layer") == count


@pytest.fixture
def cupti(platform):
    if platform != "ferrule_cuda" or os.environ.get("FERRULE_SIMULATOR_LIBRARIES", "present") != "present":
        pytest.skip("about the CUDA plugin with all its libraries")


def layers(x):
    for _ in range(2):
        x = jnp.tanh(x @ x)
        x = jnp.sin(x @ x)
    return x


def test_cupti_times_the_kernels_of_a_graph(cupti, tmp_path, capfd):
    function, x = jax.jit(layers), jax.device_put(sample(48, 48))
    jax.block_until_ready([function(x) for _ in range(3)])
    record(tmp_path, lambda: jax.block_until_ready([function(x) for _ in range(2)]))
    assert "WARN" not in capfd.readouterr().err
    (path,) = tmp_path.rglob("*.xplane.pb")
    profile = jax.profiler.ProfileData.from_file(str(path))
    device, host = map(profile.find_plane_with_name, ["/device:GPU:0", "/host:CPU"])
    kernels = [event for line in device.lines for event in line.events if "kernel" in dict(event.stats)]
    line = inspect.getsourcelines(layers)[1]
    steps = [("dot_general", 2), ("tanh", 2), ("dot_general", 3), ("sin", 3)]
    # A library may launch several kernels for one product.
    names = [name for name, _ in itertools.groupby(kernel.name for kernel in kernels)]
    assert names == [f"{op} (test_profiler.py:{line + offset})" for op, offset in steps] * 4
    on_host = [event for line in host.lines for event in line.events]
    assert not any(event.name in names for event in on_host)
    first_run = min(event.start_ns for event in on_host if event.name == "run jit_layers")
    assert all(kernel.duration_ns > 0 and 0 < kernel.start_ns - first_run < 1e11 for kernel in kernels)


def test_cupti_names_the_kernels_in_a_graphs_loop(cupti, tmp_path):
    function = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: layer(x), x))
    x = jax.device_put(sample(48, 48))
    jax.block_until_ready([function(x) for _ in range(3)])
    events = record(tmp_path, lambda: function(x).block_until_ready())
    names = [event["name"].split()[0] for event in events if "kernel" in event.get("args", {})]
    steps = [name for name, _ in itertools.groupby(names) if name in ("dot_general", "tanh")]
    assert steps == ["dot_general", "tanh"] * 3, names


def test_steps_are_timed_on_the_host_while_another_profiler_has_cupti(platform, run_python, tmp_path):
    if platform != "ferrule_cuda" or os.environ.get("FERRULE_SIMULATOR_LIBRARIES") != "present":
        pytest.skip("about the simulated CUDA plugin with all its libraries")
    process = run_python(f"""
        import ctypes, os, pathlib, jax
        cupti, subscriber = ctypes.CDLL(os.environ["FERRULE_SIMULATOR"]), ctypes.c_void_p()

        def places(folder):
            with jax.profiler.trace(folder):
                jax.numpy.tanh(jax.device_put(0.5)).block_until_ready()
            profile = jax.profiler.ProfileData.from_file(str(next(pathlib.Path(folder).rglob("*.xplane.pb"))))
            lines = [(plane.name, line) for plane in profile.planes for line in plane.lines]
            return [name for name, line in lines for event in line.events if event.name.startswith("tanh")]

        assert cupti.cuptiSubscribe(ctypes.byref(subscriber), None, None) == 0
        assert places("{tmp_path}/taken") == ["/host:CPU"]
        assert cupti.cuptiUnsubscribe(subscriber) == 0
        assert places("{tmp_path}/free") == ["/device:GPU:0"]
    """)
    assert process.stderr.count("another profiler has it") == 1


def test_nsight_is_given_ranges(platform, run_python, tmp_path):
    if platform != "ferrule_cuda" or "FERRULE_SIMULATOR" not in os.environ:
        pytest.skip("about the simulated CUDA plugin")
    source = """
        #include <stdio.h>
        int nvtxRangePushA(const char* name) { return fprintf(stderr, "push %s\\n", name); }
        int nvtxRangePop(void) { return fprintf(stderr, "pop\\n"); }
    """
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libnvtx3interop.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    folders = f"{tmp_path}:{os.environ['FERRULE_GPU_LIBRARY_PATH']}"
    script = "import jax; jax.numpy.tanh(jax.device_put(0.5)).block_until_ready()"
    assert run_python(script, FERRULE_GPU_LIBRARY_PATH=folders).stderr == ""
    watched = run_python(script, FERRULE_GPU_LIBRARY_PATH=folders, NVTX_INJECTION64_PATH="a tool")
    assert re.fullmatch(r"push tanh.*\npop\n", watched.stderr)
