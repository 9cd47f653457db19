"""Builds each shape of kernel with the vendor's compiler for a described chip, and checks its machine code.

It needs no GPU: `cargo xtask simulate cuda --disassembler -- python -m bench.gpu_code h100`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

from .cases import CASES, Case
from .listing import AMD, NVIDIA, Code

CHIPS = {"h100": NVIDIA, "a100": NVIDIA, "mi300x": AMD, "rx7900xtx": AMD}
#: The rest are for scales, indices and partial results.
LEAST_WIDE_SHARE = 0.5

NOTES = """\
These are counts in the disassembly, not speeds. Where a cell has two, they are Ferrule / XLA:GPU.

- Spills are the loads and stores of a thread's local memory.
- Wide loads are the share that comes 128 bits at a time, of the bytes that the load instructions take.
- For each element: the instructions of an elementwise kernel up to its last exit, addresses and branches
  included, over the elements that one thread stores.
"""


def build(platform: str, chip: str, python: str, folder: Path, names: list[str]) -> dict[str, Code]:
    settings = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false", "FERRULE_CACHE_DIR": "off"}
    if real := os.environ.get("FERRULE_SIMULATOR_COMPILER"):
        # A simulation's stand-in for the compiler gives no machine code.
        settings["FERRULE_GPU_LIBRARY_PATH"] = str(Path(real.split(":")[0]).parent)
    folder.mkdir()
    command = [python, "-m", f"{__package__}.compile", platform, chip, str(folder), *names]
    if subprocess.run(command, env=os.environ | settings, cwd=Path(__file__).parents[2]).returncode:
        sys.exit(f"{python} could not compile for {chip} with {platform}; see --help for what it needs")
    return {name: Code.read(CHIPS[chip], folder / name) for name in names}


def for_each_element(case: Case, code: Code) -> float:
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in case.call.arguments]
    (result,) = jax.tree.leaves(jax.eval_shape(case.call.function, *shapes))
    return code.for_each_element(result.dtype.itemsize)


def faults(case: Case, code: Code, chip: str) -> list[str]:
    if not code.kernels or not all(code.kernels):
        return ["no machine code was found"]
    found = []
    if code.matching(code.vendor.spill):
        found.append("a kernel spills")
    if chip == "h100" and code.starts_early():
        found.append("a kernel touches memory before the one that it follows has ended")
    # A few loads in a loop bring the operands of a product, and many outside it only masks and scales.
    products = code.multiplying()
    if not all(product.wide_share() for product in products):
        found.append("a product has no load of 128 bits")
    if case.is_wide and not products and code.wide_share() < LEAST_WIDE_SHARE:
        found.append("most loads take under 128 bits")
    if case.multiplies and not products:
        found.append("there is no matrix instruction")
    if case.most_instructions and chip == "h100" and for_each_element(case, code) > case.most_instructions:
        found.append(f"an element takes over {case.most_instructions} instructions")
    return found


def row(name: str, code: Code, peer: Code | None) -> list[str]:
    sides = [side for side in (code, peer) if side and CASES[name].most_instructions]
    return [
        name,
        str(len(code.kernels)),
        str(len(code.matching(code.vendor.spill))),
        f"{code.wide_share():.0%}",
        str(len(code.matching(code.vendor.matrix))),
        " / ".join(f"{for_each_element(CASES[name], side):.1f}" for side in sides),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("chip", choices=CHIPS)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default all")
    parser.add_argument("--xla-python", help="a Python that has jax[cuda13], to count XLA's instructions too")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the binaries")
    arguments = parser.parse_args()
    chip, names = arguments.chip, arguments.cases or [*CASES]
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if arguments.xla_python and chip != "h100":
        parser.error("XLA is counted only for the h100")
    if not shutil.which(tool := CHIPS[chip].disassembler[0]):
        sys.exit(f"{tool} is not on the path; `cargo xtask simulate --disassembler` installs it")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        ours, theirs = build(CHIPS[chip].platform, chip, sys.executable, folder / "ferrule", names), {}
        if arguments.xla_python:
            counted = [name for name in names if CASES[name].most_instructions]
            theirs = build("xla", chip, arguments.xla_python, folder / "xla", counted)
    header = ["Case", "Kernels", "Spills", "Wide loads", "Matrix instructions", "For each element"]
    rows = [header, ["---"] * len(header), *(row(name, ours[name], theirs.get(name)) for name in names)]
    print("".join(f"| {' | '.join(cells)} |\n" for cells in rows) + "\n" + NOTES, end="")
    if found := [f"{name}: {fault}" for name in names for fault in faults(CASES[name], ours[name], chip)]:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
