"""Every function that `!show functions` lists, beside DuckDB where it has an equivalent.

Each call's values are reduced to totals, as in everyday.py, and the totals must be equal. An aggregate or a window
function runs with few groups (`NAME-few`) and with one for every two rows or so (`NAME-many`). Tailrace's time is that
of its statements, without the start of the process. The jobs `baseline-…` only read and total a column.
"""

from dataclasses import replace
from pathlib import Path

from inputs import Input, prepare
from measure import Failed, Settings, tailrace
from queries import Query, Result, check, parse, print_mean, print_results, reduced, started
from report import print_header
from sweep_calls import CALLS, COLUMNS, Call

BASELINES = {"number": "x", "decimal": "m", "text": "s", "date": "d", "timestamp": "ts", "array": "a", "map": "mp"}


def table(settings: Settings) -> Path:
    values = ", ".join(f"{value} as {name}" for name, value in COLUMNS.items())
    many = f"pick(i, 'many', {max(settings.rows // 2, 1)}) as many"
    query = f"select scatter(i, {settings.rows}) as id, {many}, {values} from range({settings.rows}) t(i)"
    return prepare(settings, Input("sweep", "parquet", query))


def select(call: str, family: str, key: str) -> str:
    if call.startswith("select "):
        return call.replace("KEY", key)
    if family == "Windows":
        return f"select {call} over (partition by {key} order by id) as v from t"
    return f"select {call} as v from t" + (f" group by {key}" if key else "")


def jobs(settings: Settings) -> dict[str, Call | None]:
    """Each job's whole queries, or None for a function that has no call."""
    found: dict[str, Call | None] = {}
    for kind, column in BASELINES.items():
        found[f"baseline-{kind}"] = Call(select(column, "", ""), select(column, "", ""))
    for name, family in parse(tailrace(settings, "!show functions;", "--format", "jsonl").stdout):
        if (call := CALLS.get(name)) is None:
            found[name] = None
            continue
        is_grouped = family in ("Aggregates", "Windows") and ("KEY" in call.ours or not call.ours.startswith("select "))
        for key in ["few", "many"] if is_grouped else [""]:
            found[f"{name}-{key}" if key else name] = replace(
                call, ours=select(call.ours, family, key), theirs=call.theirs and select(call.theirs, family, key)
            )
    return found


def compare(settings: Settings) -> None:
    print_header(f"Every function, {settings.rows:,} rows")
    calls = jobs(settings)
    if not settings.chosen(calls):
        return
    files = {"t": table(settings)}

    def measure(result: Result) -> None:
        if (call := calls[result.name]) is None:
            raise Failed("missing: add a call to bench/sweep_calls.py")
        query = Query(result.name, files, call.ours, call.theirs)
        typed = replace(query, ours=f"select typeof(first(v)) as kind from (select v from ({call.ours}) limit 0)")
        # `typeof` has no name for an interval.
        [[kind]] = [["interval"]] if result.name.endswith("_interval") else parse(engines.ours(typed).stdout)
        if answers := engines.race(reduced(query, {"v": kind}), result):
            check(*(rows if call.is_exact else [rows[0][:1]] for rows in answers))

    with started(settings, statements_only=True) as engines:
        results = engines.each(calls, measure)
    print_results(results, rows=settings.rows)
    print_mean("functions", [result for result in results if not result.name.startswith("baseline-")])
