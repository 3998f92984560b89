//! Nacks and dead letters, when the broker is slow or unwilling.

use std::time::Instant;

use pulsix::testing::{CommandKind, ErrorCode};
use pulsix::{DeadLetters, SubscriptionType::Shared};

use super::{Rig, ms};
use crate::support::consuming::*;
use crate::support::{eventually, soon};

const DEAD_LETTERS: &str = "jobs-s-DLQ";

#[tokio::test]
async fn the_broker_is_not_asked_to_redeliver_before_the_delay() {
    let rig = Rig::start().await;
    rig.store_each(0..1);
    let consumer = rig.consumer().subscription_type(Shared).subscribe().await.unwrap();
    let delivery = soon(consumer.recv()).await.unwrap();
    let nacked = Instant::now();
    delivery.nack_after(ms(500)).await.unwrap();
    delivery.nack_after(ms(0)).await.unwrap();
    assert_eq!(soon(consumer.recv()).await.unwrap().redeliveries(), 1);
    let requests: Vec<_> = rig.broker.commands().into_iter().filter(|c| c.kind == CommandKind::Redeliver).collect();
    assert!(requests.len() == 1 && requests[0].received_at >= nacked + ms(490), "{requests:?}");
}

#[tokio::test]
async fn the_count_of_attempts_survives_a_reconnect() {
    let rig = Rig::start().await;
    rig.store_batch(0..2);
    let consumer = rig.consumer().subscribe().await.unwrap();
    receive(&consumer, 2).await[1].nack().await.unwrap();
    consumer.flush_acks().await.unwrap();
    rig.broker.cut_connections();
    assert_eq!(receive(&consumer, 2).await.iter().map(|again| again.redeliveries()).collect::<Vec<_>>(), [0, 1]);
}

#[tokio::test]
async fn an_original_is_acked_only_after_its_dead_letter_is_stored_and_delivery_goes_on_meanwhile() {
    let rig = Rig::start().await;
    (0..30).for_each(|batch| rig.store_batch(batch * 100..(batch + 1) * 100));
    rig.broker.withhold_receipts_of(DEAD_LETTERS);
    let consumer =
        rig.consumer().subscription_type(Shared).dead_letters(DeadLetters::after(0)).subscribe().await.unwrap();
    let _running = consumer.handle(4, |_| async { Err("poison".into()) });
    eventually("all have failed", async || consumer.stats().nacked() == 3000).await;
    eventually("letters are on their way", async || rig.broker.message_count(DEAD_LETTERS) > 0).await;
    consumer.flush_acks().await.unwrap();
    assert_eq!(rig.count(CommandKind::Ack), 0);

    rig.broker.release_receipts();
    rig.all_acked().await;
    assert_eq!(rig.broker.backlog(DEAD_LETTERS, "s").unwrap().messages, 3000);
}

#[tokio::test]
async fn a_refused_dead_letter_is_reported_and_tried_again() {
    let rig = Rig::start().await;
    rig.store_batch(0..50);
    let refusal = rig.broker.on(CommandKind::Producer).always().fail(ErrorCode::Authorization);
    let errors = Seen::default();
    let consumer =
        rig.consumer().dead_letters(DeadLetters::after(5)).on_error(errors.recorder()).subscribe().await.unwrap();
    for delivery in receive(&consumer, 50).await {
        delivery.terminate().await.unwrap();
    }
    errors.find(|error| error.to_string().contains("dead-letter topic")).await;
    assert_eq!(rig.unacked_entries(), 1);
    refusal.remove();
    rig.all_acked().await;
    assert_eq!(rig.broker.message_count(DEAD_LETTERS), 50);
}

#[tokio::test]
async fn dead_letters_go_on_after_their_producer_has_ended() {
    let rig = Rig::start().await;
    rig.store_each(0..2);
    let consumer = rig.consumer().dead_letters(DeadLetters::after(0)).subscribe().await.unwrap();
    let [first, second] = receive(&consumer, 2).await.try_into().unwrap();
    first.nack().await.unwrap();
    eventually("the first is stored", async || consumer.stats().dead_lettered() == 1).await;
    let refusal = rig.broker.on(CommandKind::Producer).fail(ErrorCode::TopicNotFound);
    rig.broker.unload(DEAD_LETTERS).unwrap();
    eventually("the producer is refused", async || refusal.hits() == 1).await;
    second.nack().await.unwrap();
    rig.all_acked().await;
    assert_eq!(rig.broker.message_count(DEAD_LETTERS), 2);
}

#[tokio::test]
async fn identical_consumers_each_get_their_dead_letter_through() {
    let rig = Rig::start().await;
    let builder =
        rig.consumer().subscription_type(Shared).name("twin").queue_size(1).dead_letters(DeadLetters::after(0));
    let twins = [builder.clone().subscribe().await.unwrap(), builder.subscribe().await.unwrap()];
    eventually("both have credit", async || rig.count(CommandKind::Flow) == 2).await;
    rig.store_each(0..2);
    for twin in &twins {
        soon(twin.recv()).await.unwrap().nack().await.unwrap();
    }
    rig.all_acked().await;
    assert_eq!(rig.broker.message_count(DEAD_LETTERS), 2);
}

#[tokio::test]
async fn closing_the_client_finishes_dead_letters_and_does_not_report_failures_that_were_made_good() {
    let rig = Rig::start().await;
    rig.store_each(0..2);
    rig.broker.on(CommandKind::Send).fail(ErrorCode::NotAllowed);
    let consumer = rig.consumer().dead_letters(DeadLetters::after(0)).subscribe().await.unwrap();
    let [first, second] = receive(&consumer, 2).await.try_into().unwrap();
    first.nack().await.unwrap();
    eventually("the second try succeeds", async || consumer.stats().dead_lettered() == 1).await;
    second.nack().await.unwrap();
    rig.client.close().await.unwrap();
    assert_eq!((rig.unacked_entries(), rig.broker.message_count(DEAD_LETTERS)), (0, 2));
}
