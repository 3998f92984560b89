//! Acks, credit and dead letters, checked against the broker's backlog.

use std::collections::HashSet;

use pulsix::SubscriptionType::{Exclusive, Shared};
use pulsix::consumer::ConsumerBuilder;
use pulsix::{DeadLetters, ErrorKind, Message, Position};

use super::{NEVER, Rig, ms, range};
use crate::support::consuming::*;
use crate::support::{Direction, eventually, soon};

impl Rig {
    fn consumer(&self) -> ConsumerBuilder {
        self.client.consumer(&self.topic, "s").start_at(Position::Earliest)
    }

    async fn store_batches(&self, batches: u32, size: u32) {
        let builder = self.direct.producer(&self.topic).send_when_idle(false).batch_delay(NEVER);
        let builder = builder.max_pending_messages(size as usize).batch_max_messages(size as usize);
        let producer = builder.create().await.unwrap();
        for number in 0..batches * size {
            drop(producer.enqueue(number.to_string()).await.unwrap());
        }
        producer.close().await.unwrap();
    }

    async fn all_acked(&self) {
        self.until_stat("/subscriptions/s/msgBacklog", 0).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn acks_from_many_tasks_all_return_through_a_reset_and_delivery_resumes() {
    let rig = Rig::start().await;
    rig.store_batches(50, 100).await;
    let consumer = rig.consumer().subscription_type(Shared).ack_group_time(ms(1)).subscribe().await.unwrap();
    eventually("some are queued", async || consumer.stats().queued() > 0).await;
    rig.proxy.stall_only(Direction::ToServer);
    let seen = Seen::default();
    for _ in 0..16 {
        let (consumer, record) = (consumer.clone(), seen.recorder());
        tokio::spawn(async move {
            while let Ok(delivery) = consumer.recv().await {
                record(number(&delivery));
                delivery.ack().await.unwrap();
            }
        });
    }
    seen.at_least(1).await;
    rig.proxy.cut();
    rig.proxy.resume();
    rig.all_acked().await;
    assert!(seen.all().into_iter().collect::<HashSet<_>>().len() == 5000 && consumer.stats().reconnects() > 0);
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn the_rest_of_a_partly_acked_batch_comes_again_and_finishes_it() {
    for (kind, is_cumulative) in [(Exclusive, false), (Exclusive, true), (Shared, false)] {
        for is_restarted in [false, true] {
            let rig = Rig::start().await;
            rig.store_batches(1, 70).await;
            let subscribe = async || rig.consumer().subscription_type(kind).subscribe().await.unwrap();
            let mut consumer = subscribe().await;
            let batch = receive(&consumer, 70).await;
            let (acked, left) =
                if is_cumulative { (batch[3].ack_cumulative().await, 4..70) } else { (batch[0].ack().await, 1..70) };
            acked.and(consumer.flush_acks().await).unwrap();
            if is_restarted {
                consumer.close().await.unwrap();
                consumer = subscribe().await;
            } else {
                rig.proxy.cut();
            }
            assert_eq!(consume(&consumer, left.len()).await, range(left), "{kind:?}");
            rig.all_acked().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn everything_unacked_comes_again_once_and_a_reader_goes_on_from_where_it_was() {
    let rig = Rig::start().await;
    rig.store_batches(10, 1).await;
    let consumer = rig.consumer().subscribe().await.unwrap();
    let reader = rig.client.reader(&rig.topic).start_at(Position::Earliest).queue_size(2).create().await.unwrap();
    receive(&consumer, 4).await;
    eventually("the rest is queued", async || consumer.stats().queued() == 6).await;
    for expected in 0..10 {
        assert_eq!(number(&soon(reader.recv()).await.unwrap()), expected);
        if expected == 3 {
            rig.proxy.cut();
        }
    }
    eventually("all are queued again", async || consumer.stats().queued() == 10).await;
    assert_eq!(numbers(&receive(&consumer, 10).await), range(0..10));
    consumer.close().await.unwrap();
    rig.until_stat("/subscriptions/s/msgBacklog", 10).await;
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_close_gets_its_acks_through_a_cut_or_says_that_it_did_not() {
    for is_refused in [false, true] {
        let rig = Rig::start().await;
        rig.store_batches(10, 100).await;
        let builder = rig.consumer().ack_group_time(NEVER).close_timeout(if is_refused { ms(300) } else { NEVER });
        let consumer = builder.subscribe().await.unwrap();
        consume(&consumer, 1000).await;
        rig.proxy.refuse(is_refused);
        rig.proxy.cut();
        let closed = soon(consumer.close()).await.map_err(|error| error.kind());
        assert_eq!(closed, if is_refused { Err(ErrorKind::Timeout) } else { Ok(()) });
        rig.until_stat("/subscriptions/s/msgBacklog", if is_refused { 10 } else { 0 }).await;
    }
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn batches_beyond_the_credit_keep_coming_beside_a_consumer_that_is_not_read() {
    let rig = Rig::start().await;
    rig.store_batches(4, 1024).await;
    let builder = |name: String| rig.client.consumer(&rig.topic, name).start_at(Position::Earliest);
    let stuck = builder("stuck".into()).subscribe().await.unwrap();
    eventually("its queue is full", async || stuck.stats().queued() >= 1000).await;
    for kind in [Exclusive, Shared] {
        for queue_size in [1, 2, 1000] {
            let consumer = builder(format!("{kind:?}{queue_size}")).subscription_type(kind).queue_size(queue_size);
            let consumer = consumer.subscribe().await.unwrap();
            assert!(sorted(consume(&consumer, 4096).await) == range(0..4096), "{kind:?} {queue_size}");
            soon(consumer.close()).await.unwrap();
        }
    }
    soon(stuck.close()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn thousands_of_dead_letters_all_arrive_through_a_reset() {
    let rig = Rig::start().await;
    rig.store_batches(30, 100).await;
    let builder = rig.consumer().subscription_type(Shared).dead_letters(DeadLetters::after(0));
    let consumer = builder.subscribe().await.unwrap();
    let _running = consumer.handle(4, |_| async { Err("poison".into()) });
    eventually("they begin to fail", async || consumer.stats().nacked() > 0).await;
    rig.proxy.cut();
    rig.all_acked().await;
    let letters = Rig { topic: format!("{}-s-DLQ", rig.topic), ..rig };
    assert_eq!(letters.stored().await.into_iter().collect::<HashSet<_>>().len(), 3000);
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn damaged_batches_are_reported_and_skipped_and_cost_no_credit() {
    let (rig, errors) = (Rig::start().await, Seen::default());
    let builder = rig.consumer().queue_size(10).idle_heartbeat(ms(200)).on_error(errors.recorder());
    let consumer = builder.subscribe().await.unwrap();
    rig.proxy.intercept(|_, bytes| {
        while let Some(start) = bytes.windows(6).position(|window| window == b"doomed") {
            bytes[start] ^= 1;
        }
    });
    for _ in 0..5 {
        store(&rig.direct, &rig.topic, (0..10).map(|_| Message::new("doomed"))).await;
    }
    store_numbers(&rig.direct, &rig.topic, 7..8).await;
    assert_eq!(consume(&consumer, 1).await, [7]);
    rig.all_acked().await;
    let count = |kind| errors.all().iter().filter(|error| error.kind() == kind).count();
    eventually("each is reported", async || count(ErrorKind::Protocol) == 5).await;
    assert_eq!((count(ErrorKind::SequenceMismatch), consumer.stats().reconnects()), (0, 0));
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_stalled_broker_is_reported_once_an_interval_and_delivery_recovers() {
    let (rig, errors, started) = (Rig::start().await, Seen::default(), std::time::Instant::now());
    let consumer = rig.consumer().idle_heartbeat(ms(100)).on_error(errors.recorder()).subscribe().await.unwrap();
    rig.proxy.stall();
    store_numbers(&rig.direct, &rig.topic, 0..3).await;
    let reported = errors.at_least(3).await;
    assert!(reported.iter().all(|error| error.kind() == ErrorKind::MissedHeartbeat), "{reported:?}");
    assert!(started.elapsed() >= ms(100) * reported.len() as u32);
    rig.proxy.resume();
    assert_eq!(consume(&consumer, 3).await, [0, 1, 2]);
}
