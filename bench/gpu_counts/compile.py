"""Compiles programs for a described H100 with one of the compilers, and writes a file of findings for each.

Usage: `python -m bench.gpu_counts.compile ferrule|xla FOLDER SHRINK PROGRAM...`, with every cache empty.
"""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from ..gpu_programs import PROGRAMS, Argument, lower
from ..workload import Call

#: XLA has no table of chips. These are the figures of an H100 SXM.
H100_FOR_XLA = """
gpu_device_info {
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: 85000000000 memory_bandwidth: 3352000000000
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
platform_name: "CUDA"
dnn_version_info { major: 9 minor: 12 }
runtime_version { major: 13 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""


def h100(compiler: str) -> Any:
    if compiler == "xla":
        return topologies.get_topology_desc("", "cuda", topology="1x1x1", target_config=H100_FOR_XLA).devices[
            0
        ]
    return topologies.get_topology_desc("h100", "ferrule_cuda").devices[0]


def processor_seconds() -> float:
    """Of all threads, and of the programs that a compiler has run."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed_compile(call: Call, device: Any) -> tuple[Any, float, float]:
    """The executable, and its seconds on the clock and on processors. JAX's tracing is left out."""
    jax.clear_caches()
    lowered = lower(call, device)
    wall, processor = time.perf_counter(), processor_seconds()
    compiled = lowered.compile()
    return compiled, time.perf_counter() - wall, processor_seconds() - processor


def findings(compiler: str, call: Call, device: Any) -> dict[str, Any]:
    compiled, wall, processor = timed_compile(call, device)
    found = {"wall_seconds": wall, "processor_seconds": processor}
    found["temporary_bytes"] = compiled.memory_analysis().temp_size_in_bytes
    if compiler == "xla":
        return found | {"text": compiled.as_text()}
    costs = compiled.cost_analysis()
    # The kernels are now in Ferrule's cache, so a second compile is all but NVRTC.
    found["nvrtc_seconds"] = max(processor - timed_compile(call, device)[2], 0.0)
    found["cached_bytes"] = int(costs["bytes read again from cache"])
    return found | {"launches": int(costs["launches"]), "moved_bytes": int(costs["bytes moved"])}


def main(compiler: str, folder: str, shrink: str, *names: str) -> None:
    jax.devices()  # Finds the plugins.
    device = h100(compiler)
    # Neither compiler is charged for loading its libraries.
    timed_compile(Call(lambda x: (x @ x).sum(axis=0), (Argument((192, 192)),)), device)
    for name in names:
        found = findings(compiler, PROGRAMS[name](int(shrink)), device)
        Path(folder, f"{name}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
