"""The small tables that generated queries read. About a quarter of their values are null."""

from random import Random

# Each type's name in Spark SQL, and the values that tables and queries draw from.
TYPES = {
    "int": ["0", "1", "2", "3", "-1", "7"],
    "bigint": ["0", "1", "2", "5", "-2"],
    "double": ["0", "0.5", "1", "-1.5", "2"],
    "decimal(6,2)": ["0", "1", "1.25", "-0.5", "2.5"],
    "string": ["''", "'a'", "'b'", "'ab'", "'1'", "'2'", "'B'"],
    "boolean": ["true", "false"],
    "date": ["'2024-01-31'", "'2024-02-29'", "'2023-12-31'"],
}
COLUMNS = {"a": "int", "b": "int", "l": "bigint", "f": "double", "m": "decimal(6,2)", "s": "string", "p": "boolean"}
COLUMNS["d"] = "date"

# The tables' sizes. Tailrace reads some from files, whose statistics its optimiser uses.
ROWS = {"t0": 8, "t1": 12, "t2": 6, "t3": 11, "t4": 1}


def typed(value: str, kind: str) -> str:
    return f"cast({value} as {kind})"


def rows_query(seed: int, table: str) -> str:
    """Returns a query for the table's rows, which every engine understands."""
    random = Random(f"{seed} {table}")

    def cell(kind: str) -> str:
        return typed("null" if random.random() < 0.25 else random.choice(TYPES[kind]), kind)

    rows = ", ".join(f"({', '.join(cell(kind) for kind in COLUMNS.values())})" for _ in range(ROWS[table]))
    return f"select * from (values {rows}) v({', '.join(COLUMNS)})"


def setup_script(seed: int) -> str:
    """Returns the script that defines the tables in Tailrace: as constants, as one file, and as a folder of files."""
    script = "".join(f"{rows_query(seed, table)} as {table};\n" for table in ROWS)
    script += f"save t1 as parquet.`{seed}/t1.parquet`; load parquet.`{seed}/t1.parquet` as t1;\n"
    for part, condition in enumerate(["a is null", "a < 2", "a >= 2"]):
        script += f"select * from t3 where {condition} as part; save part as parquet.`{seed}/t3/{part}.parquet`;\n"
    return script + f"load parquet.`{seed}/t3` as t3;"
