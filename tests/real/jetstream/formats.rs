//! Version 1 of what stays on a server, spelt out. Later releases must open these samples, so they never change.

use std::time::{Duration, Instant, UNIX_EPOCH};

use async_nats::HeaderMap;
use pulsix::{ErrorKind, Message, Position, SubscriptionType};
use serde_json::{Value, json};

use super::Nats;
use crate::support::{eventually, soon, unique};

nats_tests! {
    both: [
        what_version_1_stored_still_opens,
        what_is_created_is_version_1,
        a_lease_of_version_1_is_respected_until_it_expires,
        a_stream_or_consumer_of_a_later_version_is_refused,
    ],
}

const VERSION: &str = "pulsix.version";

/// The topic `<prefix>.orders`, with two partitions. Gives the topic and its stream.
async fn stream_of(nats: &Nats, version: &str) -> (String, String) {
    let prefix = unique("js");
    let (topic, stream) = (format!("{prefix}.orders"), format!("{prefix}=2Eorders"));
    let subjects = ["0", "1", "delayed.*"].map(|last| format!("{topic}.{last}"));
    nats.admin.create_stream(&stream, json!({"subjects": subjects, "metadata": {VERSION: version}})).await;
    (topic, stream)
}

/// The subscription `eu.billing` on partition 1, which has dealt with the first message.
async fn consumer_of(nats: &Nats, topic: &str, stream: &str, version: &str) {
    let config = json!({
        "name": "eu=2Ebilling~1", "durable_name": "eu=2Ebilling~1", "metadata": {VERSION: version},
        "filter_subject": format!("{topic}.1"), "deliver_policy": "by_start_sequence", "opt_start_seq": 2,
        "ack_policy": "explicit", "max_ack_pending": 50_000,
        "deliver_subject": format!("_INBOX.{}", unique("old")), "flow_control": true, "idle_heartbeat": 1_000_000_000,
    });
    let request = json!({"stream_name": stream, "config": config});
    nats.admin.call(&format!("CONSUMER.CREATE.{stream}.eu=2Ebilling~1"), &request).await;
}

async fn publish(nats: &Nats, subject: String, lines: &[(&str, &str)], payload: &'static str) {
    let mut headers = HeaderMap::new();
    lines.iter().for_each(|&(name, value)| headers.append(name, value));
    let context = async_nats::jetstream::new(nats.admin.connect().await.unwrap());
    context.publish_with_headers(subject, headers, payload.into()).await.unwrap().await.unwrap();
}

async fn what_version_1_stored_still_opens(nats: Nats) {
    let ((topic, stream), client) = (stream_of(&nats, "1").await, nats.client().await);
    let id = |partition, sequence| format!("my%20importer/{}.{partition}/{sequence}", topic.replace('-', "%2D"));
    let paid = [
        ("Pulsix-Key", "order-7"),
        ("Pulsix-Ordering-Key", "%00a"),
        ("Pulsix-Event-Time", "1500"),
        ("Pulsix-Property", "a%20b=%3D"),
        ("currency", "EUR"),
    ];
    let gone = [("Pulsix-Key-Base64", "/w=="), ("Pulsix-Tombstone", "true"), ("Nats-Msg-Id", &id(1, 43))];
    publish(&nats, format!("{topic}.1"), &[("Pulsix-Key-Escaped", "%C3%A9")], "acked").await;
    publish(&nats, format!("{topic}.1"), &paid, "paid").await;
    publish(&nats, format!("{topic}.1"), &gone, "").await;
    publish(&nats, format!("{topic}.0"), &[("Nats-Msg-Id", &id(0, 42))], "other").await;
    consumer_of(&nats, &topic, &stream, "1").await;

    let consumer = client.consumer(&topic, "eu.billing").subscribe().await.unwrap();
    let (paid, gone) = (soon(consumer.recv()).await.unwrap(), soon(consumer.recv()).await.unwrap());
    assert_eq!(
        (paid.id().to_string(), paid.payload(), paid.key()),
        ("v1:1:0:2:-".into(), &b"paid"[..], Some("order-7"))
    );
    assert_eq!((paid.ordering_key(), paid.event_time()), (Some(&b"\0a"[..]), Some(UNIX_EPOCH + super::ms(1500))));
    assert_eq!((paid.property("a b"), paid.property("currency")), (Some("="), Some("EUR")));
    assert_eq!((gone.is_tombstone(), gone.key_bytes(), gone.properties().len()), (true, Some(vec![255]), 0));

    let reader = client.reader(&topic).start_at(Position::Latest).start_at(Position::At("v1:1:0:1:-".parse().unwrap()));
    assert_eq!(soon(reader.create().await.unwrap().recv()).await.unwrap().key(), Some("é"));

    let producer = client.producer(&topic).name("my importer").create().await.unwrap();
    assert_eq!(producer.last_sequence_id(), Some(42));
    producer.send(Message::new("again").sequence_id(43)).await.unwrap();
    assert_eq!(nats.count(&stream).await, 4, "the repeat has the id that was stored");
}

async fn what_is_created_is_version_1(nats: Nats) {
    let (prefix, client) = (unique("js"), nats.client().await);
    let (topic, stream) = (format!("{prefix}.orders"), format!("{prefix}=2Eorders"));
    client.producer(&topic).jetstream(|o| o.create_partitions(2)).create().await.unwrap();
    let config = nats.admin.stream_info(&stream).await["config"].take();
    assert_eq!(config["subjects"], json!(["0", "1", "delayed.*"].map(|last| format!("{topic}.{last}"))));
    assert_eq!(config["metadata"][VERSION], "1");

    let _consumer = client.consumer(&topic, "eu.billing").subscribe().await.unwrap();
    let config = nats.consumer_info(&stream, "eu=2Ebilling~1").await["config"].take();
    assert_eq!((&config["filter_subject"], &config["metadata"][VERSION]), (&Value::from(topic + ".1"), &json!("1")));
}

async fn a_lease_of_version_1_is_respected_until_it_expires(nats: Nats) {
    let (topic, client) = (nats.topic().await, nats.client().await);
    let builder = client.consumer(&topic, "eu.billing").subscription_type(SubscriptionType::Failover);
    // It makes the bucket.
    client.consumer(&topic, "first").subscribe().await.unwrap().close().await.unwrap();

    let written = Instant::now();
    let record = r#"{"holder":"nQ3kX0a-Zt81bWcd","name":"worker-1","version":1}"#;
    publish(&nats, format!("$KV.pulsix_leases.{topic}.eu=2Ebilling"), &[], record).await;
    let standby = builder.subscribe().await.unwrap();
    eventually("it takes over", async || standby.is_active()).await;
    assert!(written.elapsed() > Duration::from_secs(5), "it took a lease that was held");
}

async fn a_stream_or_consumer_of_a_later_version_is_refused(nats: Nats) {
    let (client, (later, _)) = (nats.client().await, stream_of(&nats, "2").await);
    let (topic, stream) = stream_of(&nats, "1").await;
    consumer_of(&nats, &topic, &stream, "2").await;
    for error in [
        client.producer(&later).create().await.unwrap_err(),
        client.reader(&later).create().await.unwrap_err(),
        client.consumer(&topic, "eu.billing").subscribe().await.unwrap_err(),
    ] {
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(VERSION), "{error:?}");
    }
}
