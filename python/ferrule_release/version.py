"""The version of a release, by PEP 440, and the commit that it is made from."""

import datetime
import os
import subprocess
import time
from pathlib import Path


def release_version(base: str, candidate: int | None, is_nightly: bool) -> str:
    if candidate is not None:
        return f"{base}rc{candidate}"
    if is_nightly:
        seconds = int(os.environ.get("SOURCE_DATE_EPOCH") or time.time())
        return f"{base}.dev{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y%m%d}"
    return base


def commit(root: Path) -> str:
    """The checkout's hash, with `-dirty` if a tracked file differs from it."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.check_output(command, cwd=root, text=True).strip()
