"""Check Ferrule's GPU plugin on this machine, and print one table. It needs only Python and JAX.

It goes on after a failure, and stops what is unfinished when the time is up. Each step has a log.
"""

import argparse
import contextlib
import json
import lzma
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

BUNDLE = Path(__file__).resolve().parent
#: The share of the time that the checks of results may take. The benchmark then has the GPU to itself.
CHECKS_SHARE = 0.45
#: Each process takes some of the GPU's memory and time.
MOST_PROCESSES = 12
SANITIZED_TESTS = ["tests/test_indexing.py", "tests/test_gpu_libraries.py", "-k", "not svd and not eigh"]


class Outcome(NamedTuple):
    status: int | None  # None if the time ran out.
    output: str
    seconds: float


class Row(NamedTuple):
    step: str
    verdict: str
    seconds: float
    detail: str


class Check:
    def __init__(self, options: argparse.Namespace, cache: Path) -> None:
        self.options, self.cache, self.start = options, cache, time.monotonic()
        (self.library,) = BUNDLE.glob("site/jax_plugins/*/*.so")
        self.platform = self.library.stem.removeprefix("lib")
        self.deadline = self.start + options.seconds * CHECKS_SHARE
        paths = [BUNDLE / "site", *filter(None, [os.environ.get("PYTHONPATH")]), BUNDLE / "pytest"]
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "JAX_PLATFORMS": f"{self.platform},cpu",
            "FERRULE_CACHE_DIR": str(cache / "kernels"),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }

    def run(self, name: str, command: list[object], **variables: str) -> Outcome:
        """Runs a command, and ends it and its children at the deadline."""
        log, begun = self.options.out / f"{name}.log", time.monotonic()
        if begun >= self.deadline:
            return Outcome(None, "", 0)
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=BUNDLE,
                env=self.environment | variables,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                status: int | None = process.wait(self.deadline - begun)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return Outcome(status, log.read_text(errors="replace"), time.monotonic() - begun)

    def smoke(self) -> Row:
        # With no Python around it, the plugin learns of pip's libraries from this variable.
        outcome = self.run("smoke", [BUNDLE / "ferrule-smoke", self.library], VIRTUAL_ENV=sys.prefix)
        device = re.search(r"^device \d+ +(.*)", outcome.output, re.MULTILINE)
        return row("smoke", [outcome], device[1] if device and outcome.status == 0 else last_line(outcome))

    def case_commands(self, parts: int) -> dict[str, list[object]]:
        if not (BUNDLE / "run_cases.py").exists():
            return {}
        with lzma.open(BUNDLE / "cases.jsonl.xz") as pack:
            cases = pack.readlines()[:: self.options.every]
        commands: dict[str, list[object]] = {}
        for part in range(min(parts, len(cases))):
            path = self.cache / f"cases{part}.jsonl.xz"
            path.write_bytes(lzma.compress(b"".join(cases[part::parts]), preset=0))
            commands[f"cases{part}"] = [sys.executable, "run_cases.py", self.platform, "--pack", path]
        return commands

    def pytest(self, *arguments: object) -> list[object]:
        options = ["-p", "pytest_timeout", "-p", "no:cacheprovider", "-v", "--platform", self.platform]
        # This one downloads a model.
        offline = "--deselect=tests/test_examples.py::test_distilgpt2"
        return [sys.executable, "-m", "pytest", *options, offline, *arguments]

    def sanitizer(self) -> Row:
        tool = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        if not tool or self.platform != "ferrule_cuda" or "FERRULE_SIMULATOR" in os.environ:
            return Row("compute-sanitizer", "skipped", 0, "it needs NVIDIA's toolkit and a real GPU")
        outcomes = []
        smoke: list[object] = [BUNDLE / "ferrule-smoke", self.library]
        tests = self.pytest(*SANITIZED_TESTS)
        for kind, command in {"racecheck": smoke, "synccheck": smoke, "memcheck": tests}.items():
            options = ["--tool", kind, "--error-exitcode", 1, "--report-api-errors", "no"]
            outcomes.append(self.run(kind, [tool, *options, *command], VIRTUAL_ENV=sys.prefix))
        return row("compute-sanitizer", outcomes, "; ".join(last_line(each).strip("= ") for each in outcomes))

    def results(self) -> list[Row]:
        processes = min(len(os.sched_getaffinity(0)), MOST_PROCESSES)
        files = [
            path
            for path in sorted(BUNDLE.glob("tests/test_*.py"))
            if re.search(self.options.tests, path.name)
        ]
        with ThreadPoolExecutor(processes) as pool:
            sanitizer = pool.submit(self.sanitizer)
            commands = self.case_commands(max(processes // 3, 1))
            cases = pool.map(self.run, commands, commands.values())
            tests = pool.map(lambda path: self.run(path.stem, self.pytest(path)), files)
            return [summarise_cases(list(cases)), summarise_tests(list(tests)), sanitizer.result()]

    def benchmark(self) -> list[Row]:
        self.deadline = self.start + self.options.seconds
        peer = self.platform.removeprefix("ferrule_")
        probe = self.run("peer", [sys.executable, "-c", "import jax; jax.devices()"], JAX_PLATFORMS=peer)
        peer = peer if probe.status == 0 else "cpu"
        rows = []
        for section in ("programs", "kernels"):
            folder = self.options.out / section
            shutil.rmtree(folder, ignore_errors=True)
            command = [sys.executable, "-m", "bench", "--quick", "--sections", section, "--out", folder]
            command += ["--platform", self.platform, "--peer", peer, "--scale", self.options.scale]
            command += ["--only", *self.options.bench] if self.options.bench else []
            outcome = self.run(f"bench-{section}", command, FERRULE_CACHE_DIR="off")
            rows.append(
                row(f"bench {section}", [outcome], f"against XLA's {peer}: {ratios(folder, section)}")
            )
        return rows


def last_line(outcome: Outcome) -> str:
    return (outcome.output.strip().splitlines() or ["no output"])[-1]


def row(step: str, outcomes: list[Outcome], detail: str) -> Row:
    statuses = {outcome.status for outcome in outcomes}
    verdict = "FAILED" if statuses - {0, None} else "OUT OF TIME" if None in statuses else "passed"
    seconds = max((outcome.seconds for outcome in outcomes), default=0)
    return Row(step, verdict if outcomes else "skipped", seconds, detail)


def summarise_cases(outcomes: list[Outcome]) -> Row:
    output = "".join(outcome.output for outcome in outcomes)
    passed = sum(map(int, re.findall(r"^(\d+) passed", output, re.MULTILINE)))
    failed = re.findall(r"^FAIL (\S+):", output, re.MULTILINE)
    return row("StableHLO cases", outcomes, " ".join([f"{passed} passed, {len(failed)} failed", *failed[:3]]))


def summarise_tests(outcomes: list[Outcome]) -> Row:
    """A file that imports a package which this machine lacks is left out, and named."""
    lacking = [
        re.search(r"ERROR collecting.*No module named '(\w+)", each.output, re.DOTALL) for each in outcomes
    ]
    ran = [outcome for outcome, missing in zip(outcomes, lacking, strict=True) if not missing]
    words = r"^\S+::.* (PASSED|FAILED|ERROR|SKIPPED|XFAIL)\b"
    counts = Counter(re.findall(words, "".join(outcome.output for outcome in ran), re.MULTILINE))
    details = [f"{count} {word.lower()}" for word, count in counts.most_common()]
    details += [f"a file needs {missing[1]}" for missing in lacking if missing]
    return row("JAX tests", ran, ", ".join(details))


def ratios(folder: Path, section: str) -> str:
    """Geometric means of XLA's time over Ferrule's."""
    try:
        records = json.loads((folder / "results.json").read_text())["results"].get(section, {})
    except FileNotFoundError:
        return "see the log"
    measured = [record for record in records.values() if "error" not in record]
    parts = [f"{len(measured)} of {len(records)} measured"]
    for label in ("compile", "run") if measured else ():
        key = f"{label}_seconds"
        mean = statistics.geometric_mean(each["peer"][key] / each["ferrule"][key] for each in measured)
        parts.append(f"{label} {mean:.2f} times as fast")
    return ", ".join(parts)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=lambda text: Path(text).resolve(), default=BUNDLE / "logs", help="the folder for logs")
    add("--seconds", type=float, default=465, help="the time limit of the whole check")
    add("--every", type=int, default=1, metavar="N", help="run every Nth StableHLO case")
    add("--tests", default="", metavar="REGEX", help="run the files of tests whose name matches")
    add("--bench", nargs="+", metavar="NAME", help="measure these programs and kernels alone")
    add("--scale", type=int, default=4, help="multiply the benchmark's sizes")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as cache:
        check = Check(options, Path(cache))
        rows = [check.smoke(), *check.results(), *check.benchmark()]
    lines = [f"{step:19}{verdict:13}{seconds:4.0f} s  {detail}" for step, verdict, seconds, detail in rows]
    table = "\n".join([f"{check.platform}, with logs in {options.out}", *lines, ""])
    (options.out / "table.txt").write_text(table)
    print(table, end="")
    return int(any(each.verdict not in ("passed", "skipped") for each in rows))


if __name__ == "__main__":
    sys.exit(main())
