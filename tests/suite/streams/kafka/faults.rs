//! Topics that are replaced or unknown, and brokers that are slow.

use std::ops::Range;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr as Fault};

use super::*;

fn orders(ids: Range<i64>) -> String {
    lines(&Vec::from_iter(ids.map(|id| order(id, "a", 0, 0))))
}

fn ids_in(kafka: &Kafka) -> Vec<i64> {
    let mut ids = Vec::from_iter(kafka.scratch.rows_in("out").iter().map(|row| row["id"].as_i64().unwrap()));
    ids.sort();
    ids
}

#[test]
fn a_topic_that_was_made_again_is_an_error_or_is_read_from_its_start() {
    // The new topic is shorter than the old one, as long, longer, or has fewer partitions.
    for (count, partitions) in [(1, 2), (3, 2), (5, 2), (5, 1)] {
        let mut kafka = Kafka::new(2);
        kafka.produce(0, orders(0..3));
        kafka.until_idle(&kafka.reading("", TO_FOLDER)).rows();
        kafka.recreate_orders(partitions);
        kafka.produce(0, orders(10..10 + count));
        kafka.until_idle(&kafka.reading("", TO_FOLDER)).assert_error(&[
            "the topic `orders`",
            "made again",
            "failOnDataLoss",
        ]);
        assert_eq!(ids_in(&kafka), [0, 1, 2]);
        let outcome = kafka.until_idle(&kafka.reading(r#"and failOnDataLoss="false""#, TO_FOLDER));
        assert!(outcome.stderr.contains("going on from the earliest message"), "{}", outcome.stderr);
        kafka.until_idle(&kafka.reading("", TO_FOLDER)).rows();
        assert_eq!(ids_in(&kafka), Vec::from_iter((0..3).chain(10..10 + count)));
    }
}

#[test]
fn a_new_topic_is_noticed_by_a_stream_that_began_at_the_end_and_read_nothing() {
    let mut kafka = Kafka::new(1);
    let run = |kafka: &Kafka| kafka.until_idle(&kafka.reading(r#"and startingOffsets="latest""#, TO_FOLDER));
    kafka.produce(0, orders(0..2));
    run(&kafka).rows();
    kafka.recreate_orders(1);
    kafka.produce(0, orders(10..15));
    run(&kafka).assert_error(&["another message at offset 1"]);
}

#[test]
fn offsets_of_format_1_go_on() {
    let kafka = Kafka::new(1);
    kafka.produce(0, orders(0..4));
    let record = json!({
        "format": 1, "id": "old", "batch": 1, "steps": [], "sink": "the folder `out`", "state": {},
        "sources": {"the topic `orders`": {"schema": null, "position": {"orders": {"0": 2}}}},
        "progress": {"watermark": i64::MIN, "latest": []},
    });
    kafka.scratch.write("state/checkpoint.json", record.to_string());
    kafka.until_idle(&kafka.reading("", TO_FOLDER)).rows();
    assert_eq!(ids_in(&kafka), [2, 3]);
}

#[test]
fn an_unknown_topic_is_tried_again_until_the_timeout() {
    let kafka = Kafka::mocked(1);
    let set_fault = |fault| kafka.mock().topic_error("orders", fault).unwrap();
    let script = kafka.reading("", &format!(r#"{TO_FOLDER} and duration="0""#));
    kafka.produce(0, orders(0..2));
    kafka.until_idle(&script).rows();
    set_fault(Fault::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    kafka
        .until_idle(&script.replace("duration=", "retryTimeout='0 seconds' and duration="))
        .assert_unavailable(&["gave up", "does not know the topic `orders`"]);
    let mut stream = kafka.scratch.start(&script, &[]);
    // The first fault meets the start, and the second the running stream.
    for end in [4, 6] {
        set_fault(Fault::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
        stream.await_note("trying again in 100ms");
        set_fault(Fault::RD_KAFKA_RESP_ERR_NO_ERROR);
        kafka.produce(0, orders(end - 2..end));
        assert!(wait_until(|| ids_in(&kafka).len() >= end as usize));
    }
    stream.stop(Signal::INT).rows();
    assert_eq!(ids_in(&kafka), Vec::from_iter(0..6));
}

/// Copies the ids in the folder `in` to the topic `other`.
fn sending(kafka: &Kafka, options: &str) -> String {
    let save = format!(r#"save append t as kafka.`other` where {} and checkpointLocation="state""#, kafka.servers());
    watching(&format!("select id as value from t as t; {save} {options}"))
}

#[test]
fn a_sinks_unknown_topic_is_tried_again() {
    let kafka = Kafka::mocked(1);
    kafka.mock().topic_error("other", Fault::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    kafka.scratch.drop_file("in/1.jsonl", orders(0..2));
    let script = sending(&kafka, r#"and `kafka.topic.metadata.propagation.max.ms`="100""#);
    let mut stream = kafka.scratch.start(&script, &["--until-idle"]);
    stream.await_note("does not know the topic; trying again");
    kafka.mock().topic_error("other", Fault::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    stream.end().rows();
    assert_eq!(kafka.consume("%s\n"), ["0", "1"]);
}

#[test]
fn a_slow_broker_gets_each_message_once() {
    // The batch takes many round trips. It outlasts the first timeout, and each round trip outlasts the second.
    for timeout in [1000, 50] {
        let kafka = Kafka::mocked(1);
        kafka.mock().broker_round_trip_time(1, Duration::from_millis(200)).unwrap();
        kafka.scratch.drop_file("in/1.jsonl", orders(0..100));
        let options = format!(
            r#"and `kafka.batch.num.messages`="10" and `kafka.max.in.flight`="1" and `kafka.delivery.timeout.ms`="{timeout}""#
        );
        kafka.until_idle(&sending(&kafka, &options)).rows();
        kafka.mock().broker_round_trip_time(1, Duration::ZERO).unwrap();
        assert_eq!(kafka.consume("%s\n"), Vec::from_iter((0..100).map(|id| id.to_string())));
    }
}

#[test]
fn the_scripts_delivery_timeout_counts_under_either_name() {
    let kafka = Kafka::mocked(1);
    kafka.mock().request_errors(RDKafkaApiKey::Produce, &[Fault::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 1000]);
    for name in ["delivery.timeout.ms", "message.timeout.ms"] {
        let save = format!(r#"save append t as kafka.`other` where {} and `kafka.{name}`="300""#, kafka.servers());
        kafka
            .scratch
            .run(&format!("select 1 as value as t; {save};"))
            .assert_unavailable(&["no message was delivered in 300ms"]);
    }
}
