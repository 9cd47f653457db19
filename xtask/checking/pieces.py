"""The jobs of each piece of the check."""

import argparse
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .runner import BUNDLE, PROCESSES, Job, Runner, python

PIECES = {
    "core": "the smoke test, each library, graphs, each shape of kernel, and the tests about GPUs",
    "speed": "training, decoding and convolutions at real sizes, beside XLA",
    "sanitizers": "compute-sanitizer on each shape of kernel (CUDA alone)",
    "breadth": "StableHLO's cases and all other tests",
    "kernels": "the speed of single operations, beside XLA",
    "programs": "the speed of the programs that the CPU is measured on, beside XLA",
}
PROBES = {
    "ferrule_cuda": ["graphs", "cuBLASLt", "cuDNN", "cuFFT", "cuSOLVER", "cuBLAS", "cuSPARSE", "CUPTI"],
    "ferrule_rocm": ["graphs", "hipBLASLt", "MIOpen", "rocFFT", "rocSOLVER", "rocBLAS", "rocSPARSE"],
}
#: These may fill the device's memory, so nothing runs beside them.
ALONE = ["gpu_runtime"]
SUBJECTS = [
    "attention",
    "code",
    "convolutions",
    "counts",
    "libraries",
    "loops",
    "narrow",
    "products",
    "rows",
    "scatters",
    "solvers",
    "sorts",
    "tasks",
]
ABOUT_GPUS = [*(f"gpu_{subject}" for subject in SUBJECTS), "topologies", "handlers", "profiler"]
#: The vendor's own kernels would take most of a sanitizer's time.
VENDORS_SHAPES = ["shapes::products_by_libraries", "shapes::convolutions_by_libraries"]
SUMMARIES = {
    "memcheck": "ERROR SUMMARY: 0 errors",
    "racecheck": "RACECHECK SUMMARY: 0 hazards",
    "synccheck": "ERROR SUMMARY: 0 errors",
}
ON_DEVICE = BUNDLE / "on-device"

Stages = list[list[Job]]


def lacking(*paths: Path) -> str:
    return next((f"the bundle has no {path.name}" for path in paths if not path.exists()), "")


def probe(name: str, seconds: float, **variables: str) -> Job:
    variables["FERRULE_LOG"] = "info,ferrule_gpu=debug"
    return Job(f"probe {name}", python("checking.probes", name), variables, seconds, ["(?<=^shown: ).*"])


class Pieces:
    def __init__(self, runner: Runner, options: argparse.Namespace) -> None:
        self._runner, self._options, self._platform = runner, options, runner.platform
        self._about_gpus, self._alone = (ABOUT_GPUS, ALONE) if self._platform in PROBES else ([], [])
        # With no Python around it, the plugin learns of pip's libraries from these.
        folders = [str(folder) for site in sys.path for folder in Path(site).glob("_rocm_sdk_*/lib")]
        folders += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
        self._native = {"VIRTUAL_ENV": sys.prefix, "LD_LIBRARY_PATH": ":".join(folders)}

    def offered(self) -> list[str]:
        return [name for name in PIECES if name != "sanitizers" or self._platform == "ferrule_cuda"]

    def stages(self, piece: str) -> Stages:
        own = {"core": self._core, "sanitizers": self._sanitizers, "breadth": self._breadth}
        stages = own[piece]() if piece in own else [[self._benchmark(piece)]]
        return [[job for job in stage if self._options.only.search(job.name)] for stage in stages]

    def _core(self) -> Stages:
        command = [BUNDLE / "ferrule-smoke", self._runner.library]
        smoke = Job("smoke", command, self._native, seconds=90, proofs=[r"^device \d+ .*"])
        probes = [probe(name, seconds=120) for name in PROBES.get(self._platform, [])]
        tests = [self._tests(name, seconds=300) for name in self._about_gpus]
        on_device = [self._on_device(f"device {test}", test, seconds=200) for test in self._device_tests]
        return [[smoke, *probes], tests + on_device, *([self._tests(name)] for name in self._alone)]

    @functools.cached_property
    def _device_tests(self) -> list[str]:
        try:
            listing = subprocess.check_output([ON_DEVICE, "--list", "--ignored"], text=True)
        except (OSError, subprocess.CalledProcessError):
            listing = ""
        names = [line.removesuffix(": test") for line in listing.splitlines() if line.endswith(": test")]
        # Then one job fails with the reason.
        return [name.removeprefix("shared::") for name in names] or ["shapes::"]

    def _on_device(self, name: str, test: str, seconds: float) -> Job:
        command = [ON_DEVICE, "--ignored", "--nocapture", "--exact", f"shared::{test}"]
        return Job(name, command, self._native, seconds, ["ok. 1 passed"], missing=lacking(ON_DEVICE))

    def _tests(self, name: str, seconds: float = float("inf")) -> Job:
        path = Path(f"tests/test_{name}.py")
        options = ["-p", "pytest_timeout", "-p", "checking.resume", "-p", "no:cacheprovider", "--tb=short"]
        # A signal cannot stop a test that waits for the device, but a thread can end the process.
        options += ["--timeout=180", "--timeout-method=thread", "--platform", self._platform]
        # This one downloads a model.
        offline = "--deselect=tests/test_examples.py::test_distilgpt2"
        return Job(
            f"tests {name}",
            python("pytest", *options, offline, path),
            seconds=seconds,
            resumes=True,
            may_skip_all=name not in self._about_gpus + self._alone,
            missing=lacking(BUNDLE / path),
        )

    def _sanitizers(self) -> Stages:
        program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        if not program or self._platform != "ferrule_cuda":
            return [[Job("sanitizers", missing="they need CUDA, and compute-sanitizer on the path")]]

        def watched(tool: str, job: Job) -> Job:
            options = ["--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
            options += ["--padding", 256] if tool == "memcheck" else []
            # Every array and temporary is then an allocation of its own, whose bounds the tool knows.
            variables = {**job.variables, "FERRULE_GPU_POOL": "off"}
            command, proofs = [program, *options, *job.command], [*job.proofs, SUMMARIES[tool]]
            return Job(f"{tool} {job.name}", command, variables, job.seconds, proofs, missing=job.missing)

        ours = [test for test in self._device_tests if test.startswith(("shapes::", "random_programs"))]
        ours = [test for test in ours if test not in VENDORS_SHAPES]
        jobs = [
            watched(tool, self._on_device(test, test, seconds=240)) for tool in SUMMARIES for test in ours
        ]
        for name in ("cuBLASLt", "cuDNN", "cuFFT", "cuSOLVER", "cuSPARSE"):
            # A library's kernels show whether we gave it buffers that are large enough.
            jobs.append(watched("memcheck", probe(name, seconds=240)))
        for name in ("transformer_step", "decode_batch_16", "resnet_blocks"):
            jobs.append(watched("memcheck", probe(name, seconds=240, FERRULE_GPU_LIBRARIES="off")))
        return [jobs]

    def _breadth(self) -> Stages:
        parts, every = max(PROCESSES // 3, 1), self._options.every
        missing = lacking(BUNDLE / "run_cases.py", BUNDLE / "cases.jsonl.xz")
        commands = [
            python("checking.cases", self._platform, part * every, parts * every) for part in range(parts)
        ]
        cases = [
            Job(f"cases {at}", command, resumes=True, missing=missing) for at, command in enumerate(commands)
        ]
        files = sorted(BUNDLE.glob("tests/test_*.py"))
        names = [
            path.stem.removeprefix("test_")
            for path in files
            if "\npytestmark = pytest.mark.cpu_only\n" not in path.read_text()
        ]
        return [cases + [self._tests(name) for name in names if name not in self._about_gpus + self._alone]]

    def _benchmark(self, piece: str) -> Job:
        options, results = self._options, self._runner.logs / f"{piece}.json"
        command = python(
            "bench.gpu", "--platform", self._platform, "--shrink", options.shrink, "--out", results
        )
        command += ["--section", "real" if piece == "speed" else piece]
        command += ["--peer", options.peer] if options.peer else []
        command += ["--only", *options.bench] if options.bench else []
        return Job(piece, command, {"FERRULE_CACHE_DIR": "off"}, echoes=True, shows_xlas_plugin=True)
