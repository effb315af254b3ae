//! Tailrace's own groupings, windows, joins and sorts give the rows that DataFusion's give, on tables that are large
//! enough for buckets, on any number of threads, and with little memory.

use serde_json::{Value, json};

use crate::support::{Outcome, Scratch};

/// In `t`, `id` is unique, `few` has 5 values, `many` has 9,000, and most rows share one value of `hot`. Its doubles are
/// quarters, whose sums are exact in any order.
const TABLES: &str = "
    select id * 7919 % 70001 as id, nullif(id % 6, 5) as few, nullif(pmod(hash(id), 9000), 7) as many,
        if(id % 10 < 7, 0, id % 3000) as hot, nullif(pmod(hash(id, 1), 200), 3) as n,
        cast(nullif(pmod(hash(id, 2), 5000), 9) / 100 as decimal(9, 2)) as price,
        if(id % 11 = 0, null, pmod(hash(id, 3), 400) / 4) as x,
        if(id % 13 = 0, null, concat(repeat('ab', id % 9), pmod(hash(id, 4), 3000))) as text,
        date_add(date'2024-01-01', pmod(hash(id, 5), 300)) as day
    from range(70001) as t;
    save t as parquet.`t.parquet`;
    select id as band, nullif(id * 5, 35) as low, id * 5 + id % 3 * 4 as high, concat('ab', id * 7) as first_text,
        date_add(date'2024-01-01', cast(id * 9 as int)) as since
    from range(45) as bands;
    save bands as parquet.`bands.parquet`;";
const LOADS: &str = "load parquet.`t.parquet` as t; load parquet.`bands.parquet` as bands;";
const SETTINGS: [&[&str]; 3] =
    [&["--threads", "1"], &["--threads", "16"], &["--threads", "2", "--memory-limit", "16MB"]];

fn with_tables() -> Scratch {
    let scratch = Scratch::new();
    scratch.run(TABLES).rows();
    scratch
}

fn unoptimised(scratch: &Scratch, script: &str) -> Vec<Value> {
    let mut command = scratch.command();
    command.env("TAILRACE_OPTIMIZE", "false").args(["run", "--format", "jsonl", "-c", script]);
    Outcome::from(command.output().unwrap()).rows()
}

/// Each query must give rows, and the same ones as without the optimiser.
#[track_caller]
fn assert_same_rows(queries: &[String]) {
    let scratch = with_tables();
    for query in queries {
        let script = format!("{LOADS} select count(*) as n, sum(hash(*)) as total from ({query}) result;");
        let expected = unoptimised(&scratch, &script);
        assert_ne!(expected[0]["n"], 0, "{query}");
        for flags in SETTINGS {
            assert_eq!(scratch.run_with(&script, flags).rows(), expected, "{flags:?}: {query}");
        }
    }
}

#[test]
fn groupings_agree() {
    let calls = [
        "count(*), count(text), sum(n), sum(price), avg(x), min(text), max(day), sum(n) filter (where x > 50)",
        "max_by(day, id), min_by(n, id), first(text), last(text, true), sum(id)",
        "count(distinct text), sum(id), count(distinct text) filter (where n > 100)",
        "count(distinct n), sum(distinct price), approx_count_distinct(day)",
        "collect_list(n), median(x), count(*)",
    ];
    let groupings = ["few", "many", "text, few", "hot", "rollup(few, day)"];
    let grouped = calls.iter().flat_map(|calls| groupings.map(|keys| format!("select {calls} from t group by {keys}")));
    let totals =
        calls.iter().flat_map(|calls| ["", "where n > 999"].map(|filter| format!("select {calls} from t {filter}")));
    // DataFusion's aggregates hold a whole batch for each group's text or nested value, so these get few rows.
    let nested =
        "select min_by(array(n, few), id), max_by(text, id), max(struct(n, text)) from t where id < 2000 group by many";
    assert_same_rows(&grouped.chain(totals).chain([nested.to_owned()]).collect::<Vec<_>>());
}

#[test]
fn windows_agree() {
    let calls = [
        "row_number() over unique, ntile(7) over unique, lag(text, 2) over unique, lead(x) ignore nulls over unique",
        "rank() over tied, dense_rank() over tied, percent_rank() over tied, cume_dist() over tied, sum(price) over tied",
        "sum(x) over sliding, count(text) over sliding, min(text) over sliding, last(x, true) over sliding",
        "max(x) over ahead, nth_value(text, 2) over ahead, avg(x) filter (where n > 50) over ahead, bit_or(n) over ahead",
        "sum(id) over near, count(*) over near, max(day) over whole, bool_and(n > 0) over whole",
    ];
    let query = |calls: &str, keys: &str| {
        let windows = [
            ("unique", "order by text desc, id"),
            ("tied", "order by n nulls last"),
            ("sliding", "order by id rows between 20 preceding and 1 preceding"),
            ("ahead", "order by day, id rows between 1 following and 3 following"),
            ("near", "order by n desc range between 3 preceding and 1 following"),
            ("whole", ""),
        ];
        let windows = windows.map(|(name, frame)| format!("{name} as ({keys} {frame})")).join(", ");
        // DataFusion's windows are slow, and a part of the table is still more than one bucket.
        format!("select id, {calls} from t where id < 24000 window {windows}")
    };
    let partitions = ["partition by many", "partition by hot", ""];
    assert_same_rows(&calls.iter().flat_map(|calls| partitions.map(|keys| query(calls, keys))).collect::<Vec<_>>());
}

#[test]
fn the_first_rows_of_each_partition_agree() {
    let tests = [
        ("row_number", "id", "= 1"),
        ("row_number", "id", "< 4"),
        ("rank", "few", "<= 2"),
        ("dense_rank", "few", "= 2"),
    ];
    let query = |keys: &str, (function, tie, test): (&str, &str, &str)| {
        format!("select * from t qualify {function}() over (partition by {keys} order by n desc, {tie}) {test}")
    };
    assert_same_rows(&["many", "few"].iter().flat_map(|keys| tests.map(|test| query(keys, test))).collect::<Vec<_>>());
}

#[test]
fn a_partition_that_is_larger_than_memory_is_sorted_on_disk() {
    let padded = "select id, few, rpad(id, 400, 'x') as text from t";
    assert_same_rows(&[format!(
        "select text, sum(id) over (order by id) as total, lag(few) over (order by id) as before from ({padded})"
    )]);
}

#[test]
fn joins_on_ranges_agree() {
    let kinds = ["join", "left join", "right join", "full join", "semi join", "anti join"];
    let conditions =
        ["n between low and high", "day >= since and day < date_add(since, 4)", "text < first_text and n > high"];
    let part = "(select * from t where id < 3000) t";
    let both_ways = |kind: &str, on: &str| {
        [format!("select * from {part} {kind} bands on {on}"), format!("select * from bands {kind} {part} on {on}")]
    };
    let queries = kinds.iter().flat_map(|kind| conditions.iter().flat_map(move |on| both_ways(kind, on)));
    assert_same_rows(&queries.collect::<Vec<_>>());
}

#[test]
fn joins_agree_in_any_order() {
    let chain: String = (1..11).map(|n| format!(" join bands b{n} on b{n}.band = b{}.band", n - 1)).collect();
    // Without the optimiser, a join tests every pair.
    let part = "(select * from t where id < 1500)";
    assert_same_rows(&[
        format!(
            "select a.id, b.text, c.since from {part} a join {part} b on a.many = b.many join bands c on c.band = a.n and c.band % 5 = b.few"
        ),
        format!("select a.id, c.since from {part} a join bands c on c.band = a.n where a.n in (select low from bands)"),
        format!("select t.id, b10.low from {part} t join bands b0 on b0.band = t.n {chain}"),
    ]);
}

#[test]
fn joins_by_hash_agree_with_joins_by_sorting() {
    let scratch = with_tables();
    let wide = "(select id, many, few, rpad(text, 200, 'x') as text from t where id < 25000)";
    for kind in ["join", "left join", "full join", "semi join", "anti join"] {
        let joined = format!("select a.* from {wide} a {kind} {wide} b on a.id = b.id + 7 and a.text < b.text");
        let script = format!("{LOADS} select count(*) as n, sum(hash(*)) as total from ({joined}) result;");
        let [alone, parallel, sorted] = SETTINGS.map(|flags| scratch.run_with(&script, flags).rows());
        assert!(sorted[0]["n"].as_u64() > Some(5_000), "{kind}");
        assert_eq!([&alone, &parallel], [&sorted; 2], "{kind}");
    }
}

#[test]
fn each_round_of_a_recursion_joins_its_own_rows() {
    let rounds = "select 1L union all select id + 1000 from r join t on id = step where step < 9000";
    let script = format!("{LOADS} with recursive r(step) as ({rounds}) select max(step) as n from r;");
    assert_eq!(with_tables().run(&script).rows(), [json!({"n": 9001})]);
}

#[test]
fn sorts_agree() {
    let scratch = with_tables();
    for order in ["text, id", "few desc nulls first, x, id desc", "price desc, day, id"] {
        let script = format!("{LOADS} select id from t order by {order};");
        let expected = unoptimised(&scratch, &script);
        assert_eq!(expected.len(), 70_001);
        for flags in SETTINGS {
            assert!(scratch.run_with(&script, flags).rows() == expected, "{flags:?}: {order}");
        }
    }
}

/// Each of these would take hours if its time grew with the square of its size, or faster.
#[test]
fn work_that_could_be_quadratic_ends() {
    let updates: String =
        (0..20).map(|n| format!("select case when n = {n} then n + 1 else n end as n from t as t;")).collect();
    let scripts = [
        (format!("select id as n from range(30) as t; {updates} select sum(n) as n from t where n > 0;"), 645),
        ("select sequence(id, 99999) as a from range(1) as t; select max(n) as n from (select explode(a), size(a) as n from t);".into(), 100_000),
        ("select count(*) as n from range(200000) a join range(200000) b on a.id between b.id - 1 and b.id;".into(), 399_999),
        ("select max(s) as n from (select sum(1d) over (order by id rows 99999 preceding) as s from range(200000));".into(), 100_000),
    ];
    for (script, expected) in scripts {
        assert_eq!(Scratch::new().run(&script).rows()[0]["n"].as_f64(), json!(expected).as_f64(), "{script}");
    }
}
