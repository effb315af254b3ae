"""The engines that answer a query. An answer is its rows, sorted and in one spelling, or an error's text."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterable
from decimal import Decimal
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from expressions import for_engine
from tables import ROWS, rows_query, setup_script

Answer = list[str] | str


def spelt(rows: Iterable[Iterable[Any]]) -> Answer:
    def cell(value: Any) -> str:
        is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
        return f"{float(value) + 0.0:.9g}" if is_number else repr(value if value is None else str(value))

    return sorted(", ".join(cell(value) for value in row) for row in rows)


class Tailrace:
    """A server of our own, since starting a process for each query would take longer than the query."""

    def __init__(self, binary: str, flags: list[str], optimizes: bool) -> None:
        self.root = TemporaryDirectory()
        self.token = os.urandom(16).hex()
        environment = os.environ | {"TAILRACE_TOKEN": self.token, "TAILRACE_OPTIMIZE": str(optimizes).lower()}
        command = [binary, "serve", "--listen", "127.0.0.1:0", "--root", self.root.name, "--timeout", "1 minute"]
        log = Path(self.root.name, "log")
        with log.open("w") as output:
            self.process = subprocess.Popen([*command, *flags], env=environment, stdout=output, stderr=output)
        while not (address := re.search(r"http://([\d.]+:\d+)\D", log.read_text())):
            if self.process.poll() is not None:
                raise RuntimeError(f"the server did not start: {log.read_text()}")
            time.sleep(0.05)
        self.connection = HTTPConnection(address[1])

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        self.root.cleanup()

    def run(self, script: str) -> list[dict[str, Any]] | str:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            self.connection.request("POST", "/run/script", json.dumps({"sql": script}), headers)
            response = self.connection.getresponse()
            body = response.read().decode()
        except (HTTPException, ConnectionError) as error:
            self.connection.close()
            return f"the response broke off: {error!r}"
        return json.loads(body) if response.status == 200 else body

    def load(self, seed: int) -> None:
        # The server closes a connection that has been idle.
        self.connection.close()
        if isinstance(error := self.run(setup_script(seed)), str):
            raise RuntimeError(error)

    def answer(self, query: str) -> Answer:
        rows = self.run(f"{for_engine(query, 'spark')} as result;")
        return rows if isinstance(rows, str) else spelt(row.values() for row in rows)


class DuckDB:
    def __init__(self) -> None:
        import duckdb

        self.error = duckdb.Error
        self.connection = duckdb.connect(config={"threads": 1})

    def load(self, seed: int) -> None:
        for table in ROWS:
            self.connection.execute(f"create or replace table {table} as {rows_query(seed, table)}")

    def answer(self, query: str) -> Answer:
        try:
            return spelt(self.connection.execute(for_engine(query, "duckdb")).fetchall())
        except self.error as error:
            return str(error)


class Spark:
    def __init__(self) -> None:
        from pyspark.sql import SparkSession

        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.adaptive.enabled": "false",
            "spark.sql.codegen.wholeStage": "false",
            "spark.sql.shuffle.partitions": "1",
        }
        self.session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        self.session.sparkContext.setLogLevel("OFF")

    def load(self, seed: int) -> None:
        for table in ROWS:
            self.session.sql(rows_query(seed, table)).createOrReplaceTempView(table)

    def answer(self, query: str) -> Answer:
        try:
            return spelt(self.session.sql(for_engine(query, "spark")).collect())
        except Exception as error:
            return str(error)
