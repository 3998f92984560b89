//! The command's round trips on each real server.

use crate::support::{self, NatsAdmin, pulsix, unique};

async fn lines_come_back(url: &str, topic: &str, produce_flags: &[&str]) {
    let input: String = (1..=3000).map(|line| format!("{{\"key\":{},\"value\":{line}}}\n", line % 10)).collect();
    let produce = [&["produce", url, topic, "--json", "--receipts"], produce_flags].concat();
    assert_eq!(pulsix(&produce, input).await.exited(0).lines().len(), 3000);

    for (subscription, style) in [("push", ["--heartbeat", "1s"]), ("pull", ["--fetch", "100"])] {
        // Two runs, so that the second shows what the first has acked.
        let mut numbers = Vec::new();
        for count in ["1000", "2000"] {
            let consume = ["consume", url, topic, "-s", subscription, "--from", "earliest", "--count", count];
            let finished = pulsix(&[&consume[..], &style].concat(), "").await.exited(0);
            numbers.extend(finished.stdout.lines().map(|line| line.parse::<u32>().unwrap()));
        }
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(1..=3000), "{subscription}");
    }
}

async fn perf_runs_every_mode(url: &str, topic: &str) {
    for (mode, messages) in [("produce", "5000"), ("latency", "100"), ("consume", "5100")] {
        let finished = pulsix(&["perf", mode, url, topic, "--messages", messages, "--size", "100"], "").await.exited(0);
        assert_eq!(finished.json_lines()[0]["errors"], 0);
    }
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn round_trips_on_pulsar() {
    let (url, admin, topic) = (support::pulsar_url(), support::pulsar_admin(), unique("lines"));
    admin.create_partitioned_topic(&topic, 3).await;
    lines_come_back(&url, &topic, &[]).await;
    perf_runs_every_mode(&url, &unique("perf")).await;
}

#[tokio::test]
#[ignore = "needs nats-server: tests/servers/run"]
async fn round_trips_on_jetstream() {
    for url in [support::nats_url(), support::nats_old_url()] {
        lines_come_back(&url, &unique("lines"), &["--partitions", "3"]).await;
        let topic = unique("perf");
        NatsAdmin::new(&url).create_topic(&topic).await;
        perf_runs_every_mode(&url, &topic).await;
    }
}
