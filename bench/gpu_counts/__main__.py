"""Counts what Ferrule and XLA:GPU make of the same programs for an H100. It measures no speed.

It needs no GPU, but Ferrule's CUDA plugin, and a Python with `jax[cuda13]`, which may be another one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..gpu_programs import PROGRAMS
from . import hlo

Findings = dict[str, Any]

NOTES = """\
These are counts from compiling for a described H100, not speeds. Each cell is Ferrule / XLA:GPU.

- A launch is a kernel, a copy or a library call. In a loop of known length it counts at each step.
- A launch moves each array that it reads and each that it writes, once. Of an array that it only slices,
  gathers from or updates in place, that part counts. A library call moves its operands and results. Copies
  made for a library, and partial sums, count like any other array.
- Where the blocks of one of Ferrule's kernels each load a tile for themselves, as in products and attention,
  or go over an array several times, each further load counts too. But if the launch reads at most 16 MiB of
  that array, the cache serves those loads, and they are listed apart.
- XLA's kernels, and the libraries of both sides, count as if the cache served every further load, since their
  tiles are not known. On both sides an elementwise operand that is broadcast counts once, and where the
  amount depends on the data, as behind a mask that is an argument, the most counts.
- Temporaries are `memory_analysis().temp_size_in_bytes`. Only XLA's include the libraries' workspaces.
- A compile starts from the lowered program, with every cache empty. With no device, neither side tunes.
"""


def find(compiler: str, python: str, folder: Path, shrink: int, names: list[str]) -> dict[str, Findings]:
    """Compiles, in a new process, the programs that have no findings in the folder yet."""
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in names if not (folder / f"{name}.json").exists()]:
        with tempfile.TemporaryDirectory() as cache:
            settings = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
            settings |= {"FERRULE_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
            if real := os.environ.get("FERRULE_SIMULATOR_COMPILER"):
                # A simulation's stand-in for NVRTC would also compile each kernel for the host.
                settings["FERRULE_GPU_LIBRARY_PATH"] = str(Path(real.split(":")[0]).parent)
            command = [python, "-m", f"{__package__}.compile", compiler, str(folder), str(shrink), *missing]
            process = subprocess.run(command, env=os.environ | settings, cwd=Path(__file__).parents[2])
        if process.returncode:
            sys.exit(f"{python} could not compile with {compiler}; see --help for what each side needs")
    found = {name: json.loads((folder / f"{name}.json").read_text()) for name in names}
    for findings in found.values():
        if "text" in findings:
            moved = hlo.launches(findings.pop("text"))
            findings |= {"launches": len(moved), "moved_bytes": sum(moved)}
    return found


def row(name: str, ours: Findings, theirs: Findings | None) -> list[str]:
    def both(key: str, form: str, unit: float = 1) -> str:
        return " / ".join(format(side[key] / unit, form) if side else "-" for side in (ours, theirs))

    def ratio(key: str) -> str:
        return f"{ours[key] / theirs[key]:.2f}" if theirs and theirs[key] else "-"

    return [
        name,
        both("launches", ".0f"),
        both("moved_bytes", ".2f", 1e9),
        ratio("moved_bytes"),
        f"{ours['cached_bytes'] / 1e9:.2f}",
        both("temporary_bytes", ".2f", 1e9),
        both("wall_seconds", ".2f"),
        both("processor_seconds", ".2f"),
        ratio("processor_seconds"),
        f"{ours['nvrtc_seconds']:.2f}",
    ]


def report(ours: dict[str, Findings], theirs: dict[str, Findings]) -> str:
    header = ["Program", "Launches", "GB moved", "Ratio", "Our GB from cache", "GB of temporaries"]
    header += ["Compile, wall s", "Compile, CPU s", "Ratio", "Of ours, NVRTC"]
    rows = [header, ["---"] * len(header), *(row(name, ours[name], theirs.get(name)) for name in ours)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows) + "\n" + NOTES


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument(
        "programs", nargs="*", metavar="PROGRAM", help=f"of {', '.join(PROGRAMS)}; default all"
    )
    sizes = [1 << power for power in range(7)]
    parser.add_argument("--shrink", type=int, default=1, choices=sizes, help="divide the sizes by this")
    parser.add_argument("--xla-python", default=sys.executable, help="a Python that has jax[cuda13]")
    parser.add_argument("--keep", type=Path, help="a folder in which XLA's findings are kept, and used again")
    parser.add_argument("--no-xla", action="store_true", help="count Ferrule alone")
    arguments = parser.parse_args()
    names = arguments.programs or [*PROGRAMS]
    if unknown := [name for name in names if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]!r}; choose from {', '.join(PROGRAMS)}")
    with tempfile.TemporaryDirectory() as scratch:
        ours = find("ferrule", sys.executable, Path(scratch, "ferrule"), arguments.shrink, names)
        folder = (arguments.keep or Path(scratch)).resolve() / f"xla-{arguments.shrink}"
        theirs = (
            {} if arguments.no_xla else find("xla", arguments.xla_python, folder, arguments.shrink, names)
        )
    print(report(ours, theirs), end="")


if __name__ == "__main__":
    main()
