"""Check that filtered scans of PyArrow's files, in each encoding, give DuckDB's rows. The argument is the binary."""

import datetime
import decimal
import json
import random
import subprocess
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 20_000
DELTAS = {"n": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY", "kind": "DELTA_LENGTH_BYTE_ARRAY"}
LAYOUTS = {
    "dictionary": {},
    "plain": {"use_dictionary": False, "data_page_size": 700, "write_batch_size": 77, "compression": "none"},
    "overflowing": {"dictionary_pagesize_limit": 600, "write_batch_size": 50, "row_group_size": 7001},
    "second": {"data_page_version": "2.0", "data_page_size": 500, "write_batch_size": 99, "compression": "zstd"},
    "integers": {"store_decimal_as_integer": True, "write_page_index": True, "max_rows_per_page": 333},
    "deltas": {"use_dictionary": False, "column_encoding": DELTAS | {"x": "BYTE_STREAM_SPLIT"}},
}
FILTERS = [
    "true",
    "kind = 'b' and n > 0",
    "kind is null or flag",
    "text like '%77%' and price < 20",
    "day >= date '2024-03-01' and small in (1, -3) and x < 5",
    "id between 9000 and 9100 and nothing is null",
    "n is not null and 100 % nullif(small, 0) = 0",
    "id in (select n from t where kind = 'a')",
]
COLUMNS = "id, n, small, x, flag, kind, text, cast(price as string) as price, cast(day as string) as day, nothing"


def table():
    rng = random.Random(1)

    def column(make, kind):
        # Nulls come both singly and in long runs.
        return pa.array([None if row // 900 % 7 == 3 or rng.random() < 0.1 else make() for row in range(ROWS)], kind)

    return pa.table(
        {
            "id": range(ROWS),
            "n": column(lambda: rng.randrange(-3000, 3000), pa.int32()),
            "small": column(lambda: rng.randrange(-5, 5), pa.int8()),
            "x": column(lambda: rng.randrange(400) / 4, pa.float64()),
            "flag": column(lambda: rng.random() < 0.3, pa.bool_()),
            "kind": column(lambda: rng.choice(["a", "b", "", "a rather long kind"]), pa.string()),
            "text": column(lambda: "é" * rng.randrange(9) + str(rng.randrange(9000)), pa.string()),
            "price": column(lambda: decimal.Decimal(rng.randrange(-9000, 9000)) / 100, pa.decimal128(9, 2)),
            "day": column(lambda: datetime.date(2024, 1, 1) + datetime.timedelta(rng.randrange(99)), pa.date32()),
            "nothing": pa.nulls(ROWS, pa.int64()),
        }
    )


def main():
    t = table()
    for name, layout in LAYOUTS.items():
        pq.write_table(t, f"{name}.parquet", **layout)
    for condition in FILTERS:
        query = f"select {COLUMNS} from (select * from t where {condition}) kept order by id"
        expected = duckdb.sql(query).fetchall()
        assert expected, condition
        for name in LAYOUTS:
            command = [sys.argv[1], "run", "--format", "jsonl", "-c", f"load parquet.`{name}.parquet` as t; {query};"]
            lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
            assert [tuple(json.loads(line).values()) for line in lines] == expected, (name, condition)


main()
