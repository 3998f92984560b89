//! `pulsix produce` on a real Pulsar, judged by what the official clients then read.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{self, Official, PrivatePulsar, PulsarAdmin, Running, json_lines, pulsix, within};

const CODECS: [&str; 5] = ["none", "lz4", "zlib", "zstd", "snappy"];

/// A topic that keeps its messages although nobody subscribes yet.
async fn create_topic(admin: &PulsarAdmin, namespace: &str, name: &str, partitions: u32) -> String {
    let topic = format!("persistent://{namespace}/{name}");
    match partitions {
        0 => admin.create_topic(&topic).await,
        _ => admin.create_partitioned_topic(&topic, partitions).await,
    }
    topic
}

/// Sends `records` with each codec, checks that Python reads the same, and returns each topic's statistics.
async fn python_reads_every_codec(records: &[Value], flags: &[&str]) -> Vec<Value> {
    let (url, admin) = (support::pulsar_url(), support::pulsar_admin());
    let namespace = admin.create_namespace().await;
    let mut statistics = Vec::new();
    for codec in CODECS {
        let topic = create_topic(&admin, &namespace, codec, 0).await;
        let arguments = [&["produce", &url, &topic, "--json", "--compression", codec], flags].concat();
        pulsix(&arguments, json_lines(records)).await.exited(0);
        statistics.push(admin.call_topic("GET", &topic, "internalStats", Value::Null).await);

        let read = Official::Python.consume(&url, &topic, &["--count", &records.len().to_string()]).await;
        assert_eq!(read.len(), records.len(), "{codec}");
        for (index, (sent, read)) in records.iter().zip(&read).enumerate() {
            for (field, value) in sent.as_object().unwrap() {
                assert!(&read[field] == value, "{codec}: `{field}` of message {index} differs");
            }
        }
    }
    // A codec that was silently left off would pass all of the above.
    let sizes: Vec<_> = statistics.iter().map(|topic| topic["totalSize"].as_u64().unwrap()).collect();
    assert!(sizes[1..].iter().all(|size| *size < sizes[0]), "bytes stored for {CODECS:?}: {sizes:?}");
    statistics
}

fn entries(statistics: &Value) -> usize {
    statistics["entriesAddedCounter"].as_u64().unwrap() as usize
}

fn varied_records() -> Vec<Value> {
    let record = |n: usize| {
        json!({
            "key": format!("klíč-{}", n % 7),
            "value": format!("order {n} 注文 ").repeat(n % 60),
            "properties": {"n": n.to_string(), "empty": ""},
            "event_time": 1_700_000_000_000 + n,
        })
    };
    (0..500).map(record).chain([json!({"value_base64": "/wAKgA=="})]).collect()
}

#[tokio::test]
#[ignore = "needs a real Pulsar and its Python client: tests/servers/run"]
async fn python_reads_every_codec_batched() {
    let records = varied_records();
    let statistics = python_reads_every_codec(&records, &[]).await;
    assert!(statistics.iter().all(|topic| entries(topic) < records.len()));
}

#[tokio::test]
#[ignore = "needs a real Pulsar and its Python client: tests/servers/run"]
async fn python_reads_every_codec_unbatched() {
    let records = varied_records();
    let statistics = python_reads_every_codec(&records, &["--no-batching"]).await;
    assert!(statistics.iter().all(|topic| entries(topic) == records.len()));
}

#[tokio::test]
#[ignore = "needs a real Pulsar and its Python client: tests/servers/run"]
async fn python_reads_every_codec_chunked() {
    // Every codec shrinks this, but none to below the broker's limit of 5 MiB.
    let mut random = fastrand::Rng::with_seed(3);
    let mut piece = || (0..1500).map(|_| random.alphanumeric()).collect::<String>() + &"-".repeat(300);
    let large: String = (0..5000).map(|_| piece()).collect();
    let records = [json!({"value": "before"}), json!({"key": "k", "value": large}), json!({"value": "after"})];

    let statistics = python_reads_every_codec(&records, &["--chunking", "--send-timeout", "2m"]).await;
    assert!(statistics.iter().all(|topic| entries(topic) > records.len()));
}

#[tokio::test]
#[ignore = "needs a real Pulsar and its Java client: tests/servers/run"]
async fn keys_land_where_javas_client_puts_them() {
    let (url, admin) = (support::pulsar_url(), support::pulsar_admin());
    let namespace = admin.create_namespace().await;
    // The hash of "polygenelubricants" is i32::MIN.
    let odd_keys = ["é", "😀", "注文-7", " ", "polygenelubricants"].map(String::from);
    let keys = (0..200).map(|n| format!("order-{n}")).chain(odd_keys);
    let records: Vec<_> = keys.map(|key| json!({"key": key, "value": "x"})).collect();

    for hash in ["java", "murmur3"] {
        // Three partitions: with a power of two, a wrong sign or mask would not show.
        let theirs = create_topic(&admin, &namespace, &format!("theirs-{hash}"), 3).await;
        let placed = Official::Java.produce(&url, &theirs, &["--hash", hash], &records).await;
        let expected: HashMap<_, _> =
            records.iter().zip(&placed).map(|(record, placed)| (&record["key"], &placed["partition"])).collect();

        let ours = create_topic(&admin, &namespace, &format!("ours-{hash}"), 3).await;
        pulsix(&["produce", &url, &ours, "--json", "--hash", hash], json_lines(&records)).await.exited(0);
        let read = Official::Python.consume(&url, &ours, &["--count", &records.len().to_string()]).await;
        let found: HashMap<_, _> = read.iter().map(|message| (&message["key"], &message["partition"])).collect();
        assert_eq!(found, expected, "{hash}");
    }
}

/// Each line's value is its number, and its key that number modulo `keys`.
fn numbered_lines(lines: std::ops::RangeInclusive<u64>, keys: u64) -> String {
    lines.map(|line| format!("{{\"key\":\"key-{}\",\"value\":{line}}}\n", line % keys)).collect()
}

/// The numbers that the topic holds, in the order in which a consumer gets them.
async fn stored_numbers(pulsar: &PrivatePulsar, topic: &str) -> Vec<u64> {
    let read = Official::Python.consume(&pulsar.url(), topic, &["--no-ack", "--idle-exit", "15"]).await;
    read.iter().map(|message| message["value"].as_str().unwrap().parse().unwrap()).collect()
}

#[tokio::test]
#[ignore = "starts a real Pulsar, and needs its Python client: tests/servers/run"]
async fn killed_broker_costs_no_loss_duplicate_or_reorder_with_deduplication() {
    const LINES: u64 = 300_000;
    const KEYS: u64 = 101;
    // Pulsar itself loses confirmed messages in a kill unless its journal is written before it confirms.
    let mut pulsar = PrivatePulsar::start(&["journalSyncData=true"]).await;
    let namespace = pulsar.admin().create_deduplicating_namespace().await;
    let topic = create_topic(pulsar.admin(), &namespace, "orders", 3).await;

    let patient = ["--send-timeout", "10m", "--close-timeout", "10m"];
    let mut produce =
        Running::start(&[&["produce", &pulsar.url(), &topic, "--json", "--receipts"], &patient[..]].concat());
    produce.feed(numbered_lines(1..=LINES, KEYS));
    for _ in 0..LINES / 3 {
        assert_eq!(produce.json_line().await["outcome"], "stored");
    }
    pulsar.kill();
    let (finished, ()) = tokio::join!(produce.finish(), pulsar.restart());
    assert_eq!(finished.exited(0).lines().len() as u64, LINES - LINES / 3);

    let since_restart = pulsar.admin().partitioned_stats(&topic).await["msgInCounter"].as_u64().unwrap();
    assert!(since_restart > 0, "the broker was killed only after the last send");
    let numbers = stored_numbers(&pulsar, &topic).await;
    let mut last_of_key = HashMap::new();
    for &number in &numbers {
        let previous = last_of_key.insert(number % KEYS, number);
        assert_eq!(previous, (number > KEYS).then(|| number - KEYS), "what came before {number} under its key");
    }
    assert_eq!(numbers.len() as u64, LINES);
}

#[tokio::test]
#[ignore = "starts a real Pulsar, and needs its Python client: tests/servers/run"]
async fn ctrl_c_on_a_frozen_broker_ends_in_time_with_true_outcomes() {
    const MAX_PENDING: u64 = 200;
    let pulsar = PrivatePulsar::start(&[]).await;
    let namespace = pulsar.admin().create_namespace().await;
    let topic = create_topic(pulsar.admin(), &namespace, "orders", 3).await;

    let limits = ["--max-pending", &MAX_PENDING.to_string(), "--send-timeout", "10m", "--close-timeout", "2s"];
    let mut produce =
        Running::start(&[&["produce", &pulsar.url(), &topic, "--json", "--receipts"], &limits[..]].concat());
    produce.write(numbered_lines(1..=1000, 11)).await;
    let mut receipts = Vec::new();
    for _ in 0..1000 {
        receipts.push(produce.json_line().await);
    }

    pulsar.freeze();
    produce.write_until_blocked(numbered_lines(1001..=100_000, 11)).await;
    produce.signal("INT");
    // Far above the close timeout for a loaded machine's sake, and below every other timeout that could end the wait.
    let finished = within(Duration::from_secs(20), produce.finish()).await.exited(1);
    receipts.extend(finished.json_lines());
    pulsar.thaw();

    let numbers = stored_numbers(&pulsar, &topic).await;
    let held: BTreeSet<_> = numbers.iter().copied().collect();
    assert_eq!(held.len(), numbers.len(), "a message is stored twice");
    let lines_with = |outcome: &str| -> BTreeSet<u64> {
        let matching = receipts.iter().filter(|receipt| receipt["outcome"] == outcome);
        matching.map(|receipt| receipt["line"].as_u64().unwrap()).collect()
    };
    let (stored, maybe, not) = (lines_with("stored"), lines_with("maybe-stored"), lines_with("not-stored"));
    assert_eq!(&(&stored | &maybe) | &not, (1..=receipts.len() as u64).collect(), "one receipt for each line tried");
    assert!((maybe.len() + not.len()) as u64 > MAX_PENDING, "the queue was not full");
    assert!(held.is_superset(&stored), "a message reported as stored is missing");
    assert!(held.is_subset(&(&stored | &maybe)), "the broker holds a message that was reported as not stored");
}
