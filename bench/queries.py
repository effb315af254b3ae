"""Time SQL queries beside DuckDB, check their results, and print the worst first."""

import json
import math
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from measure import TAILRACE, Failed, Run, Settings, TimedOut, alternate, median, process, warm_peer
from report import print_ratio, print_row, seconds

DUCKDB = "duckdb"
TOLERANCE = 1e-9
Rows = list[list[Any]]


@dataclass(frozen=True)
class Query:
    """The same work in each dialect. `theirs` is None where DuckDB has no equivalent."""

    name: str
    tables: Mapping[str, Path]
    ours: str
    theirs: str | None

    @property
    def used(self) -> dict[str, str]:
        return {name: str(path) for name, path in self.tables.items() if re.search(rf"\b{name}\b", self.ours, re.I)}

    @property
    def script(self) -> str:
        return "".join(f"load parquet.`{path}` as {name};\n" for name, path in self.used.items()) + f"{self.ours};\n"


@dataclass
class Result:
    name: str
    runs: dict[str, list[Run]] = field(default_factory=dict)
    error: str = ""
    timed_out: bool = False

    @property
    def speed(self) -> float | None:
        """After a time-out, this is an upper bound."""
        return median(self.runs[DUCKDB]) / median(self.runs[TAILRACE]) if DUCKDB in self.runs else None


def script_file(settings: Settings, name: str, script: str, keep: bool = True) -> Path:
    folder = settings.keep if keep and settings.keep else settings.scratch
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.sql"
    path.write_text(script)
    return path


def parse(output: str) -> Rows:
    return [list(json.loads(line, parse_float=Decimal).values()) for line in output.split("\n") if line]


def cause(error: Failed) -> str:
    """The line of an error that fits in a table."""
    lines = str(error).split("ended with ", 1)[-1].strip().splitlines()
    line = next((line for line in lines if line.startswith("error")), " ".join(lines[:2]))
    return line[:240].replace("|", "\\|")


@dataclass
class Engines:
    """Runs each query in a Tailrace process of its own, so that it can be timed out, and in a warm DuckDB."""

    settings: Settings
    stack: ExitStack
    # Tailrace's time is that of its statements, without the start of the process.
    statements_only: bool = False
    ask: Callable[[str], Run] | None = None

    def ours(self, query: Query, keep: bool = False) -> Run:
        settings, report = self.settings, self.settings.scratch / "report.json"
        script = script_file(settings, query.name, query.script, keep)
        flags = ["--format", "jsonl", *(["--report", report] if self.statements_only else [])]
        run = process(settings.binary, "run", script, *flags, timeout=settings.timeout)
        if self.statements_only:
            return replace(run, seconds=sum(each["seconds"] for each in json.loads(report.read_text())["statements"]))
        return run

    def theirs(self, query: Query) -> tuple[Run, Rows]:
        answer = self.settings.scratch / "answer.json"
        # If DuckDB's process dies, the next query starts another.
        ask = self.ask or self.stack.enter_context(warm_peer("query_peer.py", answer, self.settings.timeout))
        self.ask = None
        run = ask(json.dumps({"tables": query.used, "sql": query.theirs}))
        self.ask = ask
        reply = json.loads(answer.read_text())
        if "error" in reply:
            raise Failed(f"DuckDB: {reply['error']}")
        return run, reply["rows"]

    def race(self, query: Query, result: Result) -> tuple[Rows, Rows] | None:
        """Time a query. If both engines ran, give Tailrace's rows and DuckDB's."""
        answers: dict[str, Rows] = {}

        def run(engine: str) -> Run:
            if engine == DUCKDB:
                timed, answers[engine] = self.theirs(query)
            else:
                timed = self.ours(query, keep=True)
                answers[engine] = parse(timed.stdout)
            return replace(timed, stdout="")

        peers = [DUCKDB] if self.settings.peer and query.theirs else []
        try:
            result.runs = alternate(self.settings, [TAILRACE, *peers], run)
        except TimedOut:
            result.timed_out = True
            result.runs = {TAILRACE: [Run(self.settings.timeout, 0, "")], **{peer: [run(peer)] for peer in peers}}
            raise
        return (answers[TAILRACE], answers[DUCKDB]) if peers else None

    def each(self, names: Iterable[str], measure: Callable[[Result], None]) -> list[Result]:
        """Measure the chosen queries. Progress and the whole text of errors go to standard error."""
        results = [Result(name) for name in self.settings.chosen(names)]
        for result in results:
            try:
                measure(result)
                note = ", ".join(f"{engine} {median(runs):.3f} s" for engine, runs in result.runs.items())
            except Failed as error:
                result.error, note = cause(error), str(error)
            print(f"{result.name}: {note}", file=sys.stderr, flush=True)
        return results


@contextmanager
def started(settings: Settings, statements_only: bool = False) -> Iterator[Engines]:
    with ExitStack() as stack:
        yield Engines(settings, stack, statements_only)


def same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if isinstance(ours, Decimal | int) and isinstance(theirs, float | int) and type(ours) is not type(theirs):
        # Spark rounds a quotient of decimals to six places or more, where DuckDB gives a double.
        places = -int(Decimal(ours).as_tuple().exponent)
        return math.isclose(ours, theirs, rel_tol=TOLERANCE, abs_tol=10.0**-places if places >= 6 else TOLERANCE)
    return bool(ours == theirs)


def check(ours: Rows, theirs: Rows) -> None:
    """Fail unless the rows are equal, in order."""
    if len(ours) != len(theirs):
        raise Failed(f"Tailrace gives {len(ours)} rows, and DuckDB {len(theirs)}")
    for left, right in zip(ours, theirs, strict=True):
        if not same(left, right):
            raise Failed(f"Tailrace gives {json.dumps(left, default=float)}, and DuckDB {json.dumps(right)}")


def totals(ours: str, theirs: str, kind: str) -> list[tuple[str, str]]:
    """Cheap aggregates, in each dialect, that need every value of a column. Its type is in either dialect."""

    def total(left: str, right: str) -> list[tuple[str, str]]:
        return [(f"sum(cast({left} as double))", f"sum(cast({right} as double))")]

    if array := re.fullmatch(r"array<(.*)>|(.*)\[\]", kind):
        last = totals(f"try_element_at({ours}, -1)", f"{theirs}[-1]", array[1] or array[2])
        return total(f"array_size({ours})", f"len({theirs})") + last
    if entries := re.fullmatch(r"map[<(]\w+, ?(.*)[>)]", kind):
        return totals(f"map_values({ours})", f"map_values({theirs})", f"array<{entries[1]}>")
    if kind in ("string", "varchar", "json"):
        return [(f"max({ours})", f"max({theirs})"), *total(f"octet_length({ours})", f"strlen({theirs})")]
    if kind in ("binary", "blob"):
        return total(f"octet_length({ours})", f"octet_length({theirs})")
    if kind == "date":
        return total(f"unix_date({ours})", f"{theirs} - date '1970-01-01'")
    if kind.startswith("timestamp"):
        return total(f"unix_micros({ours})", f"epoch_us({theirs})")
    if kind.startswith("decimal"):
        return [(f"sum({ours})", f"sum({theirs})")]
    if re.fullmatch(r"\w*int|u?integer|float|double|boolean", kind):
        return total(ours, theirs)
    return [(f"count({ours})", f"count({theirs})")]


def reduced(query: Query, columns: Mapping[str, str]) -> Query:
    """The query that gives one row: the count of a query's rows, and the totals of its columns."""
    pairs = [pair for name, kind in columns.items() for pair in totals(name, name, kind.lower())]

    def select(side: int, rows: str) -> str:
        values = ", ".join(f"{pair[side]} as total{n}" for n, pair in enumerate(pairs))
        return f"select count(*) as n, {values}\nfrom ({rows}) result"

    return replace(query, ours=select(0, query.ours), theirs=query.theirs and select(1, query.theirs))


def print_results(results: list[Result], least: Callable[[str], float] | None = None, rows: int | None = None) -> None:
    """Failures come first, then the lowest speeds, then the queries with no peer, from the slowest."""

    def rank(result: Result) -> tuple[bool, float, float]:
        return not result.error, result.speed or math.inf, -median(result.runs[TAILRACE]) if result.runs else 0

    for result in sorted(results, key=rank):
        name, speed = result.name, result.speed
        ours, beside = (seconds(result.runs[engine]) if engine in result.runs else "" for engine in [TAILRACE, DUCKDB])
        beside = beside and f"{DUCKDB} {beside}"
        if result.timed_out:
            print_row(name, "speed", result.error, beside, f"below {speed:.2g}" if speed else "", "", "failed")
        elif result.error:
            print_row(name, result.error, ours, beside, f"{speed:.2f}" if speed else "", "", "failed")
        elif speed:
            print_ratio(name, "speed", ours, beside, speed, least(name) if least else None)
        else:
            each = f"{median(result.runs[TAILRACE]) / rows * 1e9:,.1f} ns a row" if rows else ""
            print_row(name, "time", ours, each, "", "", "shown")


def print_mean(label: str, results: list[Result], least: float | None = None) -> None:
    """A time-out counts as if the query had ended then. Any other failure is left out."""
    counted = [result for result in results if result.timed_out or not result.error]
    counted = [result for result in counted if result.speed] or [result for result in counted if result.runs]
    if not counted:
        return
    means = {
        engine: statistics.geometric_mean(median(result.runs[engine]) for result in counted)
        for engine in counted[0].runs
    }
    job, ours = f"**{label}**, {len(counted)} of {len(results)}", f"{means[TAILRACE]:.3f} s"
    if DUCKDB in means:
        beside = f"{DUCKDB} {means[DUCKDB]:.3f} s"
        print_ratio(job, "geometric mean", ours, beside, means[DUCKDB] / means[TAILRACE], least)
    else:
        print_row(job, "geometric mean", ours, "", "", "", "shown")
