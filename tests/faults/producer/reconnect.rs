//! Resends are unchanged and in order, and answers are never credited to the wrong send.

use std::collections::HashMap;

use pulsix::testing::{ErrorCode, QuotaPolicy};
use pulsix::{ErrorKind, OnFailure};

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_storm_of_resets_everything_is_stored_once_and_in_order() {
    let setup = Setup::with_broker(|broker| broker.deduplication(true)).await;
    let producer = setup.producer().batch_max_messages(20).create().await.unwrap();
    let mut receipts = Vec::new();
    for round in 0..40 {
        receipts.extend(enqueue(&producer, round * 1500..(round + 1) * 1500).await);
        setup.broker.cut_connections();
    }
    assert_all(Outcome::Stored, receipts).await;
    assert!(setup.stored() == numbers(0..60_000));

    let mut highest = HashMap::new();
    for send in setup.commands(CommandKind::Send) {
        assert!(highest.insert(send.connection, send.highest_sequence_id).flatten() < send.sequence_id);
    }
    assert!(highest.len() > 10, "there was no storm");
}

#[tokio::test]
async fn a_receipt_that_comes_after_the_timeout_is_ignored() {
    let setup = Setup::start().await;
    let producer = setup.unbatched().send_timeout(Duration::from_secs(2)).create().await.unwrap();
    let late = setup.broker.on(CommandKind::Send).hold();
    assert_all(Outcome::MaybeStored, enqueue(&producer, 0..1).await).await;
    let second = setup.broker.on(CommandKind::Send).hold();
    let receipts = enqueue(&producer, 1..2).await;
    setup.until(|_| second.hits() == 1).await;

    late.release();
    tokio::time::sleep(ms(50)).await;
    assert!(!all_known(&receipts));
    second.release();
    assert_all(Outcome::Stored, receipts).await;
    assert_eq!(producer.stats().reconnects(), 0);
}

#[tokio::test]
async fn a_skipped_receipt_causes_a_resend() {
    let setup = Setup::with_broker(|broker| broker.deduplication(true)).await;
    let producer = setup.unbatched().create().await.unwrap();
    setup.broker.on(CommandKind::Send).payload("1").swallow_answer();
    assert_all(Outcome::Stored, enqueue(&producer, 0..3).await).await;
    assert_eq!((setup.stored(), producer.stats().reconnects()), (numbers(0..3), 1));
}

#[tokio::test]
async fn unconfirmed_sends_go_out_again_with_the_same_name_and_ids() {
    let setup = Setup::with_broker(|broker| broker.deduplication(true)).await;
    let producer = setup.unbatched().create().await.unwrap();
    setup.broker.on(CommandKind::Send).times(5).swallow_answer();
    setup.broker.on(CommandKind::Send).disconnect();
    let receipts = enqueue(&producer, 0..10).await;
    let results = soon(futures_util::future::try_join_all(receipts)).await.unwrap();

    assert_eq!(setup.stored(), numbers(0..10));
    assert_eq!(results.iter().filter(|stored| stored.id().is_none()).count(), 5, "duplicates have no id");
    let sends = setup.commands(CommandKind::Send);
    let resent = sends.iter().filter(|send| send.connection != sends[0].connection);
    assert_eq!(resent.filter_map(|send| send.sequence_id).collect::<Vec<_>>(), numbers(0..10));
    assert!(sends.iter().all(|send| send.producer_name == sends[0].producer_name));
}

#[tokio::test]
async fn a_topic_that_moves_is_followed_at_once() {
    let setup = Setup::with(|broker| broker, |client| client.reconnect_backoff(NEVER, NEVER)).await;
    let producer = setup.unbatched().create().await.unwrap();
    let next_owner = Broker::start().await.unwrap();
    let ignored = setup.broker.on(CommandKind::Send).always().swallow();
    let receipts = enqueue(&producer, 0..10).await;
    setup.until(|_| ignored.hits() == 10).await;

    setup.broker.on(CommandKind::Lookup).always().assign(next_owner.url());
    setup.broker.unload(TOPIC).unwrap();
    assert_all(Outcome::Stored, receipts).await;
    assert_eq!(next_owner.message_count(TOPIC), 10);
}

#[tokio::test]
async fn a_send_that_fails_behind_later_stored_ones_is_not_resent_out_of_order() {
    for deduplication in [false, true] {
        let setup = Setup::with_broker(|broker| broker.deduplication(deduplication)).await;
        let producer = setup.unbatched().create().await.unwrap();
        setup.disconnect(&producer).await;
        let receipts = enqueue(&producer, 0..3).await;
        setup.broker.on(CommandKind::Send).payload("1").fail(ErrorCode::Persistence);
        setup.broker.accept_connections();

        assert_eq!(outcomes(receipts).await, [Outcome::Stored, Outcome::MaybeStored, Outcome::Stored]);
        assert_eq!(setup.stored(), [0, 2]);
    }
}

#[tokio::test]
async fn a_checksum_error_fails_that_send_alone() {
    let setup = Setup::start().await;
    let producer = setup.unbatched().create().await.unwrap();
    setup.broker.on(CommandKind::Send).payload("1").fail(ErrorCode::Checksum);
    let receipts = enqueue(&producer, 0..3).await;
    assert_eq!(outcomes(receipts).await, [Outcome::Stored, Outcome::NotStored, Outcome::Stored]);
    assert_eq!(producer.stats().reconnects(), 0);
}

#[tokio::test]
async fn stopping_on_failure_leaves_no_gap_for_later_sends() {
    let setup = Setup::start().await;
    let producer = setup.patient().batch_max_messages(2).on_failure(OnFailure::Stop).create().await.unwrap();
    setup.disconnect(&producer).await;
    let mut receipts = enqueue(&producer, 0..5).await;
    setup.broker.on(CommandKind::Send).payload("2").fail(ErrorCode::NotAllowed);
    setup.broker.accept_connections();

    assert_eq!(soon(receipts.pop().unwrap()).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(outcomes(receipts).await, [Outcome::Stored, Outcome::Stored, Outcome::NotStored, Outcome::NotStored]);
    assert_eq!(soon(producer.send("5")).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(soon(producer.flush()).await.unwrap_err().not_stored(), producer.stats().not_stored());
    assert_eq!(setup.stored(), [0, 1]);
}

#[tokio::test]
async fn a_backlog_quota_holds_or_fails_sends_as_the_broker_says_until_it_is_lifted() {
    for (policy, expected) in [(QuotaPolicy::Hold, Outcome::Stored), (QuotaPolicy::Fail, Outcome::NotStored)] {
        let setup = Setup::start().await;
        let producer = setup.producer().create().await.unwrap();
        setup.broker.exceed_backlog_quota(TOPIC, policy).unwrap();
        let cause = || producer.pressure().cause().map(pulsix::Error::kind);
        eventually("the pressure names the quota", async || cause() == Some(ErrorKind::QuotaExceeded)).await;
        let receipts = enqueue(&producer, 0..3).await;
        if policy == QuotaPolicy::Fail {
            assert_eq!(soon(producer.flush()).await.unwrap_err().kind(), ErrorKind::QuotaExceeded);
        }

        setup.broker.clear_backlog_quota(TOPIC).unwrap();
        assert_all(expected, receipts).await;
        eventually("the producer is back", async || cause().is_none()).await;
        soon(producer.send("3")).await.unwrap();
    }
}
