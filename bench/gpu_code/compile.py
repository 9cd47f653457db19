"""Compiles cases for a described chip, and writes the binaries of each to a folder of its name.

Usage: `python -m bench.gpu_code.compile PLATFORM|xla CHIP FOLDER CASE...`
"""

import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from ..gpu_counts.compile import h100
from ..gpu_programs import lower
from ..workload import Call
from .cases import CASES


def of_ferrule(call: Call, chip: str, platform: str) -> Iterator[bytes]:
    """The 64-bit ELF files in the serialized executable. Each ends with one of its two tables of headers."""
    device = topologies.get_topology_desc(chip, platform).devices[0]
    loaded: Any = lower(call, device).compile().runtime_executable()
    executable = loaded.serialize()
    for found in re.finditer(b"\x7fELF\x02\x01", executable):
        segments, sections, *sizes = struct.unpack_from("<QQ6x4H", executable, found.start() + 32)
        length = max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
        yield executable[found.start() :][:length]


def of_xla(call: Call) -> Iterator[bytes]:
    """XLA compresses its executables, so its PTX goes through the assembler that it uses itself."""
    assembler = next(file for file in metadata.files("nvidia-cuda-nvcc") or [] if file.name == "ptxas")
    with tempfile.TemporaryDirectory() as dump:
        lower(call, h100("xla")).compile({"xla_dump_to": dump, "xla_dump_emitter_re": ".*"})
        for source in Path(dump).glob("*.ptx"):
            binary = source.with_suffix(".cubin")
            subprocess.run([assembler.locate(), "--gpu-name=sm_90a", "-o", binary, source], check=True)
            yield binary.read_bytes()


def main(platform: str, chip: str, folder: str, *names: str) -> None:
    jax.devices()  # Finds the plugins.
    for name in names:
        os.environ["FERRULE_GPU_LIBRARIES"] = "on" if CASES[name].uses_libraries else "off"
        call = CASES[name].call
        Path(folder, name).mkdir()
        for number, binary in enumerate(
            of_xla(call) if platform == "xla" else of_ferrule(call, chip, platform)
        ):
            Path(folder, name, f"{number}.elf").write_bytes(binary)


if __name__ == "__main__":
    main(*sys.argv[1:])
