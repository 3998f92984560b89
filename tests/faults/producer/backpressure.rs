//! Only sends wait for room.

use std::sync::{Arc, OnceLock};

use pulsix::producer::Holdup;
use pulsix::testing::ErrorCode;
use pulsix::{ErrorKind, Message, TryEnqueueError};

use super::*;

#[tokio::test]
async fn flush_and_close_end_by_their_deadline_while_the_queue_is_full() {
    let setup = Setup::start().await;
    let producer = setup.producer().max_pending_messages(10).close_timeout(SHORT).create().await.unwrap();
    setup.broker.withhold_receipts();
    let receipts = enqueue(&producer, 0..10).await;
    setup.until_stored(10).await;

    let (waiting, flush, close) =
        soon(async { tokio::join!(biased; producer.send("x"), producer.flush(), producer.close()) }).await;

    let waiting = waiting.unwrap_err();
    assert_eq!((waiting.kind(), waiting.outcome()), (ErrorKind::Closed, Outcome::NotStored));
    let flush = flush.unwrap_err();
    assert_eq!((flush.kind(), flush.not_stored(), flush.maybe_stored()), (ErrorKind::Timeout, 0, 10));
    assert!(flush.to_string().contains("close_timeout"), "{flush}");
    assert!(close.is_ok(), "the flush has reported them");
    assert_all(Outcome::MaybeStored, receipts).await;
}

#[tokio::test]
async fn a_full_producer_hands_the_message_back_and_says_why_it_waits() {
    let setup = Setup::start().await;
    let producer = setup.producer().max_pending_messages(3).create().await.unwrap();
    setup.broker.withhold_receipts();
    let receipts = enqueue(&producer, 0..3).await;

    let message = Message::new("late").key("k");
    assert!(matches!(producer.try_enqueue(message.clone()), Err(TryEnqueueError::Full(back)) if back == message));
    let waiter = tokio::spawn({
        let producer = producer.clone();
        async move { producer.send("3").await }
    });
    eventually("the pressure shows the waiter and the cause", async || {
        let pressure = producer.pressure();
        (pressure.permits_in_use(), pressure.waiters(), pressure.holdup()) == (3, 1, Holdup::Receipts)
            && pressure.oldest_send_age().is_some()
    })
    .await;

    setup.broker.release_receipts();
    assert_all(Outcome::Stored, receipts).await;
    soon(waiter).await.unwrap().unwrap();
    assert_holds_nothing(&producer).await;
}

#[tokio::test]
async fn a_storm_of_close_notices_is_one_reconnect_and_holds_up_no_other_topic() {
    let setup = Setup::start().await;
    let producer = setup.producer().create().await.unwrap();
    let refusal = setup.broker.on(CommandKind::Producer).topic(TOPIC).always().fail(ErrorCode::ServiceNotReady);
    setup.broker.close_producers(TOPIC, 500).unwrap();
    setup.until(|_| refusal.hits() > 0).await;

    let other = soon(setup.client.producer("other").create()).await.unwrap();
    soon(other.send("fine")).await.unwrap();
    refusal.remove();
    soon(producer.send("0")).await.unwrap();
    assert_eq!((producer.stats().reconnects(), setup.broker.producers(TOPIC).len()), (1, 1));
}

#[tokio::test]
async fn pings_are_answered_while_a_slow_broker_is_saturated() {
    let setup = Setup::with_broker(|broker| broker.ping_interval(ms(50)).receive_buffer(16 << 10)).await;
    let producer = setup.producer().create().await.unwrap();
    setup.broker.limit_rate(8 << 20);
    let receipts = fill(&producer, &[0; 64 << 10]);
    let queued = receipts.len() as u64 * (64 << 10);
    let connection = setup.broker.producers(TOPIC)[0].connection;

    let pongs = || setup.commands(CommandKind::Pong).into_iter().filter(|pong| pong.connection == connection);
    eventually("pongs arrive among the sends", async || pongs().any(|pong| pong.bytes_received > 1 << 20)).await;
    assert!(pongs().any(|pong| (1 << 20..queued / 2).contains(&pong.bytes_received)), "pongs waited behind the queue");
    setup.broker.lift_rate_limit();
    assert_all(Outcome::Stored, receipts).await;
    assert_eq!(producer.stats().reconnects(), 0);
}

#[tokio::test]
async fn a_blocked_socket_shows_in_the_pressure_and_holds_up_no_lookup() {
    let setup = Setup::with_broker(|broker| broker.receive_buffer(16 << 10)).await;
    let producer = setup.producer().close_timeout(SHORT).create().await.unwrap();
    setup.broker.stop_reading_sends();
    let receipts = fill(&producer, &[0; 64 << 10]);
    eventually("the socket blocks", async || producer.pressure().holdup() == Holdup::Socket).await;

    setup.broker.on(CommandKind::PartitionMetadata).fail(ErrorCode::TopicNotFound);
    assert_eq!(soon(setup.client.producer("other").create()).await.unwrap_err().kind(), ErrorKind::NotFound);

    // What never reached the socket is known not to be stored, even when the broker reads on.
    let error = soon(producer.close()).await.unwrap_err();
    assert_eq!(error.not_stored() + error.maybe_stored(), receipts.len() as u64);
    assert!(error.not_stored() > error.maybe_stored() && error.maybe_stored() > 0, "{error}");
    setup.broker.resume_reading();
    setup.until(|broker| broker.producers(TOPIC).is_empty()).await;
    assert!(setup.broker.message_count(TOPIC) <= error.maybe_stored());
}

#[tokio::test]
async fn a_chunked_message_takes_one_permit_however_many_chunks_it_has() {
    let setup = Setup::with_broker(|broker| broker.max_message_size(10_000)).await;
    let producer = setup.producer().max_pending_messages(10).pulsar(|o| o.chunking(true)).create().await.unwrap();
    let sizes = [105_000, 55_000, 55_001, 55_002, 55_003, 55_004];
    let sends = sizes.map(|size| producer.send(vec![7; size]));
    soon(futures_util::future::try_join_all(sends)).await.unwrap();

    assert!(setup.broker.entries(TOPIC).len() >= 11 + 5 * 6);
    assert_eq!(setup.broker.messages(TOPIC).iter().map(|message| message.payload.len()).collect::<Vec<_>>(), sizes);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outcome_callback_may_block_on_sends_flushes_and_the_close() {
    let setup = Setup::start().await;
    let shared = Arc::new(OnceLock::<Producer>::new());
    let (done, mut closed) = tokio::sync::mpsc::unbounded_channel();
    let (runtime, slot) = (tokio::runtime::Handle::current(), shared.clone());
    let builder = setup.producer().max_pending_messages(1).on_outcome(move |report| {
        assert_eq!(std::thread::current().name(), Some("pulsix-callback"));
        let (producer, next) = (slot.wait(), report.tag() + 1);
        runtime.block_on(async {
            if next < 20 {
                producer.send(Message::new(next.to_string()).tag(next)).await.unwrap();
                producer.flush().await.unwrap();
            } else {
                done.send(producer.close().await).unwrap();
            }
        });
    });
    let producer = builder.create().await.unwrap();
    shared.set(producer.clone()).unwrap();

    producer.enqueue("0").await.unwrap();
    soon(closed.recv()).await.unwrap().unwrap();
    assert_eq!(setup.stored(), numbers(0..20));
}

#[tokio::test]
async fn a_callback_that_panics_loses_no_other_report() {
    let setup = Setup::start().await;
    let (report, reports) = std::sync::mpsc::channel();
    let builder = setup.patient().on_outcome(move |outcome| {
        assert_ne!(outcome.tag(), 1, "this panic is the test");
        report.send((outcome.tag(), outcome.outcome())).unwrap();
    });
    let producer = builder.create().await.unwrap();
    for tag in 0..3 {
        producer.enqueue(Message::new("x").tag(tag)).await.unwrap();
    }
    soon(producer.flush()).await.unwrap();
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), [(0, Outcome::Stored), (2, Outcome::Stored)]);
}

#[tokio::test]
async fn a_stuck_partition_leaves_memory_for_the_others() {
    let setup = Setup::with(|broker| broker.partitions(2), |client| client.send_memory_limit(1 << 20)).await;
    let builder = setup.producer().router(|message, _| u32::from(message.key().is_some()));
    let producer = builder.create().await.unwrap();
    setup.broker.withhold_receipts_of("orders-partition-0");
    assert!(!fill(&producer, &[0; 10_000]).is_empty());

    for _ in 0..300 {
        soon(producer.send(Message::new(vec![0; 10_000]).key("k"))).await.unwrap();
    }
    assert_eq!(producer.pressure().partition(), Some(0));
}
