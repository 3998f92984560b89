//! The official Python, Java and Go clients against the embedded broker.

use std::collections::BTreeMap;

use pulsix::testing::{Backlog, Broker, CommandKind, ErrorCode, StoredMessage};
use serde_json::{Value, json};

use crate::support::Official;

macro_rules! for_each_client {
    ($($test:ident,)*) => {
        for_each_client!(@ python, Python, $($test)*);
        for_each_client!(@ java, Java, $($test)*);
        for_each_client!(@ go, Go, $($test)*);
    };
    (@ $module:ident, $client:ident, $($test:ident)*) => {
        mod $module {
            $(#[tokio::test]
            #[ignore = "needs the official clients: tests/servers/run"]
            async fn $test() {
                super::$test(crate::support::Official::$client).await;
            })*
        }
    };
}

for_each_client! {
    every_codec_is_stored_as_it_was_sent,
    every_subscription_type_gets_and_acks_everything,
    a_chunked_message_goes_in_and_comes_out_whole,
    faults_cost_no_loss_and_no_duplicate,
}

const COUNT: usize = 60;
const FIELDS: [&str; 4] = ["key", "value", "properties", "event_time"];

/// Long enough for Java to compress.
fn records() -> Vec<Value> {
    let record = |index: usize| {
        let value = format!("{index} {}", "žluť ".repeat(700));
        json!({"key": format!("k{}", index % 7), "value": value, "properties": {"n": "v"}, "event_time": index + 1})
    };
    (0..COUNT).map(record).collect()
}

fn as_record(message: &StoredMessage) -> Value {
    let value = str::from_utf8(&message.payload).unwrap();
    json!({"key": message.key, "value": value, "properties": message.properties, "event_time": message.event_time})
}

/// Order is promised only within a key.
fn by_key(records: impl IntoIterator<Item = Value>) -> BTreeMap<String, Vec<[Value; 4]>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        keys.entry(record["key"].to_string()).or_default().push(FIELDS.map(|field| record[field].clone()));
    }
    keys
}

async fn every_codec_is_stored_as_it_was_sent(client: Official) {
    let broker = Broker::builder().partitions(3).start().await.unwrap();
    for (codec, batching) in
        [("none", "off"), ("lz4", "mixed"), ("zlib", "mixed"), ("zstd", "by-key"), ("snappy", "mixed")]
    {
        let options = ["--compression", codec, "--batching", batching];
        client.produce(broker.url(), codec, &options, &records()).await;

        assert!(by_key(broker.messages(codec).iter().map(as_record)) == by_key(records()), "{codec}");
        let entries = broker.entries(codec);
        assert_eq!(entries.iter().any(|entry| entry.is_compressed), codec != "none", "{codec}");
        assert_eq!(entries.iter().any(|entry| entry.is_batch), batching != "off", "{codec}");
    }
    assert_eq!(broker.stats().protocol_violations, 0);
}

async fn every_subscription_type_gets_and_acks_everything(client: Official) {
    let broker = Broker::builder().partitions(3).start().await.unwrap();
    client.produce(broker.url(), "t", &["--batching", "by-key"], &records()).await;
    for kind in ["exclusive", "shared", "failover", "key-shared"] {
        let options = ["--type", kind, "--subscription", kind, "--count", &COUNT.to_string()];
        let received = client.consume(broker.url(), "t", &options).await;

        assert!(by_key(received) == by_key(records()), "{kind}");
        assert_eq!(broker.backlog("t", kind), Some(Backlog::default()), "{kind}");
    }
    assert_eq!(broker.stats().protocol_violations, 0);
}

async fn a_chunked_message_goes_in_and_comes_out_whole(client: Official) {
    let broker = Broker::builder().max_message_size(10_000).deduplication(true).start().await.unwrap();
    let value: String = (0..10_000).map(|number| format!("{number} ")).collect();
    client.produce(broker.url(), "t", &["--chunking"], &[json!({"value": value})]).await;

    assert!(broker.entries("t").len() >= 5);
    assert!(broker.messages("t").iter().map(|message| &message.payload).eq([&value]));
    assert!(client.consume(broker.url(), "t", &["--count", "1"]).await[0]["value"] == value);
}

async fn faults_cost_no_loss_and_no_duplicate(client: Official) {
    let broker = Broker::builder().deduplication(true).start().await.unwrap();
    let hooks = [
        broker.on(CommandKind::Send).skip(10).swallow_answer(),
        broker.on(CommandKind::Send).skip(10).disconnect(),
        broker.on(CommandKind::Producer).skip(1).fail(ErrorCode::ServiceNotReady),
    ];
    client.produce(broker.url(), "t", &["--batching", "off"], &records()).await;

    assert!(broker.messages("t").iter().map(as_record).eq(records()));
    assert_eq!(hooks.map(|hook| hook.hits()), [1; 3]);
    assert!(broker.stats().duplicates > 0);
}
