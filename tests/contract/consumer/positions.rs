//! Starting, seeking and reading.

use std::time::SystemTime;

use pulsix::{Client, ErrorKind, MessageId, Position, Reader};

use super::{filled, from_start, ms, range};
use crate::Server;
use crate::support::consuming::*;
use crate::support::soon;

contract_tests! {
    everywhere: [
        a_new_subscription_starts_at_the_latest_message_by_default,
        a_start_at_an_id_applies_only_to_a_new_subscription,
        a_seek_delivers_its_target_next_and_nothing_fetched_before,
        seeks_amid_deliveries_raise_no_mismatch,
        a_time_is_a_position_for_consumers_and_readers,
        a_reader_goes_through_all_partitions_and_knows_when_it_is_done,
        a_reader_starts_and_seeks_within_a_batch,
        a_reader_from_the_latest_has_only_what_comes_later,
    ],
}

async fn read_all(reader: &Reader) -> Vec<u32> {
    let mut numbers = Vec::new();
    while reader.has_more().await.unwrap() {
        numbers.push(number(&soon(reader.recv()).await.unwrap()));
    }
    numbers
}

async fn ids(client: &Client, topic: &str, count: usize) -> Vec<MessageId> {
    let reader = client.reader(topic).start_at(Position::Earliest).create().await.unwrap();
    let mut ids = Vec::new();
    for _ in 0..count {
        ids.push(soon(reader.recv()).await.unwrap().id());
    }
    ids
}

async fn a_new_subscription_starts_at_the_latest_message_by_default(server: Server) {
    let (client, topic) = filled(&server, 3).await;
    let consumer = client.consumer(&topic, "s").subscribe().await.unwrap();
    store_numbers(&client, &topic, 3..4).await;
    assert_eq!(consume(&consumer, 1).await, [3]);
}

async fn a_start_at_an_id_applies_only_to_a_new_subscription(server: Server) {
    let (client, topic) = filled(&server, 10).await;
    store_numbers(&client, &topic, 10..20).await;
    let ids = ids(&client, &topic, 20).await;
    let new = client.consumer(&topic, "new").start_at(ids[13]).subscribe().await.unwrap();
    assert_eq!(consume(&new, 7).await, range(13..20));
    let old = client.consumer(&topic, "keeper").start_at(ids[13]).subscribe().await.unwrap();
    assert_eq!(consume(&old, 20).await, range(0..20));
}

async fn a_seek_delivers_its_target_next_and_nothing_fetched_before(server: Server) {
    let (client, topic) = filled(&server, 10).await;
    store_numbers(&client, &topic, 10..20).await;
    let ids = ids(&client, &topic, 20).await;
    let consumer = from_start(&client, &topic).subscribe().await.unwrap();
    assert_eq!(consume(&consumer, 12).await, range(0..12));
    for (position, first) in
        [(ids[4].into(), 4), (Position::After(ids[9]), 10), (ids[17].into(), 17), (Position::Earliest, 0)]
    {
        consumer.seek(position).await.unwrap();
        assert_eq!(consume(&consumer, 2).await, [first, first + 1], "{position:?}");
    }
    consumer.seek(Position::Latest).await.unwrap();
    store_numbers(&client, &topic, 20..21).await;
    assert_eq!(consume(&consumer, 1).await, [20]);
    let elsewhere: MessageId = "v1:7:0:0:-".parse().unwrap();
    assert_eq!(consumer.seek(elsewhere).await.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn a_time_is_a_position_for_consumers_and_readers(server: Server) {
    let (client, topic) = filled(&server, 3).await;
    tokio::time::sleep(ms(20)).await;
    let between = SystemTime::now();
    tokio::time::sleep(ms(20)).await;
    store_numbers(&client, &topic, 3..6).await;

    let consumer = client.consumer(&topic, "s").start_at(between).subscribe().await.unwrap();
    assert_eq!(consume(&consumer, 3).await, [3, 4, 5]);
    consumer.seek(between).await.unwrap();
    assert_eq!(consume(&consumer, 3).await, [3, 4, 5]);
    assert_eq!(read_all(&client.reader(&topic).start_at(between).create().await.unwrap()).await, [3, 4, 5]);
}

async fn a_reader_goes_through_all_partitions_and_knows_when_it_is_done(server: Server) {
    let (client, topic) = (server.client().await, server.partitioned_topic(3).await);
    let reader = client.reader(&topic).start_at(Position::Earliest).queue_size(5).create().await.unwrap();
    assert!(!reader.has_more().await.unwrap());
    store_keyed_numbers(&client, &topic, 0..100).await;
    assert_eq!(sorted(read_all(&reader).await), range(0..100));
}

async fn a_reader_starts_and_seeks_within_a_batch(server: Server) {
    let (client, topic) = filled(&server, 10).await;
    let ids = ids(&client, &topic, 10).await;
    let reader = client.reader(&topic).start_at(Position::After(ids[6])).create().await.unwrap();
    assert_eq!(read_all(&reader).await, [7, 8, 9]);
    reader.seek(ids[5]).await.unwrap();
    assert_eq!(read_all(&reader).await, range(5..10));
    reader.seek(Position::After(ids[9])).await.unwrap();
    assert!(!reader.has_more().await.unwrap());
}

async fn a_reader_from_the_latest_has_only_what_comes_later(server: Server) {
    let (client, topic) = filled(&server, 3).await;
    let reader = client.reader(&topic).create().await.unwrap();
    assert!(!reader.has_more().await.unwrap());
    store_numbers(&client, &topic, 3..5).await;
    assert_eq!(read_all(&reader).await, [3, 4]);
}

async fn seeks_amid_deliveries_raise_no_mismatch(server: Server) {
    let (client, topic) = filled(&server, 0).await;
    for batch in 0..5 {
        store_numbers(&client, &topic, batch * 200..(batch + 1) * 200).await;
    }
    let errors = Seen::default();
    let consumer = from_start(&client, &topic).queue_size(50).idle_heartbeat(ms(100));
    let consumer = consumer.on_error(errors.recorder()).subscribe().await.unwrap();
    let targets = ids(&client, &topic, 1000).await;
    for target in [0, 950, 310, 0, 599] {
        consumer.seek(targets[target as usize]).await.unwrap();
        assert_eq!(consume(&consumer, 10).await, range(target..target + 10));
    }
    // A mismatch takes a few quiet intervals to show.
    tokio::time::sleep(ms(600)).await;
    assert!(errors.all().iter().all(|error| error.sequence_mismatch().is_none()), "{:?}", errors.all());
}
