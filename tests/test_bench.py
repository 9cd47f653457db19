"""The benchmark reports what it measured, and notices a wrong result or a dead process."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from bench import measure
from bench.process import Child


def test_a_short_run(platform, tmp_path, pytestconfig):
    options = ["--platform", platform, "--only", "softmax", "cumsum", "--quick", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "bench", *options], cwd=pytestconfig.rootpath, check=True)
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    for record in (results["programs"]["softmax"], results["kernels"]["cumsum"]):
        assert record["difference"] < 1e-3
        assert min(record["ferrule"]["run_seconds"], record["peer"]["run_seconds"]) > 0


@pytest.mark.parametrize("wrong", [np.array([1.0, 2.1]), np.array([1.0, np.nan])])
def test_a_wrong_result_is_refused(wrong):
    right = np.array([1.0, 2.0])
    with pytest.raises(ValueError, match="differ"):
        measure.require_agreement((right, wrong), (right, right), 1e-3)


def test_measuring_goes_on_after_a_crash(platform):
    with Child(platform) as child:
        with pytest.raises(RuntimeError, match="died"):
            child.call(os._exit, 1)
        assert child.call(os.getenv, "JAX_PLATFORMS") == platform
