"""Transformations that pipelines are made of, on a table of orders, beside DuckDB.

Both engines read the same Parquet files, and reduce each result to one row: its count of rows, and totals of every
column. A number, a date or a time is summed; a text gives its greatest value and the sum of its lengths; an array gives
its sizes and the totals of its last element. So every value must be computed, no total can come from a file's
statistics, and neither engine pays for writing rows. An optimiser drops a sort under a total, so for a sort both
engines write the rows to Snappy Parquet instead.

The totals, or the sorted files, must be equal. Totals can hide a wrong value, so each query also runs untimed on a
small table, where the rows are compared one by one.
"""

from dataclasses import replace
from pathlib import Path

from inputs import Input, prepare
from measure import Settings, python, vacant
from queries import Engines, Query, Result, check, parse, print_mean, print_results, reduced, started
from report import print_header

SAMPLE_ROWS = 2_000
BY_CUSTOMER = "partition by customer_id order by placed, id"
# A query is the same in both dialects, or is a pair of Tailrace's and DuckDB's.
Texts = dict[str, str | tuple[str, str]]


def columns(ours: str, theirs: str | None = None, rest: str = "") -> tuple[str, str]:
    return f"select {ours} from orders {rest}", f"select {theirs or ours} from orders {rest}"


ROW_BY_ROW: Texts = {
    "text-clean": columns("lower(trim(email)) as address, upper(status) as state"),
    "text-concat": columns("concat(country, '-', status, '-', cast(id as string)) as tag"),
    "text-substring": columns("substring(sku, 5, 4) as part, replace(note, ' ', '_') as slug, lpad(sku, 16, '0') as p"),
    "text-split": columns("split(note, ' ') as words", "string_split(note, ' ') as words"),
    "text-extract": columns("regexp_extract(email, '@([a-z0-9]+)[.]', 1) as host"),
    "text-replace": columns(
        "regexp_replace(note, '[0-9]+', '#') as masked", "regexp_replace(note, '[0-9]+', '#', 'g') as masked"
    ),
    "text-like": columns("id", rest="where note like '%late%box%' or email like '%7.org%'"),
    "date-parts": columns("year(placed) as y, month(placed) as m, day(placed) as d, hour(placed) as h"),
    "date-format": columns(
        "date_format(placed, 'yyyy-MM-dd HH:mm') as shown", "strftime(placed, '%Y-%m-%d %H:%M') as shown"
    ),
    "date-parse": columns("to_date(day_text, 'dd/MM/yyyy') as d", "strptime(day_text, '%d/%m/%Y')::date as d"),
    "date-timestamp": columns("to_timestamp(time_text) as t", "time_text::timestamp as t"),
    "date-diff": columns("datediff(shipped, to_date(placed)) as waited", "shipped - placed::date as waited"),
    "date-trunc": columns("date_trunc('month', placed) as m, date_trunc('hour', placed) as h"),
    "date-months": columns("add_months(shipped, 3) as due", "(shipped + interval 3 month)::date as due"),
    "decimal-round": columns("round(price * quantity * (1 - discount), 2) as net"),
    "decimal-sums": columns(
        "country, sum(price * quantity) as gross, sum(price * discount) as saved", rest="group by 1"
    ),
    "json-path": columns("get_json_object(payload, '$.device.os') as os", "payload ->> '$.device.os' as os"),
    "json-parse": (
        "select p.channel, p.score from (select from_json(payload, 'channel string, score int') as p from orders)",
        """select p.channel, p.score
           from (select from_json(payload, '{"channel": "varchar", "score": "int"}') as p from orders)""",
    ),
    "json-tuple": (
        """select channel, score, code
           from orders lateral view json_tuple(payload, 'channel', 'score', 'coupon') j as channel, score, code""",
        """select p[1] as channel, p[2] as score, p[3] as code
           from (select json_extract_string(payload, ['channel', 'score', 'coupon']) as p from orders)""",
    ),
    "json-write": columns(
        "to_json(named_struct('id', id, 'sku', sku, 'quantity', quantity)) as body",
        "to_json({id: id, sku: sku, quantity: quantity}) as body",
    ),
    "lambda-transform": columns(
        "transform(items, x -> x * quantity) as scaled", "list_transform(items, lambda x: x * quantity) as scaled"
    ),
    "lambda-filter": columns("filter(items, x -> x > 500) as big", "list_filter(items, lambda x: x > 500) as big"),
    "lambda-aggregate": columns(
        "aggregate(items, 0, (s, x) -> s + x) as added", "list_reduce(items, lambda s, x: s + x, 0) as added"
    ),
    "lambda-exists": columns(
        "exists(items, x -> x > 900) as found", "len(list_filter(items, lambda x: x > 900)) > 0 as found"
    ),
    "case": columns(
        """case when price < 100 then 'low' when price < 600 then 'middle' else 'high' end as tier,
           coalesce(coupon, nullif(status, 'open'), 'none') as reason"""
    ),
    "explode": columns("id, explode(items) as item", "id, unnest(items) as item"),
}
ACROSS_ROWS: Texts = {
    "group-few": columns("country, status, count(*) as n, avg(weight) as w, max(price) as p", rest="group by 1, 2"),
    "group-many": columns("customer_id, count(*) as n, sum(price) as spent, max(placed) as seen", rest="group by 1"),
    "group-text": columns("email, count(*) as n, sum(quantity) as units", rest="group by email"),
    "group-rollup": columns("country, status, sum(price) as spent", rest="group by rollup (country, status)"),
    "group-median": columns("country, median(weight) as middle", rest="group by country"),
    # Tailrace's percentile is exact, so DuckDB's is too.
    "group-percentile": columns(
        "country, percentile_approx(weight, 0.95) as high",
        "country, quantile_disc(weight, 0.95) as high",
        "group by country",
    ),
    "group-pivot": """select * from (select shipped, status, price from orders)
        pivot (sum(price) for status in ('open' as opened, 'paid' as paid, 'sent' as sent))""",
    "distinct": columns("distinct customer_id, status"),
    "window-rank": columns("price, rank() over (partition by country order by price desc) as place"),
    "window-share": columns("id, weight / sum(weight) over (partition by sku) as part"),
    "top": columns("id, email, price", rest="order by price desc, id limit 100"),
    "join-inner": "select o.id, o.price, c.name from orders o join customers c on c.id = o.customer_id",
    "join-left": "select o.id, c.segment, c.joined from orders o left join customers c on c.id = o.customer_id",
    "join-anti": "select o.id, o.price from orders o anti join customers c on c.id = o.customer_id",
    "join-between": "select o.id, b.band from orders o join bands b on o.price between b.low and b.high",
    "join-period": """select o.id, o.price * r.rate as converted
        from orders o join rates r on r.country = o.country and o.shipped between r.since and r.until""",
}
SORTS: Texts = {
    "sort-time": columns("id, placed", rest="order by placed, id"),
    "sort-text": columns("id, email", rest="order by email, id"),
}
BY_KEY: Texts = {
    "key-latest": """select id, customer_id, placed, price, status
        from (select *, row_number() over (partition by customer_id order by placed desc, id) as n from orders)
        where n = 1""",
    "key-lag": columns(f"id, lag(price) over ({BY_CUSTOMER}) as previous"),
    "key-running": columns(f"id, sum(price) over ({BY_CUSTOMER} rows unbounded preceding) as so_far"),
    "key-sliding": columns(f"id, sum(price) over ({BY_CUSTOMER} rows between 6 preceding and current row) as recent"),
    "key-max_by": columns("customer_id, max_by(status, id) as state", rest="group by customer_id"),
    # The order within DuckDB's lists is not fixed, so only what does not depend on it is taken.
    "key-collect_list": (
        """select customer_id, size(l) as n, array_max(l) as most
           from (select customer_id, collect_list(quantity) as l from orders group by customer_id)""",
        """select customer_id, len(l) as n, list_max(l) as most
           from (select customer_id, list(quantity) as l from orders group by customer_id)""",
    ),
    "key-count_distinct": columns("customer_id, count(distinct sku) as products", rest="group by customer_id"),
}
QUERIES = ROW_BY_ROW | ACROSS_ROWS | SORTS | BY_KEY


def keys(rows: int) -> int:
    return max(rows * 17 // 70, 1)


def tables(settings: Settings) -> dict[str, Path]:
    """One customer in ten is missing from `customers`. Each price is in one band, and each day has one rate."""
    countries = "['US', 'DE', 'CN', 'FR', 'GB', 'JP', 'BR', 'IN', 'CA', 'MX', 'ES', 'IT']"
    queries = {
        "orders": f"""
            select i as id, customer_id, placed, placed::date + pick(i, 'wait', 30)::int as shipped,
                ['open', 'paid', 'sent', 'returned', 'cancelled'][1 + pick(i, 'status', 5)] as status,
                {countries}[1 + pick(customer_id, 'country', 12)] as country,
                'SKU-' || (100000 + pick(i, 'sku', 50000)) as sku,
                ' User.' || customer_id || '@shop' || customer_id % 100 || '.org ' as email,
                ['late again', 'left at the door', 'a gift'][1 + pick(i, 'note', 3)]
                    || ' in box ' || pick(i, 'box', 1000000) as note,
                case when pick(i, 'has coupon', 4) = 0 then 'C' || pick(i, 'coupon', 500) end as coupon,
                (1 + pick(i, 'quantity', 20))::int as quantity,
                (pick(i, 'price', 100000) * 0.01)::decimal(12, 2) as price,
                (pick(i, 'discount', 30) * 0.01)::decimal(4, 2) as discount,
                (1 + pick(i, 'weight', 1000000)) / 1000 as weight,
                strftime(placed, '%d/%m/%Y') as day_text, placed::varchar as time_text,
                to_json({{channel: ['web', 'app', 'store'][1 + pick(i, 'channel', 3)], score: pick(i, 'score', 1000),
                    device: {{os: ['ios', 'android', 'linux'][1 + pick(i, 'os', 3)], build: pick(i, 'build', 9000)}},
                    coupon: 'C' || pick(i, 'coupon', 500)}})::varchar as payload,
                list_transform(range(1 + pick(i, 'items', 6)), lambda n: pick(i * 8 + n, 'item', 1000)::int) as items
            from (select i, pick(i, 'customer', {keys(settings.rows)}) as customer_id,
                      timestamp '2023-01-01' + to_seconds(pick(i, 'placed', 730 * 86400)) as placed
                  from range({settings.rows}) t(i))""",
        "customers": f"""
            select i as id, 'Customer ' || i as name, date '2015-01-01' + pick(i, 'joined', 2900)::int as joined,
                ['retail', 'trade', 'public'][1 + pick(i, 'segment', 3)] as segment
            from range({keys(settings.rows)}) t(i) where i % 10 <> 9""",
        "bands": """
            select i::int as band, (i * 10)::decimal(12, 2) as low, (i * 10 + 9.99)::decimal(12, 2) as high
            from range(100) t(i)""",
        "rates": f"""
            select country, date '2023-01-01' + 28 * i::int as since, since + 27 as until,
                (0.5 + pick(i, country, 1000) * 0.001)::decimal(5, 3) as rate
            from range(28) t(i), unnest({countries}) c(country)""",
    }
    return {name: prepare(settings, Input(f"everyday-{name}", "parquet", text)) for name, text in queries.items()}


def time_sort(engines: Engines, query: Query, result: Result) -> None:
    ours, theirs = (engines.settings.data / f"sorted-by-{engine}.parquet" for engine in ["tailrace", "duckdb"])
    saving = replace(
        query,
        ours=f'{query.ours} as sorted;\nsave overwrite sorted as parquet.`{ours}` where compression="snappy"',
        theirs=f"copy ({query.theirs}) to '{theirs}' (compression snappy)",
    )
    try:
        if engines.race(saving, result):
            python("same_rows.py", "*, file_row_number", theirs, ours)
    finally:
        vacant(ours)
        vacant(theirs)


def time_totals(engines: Engines, query: Query, sample: dict[str, Path], result: Result) -> None:
    described = engines.theirs(replace(query, theirs=f"describe {query.theirs}"))[1]
    kinds = {name: kind for name, kind, *_ in described}
    if answers := engines.race(reduced(query, kinds), result):
        check(*answers)
        ordered = f"select * from ({{}}) result order by {', '.join(kinds)}"
        small = Query(query.name, sample, ordered.format(query.ours), ordered.format(query.theirs))
        check(parse(engines.ours(small).stdout), engines.theirs(small)[1])


def compare(settings: Settings) -> None:
    print_header(f"Everyday transformations, {settings.rows:,} orders of {keys(settings.rows):,} customers")
    if not settings.chosen(QUERIES):
        return
    files, sample = tables(settings), tables(replace(settings, rows=SAMPLE_ROWS))

    def measure(result: Result) -> None:
        text = QUERIES[result.name]
        query = Query(result.name, files, *((text, text) if isinstance(text, str) else text))
        if result.name in SORTS:
            time_sort(engines, query, result)
        else:
            time_totals(engines, query, sample, result)

    with started(settings) as engines:
        results = engines.each(QUERIES, measure)
    print_results(results, lambda name: 1 if name in BY_KEY else 0.7)
    print_mean("all", results, 1.5)
    print_mean("work by key (`key-…`)", [result for result in results if result.name in BY_KEY], 2)
