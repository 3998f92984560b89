//! Permits and memory: exact, bounded, and never leaked.

use std::borrow::Cow;

use pulsix::schema::{Schema, SchemaInfo};
use pulsix::{BoxError, Bytes, ErrorKind, Message};

use super::*;

#[tokio::test]
async fn the_full_capacity_is_back_after_many_timeouts() {
    let setup = Setup::start().await;
    let producer = setup.producer().max_pending_messages(20).send_timeout(ms(50)).create().await.unwrap();
    setup.broker.withhold_receipts();
    for _ in 0..10 {
        assert!(!outcomes(fill(&producer, b"x")).await.contains(&Outcome::Stored));
    }
    setup.broker.release_receipts();
    assert_holds_nothing(&producer).await;

    let message = Message::new("x");
    let permits = soon(futures_util::future::try_join_all((0..20).map(|_| producer.reserve(&message)))).await.unwrap();
    assert_eq!(producer.try_enqueue("x").unwrap_err().kind(), ErrorKind::Full);
    drop(permits);
    assert_holds_nothing(&producer).await;
}

#[tokio::test]
async fn oversize_messages_fail_alone_at_once_and_cost_no_room() {
    let setup = Setup::with_broker(|broker| broker.max_message_size(10_000)).await;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Bytes = std::iter::repeat_with(|| random.u8(..)).take(20_000).collect();
    setup.broker.withhold_receipts();
    for compression in [pulsix::pulsar::Compression::None, pulsix::pulsar::Compression::Lz4] {
        let builder = setup.unbatched().max_pending_messages(7).pulsar(|o| o.compression(compression));
        let producer = builder.create().await.unwrap();
        for _ in 0..100 {
            let error = soon(producer.enqueue(noise.clone())).await.unwrap_err();
            assert_eq!((error.kind(), error.outcome()), (ErrorKind::TooLarge, Outcome::NotStored));
            assert!(error.to_string().contains("chunking"), "{error}");
        }
        assert_eq!(fill(&producer, b"x").len(), 7);
    }
}

#[tokio::test]
async fn a_message_that_fits_once_compressed_is_sent() {
    let setup = Setup::with_broker(|broker| broker.max_message_size(10_000)).await;
    let producer =
        setup.producer().pulsar(|o| o.compression(pulsix::pulsar::Compression::Zstd)).create().await.unwrap();
    soon(producer.send(vec![0; 100_000])).await.unwrap();
    assert_eq!(setup.broker.messages(TOPIC)[0].payload.len(), 100_000);
}

#[tokio::test]
async fn a_message_beyond_the_memory_limit_fails_at_once() {
    let setup = Setup::with(|broker| broker, |client| client.send_memory_limit(100_000)).await;
    let producer = setup.producer().create().await.unwrap();
    let error = soon(producer.send(vec![0; 100_000])).await.unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.to_string().contains("send_memory_limit"), "{error}");
    soon(producer.send(vec![0; 95_000])).await.unwrap();
}

struct OnlyEven;

impl Schema<u64> for OnlyEven {
    fn info(&self) -> Option<SchemaInfo> {
        None
    }

    fn encode<'a>(&self, value: &'a u64) -> Result<Cow<'a, [u8]>, BoxError> {
        if value.is_multiple_of(2) { Ok(value.to_string().into_bytes().into()) } else { Err("odd".into()) }
    }

    fn decode(&self, payload: &Bytes, _: Option<&SchemaInfo>) -> Result<u64, BoxError> {
        Ok(str::from_utf8(payload)?.parse()?)
    }
}

#[tokio::test]
async fn values_that_do_not_encode_cost_no_room() {
    let setup = Setup::start().await;
    let producer = setup.producer().max_pending_messages(3).schema(OnlyEven).create().await.unwrap();
    for _ in 0..4 {
        assert_eq!(soon(producer.send(1)).await.unwrap_err().kind(), ErrorKind::Schema);
    }
    soon(producer.send(2)).await.unwrap();
    assert_eq!(setup.stored(), [2]);
}

#[tokio::test]
async fn tiny_messages_are_held_back_by_the_memory_limit() {
    const LIMIT: usize = 1 << 20;
    for batching in [Batching::Mixed, Batching::ByKey, Batching::Off] {
        let setup = Setup::with(|broker| broker, |client| client.send_memory_limit(LIMIT)).await;
        let producer = setup.producer().batching(batching).max_pending_messages(100_000_000).create().await.unwrap();
        setup.broker.withhold_receipts();
        let accepted = fill(&producer, b"x").len();
        assert!((100..LIMIT / 4).contains(&accepted), "{accepted} with {batching:?}");
        assert!(producer.pressure().bytes_in_use() <= LIMIT);

        setup.broker.release_receipts();
        soon(producer.send("waits for memory")).await.unwrap();
        assert_holds_nothing(&producer).await;
    }
}

#[tokio::test]
async fn builders_refuse_nonsense_by_name() {
    let setup = Setup::start().await;
    for (builder, name) in [
        (setup.producer().max_pending_messages(0), "max_pending_messages"),
        (setup.producer().max_pending_messages(usize::MAX), "max_pending_messages"),
        (setup.producer().batch_max_messages(0), "batch_max_messages"),
        (setup.producer().batch_max_bytes(1 << 30), "send_memory_limit"),
        (setup.producer().send_timeout(Duration::ZERO), "send_timeout"),
        (setup.producer().name(""), "name"),
        (setup.producer().jetstream(|o| o.ordered(false)), "jetstream"),
        (setup.client.producer("a/b"), "topic name"),
        (setup.client.producer("non-persistent://public/default/a").pulsar(|o| o.chunking(true)), "chunking"),
    ] {
        let error = builder.create().await.unwrap_err();
        assert!(error.to_string().contains(name) && !error.is_retryable(), "{error}");
    }
    let client = || Client::builder(setup.broker.url());
    for (builder, name) in [
        (client().send_memory_limit(0), "send_memory_limit"),
        (client().io_threads(0), "io_threads"),
        (client().keep_alive(Duration::ZERO), "keep_alive"),
    ] {
        assert!(builder.connect().await.unwrap_err().to_string().contains(name));
    }
}

#[tokio::test]
async fn the_longest_durations_mean_never() {
    let never = Duration::MAX;
    let setup =
        Setup::with(|broker| broker, |c| c.operation_timeout(never).keep_alive(never).reconnect_backoff(never, never))
            .await;
    let builder = setup.producer().send_timeout(never).close_timeout(never).batch_delay(never).refresh_interval(never);
    let producer = builder.create().await.unwrap();
    soon(producer.send(Message::new("0").deliver_after(never))).await.unwrap();
    enqueue(&producer, 1..5).await;
    soon(setup.client.close()).await.unwrap();
    assert_eq!(setup.stored(), numbers(0..5));
}
