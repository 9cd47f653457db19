"""Libraries for any manylinux machine, whose bytes do not depend on where they are built."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import ziglang

GLIBC = (2, 27)
LICENSE_PREFIXES = ("COPYING", "COPYRIGHT", "LICENCE", "LICENSE", "NOTICE", "UNLICENSE")


@dataclass(frozen=True)
class Cargo:
    root: Path
    #: Apart from other builds, since the flags differ.
    folder: Path
    #: Such as `x86_64`.
    architecture: str

    @property
    def triple(self) -> str:
        return f"{self.architecture}-unknown-linux-gnu"

    @property
    def platform_tag(self) -> str:
        return f"manylinux_{GLIBC[0]}_{GLIBC[1]}_{self.architecture}"

    def stand_ins(self) -> dict[Path, str]:
        """The folders whose names the compiler would record, and what it writes in their place."""
        home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
        return {home: "/cargo", self._sysroot(): "/rust", self.folder: "/target"}

    def build(self, crates: Iterable[str], label: str) -> Path:
        """Builds in release mode, and gives the folder of the results. The plugins show `label`."""
        tools = Path(sys.executable).parent
        flags = [f"--remap-path-prefix={folder}={name}" for folder, name in self.stand_ins().items()]
        settings = {
            "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
            "CARGO_INCREMENTAL": "0",
            # A generic function is then compiled once for each crate, which makes the library smaller.
            "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "1",
            "CARGO_PROFILE_RELEASE_STRIP": "symbols",
            "FERRULE_BUILD_LABEL": label,
            "PATH": os.pathsep.join([str(tools), os.environ["PATH"]]),
        }
        command = [str(tools / "cargo-zigbuild"), "zigbuild", "--release", "--locked"]
        command += [f"--target={self.triple}.{GLIBC[0]}.{GLIBC[1]}", f"--target-dir={self.folder}"]
        command += [f"--package={crate}" for crate in sorted(set(crates))]
        subprocess.run(command, cwd=self.root, env=os.environ | settings, check=True)
        return self.folder / self.triple / "release"

    def linked_licenses(self, crate: str) -> str:
        """The licences of others' code in a crate's library, with each text given once."""
        options = ["--edges=normal,no-proc-macro", "--prefix=none", f"--target={self.triple}"]
        tree = self._read("cargo", "tree", "--locked", f"--package={crate}", *options)
        linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
        metadata = self._read(
            "cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={self.triple}"
        )
        zig = Path(ziglang.__file__).parent
        owners = {
            "The Rust standard library (MIT OR Apache-2.0)": [
                self._sysroot() / "share/doc/rust/COPYRIGHT-library.html"
            ],
            "Zig's compiler runtime (MIT)": [zig / "LICENSE"],
            "LLVM's libunwind (Apache-2.0 WITH LLVM-exception)": [zig / "lib/libunwind/LICENSE.TXT"],
        }
        for package in json.loads(metadata)["packages"]:
            if package["source"] and (package["name"], f"v{package['version']}") in linked:
                title = "{name} {version} ({license}), {repository}".format_map(package)
                title += "".join(f"\n    by {author}" for author in package["authors"])
                files = sorted(Path(package["manifest_path"]).parent.iterdir())
                owners[title] = [file for file in files if file.name.upper().startswith(LICENSE_PREFIXES)]

        titles_by_text: dict[str, list[str]] = {}
        for title, files in sorted(owners.items()):
            texts = [file.read_text("utf-8", "replace").strip() for file in files if file.is_file()]
            for text in texts or ["These packages name their licence, and come without its text."]:
                titles_by_text.setdefault(text, []).append(title)
        rule = "=" * 80
        return "".join(
            "\n".join([rule, *titles, rule, text, "\n"]) for text, titles in titles_by_text.items()
        )

    def _sysroot(self) -> Path:
        return Path(self._read("rustc", "--print=sysroot").strip())

    def _read(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self.root, text=True)
