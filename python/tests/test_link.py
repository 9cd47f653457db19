"""The link step, as a crate outside the checkout uses it, with each linker."""

import json
import os
import platform
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

ROOT = Path(__file__).parents[2]
TRIPLE = f"{platform.machine()}-unknown-linux-gnu"
BUILDS = {
    "default": (["cargo", "build", f"--target={TRIPLE}"], ""),
    "GNU ld": (["cargo", "build", f"--target={TRIPLE}"], "-Clink-arg=-fuse-ld=bfd"),
    "zig": (["cargo-zigbuild", "zigbuild", f"--target={TRIPLE}.2.27"], ""),
}
ENTRY = '#[unsafe(no_mangle)] pub extern "C" fn GetPjrtApi() {{ {} }}\n'


@pytest.fixture
def build(tmp_path, run):
    (tmp_path / "build.rs").write_text("fn main() { ferrule_link::link_plugin() }")
    (tmp_path / "Cargo.toml").write_text(f"""
        package = {{ name = "toy", edition = "2024" }}
        lib = {{ path = "lib.rs", crate-type = ["cdylib"] }}
        build-dependencies.ferrule-link.path = {json.dumps(str(ROOT / "link"), ensure_ascii=False)}
        [workspace]
    """)

    def build(linker, source, check=True):
        (tmp_path / "lib.rs").write_text(source)
        command, flags = BUILDS[linker]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return run(
            *command,
            "--release",
            "--target-dir=target",
            cwd=tmp_path,
            check=check,
            RUSTFLAGS=flags,
            PATH=path,
        )

    return build


def exports(folder):
    with ELFFile.load_from_path(folder / "target" / TRIPLE / "release/libtoy.so") as library:
        symbols = library.get_section_by_name(".dynsym").iter_symbols()
        return [symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] != "SHN_UNDEF"]


@pytest.mark.parametrize("linker", BUILDS)
def test_one_symbol_is_exported_and_none_may_be_undefined(build, linker, tmp_path):
    build(linker, ENTRY.format('println!("{:?}", std::env::args())'))
    assert exports(tmp_path) == ["GetPjrtApi"]
    failure = build(linker, ENTRY.format("absent()") + 'unsafe extern "C" { safe fn absent(); }', check=False)
    assert failure.returncode != 0
    assert any("undefined" in line and "absent" in line for line in failure.stderr.splitlines())


def test_a_release_hides_a_planted_function(build, tmp_path):
    build("zig", ENTRY.format("") + '#[unsafe(no_mangle)] pub extern "C" fn planted() {}')
    assert exports(tmp_path) == ["GetPjrtApi"]
