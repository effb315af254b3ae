"""Run processes and measure them.

Linux counts a parent's peak memory in its child's, so this process loads no engine and no data.
"""

import os
import re
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

TAILRACE = "tailrace"
SPARK = "spark"
# A peer that takes this many times as long as another on its first run is not run again.
OUTPACED = 1.5


class Failed(Exception):
    """A job gave an error or the wrong rows."""


class TimedOut(Failed):
    """A process was ended because it took too long."""


@dataclass(frozen=True)
class Settings:
    """What the command line asks of one section. An empty list of names means all of them."""

    binary: Path
    store: Path
    scratch: Path
    rows: int
    seed: int
    runs: int
    spark: bool
    jobs: list[str]
    shapes: list[str]
    servers: list[str]
    memory_check: bool
    chart: Path | None
    only: list[re.Pattern[str]]
    scale: float
    timeout: float
    peer: bool
    keep: Path | None
    spark_runs: int = 1

    @property
    def data(self) -> Path:
        return self.store / f"{self.rows}-rows-seed-{self.seed}"

    def chosen(self, jobs: Iterable[str]) -> list[str]:
        """`--job merge` also chooses `merge-newest`, and so does `--only merge`."""
        patterns = [*self.only, *(re.compile(re.escape(job)) for job in self.jobs)]
        return [
            job
            for job in jobs
            if not patterns or any(each.fullmatch(job) or each.fullmatch(job.split("-")[0]) for each in patterns)
        ]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    stdout: str


def failure(command: Iterable[object], status: int, errors: IO[str]) -> Failed:
    errors.seek(0)
    return Failed(f"{' '.join(map(str, command))}\nended with status {status}:\n{errors.read()[-4000:]}")


@contextmanager
def deadline(seconds: float | None, stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` if the block is still running after so many seconds."""
    timer = threading.Timer(seconds or 0, stop)
    if seconds:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def process(*command: object, timeout: float | None = None, most_bytes: int | None = None) -> Run:
    """Run a command that must succeed. `most_bytes` limits its address space."""
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (most_bytes, most_bytes)) if most_bytes else None
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen([str(word) for word in command], stdout=out, stderr=errors, preexec_fn=limit) as child:
            try:
                with deadline(timeout, partial(kill, child.pid)):
                    _, status, usage = os.wait4(child.pid, 0)
            except BaseException:
                child.terminate()
                raise
        seconds = time.perf_counter() - started
        out.seek(0)
        if status and timeout and seconds >= timeout:
            raise TimedOut(f"no answer in {timeout:g} s")
        if status:
            raise failure(command, os.waitstatus_to_exitcode(status), errors)
        return Run(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), out.read())


def python(script: str, *arguments: object) -> Run:
    return process(sys.executable, Path(__file__).with_name(script), *arguments)


def peer(script: str, *arguments: object) -> Run:
    """Run a peer, which prints the seconds that its job took."""
    run = python(script, *arguments)
    return replace(run, seconds=float(run.stdout.split()[-1]))


@contextmanager
def warm_peer(script: str, *arguments: object) -> Iterator[Callable[[str], Run]]:
    """Keep a peer running. It answers each request with its seconds; the memory of one request is not known."""
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True) as child,
    ):

        def ask(request: str) -> Run:
            assert child.stdin and child.stdout
            print(request, file=child.stdin, flush=True)
            answer = child.stdout.readline()
            if not answer:
                raise failure(command, child.wait(), errors)
            return Run(float(answer), 0, answer)

        yield ask


def tailrace(settings: Settings, script: str, *flags: str) -> Run:
    return process(settings.binary, "run", "-c", script, *flags)


def median(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def peak(runs: list[Run]) -> int:
    return max(run.peak_bytes for run in runs)


def alternate(
    settings: Settings, engines: list[str], run: Callable[[str], Run], only_contenders: bool = False
) -> dict[str, list[Run]]:
    """Engines take turns, so that a drift in the machine's speed touches all alike."""
    runs = {engine: [run(engine)] for engine in engines if engine != SPARK or settings.spark}
    again = list(runs)
    if only_contenders:
        bar = OUTPACED * min(median(each) for engine, each in runs.items() if engine != TAILRACE)
        again = [engine for engine in runs if engine == TAILRACE or median(runs[engine]) < bar]
    for turn in range(1, settings.runs):
        for engine in again:
            if engine != SPARK or turn < settings.spark_runs:
                runs[engine].append(run(engine))
    return runs


def size(path: Path, pattern: str = "*.parquet") -> int:
    """The bytes of a file, or of a folder's files that match."""
    return sum(file.stat().st_size for file in (path.rglob(pattern) if path.is_dir() else [path]) if file.is_file())


def vacant(path: Path) -> Path:
    """Remove an earlier run's output, which a timed run should not pay for."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return path
