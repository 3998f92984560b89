//! Idle heartbeats, and deliveries that go missing.

use pulsix::testing::{CommandKind, Corruption, Entry};
use pulsix::{ErrorKind, Position, SubscriptionType};

use super::{Rig, TOPIC, ms, range};
use crate::support::consuming::*;
use crate::support::{eventually, soon};

#[tokio::test]
async fn a_lost_delivery_is_reported_once_and_resuming_misses_nothing() {
    for kind in [SubscriptionType::Exclusive, SubscriptionType::Shared] {
        let (rig, errors) = (Rig::start().await, Seen::default());
        let consumer = rig.consumer().subscription_type(kind).idle_heartbeat(ms(100)).on_error(errors.recorder());
        let consumer = consumer.subscribe().await.unwrap();
        rig.store_each(0..2);
        consume(&consumer, 2).await;
        consumer.flush_acks().await.unwrap();
        rig.broker.lose_deliveries(TOPIC, 1);
        rig.store_batch(2..5);
        rig.store_each(5..6);

        let error = errors.find(|error| error.kind() == ErrorKind::SequenceMismatch).await;
        let mismatch = error.sequence_mismatch().unwrap();
        assert_eq!(mismatch.missing(), 3);
        consumer.seek(mismatch.resume_from()).await.unwrap();
        assert_eq!(consume(&consumer, 4).await, range(2..6));
        let probes = rig.count(CommandKind::ConsumerStats);
        eventually("it has probed again", async || rig.count(CommandKind::ConsumerStats) > probes + 3).await;
        assert_eq!(errors.all().iter().filter(|error| error.sequence_mismatch().is_some()).count(), 1);
    }
}

#[tokio::test]
async fn a_corrupt_entry_does_not_hide_the_loss_of_the_next() {
    for corruption in [Corruption::Checksum, Corruption::Metadata, Corruption::BatchCount(0), Corruption::Truncated] {
        let (rig, errors) = (Rig::start().await, Seen::default());
        let consumer = rig.consumer().idle_heartbeat(ms(200)).on_error(errors.recorder()).subscribe().await.unwrap();
        rig.store(Entry::batch(["1"]).corrupt(corruption));
        errors.find(|error| error.kind() == ErrorKind::Protocol).await;
        rig.broker.lose_deliveries(TOPIC, 1);
        rig.store_each(7..8);
        assert_eq!(consume(&consumer, 1).await, [7], "{corruption:?}");
        rig.all_acked().await;
    }
}

#[tokio::test]
async fn a_slow_seek_is_no_missed_heartbeat() {
    let (rig, errors) = (Rig::start().await, Seen::default());
    let consumer = rig.consumer().idle_heartbeat(ms(1500)).on_error(errors.recorder()).subscribe().await.unwrap();
    rig.broker.on(CommandKind::Seek).delay(ms(3300));
    consumer.seek(Position::Earliest).await.unwrap();
    assert_eq!(consumer.stats().errors(), 0, "{:?}", errors.all());
    rig.broker.stop_reading();
    errors.find(|error| error.kind() == ErrorKind::MissedHeartbeat).await;
}

#[tokio::test]
async fn a_reader_goes_back_for_a_lost_delivery_by_itself() {
    let rig = Rig::start().await;
    let reader = rig.client.reader(TOPIC).start_at(Position::Earliest).idle_heartbeat(ms(100)).create().await.unwrap();
    rig.broker.lose_deliveries(TOPIC, 1);
    rig.store_each(0..2);
    while number(&soon(reader.recv()).await.unwrap()) != 0 {}
    assert_eq!(number(&soon(reader.recv()).await.unwrap()), 1);
}

#[tokio::test]
async fn silence_is_reported_at_most_once_an_interval_and_delivery_recovers() {
    let (rig, errors) = (Rig::start().await, Seen::default());
    let started = std::time::Instant::now();
    let consumer = rig.consumer().idle_heartbeat(ms(100)).on_error(errors.recorder()).subscribe().await.unwrap();
    rig.broker.stop_reading();
    let reported = errors.at_least(3).await;
    assert!(reported.iter().all(|error| error.kind() == ErrorKind::MissedHeartbeat), "{reported:?}");
    assert!(started.elapsed() >= ms(100) * reported.len() as u32);
    rig.broker.resume_reading();
    rig.store_each(0..1);
    assert_eq!(consume(&consumer, 1).await, [0]);
}

#[tokio::test]
async fn an_error_handler_that_panics_harms_nothing() {
    let (rig, errors) = (Rig::start().await, Seen::default());
    let record = errors.recorder();
    let consumer = rig.consumer().idle_heartbeat(ms(100)).on_error(move |error| {
        record(error);
        panic!("an error handler's panic, as intended");
    });
    let consumer = consumer.subscribe().await.unwrap();
    rig.broker.stop_reading();
    errors.at_least(2).await;
    rig.broker.resume_reading();
    consumer.close().await.unwrap();
}
