//! `pulsix consume`.

use pulsix::MessageId;
use pulsix::testing::{Broker, Corruption, Entry};
use serde_json::json;

use crate::numbers;
use crate::support::{Running, eventually, json_lines, pulsix};

/// A broker whose topic `orders` holds the numbers from 1 to `last`.
async fn broker_with_numbers(last: u64) -> Broker {
    let broker = Broker::start().await.unwrap();
    pulsix(&["produce", broker.url(), "orders"], numbers(last)).await.exited(0);
    broker
}

/// Reads `orders` from its start, on the subscription `billing`.
fn consume(broker: &Broker, flags: &str) -> Running {
    let mut arguments = vec!["consume", broker.url(), "orders", "--subscription", "billing", "--from", "earliest"];
    arguments.extend(flags.split_whitespace());
    Running::start(&arguments)
}

fn backlog(broker: &Broker) -> u64 {
    broker.backlog("orders", "billing").unwrap().messages
}

#[tokio::test]
async fn prints_and_acks_exactly_the_count_and_the_next_run_goes_on() {
    for style in ["", "--type shared --queue 10", "--fetch 70"] {
        let broker = broker_with_numbers(3000).await;
        let first = consume(&broker, &format!("--count 1234 {style}")).finish().await.exited(0);
        assert!(first.stdout == numbers(1234) && first.stderr.is_empty(), "{style}: {}", first.stderr);
        assert_eq!(backlog(&broker), 1766, "{style}");

        let rest = consume(&broker, &format!("--count 1766 {style}")).finish().await.exited(0);
        assert!(first.stdout + &rest.stdout == numbers(3000), "{style}");
        assert_eq!(backlog(&broker), 0, "{style}");
    }
}

#[tokio::test]
async fn no_ack_leaves_every_message() {
    let broker = broker_with_numbers(5).await;
    assert_eq!(consume(&broker, "--count 5 --no-ack").finish().await.exited(0).stdout, numbers(5));
    assert_eq!(backlog(&broker), 5);
}

#[tokio::test]
async fn idle_exit_ends_a_wait_and_keeps_a_batch_that_has_not_filled() {
    for style in ["", "--fetch 10 --max-wait 50ms", "--fetch 10 --max-wait 1h"] {
        let broker = broker_with_numbers(3).await;
        let finished = consume(&broker, &format!("--idle-exit 3s {style}")).finish().await.exited(0);
        assert_eq!((finished.stdout, finished.stderr), (numbers(3), String::new()), "{style}");
    }
}

#[tokio::test]
async fn new_subscription_gets_only_later_messages_and_ctrl_c_acks_them() {
    let broker = broker_with_numbers(3).await;
    let mut consume = Running::start(&["consume", broker.url(), "orders", "--subscription", "billing"]);
    eventually("it subscribes", async || !broker.consumers("orders").is_empty()).await;
    broker.store("orders", Entry::message("later")).unwrap();
    assert_eq!(consume.line().await, "later");

    consume.signal("INT");
    assert_eq!(consume.finish().await.exited(0).stderr, "");
    assert_eq!(backlog(&broker), 0);
}

#[tokio::test]
async fn ctrl_c_ends_it_while_nobody_reads_the_output() {
    let broker = Broker::start().await.unwrap();
    broker.store("orders", Entry::batch(["first".to_owned(), "x".repeat(2 << 20)])).unwrap();
    let mut consume = consume(&broker, "--fetch 2");
    assert_eq!(consume.line().await, "first");

    consume.signal("INT");
    eventually("it closes", async || broker.consumers("orders").is_empty()).await;
    consume.finish().await.exited(0);
    assert_eq!(backlog(&broker), 2);
}

#[tokio::test]
async fn closed_pipe_ends_it_quietly_and_acks_nothing_unwritten() {
    let broker = broker_with_numbers(1).await;
    let mut consume = consume(&broker, "");
    assert_eq!(consume.line().await, "1");
    consume.close_output();
    broker.store("orders", Entry::message("unseen")).unwrap();

    assert_eq!(consume.finish().await.exited(0).stderr, "");
    assert_eq!(backlog(&broker), 1);
}

#[tokio::test]
async fn json_output_is_valid_input_and_copies_a_topic() {
    let broker = Broker::start().await.unwrap();
    let records = [
        json!({"key": "k", "value": "žluť\n\"", "properties": {"a": "b"}, "event_time": 7, "ordering_key": "o"}),
        json!({"key": null, "value_base64": "/wA=", "properties": {}}),
        json!({"key": "gone", "value": null, "properties": {}}),
        json!({"key": null, "value": "", "properties": {}}),
    ];
    let mut lines = json_lines(&records);
    for topic in ["orders", "copy"] {
        pulsix(&["produce", broker.url(), topic, "--json"], lines).await.exited(0);
        let arguments =
            ["consume", broker.url(), topic, "-s", "copier", "--from", "earliest", "--json", "--count", "4"];
        let finished = pulsix(&arguments, "").await.exited(0);

        for (mut printed, record) in finished.json_lines().into_iter().zip(&records) {
            let mut take = |field| printed.as_object_mut().unwrap().remove(field).unwrap();
            assert_eq!([take("topic"), take("partition"), take("redeliveries")], [json!(topic), json!(0), json!(0)]);
            assert!(take("id").as_str().unwrap().parse::<MessageId>().is_ok() && take("publish_time").is_u64());
            assert_eq!(&printed, record);
        }
        lines = finished.stdout;
    }
}

#[tokio::test]
async fn pattern_finds_a_topic_that_appears_later() {
    let broker = Broker::start().await.unwrap();
    broker.store("orders-eu", Entry::message("eu")).unwrap();
    broker.store("other", Entry::message("other")).unwrap();
    let flags = ["--pattern", "--refresh", "100ms", "--from", "earliest", "--count", "2"];
    let mut consume = Running::start(&[&["consume", broker.url(), "orders-.*", "-s", "audit"], &flags[..]].concat());
    assert_eq!(consume.line().await, "eu");

    broker.store("orders-us", Entry::message("us")).unwrap();
    assert_eq!(consume.finish().await.exited(0).stdout, "us\n");
}

#[tokio::test]
async fn corrupt_entry_is_reported_and_the_rest_go_on() {
    let broker = Broker::start().await.unwrap();
    broker.store("orders", Entry::message("broken").corrupt(Corruption::Checksum)).unwrap();
    let mut consume = consume(&broker, "");
    consume.wait_for_error("checksum").await;
    broker.store("orders", Entry::message("whole")).unwrap();
    assert_eq!(consume.line().await, "whole");
}

#[tokio::test]
async fn lost_delivery_is_reported_as_a_sequence_mismatch() {
    let broker = broker_with_numbers(1).await;
    let mut consume = consume(&broker, "--heartbeat 100ms");
    assert_eq!(consume.line().await, "1");

    broker.lose_deliveries("orders", 1);
    broker.store("orders", Entry::message("lost")).unwrap();
    consume.wait_for_error("sequence mismatch").await;
    consume.signal("INT");
    consume.finish().await.exited(0);
}

#[tokio::test]
async fn refused_subscription_gives_one_error() {
    let broker = broker_with_numbers(1).await;
    let mut holder = consume(&broker, "");
    holder.line().await;
    consume(&broker, "").finish().await.failed_saying(&["orders"]);
}

#[tokio::test]
async fn error_that_ends_the_consumer_is_told_once() {
    let broker = Broker::builder().auto_create_topics(false).start().await.unwrap();
    broker.store("orders", Entry::message("last")).unwrap();
    let mut consume = consume(&broker, "--no-ack");
    consume.line().await;
    broker.delete_topic("orders").unwrap();
    consume.finish().await.failed_saying(&["orders"]);
}
