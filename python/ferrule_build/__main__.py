"""Check the wheel of a PJRT plugin: its files, entry points, symbols, libraries and manylinux tag."""

import argparse
import sys
import zipfile
from pathlib import Path

from .checks import Rules, SmokeRun, complaints


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ferrule_build", description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--most-mebibytes", type=float, metavar="N", help="the limit of the wheel's size")
    parser.add_argument("--smoke", metavar="PROGRAM", help="run this ferrule-smoke --full on the library")
    arguments = parser.parse_args()
    runs = [SmokeRun([arguments.smoke, "--full"])] if arguments.smoke else []
    try:
        found = complaints(arguments.wheel, Rules(most_mebibytes=arguments.most_mebibytes, smoke_runs=runs))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        sys.exit(f"cannot check {arguments.wheel}: {error}")
    if found:
        sys.exit("\n".join(found))
    print(f"{arguments.wheel.name} passes")


if __name__ == "__main__":
    main()
