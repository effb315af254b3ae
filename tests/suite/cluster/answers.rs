//! A cluster gives what one machine gives.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tailrace::datafusion::execution::TaskContext;
use tailrace::datafusion::physical_plan::ExecutionPlan;
use tailrace::{ClusterClient, Network, Session, Settings};

use super::{Cluster, EVENTS, RAN_HERE, events};
use crate::s3::server::Bucket;
use crate::support::{Outcome, Scratch};

/// Between them, they have every node and every kind of function that can be sent. Each leaves its result in `r`.
const SCRIPTS: &[&str] = &[
    r#"!distinct t "id" named r"#,
    r#"!distinct t "id,kind" -orderBy "since desc" named r"#,
    r#"select * from t order by until desc, n as s; !distinct s "kind" named r"#,
    r#"select id, kind, cast(since as double) - 500 as x from t as s; !distinct s "x" named r"#,
    r#"select 'k1' as kind, 1 as priority as p;
       run t as MergeExt.`` where keys="id" and sourceCol="kind" and policyTable="p" and defaultPriority="2"
         and `strategy.since`="sum" and `strategy.until`="collect" and lineageCol="from" as r"#,
    r#"!overlap t "id" -startCol since -endCol until -gap 3 named r"#,
    r#"!overlap t "" -startCol since -endCol until -output timeline named r"#,
    r#"select n, sequence(0, id % 3) as list from t as s; !explode s "list" -positionCol at named r"#,
    "select kind, count(distinct id) as ids, sum(since) as total, min(note) as least, approx_count_distinct(since % 50) as about,
       first(n) as first, median(until) as middle, sort_array(collect_set(id % 5)) as some from t group by kind as r",
    "select count(*) as all, max(n) as most from t where note is null as r",
    "select kind, id % 2 as odd, count(*) as all from t group by cube(kind, id % 2) as r",
    "select a.n, b.n as m from t a join t b on a.id + 1 = b.id and a.since = b.until as r",
    "select a.n, b.n as m from t a full join t b on a.n = b.n + 19000 as r",
    "select s.id, t.n from range(2990, 3010) s left join t on s.id = t.id as r",
    "select t.n, s.id from t left join range(10) s on s.id = t.id as r",
    "select id from range(2990, 3010) where id not in (select id from t) as r",
    "select n from t where id not in (select id from t where n < 15000) as r",
    "select s.id, t.n from range(-3, 3) s left join t on t.n < s.id as r",
    "select s.id, count(t.n) as below from range(-3, 3) s full join t on t.n < s.id group by s.id as r",
    "select s.id, count(*) as all from range(3) s cross join t group by s.id as r",
    "select n from t where since > (select avg(until) + 390 from t) as r",
    "select n from t a where exists (select 1 from t b where b.id = a.id and b.n > a.n + 18000) as r",
    "select id from t where n < 9000 union select since from t union all select 1 union all select count(*) from t as r",
    "select id, count(*) as c from (select id from t group by id union all select id from t group by id) group by id as r",
    "select id from t where n < 9000 except select id from t where n > 12000 as r",
    "select n, lag(note) ignore nulls over (partition by id order by n) as before,
       lead(n, 2) over (partition by id order by n desc) as after, rank() over (partition by kind order by since) as place,
       last(note, true) over (partition by id order by n) as latest,
       avg(since) over (partition by id order by n rows 2 preceding) as mean, sum(n) over (partition by kind) as total from t as r",
    "select n, sum(since) over (partition by kind) as total, lag(n) over (order by n) as before from t where kind = 'k1' as r",
    "select n, row_number() over (order by since, n) as place from t as r",
    "select n, note from t order by until desc, n limit 20 offset 5 as r",
    "select count(*) as all from (select * from t limit 7000) as r",
    "select n, transform(array(id, since), x -> x + n) as moved, upper(concat(kind, '-', note)) as loud, md5(note) as sum,
       date_add(date '2024-01-01', cast(since as int)) as day, named_struct('a', n / 3) as nest from t as r",
    "select n, part from t lateral view explode(split(note, ' ')) parts as part where id < 30 as r",
    "select * from t where false as r",
    r#"register ScriptUDF.`` as twice where lang="sql" and params="a" and code="a * 2";
       register ScriptUDF.`` as back where lang="python" and dataType="string" and code='''def apply(text): return text[::-1]''';
       select twice(n) as n, back(kind) as kind from t as r"#,
    r#"!cache t; select kind, count(*) as all from t group by kind as r"#,
    r#"run t as TableRepartition.`` where partitionNum="3" as s; select kind, count(*) as all from s group by kind as r"#,
];

#[track_caller]
fn sorted(outcome: &Outcome) -> Vec<String> {
    let mut rows: Vec<_> = outcome.rows().iter().map(Value::to_string).collect();
    rows.sort();
    rows
}

#[track_caller]
fn assert_same(cluster: &Cluster, scratch: &Scratch, script: &str, flags: &[&str]) {
    let (alone, spread) = (scratch.run(script), scratch.run_with(script, &[&cluster.flags()[..], flags].concat()));
    assert!(sorted(&alone) == sorted(&spread), "other rows for {script}");
    assert_eq!(alone.stderr, spread.stderr, "{script}");
}

#[test]
fn operators_and_queries_give_the_same_rows_and_notes() {
    let (cluster, scratch) = (Cluster::with(&["1", "2"], None), events());
    for script in SCRIPTS {
        assert_same(&cluster, &scratch, &format!("{EVENTS} {script}"), &[]);
    }
    // A limit makes the joins sort.
    for script in SCRIPTS.iter().filter(|script| script.contains(" join ")) {
        assert_same(&cluster, &scratch, &format!("{EVENTS} {script}"), &["--memory-limit", "1GB"]);
    }
    let deep = format!("{EVENTS} select {} as total from t where n < 10", ["n"; 150].join(" + "));
    assert_same(&cluster, &scratch, &deep, &[]);
    let in_order = format!("{EVENTS} select n from t order by since desc, n");
    assert_eq!(scratch.run(&in_order).stdout, cluster.run(&scratch, &in_order).stdout);
}

#[test]
fn every_case_gives_its_rows_or_its_error() {
    let cluster = Cluster::start();
    crate::cases::check_all(|scratch, script| scratch.run_with(script, &cluster.flags()));
}

#[test]
fn a_query_of_a_table_gives_sparks_answer() {
    let cluster = Cluster::start();
    let outcomes = crate::spark::check_answers(|query| query.contains(" from "), &cluster.flags());
    let reasons = ["it is recursive", "windows in opposite orders", "counts on an order"];
    let stayed =
        outcomes.iter().filter(|(_, notes)| notes.contains(RAN_HERE) && !reasons.iter().any(|why| notes.contains(why)));
    assert_eq!(stayed.collect::<Vec<_>>(), [] as [&(String, String); 0]);
}

/// Notes the nodes of the plans that were encoded.
#[derive(Debug)]
struct Recorder(ClusterClient, Mutex<BTreeSet<String>>);

type Pending<'a, T> = Pin<Box<dyn Future<Output = tailrace::Result<T>> + Send + 'a>>;

impl tailrace::Cluster for Recorder {
    fn threads<'a: 'f, 'f>(&'a self) -> Pending<'f, usize> {
        self.0.threads()
    }

    fn is_on_this_machine(&self) -> bool {
        true
    }

    fn encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        connectors: &tailrace::connector::Connectors,
    ) -> tailrace::Result<Vec<u8>> {
        let (job, mut nodes) = (self.0.encode(plan.clone(), connectors).unwrap(), vec![&plan]);
        while let Some(node) = nodes.pop() {
            let shown = tailrace::datafusion::physical_plan::displayable(&**node).one_line().to_string();
            self.1.lock().unwrap().insert(shown.split([':', '\n']).next().unwrap().to_owned());
            nodes.extend(node.children());
        }
        Ok(job)
    }

    fn run<'a: 'f, 'b: 'f, 'f>(
        &'a self,
        job: Vec<u8>,
        context: &'b Arc<TaskContext>,
    ) -> Pending<'f, Vec<runtime::Stored>> {
        self.0.run(job, context)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_is_encoded_decoded_and_run() {
    let (cluster, scratch) = (Cluster::start(), events());
    let client = ClusterClient::new(
        &cluster.scheduler.address,
        Network::with_token_file(crate::support::TOKEN_FILE.1.as_ref()).unwrap(),
    )
    .unwrap();
    let recorder = Arc::new(Recorder(client, Mutex::default()));
    let load = EVENTS.replace("events", &scratch.path("events/0.csv").to_string_lossy());
    let save = format!("save t as parquet.`{}`", scratch.path("saved").display());
    let joined = "select a.n from t a join t b on a.n = b.id";
    for (script, memory_limit) in
        SCRIPTS.iter().chain([&&*save]).map(|script| (*script, None)).chain([(joined, Some(1 << 30))])
    {
        let settings = Settings { cluster: Some(recorder.clone()), memory_limit, ..Settings::default() };
        Session::new(&settings).unwrap().run(&*format!("{load} {script}")).await.unwrap();
    }
    let expected = "AggregateExec BoundedWindowAggExec CoalescePartitionsExec CrossJoinExec DataSourceExec Distinct Explode \
        FilterExec GlobalLimitExec HashJoinExec LazyMemoryExec Merge NestedLoopJoinExec Overlap ProjectionExec RepartitionExec \
        SortExec SortMergeJoinExec SortPreservingMergeExec UnionExec WindowAggExec WriteFiles";
    let seen = recorder.1.lock().unwrap();
    assert_eq!(expected.split(' ').filter(|node| !seen.contains(*node)).collect::<Vec<_>>(), [""; 0], "{seen:?}");
}

#[test]
fn every_format_is_written_and_read_by_the_executors() {
    let (cluster, scratch) = (Cluster::start(), events());
    let rows = sorted(&scratch.run(&format!("{EVENTS} select string(n) as n, kind from t")));
    for (format, options) in [
        ("parquet", "compression=\"zstd\""),
        ("json", "compression=\"gzip\""),
        ("xml", "rowTag=\"e\""),
        ("csv", "header=\"true\""),
        ("excel", "header=\"true\""),
    ] {
        let save =
            format!("{EVENTS} select string(n) as n, kind from t as s; save s as {format}.`{format}` where {options}");
        assert_eq!(cluster.run(&scratch, &save).rows(), [json!({ "rows": 20_000, "files": 2 })], "{format}");
        let load = format!("load {format}.`{format}` where {options} as t;");
        assert!(
            sorted(&cluster.run(&scratch, &format!("{load} select * from t where kind <> ''"))) == rows,
            "{format}"
        );
        assert_same(&cluster, &scratch, &format!("{load} !distinct t \"kind\""), &[]);
    }
    for script in [
        "load text.`events` as t; select value from t where value like '%,k3,%'".to_owned(),
        format!(
            "{EVENTS} select * from t order by n as t; save overwrite t as json.`one.json`; load json.`one.json` as u; !distinct u \"kind\""
        ),
        format!(
            r#"{EVENTS} save overwrite t as parquet.`by` where partitionOverwriteMode="static" partitionBy kind;
                   load parquet.`by` as u; select * from u where kind = 'k3' and n > 100"#
        ),
        format!(
            "{EVENTS} select * from t where n < 0 as e; save overwrite e as parquet.`none`; load parquet.`none` as u; !desc u"
        ),
        r#"set rows='''{"a": 1}'''; load jsonStr.`rows` as u; select a + 1 as b from u"#.to_owned(),
    ] {
        assert_same(&cluster, &scratch, &script, &[]);
    }
}

#[test]
fn a_large_json_file_is_shared_out_in_its_order_and_types() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    let records: Vec<_> =
        (0..6000).map(|n| format!(r#"{{"n": {n}, "key": {}, "pad": "{}"}}"#, n % 10, "x".repeat(1000))).collect();
    scratch.write("lines.json", format!("\u{feff}{}\n{{\"n\": {{\"deep\": 1}}, \"key\": 99}}\n", records.join("\n")));
    scratch.write("array.json", format!("[{}]", records.join(",")));
    for file in ["lines.json", "array.json"] {
        let query = "select n, key from t as t; !distinct t \"key\" named firsts; select *, (select count(*) from t) as all from firsts";
        assert_same(&cluster, &scratch, &format!("load json.`{file}` as t; {query}"), &[]);
    }
}

#[test]
fn the_report_counts_what_the_executors_did() {
    let (cluster, scratch) = (Cluster::start(), events());
    let script = format!("{EVENTS} select * from t where n < 50 as s; save s as json.`out`");
    scratch.run_with(&script, &[&cluster.flags()[..], &["--report", "report.json"]].concat()).rows();
    let report: Value = serde_json::from_slice(&std::fs::read(scratch.path("report.json")).unwrap()).unwrap();
    assert_eq!([&report["statements"][2]["rows_read"], &report["statements"][2]["rows_written"]], [20_000, 50]);
}

#[test]
fn executors_read_and_write_s3_with_the_drivers_keys() {
    let (cluster, bucket, scratch) = (Cluster::start(), Bucket::new(), events());
    (0..4).for_each(|file| {
        bucket.put(&format!("events/{file}.csv"), std::fs::read(scratch.path(&format!("events/{file}.csv"))).unwrap())
    });
    let script = r#"!distinct t "id"; save overwrite t as parquet.`out`; load parquet.`out` as u; select * from u"#;
    let on_s3 = format!("{EVENTS} {script}").replace("`events`", &format!("`{}`", bucket.url("events")));
    let spread: Outcome = bucket
        .command(&on_s3.replace("`out`", &format!("`{}`", bucket.url("out"))))
        .args(cluster.flags())
        .output()
        .unwrap()
        .into();
    assert!(
        sorted(&spread) == sorted(&scratch.run(&format!("{EVENTS} {script}"))) && spread.stderr.is_empty(),
        "{}",
        spread.stderr
    );
    assert_eq!(bucket.keys().iter().filter(|key| key.starts_with("out/part-")).count(), 2);
}

#[test]
fn what_cannot_go_to_the_cluster_runs_here_and_says_so() {
    let (cluster, scratch) = (Cluster::start(), events());
    scratch.write("big.csv", "n\n".repeat(200_000));
    let own_input = "load csv.`big.csv` as old; select 1 as new; save overwrite new as csv.`big.csv`; select count(_c0) as all from old";
    let outcome = scratch.run_with(own_input, &cluster.flags());
    assert_eq!(outcome.rows(), [json!({ "all": 200_000 })]);
    assert!(outcome.stderr.contains("not on the cluster: big.csv has been replaced"), "{}", outcome.stderr);

    let stream = r#"set streamName="s"; load streamCsv.`events` where header="true" as t;
        save append t as json.`out` where checkpointLocation="state""#;
    let outcome = scratch.run_with(stream, &[&cluster.flags()[..], &["--until-idle"]].concat());
    assert!(outcome.status == Some(0) && outcome.stderr.contains("streams run on this machine"), "{outcome:?}");
    assert_eq!(scratch.run("load json.`out` as t; select count(*) as all from t").rows(), [json!({ "all": 20_000 })]);
}
