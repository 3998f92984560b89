//! `pulsix produce` on a healthy broker.

use pulsix::MessageId;
use pulsix::testing::Broker;
use serde_json::json;

use crate::support::{Running, json_lines, pulsix};
use crate::{numbers, payloads};

#[tokio::test]
async fn sends_a_large_file_whole_and_in_order() {
    let (broker, file) = (Broker::start().await.unwrap(), tempfile::NamedTempFile::new().unwrap());
    let text = numbers(100_000);
    std::fs::write(&file, format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"))).unwrap();

    let finished = pulsix(&["produce", broker.url(), "orders", file.path().to_str().unwrap()], "").await.exited(0);
    assert_eq!((&*finished.stdout, &*finished.stderr), ("", "100000 messages stored\n"));
    assert!(payloads(&broker, "orders").iter().eq(text.lines()));
}

#[tokio::test]
async fn empty_input_succeeds() {
    assert_eq!(pulsix(&["produce", "memory://", "orders", "-"], "").await.exited(0).stderr, "0 messages stored\n");
}

#[tokio::test]
async fn sends_each_line_as_it_arrives_and_prints_its_receipt() {
    let broker = Broker::start().await.unwrap();
    let mut produce = Running::start(&["produce", broker.url(), "orders", "--receipts"]);
    for (input, line) in [("a\n", 1), ("\nb\nunfinished", 3)] {
        produce.write(input).await;
        let receipt = produce.json_line().await;
        let id: MessageId = receipt["id"].as_str().unwrap().parse().unwrap();
        assert_eq!(receipt, json!({"line": line, "outcome": "stored", "partition": 0, "id": id.to_string()}));
    }
    produce.feed(" line");
    produce.finish().await.exited(0);
    assert_eq!(payloads(&broker, "orders"), ["a", "b", "unfinished line"]);
}

#[tokio::test]
async fn stalled_partition_does_not_hold_back_the_receipts_of_another() {
    let broker = Broker::builder().partitions(2).start().await.unwrap();
    broker.withhold_receipts_of("orders-partition-1");
    let mut produce = Running::start(&["produce", broker.url(), "orders", "--json", "--receipts"]);
    produce.feed(json_lines(&[json!({"key": "a", "value": 1}), json!({"key": "b", "value": 2})]));

    assert_eq!(produce.json_line().await["line"], 2);
    broker.release_receipts();
    assert_eq!(produce.finish().await.exited(0).json_lines()[0]["line"], 1);
}

#[tokio::test]
async fn json_fields_and_producer_flags_reach_the_broker() {
    let broker = Broker::start().await.unwrap();
    let value = "paid ".repeat(200);
    let input = json_lines(&[
        json!({"key": 7, "value": value, "properties": {"currency": "EUR"}, "event_time": "1970-01-01T00:00:01Z"}),
        json!({"key": "gone", "value": null}),
    ]);
    let flags = ["--json", "--name", "importer", "--no-batching", "--compression", "zstd"];
    pulsix(&[&["produce", broker.url(), "orders"], &flags[..]].concat(), input).await.exited(0);

    let [paid, gone] = &broker.messages("orders")[..] else { panic!("expected two messages") };
    assert_eq!((paid.key.as_deref(), &paid.payload[..], paid.event_time), (Some("7"), value.as_bytes(), Some(1000)));
    assert_eq!((&*paid.properties["currency"], &*paid.producer_name), ("EUR", "importer"));
    assert!(gone.is_tombstone);
    let entries = broker.entries("orders");
    assert!(entries[0].is_compressed && !entries[0].is_batch);
}

#[tokio::test]
async fn bad_line_gives_one_error_and_no_good_line_is_lost() {
    let broker = Broker::builder().max_message_size(10_000).start().await.unwrap();
    let line_of = |bytes| json!({"value": "x".repeat(bytes)}).to_string();
    let cases = [
        ("{\"value\":".to_owned(), "does not end"),
        ("{\"vlaue\":2}".to_owned(), "vlaue"),
        (line_of(20_000), "10000"),
        (line_of(300_000), "--memory-limit"),
    ];
    for (index, (bad, cause)) in cases.into_iter().enumerate() {
        let (topic, input) = (format!("orders-{index}"), format!("{{\"value\":1}}\n\n{bad}\n{{\"value\":4}}\n"));
        let arguments = ["produce", broker.url(), &topic, "--json", "--receipts", "--memory-limit", "100KiB"];
        let finished = pulsix(&arguments, input).await.exited(1);

        let [error, summary] = finished.stderr.lines().collect::<Vec<_>>()[..] else { panic!("{finished:?}") };
        assert!(error.starts_with("error: line 3: ") && error.contains(cause), "{error}");
        assert_eq!(summary, "2 messages stored, 1 not stored; the first to fail was line 3");
        let receipt = finished.json_lines().into_iter().find(|receipt| receipt["line"] == 3).unwrap();
        assert!(receipt["outcome"] == "not-stored" && error.ends_with(receipt["error"].as_str().unwrap()));
        assert_eq!(payloads(&broker, &topic), ["1", "4"]);
    }
}

#[tokio::test]
async fn chunking_sends_a_line_that_exceeds_the_brokers_limit() {
    let (broker, line) = (Broker::builder().max_message_size(10_000).start().await.unwrap(), "x".repeat(50_000));
    pulsix(&["produce", broker.url(), "orders", "--chunking"], line.clone()).await.exited(0);
    assert_eq!(payloads(&broker, "orders"), [line]);
}
