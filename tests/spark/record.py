"""Run queries.sql on a local Spark, and write its answers to answers.jsonl.

Needs `pip install pyspark` and Java. A line of the output holds `query` and either `error` (Spark's
name for it) or `rows`, with `ordered` if the query sorts them. A floating-point number is always
written with an exponent, and an exact number never is.
"""

import argparse
import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession, functions, types

FOLDER = Path(__file__).parent
ANSWERS = FOLDER / "answers.jsonl"
JSON_OPTIONS = {
    "ignoreNullFields": "false",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


def text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def encode(value: Any, kind: Any) -> str:
    if isinstance(value, Decimal):
        return f"{value:e}" if isinstance(kind, types.FloatType | types.DoubleType) else f"{value:f}"
    if isinstance(value, list):
        return "[" + ",".join(encode(item, kind.elementType) for item in value) + "]"
    if isinstance(value, dict):
        kinds = {key: kind.valueType if isinstance(kind, types.MapType) else kind[key].dataType for key in value}
        return "{" + ",".join(f"{text(key)}:{encode(item, kinds[key])}" for key, item in value.items()) + "}"
    return text(value)


def is_ordered(query: str) -> bool:
    outer, removed = re.sub(r"'[^']*'", "", query), 1
    while removed:
        outer, removed = re.subn(r"\([^()]*\)", "", outer)
    return "order by" in outer.lower()


def answer(spark: SparkSession, query: str) -> str:
    try:
        table = spark.sql(query)
        table = table.toDF(*(f"c{n}" for n in range(len(table.columns))))
        lines = table.select(functions.to_json(functions.struct("*"), JSON_OPTIONS)).collect()
    except Exception as error:
        # Some of Spark's failures are bare Java exceptions. Anything else means that Spark itself is gone.
        if not isinstance(error, PySparkException) and not hasattr(error, "java_exception"):
            raise
        name = error.getCondition() if isinstance(error, PySparkException) else None
        return f'{{"query":{text(query)},"error":{text(name or type(error).__name__)}}}'
    records = (json.loads(line, parse_float=Decimal) for (line,) in lines)
    rows = ["[" + ",".join(encode(record[f.name], f.dataType) for f in table.schema) + "]" for record in records]
    if is_ordered(query):
        return f'{{"query":{text(query)},"ordered":true,"rows":[{",".join(rows)}]}}'
    return f'{{"query":{text(query)},"rows":[{",".join(sorted(rows))}]}}'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--new", action="store_true", help="run only the queries that have no answer yet")
    old = ANSWERS.read_text("utf-8").splitlines() if parser.parse_args().new else []
    known = {json.loads(line)["query"]: line for line in old}
    spark = (
        SparkSession.builder.master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.extraJavaOptions", "-Duser.timezone=UTC -XX:TieredStopAtLevel=1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.adaptive.enabled", "false")
        .config("spark.sql.ansi.enabled", "true")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.shuffle.partitions", "1")
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("OFF")
    lines = (FOLDER / "queries.sql").read_text("utf-8").splitlines()
    answers = [known.get(query) or answer(spark, query) for query in lines if query and not query.startswith("--")]
    ANSWERS.write_text("\n".join(answers) + "\n", "utf-8")
    print(f"Recorded {len(answers)} answers of Spark {spark.version}.")


if __name__ == "__main__":
    main()
