"""Report on this plugin, for a bug report; or print a path, for PJRT clients other than JAX."""

import argparse
import sys

from . import _doctor, header_path, library_path


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    wanted = parser.add_mutually_exclusive_group()
    wanted.add_argument("--library", action="store_true", help="the library that exports GetPjrtApi")
    wanted.add_argument("--header", action="store_true", help="pjrt_c_api.h")
    arguments = parser.parse_args()
    if not (arguments.library or arguments.header):
        sys.exit(0 if _doctor.report() else 1)
    try:
        print(library_path() if arguments.library else header_path())
    except FileNotFoundError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
