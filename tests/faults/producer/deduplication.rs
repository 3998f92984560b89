//! The broker's high mark never turns a lost message into a stored one.

use pulsix::testing::ErrorCode;
use pulsix::{ErrorKind, Message};

use super::*;

async fn start() -> Setup {
    Setup::with_broker(|broker| broker.deduplication(true)).await
}

fn numbered(id: u64) -> Message {
    Message::new(id.to_string()).sequence_id(id)
}

#[tokio::test]
async fn batches_by_key_get_rising_ids_and_are_stored_once() {
    for user_ids in [false, true] {
        let setup = start().await;
        let producer = setup.patient().batching(Batching::ByKey).create().await.unwrap();
        for (id, key) in (0..).zip(["a", "b", "b", "a"]) {
            let message = if user_ids { numbered(id) } else { Message::new(id.to_string()) };
            producer.enqueue(message.key(key)).await.unwrap();
        }
        soon(producer.flush()).await.unwrap();

        assert_eq!(setup.stored(), if user_ids { [0, 1, 2, 3] } else { [0, 3, 1, 2] });
        let entries = setup.broker.entries(TOPIC);
        assert!(entries.is_sorted_by(|a, b| a.sequence_id + u64::from(a.messages) <= b.sequence_id));
        assert_eq!(entries.len(), if user_ids { 3 } else { 2 });
    }
}

#[tokio::test]
async fn a_replay_that_runs_past_the_mark_loses_nothing() {
    let setup = start().await;
    for (ids, last) in [(0..5, None), (3..8, Some(4))] {
        let producer = setup.patient().name("importer").create().await.unwrap();
        assert_eq!(producer.last_sequence_id(), last);
        for id in ids.clone() {
            producer.enqueue(numbered(id)).await.unwrap();
        }
        soon(producer.close()).await.unwrap();
        assert_eq!(producer.last_sequence_id(), Some(ids.end - 1));
    }
    assert_eq!(setup.stored(), numbers(0..8));
}

#[tokio::test]
async fn a_replay_without_keys_goes_to_the_partitions_of_the_original() {
    let setup = Setup::with_broker(|broker| broker.deduplication(true).partitions(3)).await;
    for end in [10, 20] {
        let producer = setup.producer().name("importer").create().await.unwrap();
        for id in producer.last_sequence_id().map_or(0, |last| last + 1)..end {
            producer.enqueue(numbered(id)).await.unwrap();
        }
        soon(producer.close()).await.unwrap();
    }
    let mut stored = setup.stored();
    stored.sort_unstable();
    assert_eq!(stored, numbers(0..20));
}

#[tokio::test]
async fn retrying_a_failed_id_behind_a_stored_one_is_not_called_stored() {
    let setup = start().await;
    let producer = setup.producer().name("importer").create().await.unwrap();
    setup.broker.on(CommandKind::Send).fail(ErrorCode::NotAllowed);
    soon(producer.send(numbered(1))).await.unwrap_err();
    soon(producer.send(numbered(2))).await.unwrap();

    soon(producer.send(numbered(1))).await.unwrap_err();
    assert_eq!(soon(producer.send(numbered(2))).await.unwrap().id(), None);
    assert_eq!(setup.stored(), [2]);
}

#[tokio::test]
async fn a_first_write_that_is_dropped_as_a_duplicate_is_not_stored() {
    let setup = start().await;
    let producer = setup.producer().name("twin").create().await.unwrap();
    let kept_out = setup.broker.on(CommandKind::Lookup).always().fail(ErrorCode::TooManyRequests);
    setup.broker.unload(TOPIC).unwrap();
    setup.until(|_| kept_out.hits() > 0).await;
    let lookups = setup.commands(CommandKind::Lookup)[0].connection;
    setup.broker.on(CommandKind::Lookup).when(move |lookup| lookup.connection == lookups).always().swallow();
    kept_out.remove();
    let twin = Client::connect(setup.broker.url()).await.unwrap().producer(TOPIC).name("twin").create().await.unwrap();
    soon(twin.send("0")).await.unwrap();
    soon(twin.close()).await.unwrap();

    setup.broker.cut_connections();
    assert_all(Outcome::NotStored, enqueue(&producer, 1..2).await).await;
    assert_eq!(setup.stored(), [0]);
}

#[tokio::test]
async fn an_id_that_the_producer_gave_out_itself_is_refused() {
    let setup = start().await;
    let producer = setup.patient().create().await.unwrap();
    enqueue(&producer, 0..3).await;
    assert_eq!(producer.enqueue(numbered(1)).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(producer.enqueue(numbered(u64::MAX)).await.unwrap_err().kind(), ErrorKind::Invalid);
    soon(producer.close()).await.unwrap();
    assert_holds_nothing(&producer).await;
}
