//! Spark's options and columns.

use super::*;

impl Kafka {
    /// Runs a batch script that starts by loading the table `t`.
    fn load(&self, path: &str, options: &str, rest: &str) -> Outcome {
        self.scratch.run(&format!("load kafka.`{path}` where {} {options} as t; {rest};", self.servers()))
    }

    #[track_caller]
    fn values(&self, path: &str, options: &str) -> Vec<Value> {
        let rows = self.load(path, options, "select string(value) as v from t order by 1").rows();
        rows.into_iter().map(|row| row["v"].clone()).collect()
    }
}

#[test]
fn the_saves_own_topic_beats_the_column() {
    let kafka = Kafka::new(1);
    kafka.produce(0, "a\n");
    let copy = |topic: &str, path: &str, options: &str| {
        let save = format!("save append t as kafka.`{path}` where {} {options}", kafka.servers());
        kafka.load("orders", "", &format!("select key, value, {topic} as topic from t as t; {save}"))
    };
    copy("topic", "other", "").rows();
    copy("topic", "", r#"and topic="other""#).rows();
    copy("'other'", "", "").rows();
    copy("cast(null as string)", "", "").assert_error(&["`topic` is null"]);
    assert_eq!(kafka.values("orders", ""), ["a"]);
    assert_eq!(kafka.consume("%s\n"), ["a", "a", "a"]);
}

#[test]
fn javas_producer_settings_work() {
    let kafka = Kafka::new(1);
    let save = |value: &str, options: &str| {
        let save = format!("save append t as kafka.`other` where {} and {options}", kafka.servers());
        kafka.scratch.run(&format!("select {value} as value as t; {save};"))
    };
    save("'a'", r#"`kafka.acks`="1""#).rows();
    save("'b'", r#"`kafka.acks`="all" and `kafka.buffer.memory`="33554432""#).rows();
    save("'c'", r#"`kafka.retries`="0" and `kafka.max.in.flight.requests.per.connection`="10""#).rows();
    save("repeat('x', 3000)", r#"`kafka.max.request.size`="2000""#).assert_error(&["too large"]);
    save("repeat('x', 1500000)", r#"`kafka.max.request.size`="2000000""#).rows();
    save("'d'", r#"`kafka.acks`="1" and `kafka.request.required.acks`="0""#).assert_error(&["different values"]);
    assert_eq!(kafka.consume("%S\n"), ["1", "1", "1", "1500000"]);
}

#[test]
fn a_jaas_login_needs_no_quotes() {
    let kafka = Kafka::mocked(1);
    kafka.produce(0, "a\n");
    // Two options that give one setting must agree, which shows what was read.
    for (written, password) in
        [("open-sesame", "open-sesame"), (r#""open sesame; username=x""#, "open sesame; username=x")]
    {
        let login = |user: &str| {
            format!(
                "and `kafka.sasl.jaas.config`='PlainLoginModule required username=app password={written};'
                 and `kafka.sasl.username`='{user}' and `kafka.sasl.password`='{password}'"
            )
        };
        assert_eq!(kafka.values("orders", &login("app")), ["a"]);
        let refused = kafka.load("orders", &login("x"), "select * from t");
        refused.assert_error(&["`kafka.sasl.username` different values"]);
        assert!(!refused.stderr.contains("sesame"), "{}", refused.stderr);
    }
}

#[test]
fn a_batch_read_ends_at_its_ending_offsets() {
    let kafka = Kafka::new(2);
    kafka.produce(0, "a\nb\nc\nd\n");
    kafka.produce(1, "x\ny\n");
    let between = |start: &str, end: &str| format!("and startingOffsets='{start}' and endingOffsets='{end}'");
    assert_eq!(kafka.values("orders", &between("earliest", "latest")), ["a", "b", "c", "d", "x", "y"]);
    assert_eq!(
        kafka.values("orders", &between(r#"{"orders":{"0":1}}"#, r#"{"orders":{"0":3,"1":-1}}"#)),
        ["b", "c", "x", "y"]
    );
    assert_eq!(kafka.values("orders", &between("earliest", r#"{"orders":{"0":0,"1":1}}"#)), ["x"]);
    for (end, words) in [
        (r#"{"orders":{"0":9}}"#, "from 0 to 4, and not to 9"),
        (r#"{"orders":{"7":1}}"#, "has no partition 7"),
        (r#"{"order":{"0":1}}"#, "did you mean `orders`"),
        ("earliest", "cannot be `earliest`"),
    ] {
        kafka.load("orders", &between("earliest", end), "select * from t").assert_error(&[words]);
    }
    kafka.until_idle(&kafka.reading(r#"and endingOffsets="latest""#, TO_FOLDER)).assert_error(&["a stream has no end"]);
}

#[test]
fn a_pattern_matches_whole_names_and_a_stream_finds_new_topics() {
    let kafka = Kafka::new(1);
    let add_topic = |name: &str| {
        kafka.create_topic(name, 1);
        kafka.kcat(&["-P", "-t", name], format!("{name}\n").as_bytes());
    };
    ["log-1", "old-log-1"].into_iter().for_each(add_topic);
    let pattern = r#"and subscribePattern="log-[0-9]""#;
    assert_eq!(kafka.values("", pattern), ["log-1"]);
    kafka.load("", r#"and subscribePattern="log""#, "select * from t").assert_error(&["no topic matches"]);
    let script = format!(
        r#"set streamName="logs"; load kafka.`` where {} {pattern} and startingOffsets="latest" as t;
           select string(value) as v from t as t; {TO_FOLDER};"#,
        kafka.servers()
    );
    kafka.until_idle(&script).rows();
    add_topic("log-2");
    let mut stream = kafka.scratch.start(&script, &[]);
    stream.await_note("batch 1");
    add_topic("log-3");
    assert!(wait_until(|| kafka.scratch.rows_in("out").len() >= 2));
    assert_eq!(kafka.scratch.rows_in("out"), [json!({"v": "log-2"}), json!({"v": "log-3"})]);
}

#[test]
fn headers_are_read_and_written() {
    let kafka = Kafka::new(1);
    kafka.kcat(&["-P", "-t", "orders", "-H", "from=web", "-H", "try=2"], b"a\n");
    kafka.produce(0, "b\n");
    let with_headers = r#"and includeHeaders="true""#;
    let shown = "select transform(headers, h -> concat(h.key, ':', string(h.value))) as h from t order by offset";
    assert_eq!(
        kafka.load("orders", with_headers, shown).rows(),
        [json!({"h": ["from:web", "try:2"]}), json!({"h": null})]
    );
    let copy = format!("select value, headers from t as t; save append t as kafka.`other` where {}", kafka.servers());
    kafka.load("orders", with_headers, &copy).rows();
    assert_eq!(kafka.consume("%s|%h\n"), ["a|from=web,try=2", "b|"]);
}
