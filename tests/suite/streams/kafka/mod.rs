//! Kafka, over loopback, with `kcat` as the other producer and consumer.

mod broker;
mod faults;
mod options;

use broker::Kafka;

use super::*;
use crate::support::wait_until;

const WITHIN: &str = r#"!watermark t ts "1 minute"; !distinct t id -within "1 hour""#;

#[test]
fn a_topic_gives_the_same_rows_straight_through_and_with_restarts() {
    let (batches, distinct) = (random_batches(21, 4, 50), r#"!distinct t "id,company""#);
    for restarts in [false, true] {
        let kafka = Kafka::new(1);
        let script = kafka.reading(r#"and maxOffsetsPerTrigger="30""#, &format!("{distinct}; {TO_FOLDER}"));
        for (number, rows) in batches.iter().enumerate() {
            kafka.produce(0, lines(rows));
            kafka.scratch.drop_batch(number, rows);
            if restarts || number == batches.len() - 1 {
                kafka.until_idle(&script).rows();
            }
        }
        assert_eq!(kafka.scratch.rows_in("out"), kafka.scratch.in_batch(distinct));
    }
}

#[test]
fn without_a_stream_name_a_topic_is_a_table() {
    let kafka = Kafka::new(2);
    for (partition, codec) in [("0", "zstd"), ("1", "gzip")] {
        kafka.kcat(
            &["-P", "-t", "orders", "-p", partition, "-z", codec, "-K:"],
            format!("k:{}\n", codec.repeat(50)).as_bytes(),
        );
    }
    let script = format!(
        "load kafka.`orders,other` where {} as t;
         select string(key) as k, left(string(value), 4) as v, topic, partition, offset, timestamp > now() - interval 1 hour as new from t;",
        kafka.servers()
    );
    let row = |partition, value| json!({"k": "k", "v": value, "topic": "orders", "partition": partition, "offset": 0, "new": true});
    assert_eq!(sorted(kafka.scratch.run(&script).rows()), [row(1, "gzip"), row(0, "zstd")]);
    assert_eq!(kafka.scratch.run(&script.replace("as t;", "as t; !distinct t key;")).rows(), [row(0, "zstd")]);
}

#[test]
fn the_first_start_fixes_where_a_stream_begins() {
    for (start, expected) in [("latest", 1), (r#"{"orders": {"0": 1}}"#, 3)] {
        let kafka = Kafka::new(1);
        let script = kafka.reading(&format!("and startingOffsets='{start}'"), TO_FOLDER);
        kafka.produce(0, lines(&vec![order(1, "a", 0, 0); 3]));
        kafka.until_idle(&script).rows();
        kafka.produce(0, lines(&[order(2, "a", 0, 0)]));
        kafka.until_idle(&script).rows();
        assert_eq!(kafka.scratch.rows_in("out").len(), expected);
    }
}

#[test]
fn a_partition_that_is_far_behind_has_no_late_rows() {
    let kafka = Kafka::new(2);
    for (partition, start) in [(0, 9000), (1, 0)] {
        kafka.produce(partition, lines(&Vec::from_iter((start..start + 100).map(|at| order(at, "a", 0, at)))));
    }
    let outcome =
        kafka.until_idle(&kafka.reading(r#"and maxOffsetsPerTrigger="10""#, &format!("{WITHIN}; {TO_FOLDER}")));
    assert_eq!(outcome.rows(), [json!({"stream": "orders", "read": 200, "rows": 200, "late": 0})]);
    assert!(outcome.stderr.contains("watermark 2024-01-01 01:38:00"), "{}", outcome.stderr);
}

#[test]
fn a_silent_partition_holds_the_watermark_back_only_until_it_is_idle() {
    let kafka = Kafka::new(2);
    let script = |idle: &str| {
        let windows = "select window.start, count(*) as rows from t group by window(ts, '1 minute') as t";
        kafka.reading(
            "",
            &format!(r#"!watermark t ts "0 seconds" -idleTimeout "{idle}"; {windows}; {TO_FOLDER} and duration="0""#),
        )
    };
    kafka.produce(0, lines(&[order(1, "a", 0, 0), order(2, "a", 0, 5)]));
    assert_eq!(kafka.until_idle(&script("1 hour")).rows()[0]["rows"], 0);
    let _stream = kafka.scratch.start(&script("1 second"), &[]);
    assert!(wait_until(|| {
        kafka.produce(0, lines(&[order(3, "a", 0, 5)]));
        !kafka.scratch.rows_in("out").is_empty()
    }));
    assert_eq!(kafka.scratch.rows_in("out"), [json!({"start": time(0), "rows": 1})]);
}

#[test]
fn offsets_that_retention_has_deleted_are_an_error() {
    let kafka = Kafka::mocked(1);
    kafka.produce(0, lines(&[order(1, "a", 0, 0)]));
    kafka.until_idle(&kafka.reading("", TO_FOLDER)).rows();
    // The mock keeps 5 MiB of a partition.
    kafka.produce(0, lines(&vec![order(2, &"a".repeat(100_000), 0, 0); 80]));
    kafka.until_idle(&kafka.reading("", TO_FOLDER)).assert_error(&["not read yet", "partition 0", "1 is next"]);
    assert_eq!(kafka.scratch.rows_in("out").len(), 1);
    let read = &kafka.until_idle(&kafka.reading(r#"and failOnDataLoss="false""#, TO_FOLDER)).rows()[0]["read"];
    assert!((1..80).contains(&read.as_i64().unwrap()));
}

#[test]
fn a_restart_on_another_topic_is_refused() {
    let kafka = Kafka::new(1);
    let script = kafka.reading("", TO_FOLDER);
    kafka.until_idle(&script).rows();
    kafka
        .until_idle(&script.replace("`orders`", "`other`"))
        .assert_error(&["reads the topic `orders`", "reads the topic `other`"]);
}

#[test]
fn a_message_that_is_not_json_is_an_error_with_its_offset_or_is_set_aside() {
    let kafka = Kafka::new(1);
    kafka.produce(0, b"{\"id\":1}\n{\"id\":\n\xff\n{\"id\":\"x\"}\n7\n{\"id\":2}\n");
    kafka.kcat(&["-P", "-t", "orders", "-K:", "-Z"], b"deleted:\n");
    kafka
        .until_idle(&kafka.reading("", TO_FOLDER))
        .assert_error(&["topic orders, partition 0, offset 1", "badRecordsPath"]);
    let outcome = kafka.until_idle(&kafka.reading(r#"and badRecordsPath="bad""#, TO_FOLDER));
    assert_eq!(outcome.rows()[0]["rows"], 2);
    assert!(outcome.stderr.contains("1 row without a value"), "{}", outcome.stderr);
    let bad = kafka.scratch.rows_in("bad");
    assert_eq!(Vec::from_iter(bad.iter().map(|row| &row["offset"])), [1, 2, 3, 4]);
    assert_eq!(bad[0]["record"], "{\"id\":");
}

#[test]
fn a_table_is_sent_as_json_or_as_keys_and_values() {
    let kafka = Kafka::new(1);
    let save = |query| {
        kafka.scratch.run(&format!("select {query} as t; save append t as kafka.`other` where {};", kafka.servers()))
    };
    assert_eq!(save("1 as id, 'é\"' as name").rows(), [json!({"rows": 1})]);
    save("7 as key, 'plain' as value").rows();
    save("'plain' as value, 1 as extra").assert_error(&["`extra`"]);
    assert_eq!(kafka.consume("%k|%s\n"), [r#"|{"id":1,"name":"é\""}"#, "7|plain"]);
}

#[test]
fn a_stream_outlasts_a_broker_that_goes_down_and_comes_back() {
    let kafka = Kafka::mocked(1);
    let save = format!(
        r#"save append t as kafka.`other` where {} and checkpointLocation="state" and duration="0""#,
        kafka.servers()
    );
    let mut stream = kafka
        .scratch
        .start(&kafka.reading("", &format!("!distinct t id; select id as value from t as t; {save}")), &[]);
    kafka.produce(0, lines(&[order(2, "a", 0, 0), order(1, "a", 0, 0)]));
    assert!(wait_until(|| kafka.consume("%s\n").len() == 2));
    kafka.mock().broker_down(1).unwrap();
    stream.await_note("trying again");
    kafka.mock().broker_up(1).unwrap();
    kafka.produce(0, lines(&[order(1, "a", 0, 0), order(3, "a", 0, 0)]));
    assert!(wait_until(|| kafka.consume("%s\n").len() >= 3));
    assert_eq!(stream.stop(Signal::INT).rows(), [json!({"stream": "orders", "read": 4, "rows": 3, "late": 0})]);
    assert_eq!(kafka.consume("%s\n"), ["2", "1", "3"]);
}

#[test]
fn a_broker_that_stays_down_is_an_error() {
    let kafka = Kafka::mocked(1);
    let mut stream =
        kafka.scratch.start(&kafka.reading("", &format!(r#"{TO_FOLDER} and retryTimeout="0 seconds""#)), &[]);
    stream.await_note("batch 0");
    kafka.mock().broker_down(1).unwrap();
    stream.end().assert_unavailable(&["gave up", "cannot reach Kafka"]);
}

#[test]
fn security_settings_reach_the_library_and_passwords_reach_no_output() {
    let kafka = Kafka::mocked(1);
    let login = r#"and `kafka.security.protocol`="SASL_SSL" and `kafka.sasl.mechanism`="SCRAM-SHA-256"
        and `kafka.sasl.jaas.config`='ScramLoginModule required username="app" password="open-sesame";'"#;
    // The mock does not speak TLS, so a client that really tries it cannot connect.
    let unreachable = kafka.until_idle(&kafka.reading(login, TO_FOLDER));
    unreachable.assert_unavailable(&["sasl_ssl://127.0.0.1"]);
    let refused = kafka.until_idle(&kafka.reading(r#"and `kafka.ssl.truststore.password`="open-sesame""#, TO_FOLDER));
    refused.assert_error(&["truststore"]);
    for outcome in [unreachable, refused] {
        assert!(!outcome.stderr.contains("sesame"), "{}", outcome.stderr);
    }
    kafka
        .until_idle(&kafka.reading(r#"and `kafka.auto.offset.reset`="latest""#, TO_FOLDER))
        .assert_error(&["cannot be set"]);
}
