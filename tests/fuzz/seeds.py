"""Writes a first corpus for each fuzz target, from the text reader's tests. Needs JAX."""

import struct
from pathlib import Path

from jax._src.lib import _jax
from jax.extend.backend import get_compile_options

HERE = Path(__file__).parent
TESTS = HERE.parents[1] / "stablehlo" / "tests"


def write(target: str, number: int, contents: bytes) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"seed-{number}").write_bytes(contents)


def main() -> None:
    files = [path.read_text().replace("// is\n", "// -----\n") for path in sorted(TESTS.glob("*/*.mlir"))]
    programs = sorted(HERE.parent.glob("files/*/*.mlir"))
    for number, path in enumerate(programs):
        write("compile", number, path.read_bytes())
    for number, text in enumerate(text for file in files for text in file.split("// -----")):
        write("text", number, text.encode())
        write("compile", len(programs) + number, text.encode())
        options = get_compile_options(1 + number % 2, 2).SerializeAsString()
        write(
            "executable", number, struct.pack("<8sIQ", b"FERRULE", 1, len(options)) + options + text.encode()
        )
        try:
            write("bytecode", number, _jax.mlir.serialize_portable_artifact(text, "1.25.3", True))
        except _jax.JaxRuntimeError:
            print(f"program {number} is spelled in a way that MLIR refuses, so it seeds only the text")


if __name__ == "__main__":
    main()
