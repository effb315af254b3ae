"""Run queries in DuckDB.

Usage: query_peer.py ANSWER TIMEOUT
Each line of standard input is a JSON object with `tables`, the Parquet files by name, and `sql`. The reply is a line
with the seconds that the query took. Its `rows`, or its `error`, go to the file ANSWER as JSON.
"""

import json
import sys
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
from measure import deadline


def plain(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def main(answer: Path, timeout: float) -> None:
    db = duckdb.connect()
    db.sql("set default_null_order = 'nulls_first_on_asc_last_on_desc'")
    db.sql("set timezone = 'UTC'")
    db.sql("set enable_progress_bar = false")
    db.execute("set temp_directory = ?", [str(answer.with_name("spilled"))])
    for line in sys.stdin:
        request, seconds = json.loads(line), 0.0
        try:
            for name, path in request["tables"].items():
                db.sql(f"create or replace view {name} as from '{path}'")
            with deadline(timeout, db.interrupt):
                started = time.perf_counter()
                reply: dict[str, object] = {"rows": db.execute(request["sql"]).fetchall()}
                seconds = time.perf_counter() - started
        except duckdb.InterruptException:
            reply = {"error": f"no answer in {timeout:g} s"}
        except duckdb.Error as error:
            reply = {"error": str(error)}
        answer.write_text(json.dumps(reply, default=plain))
        print(f"{seconds:.6f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
