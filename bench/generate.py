"""Write the benchmark's inputs, unless they are there already.

Usage: generate.py operators|databases|large FOLDER ROWS SEED
"""

import sys
from collections.abc import Callable
from pathlib import Path

import duckdb

Write = Callable[[str, str], None]

MEMBERS = """
    select i as id, 'member_' || i as m_id, ['月卡', '季卡', '年卡'][1 + pick(i, '{salt}card', 3)] as card_type,
           timestamp '2024-01-01' + to_seconds(pick(i, '{salt}expire', 30000000)) as expire,
           pick(i, '{salt}days', 365)::int as duration, pick(i, '{salt}sale', 2) = 1 as is_sale,
           date '2024-01-01' + pick(i, '{salt}day', 365)::int as day,
           pick(i, '{salt}salary', 1000000) / 100 as salary
    from range({first}, {last}) t(i) order by pick(i, 'shuffle', {last})"""


def operators(write: Write, rows: int) -> None:
    write(
        "policy.parquet",
        """
        select 'S' || i as source, (i % 7 + 1)::int as priority, (30 + i * 17)::int as validity
        from range(20) t(i)""",
    )
    write(
        "records.parquet",
        f"""
        select 'C' || pick(i, 'key', {max(rows // 4, 1)}) as id,
               gap(i, 'a', 'name ' || pick(i, 'name', 200000)) as name,
               coalesce(gap(i, 'b', 'user' || pick(i, 'mail', 5000000) || '@example.org'), '') as email,
               gap(i, 'c', 'city ' || pick(i, 'city', 300)) as city,
               gap(i, 'd', pick(i, 'spend', 100000)) as spend,
               timestamp '2024-01-01' + to_microseconds(i * (31536000000000 // {rows})) as updated,
               'S' || pick(i, 'source', 20) as source
        from range({rows}) t(i) order by pick(i, 'shuffle', {rows})""",
    )
    write(
        "trips.parquet",
        f"""
        select car, depart, depart + to_seconds(120 + pick(i, 'length', 3000)) as arrive, depart::date as day
        from (select i, 'T' || pick(i, 'car', {max(rows // 900, 1)}) as car,
                     timestamp '2024-01-01' + to_seconds(pick(i, 'start', 30 * 86400)) as depart
              from range({rows}) t(i))""",
    )
    write(
        "orders.parquet",
        f"""
        select k % 1000 as a, 'shop ' || (k // 1000 % 500) as b, k // 500000 as c,
               pick(i, 'd', 100000) / 100 as d, 'note ' || pick(i, 'e', 1000000) as e,
               timestamp '2024-01-01' + to_seconds(i) as f
        from (select i, pick(i, 'key', {max(rows // 2, 1)}) as k from range({rows}) t(i))""",
    )
    write(
        "responses.jsonl",
        f"""
        select i as ID, 'name ' || pick(i, 'name', 100000) as Name,
               {{status: ['ok', 'late', 'failed'][1 + pick(i, 'status', 3)],
                 result: 'r' || pick(i, 'result', 1000),
                 indicator: [{{_VALUE: 'v' || pick(i * 8 + j, 'value', 1000000), _number: j}}
                             for j in range(1 + pick(i, 'count', 7))]}} as response
        from range({rows // 5}) t(i)""",
    )


def databases(write: Write, rows: int) -> None:
    count = rows // 10
    old = MEMBERS.format(salt="old", first=1, last=count + 1)
    new = MEMBERS.format(salt="new", first=count // 2 + 1, last=count * 3 // 2 + 1)
    write("members.parquet", old)
    write("member_changes.parquet", new)
    write("members_upserted.parquet", f"from ({old}) where id <= {count // 2} union all from ({new})")
    write("members.tsv", "select * replace (is_sale::int as is_sale) from 'members.parquet'")


def large(write: Write, rows: int) -> None:
    write("members_large.parquet", MEMBERS.format(salt="old", first=1, last=rows + 1))


def main(inputs: str, folder: Path, rows: int, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    db = duckdb.connect(config={"file_search_path": str(folder)})
    db.sql(f"create macro pick(i, salt, n) as (hash(i::varchar || salt || '{seed}') % n)::bigint")
    db.sql("create macro gap(i, salt, v) as case when pick(i, salt, 10) >= 3 then v end")

    def write(name: str, query: str) -> None:
        if not (folder / name).exists():
            unfinished = folder / f"unfinished-{name}"
            options = "(delimiter '\t', header false)" if name.endswith(".tsv") else ""
            db.sql(f"copy ({query}) to '{unfinished}' {options}")
            unfinished.rename(folder / name)

    {"operators": operators, "databases": databases, "large": large}[inputs](write, rows)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
