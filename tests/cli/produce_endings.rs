//! `pulsix produce` when it cannot get to the end of its input. Standard input stays open in these tests.

use pulsix::testing::Broker;

use crate::support::{Running, eventually, pulsix};
use crate::{numbers, payloads};

/// Starts `produce --receipts` with 100 lines, and waits until the broker has 10 of them and confirms none.
async fn start_with_a_full_queue(broker: &Broker, flags: &[&str]) -> Running {
    broker.withhold_receipts();
    let arguments = ["produce", broker.url(), "orders", "--receipts", "--max-pending", "10"];
    let mut produce = Running::start(&[&arguments, flags].concat());
    produce.write(numbers(100)).await;
    eventually("the queue fills", async || broker.message_count("orders") >= 10).await;
    produce
}

#[tokio::test]
async fn ctrl_c_ends_a_wait_for_input() {
    let broker = Broker::start().await.unwrap();
    let mut produce = Running::start(&["produce", broker.url(), "orders", "--receipts"]);
    produce.write("paid\n").await;
    produce.line().await;

    produce.signal("INT");
    let finished = produce.finish().await.exited(1);
    assert_eq!(finished.stderr, "1 message stored; stopped early, and sent nothing from line 2 on\n");
}

#[tokio::test]
async fn ctrl_c_with_a_full_queue_gives_every_send_its_outcome() {
    let broker = Broker::start().await.unwrap();
    let produce = start_with_a_full_queue(&broker, &["--send-timeout", "1h", "--close-timeout", "200ms"]).await;

    produce.signal("INT");
    let finished = produce.finish().await.exited(1);
    let receipts = finished.json_lines();
    assert_eq!(receipts.len(), 10);
    assert!(receipts.iter().all(|receipt| receipt["outcome"] == "maybe-stored" && receipt["error"].is_string()));
    let summary = "10 maybe stored; the first to fail was line 1; stopped early, and sent nothing from line 11 on\n";
    assert!(finished.stderr.ends_with(summary) && finished.stderr.lines().count() == 2, "{}", finished.stderr);
}

#[tokio::test]
async fn second_signal_quits() {
    let broker = Broker::start().await.unwrap();
    let produce = start_with_a_full_queue(&broker, &["--send-timeout", "1h", "--close-timeout", "1h"]).await;
    // Two different ones, since the system may merge two of a kind.
    produce.signal("INT");
    produce.signal("TERM");
    assert_eq!(produce.finish().await.exited(1).stdout, "");
}

#[tokio::test]
async fn stops_reading_after_a_timeout_with_nothing_stored() {
    let broker = Broker::start().await.unwrap();
    let finished = start_with_a_full_queue(&broker, &["--send-timeout", "1s"]).await.finish().await.exited(1);
    assert!(finished.stderr.contains("send_timeout") && finished.stderr.contains("stopped early"), "{finished:?}");
    assert!(finished.json_lines().iter().all(|receipt| receipt["outcome"] != "stored"));
}

#[tokio::test]
async fn stops_reading_when_the_topic_takes_no_more() {
    let broker = Broker::start().await.unwrap();
    let mut produce = Running::start(&["produce", broker.url(), "orders", "--receipts"]);
    produce.write("paid\n").await;
    produce.line().await;

    broker.terminate("orders").unwrap();
    produce.write(numbers(100)).await;
    let finished = produce.finish().await.exited(1);
    assert!(finished.stderr.contains("terminated") && finished.stderr.lines().count() == 2, "{finished:?}");
}

#[tokio::test]
async fn closed_pipe_ends_it_quietly() {
    let broker = Broker::start().await.unwrap();
    let mut produce = Running::start(&["produce", broker.url(), "orders", "--receipts"]);
    produce.close_output();
    produce.write("paid\n").await;
    assert_eq!(produce.finish().await.exited(1).stderr, "");
    assert_eq!(payloads(&broker, "orders"), ["paid"]);
}

#[tokio::test]
async fn endless_line_is_refused() {
    let finished =
        pulsix(&["produce", "memory://", "orders", "/dev/zero", "--memory-limit", "1MiB"], "").await.exited(1);
    assert!(finished.stderr.starts_with("error: line 1: it is longer than the memory limit"), "{finished:?}");
}
