"""`jax.profiler.trace` shows compiles, kernels and transfers, under the user's own names."""

import gzip
import inspect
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
    assert 0 < product["dur"] <= run["dur"]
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
