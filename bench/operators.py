"""The four operators, from files to Snappy Parquet, beside DuckDB, Polars and Spark."""

from functools import partial

from measure import TAILRACE, Run, Settings, alternate, peer, print_header, print_rows, python, tailrace

ENGINES = [TAILRACE, "duckdb", "polars-streaming", "polars-memory", "spark"]
SCRIPTS = {
    "merge": """
        load parquet.`{data}/records.parquet` as t;
        load parquet.`{data}/policy.parquet` as policy;
        !merge t "id" -sourceCol source -timeCol updated -policyTable policy -asOf "2025-01-01";""",
    "overlap": """
        load parquet.`{data}/trips.parquet` as t;
        !overlap t "car,day" -startCol depart -endCol arrive;
        select car, day, island_start as start, island_end as `end`, peak, intervals as count from t as t;""",
    "distinct": """
        load parquet.`{data}/orders.parquet` as t;
        !distinct t "a,b,c";""",
    "explode": """
        load json.`{data}/responses.jsonl` as t;
        !explode t "response.indicator" -fields "_VALUE as number";""",
}
COMPARED = {
    # Where every record is blank, Tailrace keeps the best one's blank and the peers write null.
    "merge": "id, name, nullif(email, ''), city, spend, updated, source",
    # The peers keep any one row of a key.
    "distinct": "a, b, c",
}


def run(settings: Settings, job: str, engine: str) -> Run:
    output = settings.scratch / f"{job}-{engine}.parquet"
    if output.is_file():
        output.unlink()
    if engine != TAILRACE:
        return peer("operator_peers.py", engine, job, settings.data, output)
    save = f'save overwrite t as parquet.`{output}` where compression="snappy";'
    return tailrace(settings, SCRIPTS[job].format(data=settings.data) + save)


def compare(settings: Settings, jobs: list[str]) -> None:
    print_header(f"Operators, {settings.rows:,} rows (explode: {settings.rows // 5:,} JSON lines)")
    for job in jobs:
        runs = alternate(settings, ENGINES, partial(run, settings, job))
        outputs = {engine: settings.scratch / f"{job}-{engine}.parquet" for engine in runs}
        python("same_rows.py", COMPARED.get(job, "*"), *outputs.values())
        print_rows(job, runs, outputs)
