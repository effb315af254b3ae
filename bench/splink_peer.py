"""Link and cluster records with Splink on DuckDB, and print the seconds.

Usage: splink_peer.py SOURCE RESULT RULE...
Each rule is a condition on the records `l` and `r`.
"""

import sys
import time

import duckdb
from splink import DuckDBAPI, Linker, SettingsCreator


def main(source: str, result: str, *rules: str) -> None:
    db = duckdb.connect()
    db.sql("set enable_progress_bar = false")
    api = DuckDBAPI(db)
    settings = SettingsCreator(
        link_type="dedupe_only",
        unique_id_column_name="id",
        blocking_rules_to_generate_predictions=list(rules),
        retain_matching_columns=False,
    )
    started = time.perf_counter()
    db.sql(f"create table records as from '{source}'")
    linker = Linker(api.register("records"), settings, log_level=None)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(linker.inference.deterministic_link())
    # A cluster's id is the least of its records' ids, as an entity's is.
    rows = f"select * exclude (cluster_id), cluster_id as entity from {clusters.physical_name}"
    db.sql(f"copy ({rows}) to '{result}' (format parquet, compression snappy)")
    print(f"{time.perf_counter() - started:.6f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
