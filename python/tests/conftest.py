import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def run():
    """Runs a command, which must succeed unless `check` is off. Keywords in capitals are variables."""

    def run(*command, cwd=None, check=True, **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
        environment = inherited | {name: str(value) for name, value in variables.items()}
        words = [str(word) for word in command]
        process = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
        assert process.returncode == 0 or not check, process.stdout + process.stderr
        return process

    return run
