"""Print the path of this plugin's library or header, for PJRT clients other than JAX."""

import argparse
import sys

from . import header_path, library_path


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--library", action="store_true", help="the library that exports GetPjrtApi")
    wanted.add_argument("--header", action="store_true", help="pjrt_c_api.h")
    try:
        print(library_path() if parser.parse_args().library else header_path())
    except FileNotFoundError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
