//! A send's deadline holds wherever it waits.

use std::time::Instant;

use pulsix::ErrorKind;
use pulsix::testing::ErrorCode;

use super::*;

#[tokio::test]
async fn without_a_broker_sends_and_waits_for_room_time_out_and_name_the_cause() {
    let setup = Setup::start().await;
    let producer = setup.producer().max_pending_messages(2).send_timeout(SHORT).create().await.unwrap();
    setup.disconnect(&producer).await;

    let start = Instant::now();
    for result in soon(futures_util::future::join_all((0..10).map(|_| producer.send("x")))).await {
        let error = result.unwrap_err();
        assert_eq!((error.kind(), error.outcome()), (ErrorKind::Timeout, Outcome::NotStored));
        assert!(error.to_string().contains("send_timeout") && error.to_string().contains("connect"), "{error}");
    }
    assert!(start.elapsed() >= SHORT);
    assert_holds_nothing(&producer).await;
}

#[tokio::test]
async fn deadlines_keep_running_during_a_close() {
    let setup = Setup::with_broker(|broker| broker.receive_buffer(16 << 10)).await;
    let producer = setup.producer().send_timeout(SHORT).create().await.unwrap();
    setup.broker.stop_reading();
    let receipts = fill(&producer, &[0; 64 << 10]);

    let error = soon(producer.close()).await.unwrap_err();
    assert!(error.to_string().contains("send_timeout"), "{error}");
    assert_eq!(error.not_stored() + error.maybe_stored(), receipts.len() as u64);
}

#[tokio::test]
async fn expired_sends_free_their_memory_while_the_socket_is_still_blocked() {
    let setup = Setup::with_broker(|broker| broker.receive_buffer(16 << 10)).await;
    let producer = setup.producer().send_timeout(SHORT).create().await.unwrap();
    setup.broker.stop_reading();
    outcomes(fill(&producer, &[0; 64 << 10])).await;
    eventually("only what is being written is held", async || producer.pressure().bytes_in_use() < 1 << 20).await;
}

#[tokio::test]
async fn a_send_that_always_gets_an_error_fails_by_its_first_deadline() {
    let setup = Setup::with_broker(|broker| broker.deduplication(true)).await;
    let producer = setup.unbatched().send_timeout(Duration::from_secs(2)).create().await.unwrap();
    let poison = setup.broker.on(CommandKind::Send).payload("0").always().fail(ErrorCode::Persistence);

    let error = soon(producer.send("0")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains("PersistenceError"), "{error}");
    assert!(poison.hits() > 1);
    soon(producer.send("1")).await.unwrap();
    assert_eq!(setup.stored(), [1]);
}

#[tokio::test]
async fn held_receipts_time_out_without_harming_the_connection() {
    let setup = Setup::start().await;
    let producer = setup.producer().send_timeout(Duration::from_secs(2)).create().await.unwrap();
    let neighbour = setup.client.producer("other").create().await.unwrap();
    setup.broker.withhold_receipts_of(TOPIC);
    assert_all(Outcome::MaybeStored, enqueue(&producer, 0..5).await).await;
    soon(neighbour.send("fine")).await.unwrap();

    setup.broker.release_receipts();
    soon(producer.send("5")).await.unwrap();
    assert_eq!((producer.stats().reconnects(), neighbour.stats().reconnects()), (0, 0));
}
