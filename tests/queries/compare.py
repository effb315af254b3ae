"""Looks for wrong answers and internal errors, with queries that are generated from seeds.

Each query must give the same rows with and without the optimiser. With --peers it must also give DuckDB's rows, or
else Spark's; that needs the packages `duckdb` and `pyspark`, and Java.
"""

import argparse
import re
import sys
from collections import Counter
from contextlib import closing
from functools import cache

from calls import Calls
from engines import Answer, DuckDB, Spark, Tailrace
from expressions import for_engine
from queries import query

QUERIES_PER_TABLES = 250
# These queries may be refused. Any other error is a fault, since all that can fail is guarded.
REFUSAL = re.compile(r"is not supported|cannot have a correlated subquery|can be used in an inner join")
INTERNAL = re.compile(
    r"internal error|panic|DataFusion|Arrow error|Schema error|broke off|session has ended|timed out", re.I
)


@cache
def spark() -> Spark:
    return Spark()


def verdict(sql: str, tables: int, ours: Tailrace, plain: Tailrace, duckdb: DuckDB | None) -> tuple[str, list[Answer]]:
    """Returns what became of the query, in capitals if it shows a fault, and the answers that tell so."""
    answer, unoptimised = ours.answer(sql), plain.answer(sql)
    if isinstance(answer, str):
        return "refused" if REFUSAL.search(answer.splitlines()[0]) else "FAILED", [answer, unoptimised]
    if answer != unoptimised:
        return "DIFFERS WITHOUT THE OPTIMISER", [answer, unoptimised]
    if not duckdb or answer == (peer := duckdb.answer(sql)):
        return "same" if answer else "same, with no rows", []
    spark().load(tables)
    judge = spark().answer(sql)
    if isinstance(judge, str):
        return "refused by both peers" if isinstance(peer, str) else "unlike DuckDB, and refused by Spark", [
            answer,
            peer,
            judge,
        ]
    return "same as Spark only" if answer == judge else "DIFFERS FROM SPARK", [answer, peer, judge]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--queries", type=int, default=0, help="how many queries to compare")
    parser.add_argument("--calls", type=int, default=0, help="how many calls with extreme arguments to try")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--memory-limit", help="passed to the optimising engine, which then joins by sorting")
    options = parser.parse_args()
    flags = ["--memory-limit", options.memory_limit] if options.memory_limit else []
    counts: Counter[str] = Counter()

    def record(seed: int, sql: str, outcome: str, answers: list[Answer]) -> None:
        counts[outcome] += 1
        if outcome.isupper() or outcome.startswith("unlike"):
            shown = (answer.splitlines()[0] if isinstance(answer, str) else answer for answer in answers)
            print(f"{outcome}, seed {seed}: {for_engine(sql, 'spark')}", *shown, sep="\n    ", flush=True)

    with closing(Tailrace(options.binary, flags, True)) as ours, closing(Tailrace(options.binary, [], False)) as plain:
        explained = "select id + (40 + 2) as n from range(9) as t; !explain t;"
        assert ours.run(explained) != plain.run(explained), "both engines optimise, so comparing them shows nothing"
        duckdb = DuckDB() if options.peers else None
        for seed in range(options.first, options.first + options.queries):
            tables = seed // QUERIES_PER_TABLES
            if seed == options.first or seed % QUERIES_PER_TABLES == 0:
                for engine in filter(None, [ours, plain, duckdb]):
                    engine.load(tables)
            sql = query(str(seed))
            record(seed, sql, *verdict(sql, tables, ours, plain, duckdb))
        listed = ours.run("!show functions;")
        assert not isinstance(listed, str), listed
        calls = Calls(options.first, [(row["function"], row["family"]) for row in listed])
        for seed in range(options.first, options.first + options.calls):
            sql = calls.next()
            answer = ours.answer(sql)
            if isinstance(answer, str):
                record(seed, sql, "INTERNAL ERROR" if INTERNAL.search(answer) else "call refused", [answer])
            else:
                calls.accept_last()
                record(seed, sql, "call answered", [])
    print("; ".join(f"{outcome}: {count}" for outcome, count in counts.most_common()))
    return int(any(outcome.isupper() for outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
