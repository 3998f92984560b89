//! `pulsix perf` does what it reports. How fast is a matter for the benchmarks.

use std::collections::BTreeSet;

use pulsix::testing::{Broker, CommandKind, ErrorCode};
use serde_json::Value;

use crate::support::{Finished, pulsix};

async fn perf(mode: &str, broker: &Broker, flags: &str) -> Finished {
    let mut arguments = vec!["perf", mode, broker.url(), "bench", "--size", "10"];
    arguments.extend(flags.split_whitespace());
    pulsix(&arguments, "").await
}

fn report_of(finished: Finished, mode: &str, messages: u64) -> Value {
    let [report] = &finished.exited(0).json_lines()[..] else { panic!("expected one line") };
    assert!(report["client"] == "pulsix" && report["mode"] == mode, "{report}");
    assert!(report["messages"] == messages && report["errors"] == 0, "{report}");
    assert!(["seconds", "cpu_seconds"].iter().all(|field| report[field].as_f64().unwrap() > 0.0), "{report}");
    assert_eq!(report["max_rss_mb"].is_f64(), cfg!(target_os = "linux"));
    report.clone()
}

#[tokio::test]
async fn produce_stores_the_warm_up_and_every_message_in_each_style() {
    for style in ["", "--no-batching", "--tasks 7 --fresh-payload --io-threads 2", "--tasks 2000 --await-each"] {
        let broker = Broker::builder().partitions(3).start().await.unwrap();
        let flags = format!("--messages 1000 --warmup 100 --max-pending 20 --keys 5 {style}");
        report_of(perf("produce", &broker, &flags).await, "produce", 1000);

        let stored = broker.messages("bench");
        assert_eq!(stored.len(), 1100, "{style}");
        assert!(stored.iter().all(|message| message.payload.len() == 10));
        assert_eq!(stored.iter().map(|message| message.key.as_deref().unwrap()).collect::<BTreeSet<_>>().len(), 5);
    }
}

#[tokio::test]
async fn failed_send_is_counted_and_fails_the_run() {
    for mode in ["produce", "latency"] {
        let broker = Broker::start().await.unwrap();
        let _refusal = broker.on(CommandKind::Send).skip(3).fail(ErrorCode::NotAllowed);
        let finished = perf(mode, &broker, "--messages 50 --max-pending 5 --no-batching").await;
        assert_eq!(finished.failed_saying(&["1 of the messages failed"]).json_lines()[0]["errors"], 1);
    }
}

#[tokio::test]
async fn latency_includes_the_wait_for_the_receipt() {
    for rate in [0, 1000] {
        let broker = Broker::start().await.unwrap();
        broker.delay_receipts(std::time::Duration::from_millis(5));
        let report = report_of(perf("latency", &broker, &format!("--messages 20 --rate {rate}")).await, "latency", 20);
        let percentiles = ["p50_us", "p99_us", "p999_us"].map(|field| report[field].as_u64().unwrap());
        assert!(percentiles[0] >= 5000 && percentiles.is_sorted(), "{report}");
        assert_eq!(broker.message_count("bench"), 20);
    }
}

#[tokio::test]
async fn consume_acks_the_warm_up_and_every_message() {
    let broker = Broker::builder().partitions(3).start().await.unwrap();
    perf("produce", &broker, "--messages 5000").await.exited(0);
    report_of(perf("consume", &broker, "--messages 4000 --warmup 1000").await, "consume", 4000);
    assert_eq!(broker.backlog("bench", "bench").unwrap().messages, 0);
}
