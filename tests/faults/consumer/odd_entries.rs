//! Entries that are corrupt, unfinished or merely unusual.

use pulsix::testing::{CommandKind, Corruption, Entry};
use pulsix::{ErrorKind, Position};

use super::{Rig, TOPIC, ms};
use crate::support::consuming::*;
use crate::support::{eventually, soon};

#[tokio::test]
async fn corrupt_entries_are_reported_and_skipped_and_cost_no_credit() {
    let (rig, errors) = (Rig::start().await, Seen::default());
    let corruptions = [
        Corruption::Checksum,
        Corruption::Metadata,
        Corruption::Truncated,
        Corruption::BatchCount(0),
        Corruption::BatchCount(-1),
        Corruption::BatchCount(40),
        Corruption::Compression(100),
        Corruption::Compression(u32::MAX),
    ];
    for _ in 0..6 {
        corruptions.iter().for_each(|&corruption| rig.store(Entry::batch(["1"]).corrupt(corruption)));
        rig.store(Entry::raw(&[0xff, 0xff, 0xff][..]));
    }
    rig.store_each(7..8);
    let consumer = rig.consumer().queue_size(10).on_error(errors.recorder()).subscribe().await.unwrap();
    assert_eq!(consume(&consumer, 1).await, [7]);
    assert!(errors.at_least(54).await.iter().all(|error| error.kind() == ErrorKind::Protocol));
    rig.all_acked().await;
    assert_eq!(consumer.stats().reconnects(), 0);
}

#[tokio::test]
async fn a_batch_whose_cost_cannot_be_told_does_not_end_delivery() {
    for corruption in [Corruption::BatchCount(i32::MAX), Corruption::Metadata] {
        let rig = Rig::start().await;
        (0..3).for_each(|_| rig.store(Entry::batch(["1"; 50]).corrupt(corruption)));
        rig.store_each(7..8);
        assert_eq!(consume(&rig.consumer().queue_size(10).subscribe().await.unwrap(), 1).await, [7]);
    }
}

#[tokio::test]
async fn messages_before_the_start_cost_no_credit() {
    let rig = Rig::start().await;
    rig.store_batch(0..50);
    rig.store_each(50..51);
    let consumer = rig.consumer().queue_size(10).subscribe().await.unwrap();
    let last_of_batch = receive(&consumer, 50).await[49].id();
    consumer.seek(Position::After(last_of_batch)).await.unwrap();
    assert_eq!(consume(&consumer, 1).await, [50]);
    rig.all_acked().await;
}

#[tokio::test]
async fn chunks_that_never_complete_cost_no_credit_and_are_acked_in_the_end() {
    let rig = Rig::start().await;
    (0..50).for_each(|message| rig.store(Entry::chunk("abandoned", message, (message % 2) as u16, 3)));
    rig.store_each(7..8);
    let consumer = rig.consumer().queue_size(10).pulsar(|o| o.chunk_timeout(ms(100))).subscribe().await.unwrap();
    assert_eq!(consume(&consumer, 1).await, [7]);
    rig.all_acked().await;
}

#[tokio::test]
async fn valid_oddities_are_delivered() {
    let rig = Rig::start().await;
    rig.store(Entry::message(""));
    rig.store(Entry::batch_with_tombstones([Some("a"), None]));
    for (message, index) in [(1, 0), (1, 0), (2, 0), (1, 1), (2, 1)] {
        rig.store(Entry::chunk(format!("message {message}"), message, index, 2));
    }
    rig.store(Entry::tombstone());
    let consumer = rig.consumer().queue_size(1).subscribe().await.unwrap();
    let mut values = Vec::new();
    for delivery in receive(&consumer, 6).await {
        values.push((!delivery.is_tombstone()).then(|| delivery.bytes()));
        delivery.ack().await.unwrap();
    }
    assert_eq!(
        values,
        [Some(""), Some("a"), None, Some("message 1"), Some("message 2"), None].map(|v| v.map(Into::into))
    );
    rig.all_acked().await;
}

#[tokio::test]
async fn a_chunked_message_over_the_limit_is_reported_and_kept_for_another_consumer() {
    let (rig, errors) = (Rig::start().await, Seen::default());
    (0..3).for_each(|index| rig.store(Entry::chunk(vec![1; 3000], 1, index, 3)));
    rig.store_each(7..8);
    let small = rig.consumer().pulsar(|o| o.max_message_size(1000).chunk_timeout(ms(1))).on_error(errors.recorder());
    let small = small.subscribe().await.unwrap();
    assert_eq!(consume(&small, 1).await, [7]);
    errors.find(|error| error.kind() == ErrorKind::TooLarge).await;
    small.close().await.unwrap();
    assert_eq!(soon(rig.consumer().subscribe().await.unwrap().recv()).await.unwrap().payload(), [1; 3000]);
}

#[tokio::test]
async fn a_terminated_topic_ends_consumers_and_readers_after_its_last_message() {
    let rig = Rig::start().await;
    rig.store_batch(0..2);
    let consumer = rig.consumer().subscribe().await.unwrap();
    let reader = rig.client.reader(TOPIC).start_at(Position::Earliest).create().await.unwrap();
    rig.broker.terminate(TOPIC).unwrap();
    assert_eq!(consume(&consumer, 2).await, [0, 1]);
    assert_eq!(soon(consumer.recv()).await.unwrap_err().kind(), ErrorKind::Terminated);
    assert_eq!(soon(futures_util::StreamExt::count(reader.messages())).await, 2);
}

#[tokio::test]
async fn a_reader_has_no_more_when_all_that_is_left_is_corrupt() {
    let rig = Rig::start().await;
    rig.store(Entry::message("1").corrupt(Corruption::Checksum));
    let no_credit_yet = rig.broker.on(CommandKind::Flow).swallow();
    let reader = rig.client.reader(TOPIC).start_at(Position::Earliest).create().await.unwrap();
    let (has_more, ()) = tokio::join!(reader.has_more(), async {
        let asked = || rig.count(CommandKind::GetLastMessageId);
        eventually("it has asked", async || no_credit_yet.hits() == 1 && asked() > 1).await;
        rig.broker.cut_connections();
    });
    assert!(!has_more.unwrap());
}
