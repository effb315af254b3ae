"""Time Tailrace beside its peers, check that their results are equal, and print Markdown tables."""

import argparse
import os
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cluster
import databases
import everyday
import files
import growth
import interfaces
import matching
import memory
import operators
import python_functions
import scaling
import startup
import streams
import sweep
import tpc
from measure import OUTPACED, Settings
from report import attempt, outcomes
from servers import SERVERS
from tables import SHAPES

# Each section's function, and its rows unless --rows is given. A section with 0 has sizes of its own.
SECTIONS: dict[str, tuple[Callable[[Settings], None], int]] = {
    "operators": (operators.compare, 10_000_000),
    "shapes": (operators.compare_shapes, 10_000_000),
    "variants": (operators.compare_variants, 1_000_000),
    "match": (matching.compare, 250_000),
    "startup": (startup.compare, startup.ROWS),
    "interfaces": (interfaces.compare, 10_000_000),
    "scaling": (scaling.compare, 10_000_000),
    "memory": (memory.compare, 10_000_000),
    "cluster": (cluster.compare, 10_000_000),
    "tpch": (tpc.compare_tpch, 0),
    "tpcds": (tpc.compare_tpcds, 0),
    "everyday": (everyday.compare, 7_000_000),
    "sweep": (sweep.compare, 2_000_000),
    "growth": (growth.compare, 0),
    "files": (files.compare, 1_000_000),
    "streams": (streams.compare, 10_000_000),
    "python": (python_functions.compare, 5_000_000),
    "databases": (databases.compare, 1_000_000),
}
CHART = Path(__file__).resolve().parent.parent / "docs" / "performance.svg"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def above_zero(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def patterns(text: str) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in text.split(",")]
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    sizes = ", ".join(f"{name} {rows:,}" for name, (_, rows) in SECTIONS.items() if rows)
    add("section", nargs="?", choices=["all", *SECTIONS], default="all")
    add("--rows", type=positive, help=f"default: {sizes}")
    add("--seed", type=int, default=1, help="of the generated data; default: 1")
    add("--runs", type=positive, default=5, help="runs of each engine but Spark; default: 5")
    add("--binary", type=Path, help="default: build the release binary")
    add("--data", type=Path, help="keep the inputs here between runs; default: a temporary folder")
    add("--chart", type=Path, help="write the operators' SVG chart here; `all` defaults to docs/performance.svg")
    add("--no-spark", action="store_true")
    add("--job", action="append", default=[], help="only this job, as the tables name it; may be repeated")
    add("--only", type=patterns, default=[], help="only these jobs: names or regular expressions, joined by commas")
    add("--scale", type=above_zero, default=1.0, help="of tpch, tpcds and growth; default: 1")
    add("--timeout", type=above_zero, default=60.0, help="seconds for one run of a query; default: 60")
    add("--no-peer", action="store_true", help="time the queries in Tailrace alone, and compare no results")
    add("--keep", type=Path, metavar="DIR", help="write each query's script to DIR/NAME.sql; needs --data")
    add("--shape", choices=SHAPES, action="append", default=[], help="only this shape; may be repeated")
    add("--server", choices=SERVERS, action="append", default=[], help="only this database server")
    add("--no-memory-check", action="store_true", help="skip the large append and read under a memory limit")
    args = parser.parse_args()
    if not args.binary or not args.binary.is_file():
        parser.error("--binary must name a file")
    if args.keep and not args.data:
        parser.error("--keep needs --data, so that the scripts' inputs stay too")
    return args


def main() -> None:
    args = arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # Unwinds, so that the servers stop.
    print(f"Seed {args.seed}, {os.cpu_count()} cores for every engine, medians of {args.runs} alternating runs.")
    print(f"Spark runs once (on a database, three times, warm), as does a peer {OUTPACED} times slower than another.")
    print("Tailrace's time is its whole process; a peer's leaves out its start-up.")
    print(
        "Speed is the first peer's time over Tailrace's; any other ratio is Tailrace's figure over the one beside it."
    )
    everything = args.section == "all"
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        for name in SECTIONS if everything else [args.section]:
            section, rows = SECTIONS[name]
            with attempt(name), tempfile.TemporaryDirectory(dir=folder) as scratch:
                settings = Settings(
                    binary=args.binary.resolve(),
                    store=(args.data or Path(folder)).resolve(),
                    scratch=Path(scratch),
                    rows=args.rows or rows,
                    seed=args.seed,
                    runs=args.runs,
                    spark=not args.no_spark,
                    jobs=args.job,
                    shapes=args.shape,
                    servers=args.server,
                    memory_check=not args.no_memory_check,
                    chart=args.chart or (CHART if everything and not args.job and not args.only else None),
                    only=args.only,
                    scale=args.scale,
                    timeout=args.timeout,
                    peer=not args.no_peer,
                    keep=args.keep / name if args.keep and everything else args.keep,
                )
                section(settings)
    if not outcomes:
        sys.exit("No job matches --job, --only and --shape.")
    print(f"\nTargets met: {outcomes['met']}. Missed: {outcomes['missed']}. Failed jobs: {outcomes['failed']}.")
    sys.exit(1 if outcomes["failed"] else 0)


if __name__ == "__main__":
    main()
