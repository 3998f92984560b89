//! Outcomes and deadlines, checked against what the broker then holds.

use std::ops::Range;

use futures_util::future::join_all;
use pulsix::producer::ProducerBuilder;
use pulsix::{Batching, ErrorKind, Message, Outcome, Producer, Receipt};
use serde_json::json;

use super::{NEVER, Rig, ms, range};
use crate::support::consuming::sorted;
use crate::support::{Direction, eventually, eventually_some, soon};

impl Rig {
    fn producer(&self) -> ProducerBuilder {
        self.client.producer(&self.topic).send_timeout(NEVER).close_timeout(NEVER)
    }

    /// Cuts the connections, and waits until the producer has noticed. None is accepted after that.
    async fn disconnect(&self, producer: &Producer) {
        self.proxy.refuse(true);
        self.proxy.cut();
        eventually("the producer notices", async || producer.pressure().cause().is_some()).await;
    }
}

async fn enqueue(producer: &Producer, numbers: Range<u32>) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for number in numbers {
        let message = Message::new(number.to_string()).key((number % 3).to_string());
        receipts.push(soon(producer.enqueue(message)).await.unwrap());
    }
    receipts
}

async fn assert_all(expected: Outcome, receipts: Vec<Receipt>) {
    for result in soon(join_all(receipts)).await {
        assert_eq!(result.map_or_else(|error| error.outcome(), |_| Outcome::Stored), expected);
    }
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn without_receipts_a_full_producer_still_flushes_and_closes_by_its_deadline() {
    let rig = Rig::start().await;
    let builder = rig.producer().max_pending_messages(50).batching(Batching::Off).close_timeout(ms(300));
    let producer = builder.create().await.unwrap();
    rig.proxy.stall_only(Direction::ToClient);
    let receipts = enqueue(&producer, 0..50).await;
    assert!(producer.try_enqueue("50").is_err());
    eventually("the broker has them", async || rig.stored().await == range(0..50)).await;

    let (flushed, _) = soon(async { tokio::join!(biased; producer.flush(), producer.close()) }).await;
    assert_eq!(flushed.unwrap_err().maybe_stored(), 50);
    assert_all(Outcome::MaybeStored, receipts).await;
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn sends_whose_receipts_are_lost_go_out_again_and_are_stored_once() {
    for batching in [Batching::Off, Batching::Mixed, Batching::ByKey] {
        let rig = Rig::start().await;
        let producer = rig.producer().batching(batching).create().await.unwrap();
        rig.proxy.stall_only(Direction::ToClient);
        let mut receipts = enqueue(&producer, 0..10).await;
        eventually("the broker has them", async || rig.stored().await.len() == 10).await;
        rig.disconnect(&producer).await;
        receipts.extend(enqueue(&producer, 10..20).await);
        rig.proxy.resume();
        rig.proxy.refuse(false);

        assert_all(Outcome::Stored, receipts).await;
        let stored = rig.stored().await;
        assert!((0..3).all(|key| stored.iter().filter(|&&n| n % 3 == key).is_sorted()), "{batching:?}: {stored:?}");
        assert_eq!(sorted(stored), range(0..20), "{batching:?}");
    }
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn through_a_storm_of_resets_everything_is_stored_once_and_in_order() {
    let rig = Rig::start().await;
    let producer = rig.producer().max_pending_messages(500).batch_max_messages(50).create().await.unwrap();
    let mut receipts = Vec::new();
    for round in 0..10 {
        receipts.extend(enqueue(&producer, round * 2000..(round + 1) * 2000).await);
        rig.proxy.cut();
    }
    soon(producer.close()).await.unwrap();
    assert!(producer.stats().reconnects() >= 9, "{:?}", producer.stats());
    assert_all(Outcome::Stored, receipts).await;
    assert!(rig.stored().await == range(0..20_000));
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn sends_that_time_out_give_their_room_back_and_their_late_receipts_count_for_nothing() {
    let rig = Rig::start().await;
    let builder = rig.producer().max_pending_messages(20).batching(Batching::Off).send_timeout(ms(2000));
    let producer = builder.create().await.unwrap();
    rig.proxy.stall_only(Direction::ToClient);
    assert_all(Outcome::MaybeStored, enqueue(&producer, 0..20).await).await;
    let holds = || (producer.pressure().permits_in_use(), producer.pressure().bytes_in_use());
    eventually("all its room is back", async || holds() == (0, 0)).await;
    eventually("the broker has them", async || rig.stored().await == range(0..20)).await;

    rig.proxy.resume();
    let stored = eventually_some("a send is stored", async || producer.send("20").await.ok()).await;
    let reader = rig.direct.reader(&rig.topic).start_at(stored.id().unwrap()).create().await.unwrap();
    assert_eq!(soon(reader.recv()).await.unwrap().payload(), b"20");
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_close_waits_for_a_reconnect() {
    let rig = Rig::start().await;
    let producer = rig.producer().create().await.unwrap();
    rig.disconnect(&producer).await;
    let receipts = enqueue(&producer, 0..100).await;
    let (closed, ()) = tokio::join!(biased; soon(producer.close()), async { rig.proxy.refuse(false) });
    closed.unwrap();
    assert_all(Outcome::Stored, receipts).await;
    assert_eq!(rig.stored().await, range(0..100));
    rig.until_stat("/publishers", json!([])).await;
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_close_without_a_broker_ends_by_its_deadline_and_stores_nothing_later() {
    let rig = Rig::start().await;
    let producer = rig.producer().name("only").close_timeout(ms(300)).create().await.unwrap();
    rig.disconnect(&producer).await;
    let receipts = enqueue(&producer, 0..10).await;
    assert_eq!(soon(producer.close()).await.unwrap_err().not_stored(), 10);
    assert_all(Outcome::NotStored, receipts).await;
    assert_eq!(producer.send("late").await.unwrap_err().kind(), ErrorKind::Closed);

    rig.proxy.refuse(false);
    rig.until_stat("/publishers", json!([])).await;
    rig.producer().name("only").create().await.unwrap().send("10").await.unwrap();
    assert_eq!(rig.stored().await, [10]);
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_silent_connection_is_given_up_and_its_sends_are_resent() {
    let rig = Rig::with(|client| client.keep_alive(ms(500))).await;
    let producer = rig.producer().create().await.unwrap();
    rig.proxy.stall();
    let receipts = enqueue(&producer, 0..10).await;
    eventually("it is given up", async || producer.pressure().cause().is_some()).await;
    rig.proxy.resume();
    assert_all(Outcome::Stored, receipts).await;
    assert_eq!(rig.stored().await, range(0..10));
}
