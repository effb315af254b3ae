"""The four operators as an expert writes them in DuckDB, Polars and Spark.

Usage: operator_peers.py ENGINE JOB FOLDER OUTPUT
Reads the files of generate.py, writes Snappy Parquet, and prints the seconds
that the job took, not counting the engine's import and start-up.
The peers skip work that Tailrace does (which row distinct keeps, a merge's last
tie-break), so the comparison favours them.
"""

import sys
import time
from collections.abc import Callable
from datetime import datetime

AS_OF = datetime(2025, 1, 1)
TEXT = ["name", "email", "city"]
Job = Callable[[str, str, str], object]

# One integer that orders a key's records, best first: valid ones by latest
# expiry, then expired ones by priority and newest time.
RANK = """case when expiry >= {now} then -expiry * 8 + priority
               else priority * 10000000000000000 - micros end"""
ISLANDS = """
    with events as (select car, day, depart as t, 1 as step from trips
                    union all select car, day, arrive, -1 from trips),
    depths as (select *, sum(step) over (partition by car, day order by t, step desc
                                         rows unbounded preceding) as depth from events),
    numbered as (select *, sum(case when step = 1 and depth = 1 then 1 else 0 end)
                           over (partition by car, day order by t, step desc, depth * step
                                 rows unbounded preceding) as island from depths)
    select car, day, min(t) as start, max(t) as `end`, max(depth) as peak,
           cast(count(*) / 2 as bigint) as count
    from numbered group by car, day, island"""


def best_per_column(least_by: str) -> str:
    filled = {c: f"{c} <> '' and not (length({c}) = 4 and lower({c}) = 'null')" for c in TEXT}
    filled |= {"spend": "spend is not null", "updated": "true", "source": "true"}
    return ", ".join(f"{least_by}({c}, case when {test} then r end) as {c}" for c, test in filled.items())


def duckdb_engine() -> Job:
    import duckdb

    db = duckdb.connect()
    db.sql("set preserve_insertion_order = false")

    def run(job: str, folder: str, output: str) -> None:
        queries = {
            "merge": f"""
                select id, {best_per_column("arg_min")}
                from (select *, {RANK.format(now=f"epoch_us(timestamp '{AS_OF}')")} as r
                      from (select *, epoch_us(updated) as micros, micros + validity * 86400000000 as expiry
                            from '{folder}/records.parquet' join '{folder}/policy.parquet' using (source)))
                group by id""",
            "overlap": ISLANDS.replace("`", '"').replace("trips", f"'{folder}/trips.parquet'"),
            "distinct": f"select distinct on (a, b, c) * from '{folder}/orders.parquet'",
            "explode": f"""
                select ID, Name, {{status: response.status, result: response.result}} as response,
                       unnest(response.indicator)._VALUE as number
                from '{folder}/responses.jsonl'""",
        }
        db.sql(f"copy ({queries[job]}) to '{output}' (format parquet, compression snappy)")

    return run


def polars_engine(mode: str) -> Job:
    import polars as pl

    col = pl.col

    def merge(folder: str) -> pl.LazyFrame:
        micros = col("updated").dt.epoch("us")
        expiry = micros + col("validity").cast(pl.Int64) * 86_400_000_000
        priority = col("priority").cast(pl.Int64)
        valid = expiry >= pl.lit(AS_OF).dt.epoch("us")
        rank = pl.when(valid).then(-expiry * 8 + priority).otherwise(priority * 10**16 - micros)
        return (
            pl.scan_parquet(f"{folder}/records.parquet")
            .join(pl.scan_parquet(f"{folder}/policy.parquet"), on="source")
            .with_columns(pl.when(~col(c).is_in(["", "null", "NULL"])).then(col(c)) for c in TEXT)
            .sort(rank)
            .group_by("id")
            .agg(col(*TEXT, "spend").first(ignore_nulls=True), col("updated", "source").first())
        )

    def overlap(folder: str) -> pl.LazyFrame:
        trips = pl.scan_parquet(f"{folder}/trips.parquet").with_columns(col("car").cast(pl.Categorical))
        events = pl.concat(
            trips.select("car", "day", t=column, step=pl.lit(step, pl.Int32))
            for column, step in (("depart", 1), ("arrive", -1))
        )
        # Every group's steps add up to zero, so one running sum serves all groups.
        return (
            events.sort(col("car").to_physical(), "day", col("t").dt.epoch("us") * 2 + (col("step") < 0))
            .with_columns(depth=col("step").cum_sum())
            .group_by(island=((col("step") == 1) & (col("depth") == 1)).cum_sum().set_sorted())
            .agg(
                col("car", "day").first(),
                start=col("t").first(),
                end=col("t").last(),
                peak=col("depth").max(),
                count=pl.len() // 2,
            )
            .drop("island")
        )

    def distinct(folder: str) -> pl.LazyFrame:
        return pl.scan_parquet(f"{folder}/orders.parquet").unique(["a", "b", "c"], keep="any")

    def explode(folder: str) -> pl.LazyFrame:
        field = col("response").struct.field
        return (
            pl.scan_ndjson(f"{folder}/responses.jsonl")
            .select("ID", "Name", response=pl.struct(field("status"), field("result")), number=field("indicator"))
            .explode("number")
            .with_columns(col("number").struct.field("_VALUE").alias("number"))
        )

    jobs = {"merge": merge, "overlap": overlap, "distinct": distinct, "explode": explode}

    def run(job: str, folder: str, output: str) -> None:
        if mode == "streaming":
            jobs[job](folder).sink_parquet(output, compression="snappy", maintain_order=False)
        else:
            jobs[job](folder).collect(engine="in-memory").write_parquet(output, compression="snappy")

    return run


def spark_engine() -> Job:
    from local_spark import start

    spark = start()

    def run(job: str, folder: str, output: str) -> None:
        def table(name: str) -> str:
            return f"parquet.`{folder}/{name}.parquet`"

        if job == "merge":
            result = spark.sql(f"""
                select id, {best_per_column("min_by")}
                from (select *, {RANK.format(now=f"unix_micros(timestamp '{AS_OF}')")} as r
                      from (select *, unix_micros(timestamp(updated)) as micros,
                                   micros + validity * 86400000000 as expiry
                            from {table("records")} join {table("policy")} using (source)))
                group by id""")
        elif job == "overlap":
            result = spark.sql(ISLANDS.replace("trips", table("trips")))
        elif job == "distinct":
            result = spark.sql(f"select * from {table('orders')}").dropDuplicates(["a", "b", "c"])
        else:
            result = spark.read.json(f"{folder}/responses.jsonl").selectExpr(
                "ID",
                "Name",
                "struct(response.status, response.result) as response",
                "explode(response.indicator._VALUE) as number",
            )
        result.write.mode("overwrite").parquet(output)

    return run


ENGINES: dict[str, Callable[[], Job]] = {
    "duckdb": duckdb_engine,
    "polars-streaming": lambda: polars_engine("streaming"),
    "polars-memory": lambda: polars_engine("memory"),
    "spark": spark_engine,
}

if __name__ == "__main__":
    engine, job, folder, output = sys.argv[1:]
    run = ENGINES[engine]()
    started = time.perf_counter()
    run(job, folder, output)
    print(f"{time.perf_counter() - started:.6f}")
