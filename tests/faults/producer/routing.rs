//! Which partition a message goes to, also while their number grows.

use std::collections::BTreeSet;

use pulsix::testing::ErrorCode;
use pulsix::{ErrorKind, Message};

use super::*;

async fn partitions_used(producer: &Producer, message: impl Fn(u32) -> Message) -> BTreeSet<u32> {
    let mut used = BTreeSet::new();
    for n in 0..40 {
        used.extend(soon(producer.send(message(n))).await.unwrap().partition());
    }
    used
}

fn keyed(n: u32) -> Message {
    Message::new("0").key(format!("key-{n}"))
}

#[tokio::test]
async fn one_key_goes_to_one_partition_in_order() {
    let setup = Setup::with_broker(|broker| broker.partitions(4)).await;
    let producer = setup.producer().create().await.unwrap();
    for n in 0..100 {
        producer.enqueue(Message::new(n.to_string()).key("hello")).await.unwrap();
    }
    soon(producer.flush()).await.unwrap();
    assert_eq!(setup.stored(), numbers(0..100));
    assert!(setup.broker.messages(TOPIC).iter().all(|message| message.partition == Some(99162322 % 4)));
}

#[tokio::test]
async fn messages_without_a_key_fill_one_batch_after_another() {
    let setup = Setup::with_broker(|broker| broker.partitions(3)).await;
    let producer = setup.patient().batch_max_messages(10).create().await.unwrap();
    assert_all(Outcome::Stored, enqueue(&producer, 0..60).await).await;
    let batches: Vec<_> = setup.broker.entries(TOPIC).iter().map(|entry| (entry.partition, entry.messages)).collect();
    assert_eq!(batches, [0, 0, 1, 1, 2, 2].map(|partition| (Some(partition), 10)));
}

#[tokio::test]
async fn messages_without_a_key_pass_over_a_partition_that_is_full_or_down() {
    let setup = Setup::with_broker(|broker| broker.partitions(3)).await;
    let producer = setup.producer().max_pending_messages(1).create().await.unwrap();
    setup.broker.withhold_receipts_of("orders-partition-0");
    let down = setup.broker.on(CommandKind::Producer).always().fail(ErrorCode::ServiceNotReady);
    setup.broker.unload("orders-partition-1").unwrap();
    setup.until(|_| down.hits() > 0).await;

    enqueue(&producer, 0..50).await;
    eventually("all but one are stored", async || producer.stats().stored() == 49).await;
}

#[tokio::test]
async fn a_router_that_chooses_out_of_range_fails_that_send() {
    let setup = Setup::with_broker(|broker| broker.partitions(3)).await;
    let builder = setup.producer().router(|message, _| message.property("to").unwrap().parse().unwrap());
    let producer = builder.create().await.unwrap();
    assert_eq!(producer.send(Message::new("0").property("to", "3")).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(soon(producer.send(Message::new("0").property("to", "2"))).await.unwrap().partition(), Some(2));
}

#[tokio::test]
async fn a_new_partition_that_is_refused_is_retried_while_the_others_carry_on() {
    let setup = Setup::with_broker(|broker| broker.partitions(2)).await;
    let producer = setup.producer().refresh_interval(ms(10)).create().await.unwrap();
    let refusal = setup.broker.on(CommandKind::Producer).topic("orders-partition-3").always();
    let refusal = refusal.fail(ErrorCode::TopicNotFound);
    setup.broker.add_partitions(TOPIC, 2).unwrap();
    setup.until(|_| refusal.hits() > 2).await;
    assert_eq!(partitions_used(&producer, keyed).await, [0, 1].into());
    assert!(!partitions_used(&producer, |_| Message::new("0")).await.contains(&3));

    refusal.remove();
    eventually("keys spread over all four", async || producer.partitions() == Some(4)).await;
    assert_eq!(partitions_used(&producer, keyed).await, [0, 1, 2, 3].into());
}

#[tokio::test]
async fn growth_is_found_after_a_metadata_request_was_swallowed() {
    let setup = Setup::with(|broker| broker.partitions(2), |c| c.operation_timeout(Duration::from_secs(3))).await;
    let producer = setup.producer().refresh_interval(ms(10)).create().await.unwrap();
    let swallowed = setup.broker.on(CommandKind::PartitionMetadata).swallow();
    setup.until(|_| swallowed.hits() == 1).await;
    setup.broker.add_partitions(TOPIC, 1).unwrap();
    eventually("the third partition is found", async || producer.partitions() == Some(3)).await;
}

#[tokio::test]
async fn io_threads_have_connections_of_their_own() {
    let setup = Setup::with(|broker| broker.partitions(6), |client| client.io_threads(3)).await;
    let producer = setup.producer().create().await.unwrap();
    assert_eq!(partitions_used(&producer, keyed).await.len(), 6);
    let connections: BTreeSet<_> = setup.broker.producers(TOPIC).iter().map(|producer| producer.connection).collect();
    assert_eq!(connections.len(), 3);
    soon(setup.client.close()).await.unwrap();
}
