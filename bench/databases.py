"""Append, upsert and read of one table, beside the server's own loader, Spark, ADBC and ConnectorX."""

from functools import partial
from pathlib import Path

from measure import (
    TAILRACE,
    Run,
    Settings,
    alternate,
    megabytes,
    peer,
    print_header,
    print_rows,
    process,
    python,
    tailrace,
)
from servers import Server

MEMORY_LIMIT = "512MB"
SCRIPTS = {
    "append": "load parquet.`{}` as t; save append t as jdbc.`db.members`;",
    "upsert": 'load parquet.`{}` as t; save append t as jdbc.`db.members` where idCol="id";',
    "read": 'load jdbc.`db.members` as t; save overwrite t as parquet.`{}` where compression="snappy";',
}
INPUTS = {"append": "members.parquet", "upsert": "member_changes.parquet"}
# Readers disagree on whether MariaDB's boolean is a number.
COMPARED = "id, m_id, card_type, expire::timestamp, duration, is_sale::int, day::date, salary"


def empty_table(server: Server) -> None:
    stamp = "datetime(6)" if server.is_mariadb else "timestamp"
    server.sql(f"""drop table if exists members, staged;
        create table members (id bigint primary key, m_id text, card_type text, expire {stamp},
            duration int, is_sale boolean, day date, salary double precision)""")


def load(settings: Settings, server: Server) -> Run:
    rows = settings.data / "members.tsv"
    if server.is_mariadb:
        return process(*server.client(f"load data local infile '{rows}' into table members character set utf8mb4"))
    return process(*server.client(f"\\copy members from '{rows}'"))


def execute(settings: Settings, server: Server, job: str, engine: str, parquet: Path, *flags: str) -> Run:
    if engine == "loader":
        return load(settings, server)
    if engine != TAILRACE:
        return peer("database_peers.py", engine, job, server.name, server.port, parquet)
    connect = f'connect jdbc where url="{server.jdbc_url}" and user="{server.user}" as db;'
    return tailrace(settings, connect + SCRIPTS[job].format(parquet), *flags)


def write(settings: Settings, server: Server, job: str, checked: set[str], engine: str) -> Run:
    """Time one write to a fresh table. After an engine's first, ConnectorX reads the table back for a check."""
    empty_table(server)
    if job == "upsert":
        load(settings, server)
    run = execute(settings, server, job, engine, settings.data / INPUTS[job])
    if engine not in checked:
        checked.add(engine)
        stored = settings.scratch / f"{job}-{engine}.parquet"
        execute(settings, server, "read", "connectorx", stored)
        expected = "members_upserted.parquet" if job == "upsert" else "members.parquet"
        python("same_rows.py", COMPARED, settings.data / expected, stored)
    return run


def compare(settings: Settings, server: Server) -> None:
    print_header(f"{server.name}, {settings.rows // 10:,} rows (memory is the client's)")
    appenders = [TAILRACE, "loader", *([] if server.is_mariadb else ["adbc"]), "spark"]
    for job, engines in (("append", appenders), ("upsert", [TAILRACE, "spark"])):
        print_rows(job, alternate(settings, engines, partial(write, settings, server, job, set())), {})

    empty_table(server)
    load(settings, server)
    outputs = {engine: settings.scratch / f"read-{engine}.parquet" for engine in (TAILRACE, "connectorx", "spark")}
    runs = alternate(settings, list(outputs), lambda engine: execute(settings, server, "read", engine, outputs[engine]))
    python("same_rows.py", COMPARED, settings.data / "members.parquet", *(outputs[engine] for engine in runs))
    print_rows("read", runs, outputs)


def check_memory(settings: Settings, server: Server) -> None:
    print(f"\n| Tailrace, {settings.rows:,} rows, `--memory-limit {MEMORY_LIMIT}` | Seconds | Peak memory, MB |")
    print("|---|--:|--:|", flush=True)
    empty_table(server)
    written, read = settings.data / "members_large.parquet", settings.scratch / "read-large.parquet"
    for job, parquet in (("append", written), ("read", read)):
        run = execute(settings, server, job, TAILRACE, parquet, "--memory-limit", MEMORY_LIMIT)
        print(f"| {job} | {run.seconds:.2f} | {megabytes(run.peak_bytes)} |", flush=True)
    python("same_rows.py", COMPARED, written, read)
