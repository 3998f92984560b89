//! `pulsix broker`.

use std::collections::BTreeSet;

use pulsix::testing::Broker;

use crate::support::{Running, pulsix};

#[tokio::test]
async fn prints_its_url_serves_partitions_and_ends_on_a_signal() {
    for signal in ["INT", "TERM"] {
        let mut broker = Running::start(&["broker", "--port", "0", "--partitions", "3"]);
        let url = broker.line().await;

        let input = ["a", "b", "c"].map(|key| format!("{{\"key\":\"{key}\",\"value\":1}}\n")).concat();
        let receipts = pulsix(&["produce", &url, "orders", "--json", "--receipts"], input).await.exited(0).json_lines();
        let partitions: BTreeSet<_> = receipts.iter().map(|receipt| receipt["partition"].as_u64().unwrap()).collect();
        assert_eq!(partitions, [0, 1, 2].into());

        broker.signal(signal);
        broker.finish().await.exited(0);
    }
}

#[tokio::test]
async fn taken_port_gives_one_error() {
    let other = Broker::start().await.unwrap();
    let port = other.address().port().to_string();
    pulsix(&["broker", "--port", &port], "").await.failed_saying(&[&port, "in use"]);
}
