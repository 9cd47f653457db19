"""Build and check the release wheels, and the sdist. `cargo xtask dist` runs this, and explains it."""

import argparse
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from ferrule_build.checks import Rules, SmokeRun, complaints
from ferrule_build.hook import library_name

from .cargo import Cargo
from .stage import Release
from .version import commit, release_version

ROOT = Path(__file__).resolve().parents[2]
SMOKE = "ferrule-smoke"
NO_DEVICE = 77


def parse_arguments(back_ends: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask dist")
    parser.add_argument("back_ends", nargs="*")
    parser.add_argument("--rc", type=int)
    parser.add_argument("--nightly", action="store_true")
    parser.add_argument("--architecture", default=platform.machine())
    for name in ("--out", "--include", "--build-folder", "--xtask"):
        parser.add_argument(name, type=Path, required=True)
    arguments = parser.parse_args()
    arguments.back_ends = [name.strip().lower() for name in arguments.back_ends]
    if unknown := [name for name in arguments.back_ends if name not in back_ends]:
        sys.exit(f"there is no back end {unknown[0]!r}; there are {', '.join(back_ends)}")
    return arguments


def smoke_runs(wheel: dict[str, Any], smoke: Path, arguments: argparse.Namespace) -> list[SmokeRun]:
    """A GPU plugin may lack its device, and must then pass in simulation, which is for this processor."""
    statuses = (0, NO_DEVICE) if "simulate" in wheel else (0,)
    if arguments.architecture != platform.machine():
        emulator = shutil.which(f"qemu-{arguments.architecture}")
        if emulator is None:
            sys.exit(f"checking these wheels needs qemu-{arguments.architecture}; see docs/releasing.md")
        return [SmokeRun([emulator, smoke], statuses)]
    runs = [SmokeRun([smoke, "--full"], statuses)]
    if "simulate" in wheel:
        runs.append(SmokeRun([arguments.xtask, "simulate", *wheel["simulate"], "--", smoke, "--full"]))
    return runs


def main() -> None:
    wheels = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["ferrule"]["wheels"]
    arguments = parse_arguments(list(wheels))
    wheels = {name: wheels[name] for name in arguments.back_ends or wheels}
    base = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))["workspace"]["package"]["version"]
    version, source = release_version(base, arguments.rc, arguments.nightly), commit(ROOT)

    cargo = Cargo(ROOT, arguments.build_folder, arguments.architecture)
    built = cargo.build([SMOKE, *(wheel["crate"] for wheel in wheels.values())], f"{version}, git {source}")
    private_folders = [ROOT, *(folder for folder, name in cargo.stand_ins().items() if str(folder) != name)]
    # Nothing reaches the output folder until everything has passed.
    with tempfile.TemporaryDirectory() as scratch:
        release = Release(ROOT, version, source, arguments.include, Path(scratch))
        results = [release.sdist()] if "cpu" in wheels else []
        for back_end, wheel in wheels.items():
            name = f"ferrule_{back_end}_pjrt"
            library, licenses = built / library_name(name), cargo.linked_licenses(wheel["crate"])
            path = release.wheel(name, wheel.get("project", {}), library, cargo.platform_tag, licenses)
            runs = smoke_runs(wheel, built / SMOKE, arguments)
            if found := complaints(path, Rules(wheel["most-mebibytes"], True, private_folders, runs)):
                sys.exit("\n".join([f"{path.name} fails its checks:", *found]))
            results.append(path)
        arguments.out.mkdir(parents=True, exist_ok=True)
        for path in results:
            print(f"{path.stat().st_size / 2**20:5.1f} MiB  {shutil.copy(path, arguments.out)}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(str(error))
