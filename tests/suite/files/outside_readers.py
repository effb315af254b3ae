"""Checks what other programs read from Tailrace's Parquet. `outside_readers.rs` runs it.

`make` writes in.parquet, which has every type. `check` compares out.parquet, Tailrace's copy, with it.
"""

import math
import sys
from datetime import date, datetime, time
from decimal import Decimal

import duckdb
import fastparquet
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

TIMES = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1969, 12, 31, 23, 59, 59, 1)]
PERSON = pa.struct([("name", pa.string()), ("scores", pa.list_(pa.float64()))])


def integers(bits: int) -> list[int]:
    return [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 0, -1, 7]


def decimals(precision: int, scale: int) -> tuple[pa.DataType, list[object]]:
    digits = ["9" * precision, "-" + "9" * precision, "0", "-1", "1"]
    return pa.decimal128(precision, scale), [Decimal(f"{text}e-{scale}") for text in digits]


# Each column repeats its values, with a null after them.
COLUMNS = {
    "yes_no": (pa.bool_(), [True, False, False]),
    "always": (pa.bool_(), [True]),
    **{f"int{bits}": (pa.type_for_alias(f"int{bits}"), integers(bits)) for bits in (8, 16, 32, 64)},
    "float32": (pa.float32(), [-3.4e38, 1e-45, 0.5, math.inf]),
    "float64": (pa.float64(), [-math.inf, 5e-324, 0.1, 1.7976931348623157e308]),
    "zeros": (pa.float64(), [0.0]),
    "with_nan": (pa.float64(), [1.0, math.nan]),
    **{f"decimal{digits}": decimals(digits, digits // 2) for digits in (1, 9, 18, 19, 38)},
    "text": (pa.string(), ["", "Berlin", "北京", "Zurich", "😀", "longer than twelve bytes", "a\0b"]),
    "long_text": (pa.string(), ["a" + "é" * 200, "中" * 100 + "z"]),
    "bytes": (pa.binary(), [b"", b"\0", b"\x7f", b"\x80\xff"]),
    "long_bytes": (pa.binary(), [b"\1" * 300, b"\2" + b"\xff" * 300]),
    "day": (pa.date32(), [date(1, 1, 1), date(9999, 12, 31), date(1582, 10, 10)]),
    "clock": (pa.time64("us"), [time(0), time(23, 59, 59, 999999)]),
    "wall": (pa.timestamp("us"), TIMES),
    "instant": (pa.timestamp("us", "UTC"), TIMES),
    "from_millis": (pa.timestamp("ms"), [datetime(2024, 1, 31, 9, 30, 0, 1000)]),
    "from_nanos": (pa.timestamp("ns"), [datetime(2024, 1, 31, 9, 30, 0, 1)]),
    "no_values": (pa.int32(), []),
    "void": (pa.null(), []),
    "numbers": (pa.list_(pa.int64()), [[], [None], integers(64)]),
    "grid": (pa.list_(pa.list_(pa.string())), [[[]], [None, ["a", None]], []]),
    "person": (PERSON, [{"name": None, "scores": None}, {"name": "Ann", "scores": [0.5, None]}]),
    "people": (pa.map_(pa.string(), PERSON), [[], [("a", None), ("b", {"name": "Bo", "scores": []})]]),
}


def make(rows: int) -> None:
    ids = pa.array(range(rows))
    columns = {"id": ids, "scattered": pc.multiply(ids, 6364136223846793005), "label": pc.cast(ids, pa.string())}
    for name, (data_type, values) in COLUMNS.items():
        count = len(values) + 1
        columns[name] = pa.array([*values, None], data_type).take(
            pc.subtract(ids, pc.multiply(pc.divide(ids, count), count))
        )
    pq.write_table(pa.table(columns), "in.parquet", row_group_size=10_000, data_page_version="1.0")


def check_pyarrow(expected: pa.Table) -> None:
    got = pq.read_table("out.parquet")
    got.validate(full=True)
    assert got.column_names == expected.column_names
    for name in expected.column_names:
        ours, theirs = got[name], expected[name]
        if name == "with_nan":
            ours, theirs = pc.is_nan(ours), pc.is_nan(theirs)
        elif name.startswith("from_"):
            theirs = theirs.cast(pa.timestamp("us"))
        assert ours.equals(theirs), f"pyarrow reads {name} as {ours.type}: {ours[:8]}"


def check_statistics() -> None:
    file = pq.ParquetFile("out.parquet")
    for number in range(file.num_row_groups):
        group, rows = file.metadata.row_group(number), file.read_row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            name, statistics = chunk.path_in_schema, chunk.statistics
            assert set(chunk.encodings) <= {"PLAIN", "RLE", "RLE_DICTIONARY"}, (name, chunk.encodings)
            if name == "void":
                continue
            assert statistics.has_null_count, name
            if name not in rows.column_names:
                continue
            assert statistics.null_count == rows[name].null_count, name
            least, most = (bound.as_py() for bound in pc.min_max(rows[name]).values())
            if least is None or (name == "with_nan" and pc.any(pc.is_nan(rows[name])).as_py()):
                assert not statistics.has_min_max, name
            elif name.startswith("long_"):
                assert statistics.min <= least and most <= statistics.max and len(statistics.max) < 300, name
            else:
                assert (statistics.min, statistics.max) == (least, most), (name, statistics)


def check_duckdb() -> None:
    db = duckdb.connect(config={"threads": 1})
    db.sql("create table expected as from 'in.parquet'; create table got as from 'out.parquet'")
    for name, *_ in db.sql("describe expected").fetchall():
        query = f'select count(*) from got g positional join expected e where g."{name}" is distinct from e."{name}"'
        assert db.sql(query).fetchall() == [(0,)], f"DuckDB reads {name} otherwise"
    # DuckDB skips row groups by their statistics, so wrong bounds would lose these rows.
    for name, (data_type, values) in COLUMNS.items():
        conditions = [("is null", [])]
        if not pa.types.is_nested(data_type) and name != "instant":
            conditions += [("= ?", [value]) for value in values]
        for condition, parameters in conditions:
            counts = [
                db.execute(f'select count(*) from {table} where "{name}" {condition}', parameters).fetchall()
                for table in ("'out.parquet'", "expected")
            ]
            assert counts[0] == counts[1], (name, condition, parameters, counts)


def check_fastparquet() -> None:
    names = ["id", "scattered", "label", "yes_no", "int8", "int32", "int64", "float64", "text", "bytes", "wall"]
    got, expected = (fastparquet.ParquetFile(path).to_pandas(names) for path in ("out.parquet", "in.parquet"))
    for name in names:
        assert got[name].astype(expected[name].dtype).equals(expected[name]), f"fastparquet reads {name} as {got[name]}"


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(int(sys.argv[2]))
    else:
        check_pyarrow(pq.read_table("in.parquet"))
        check_statistics()
        check_duckdb()
        check_fastparquet()
