"""Fail unless Parquet results hold the same rows, in any order.

Usage: same_rows.py COLUMNS EXPECTED RESULT...
The results must also have the same column names and row counts. Only COLUMNS, a select list, are compared by value.
"""

import sys
from pathlib import Path

import duckdb


def scan(path: str) -> str:
    return f"'{path}/*.parquet'" if Path(path).is_dir() else f"'{path}'"


def main(columns: str, expected: str, *results: str) -> None:
    db = duckdb.connect()
    for result in results:
        ours, theirs = (db.sql(f"from {scan(path)}") for path in (result, expected))
        if sorted(ours.columns) != sorted(theirs.columns) or len(ours) != len(theirs):
            sys.exit(f"{result} has {len(ours)} rows of {ours.columns}; {expected}, {len(theirs)} of {theirs.columns}")
        wanted = ", ".join(f'"{name}"' for name in theirs.columns) if columns == "*" else columns
        left, right = (f"select {wanted} from {scan(path)}" for path in (result, expected))
        extra = db.sql(f"{left} except all {right} limit 3").fetchall()
        if extra:
            sys.exit(f"{result} has rows that {expected} lacks, such as {extra}")


if __name__ == "__main__":
    main(*sys.argv[1:])
