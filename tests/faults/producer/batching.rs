//! Every batch leaves without a further call.

use pulsix::Message;

use super::*;

fn batch_sizes(setup: &Setup) -> Vec<u32> {
    setup.broker.entries(TOPIC).iter().map(|entry| entry.messages).collect()
}

#[tokio::test]
async fn the_timer_sends_a_batch_that_is_not_full() {
    let setup = Setup::start().await;
    let producer = setup.patient().batch_delay(ms(20)).create().await.unwrap();
    for round in 0..5 {
        assert_all(Outcome::Stored, enqueue(&producer, round * 500..(round + 1) * 500).await).await;
    }
    assert!(batch_sizes(&setup).len() < 250);
}

#[tokio::test]
async fn a_batch_is_sealed_by_its_count_its_bytes_or_the_last_permit() {
    for limit in 0..3 {
        let setup = Setup::start().await;
        let builder = match limit {
            0 => setup.patient().batch_max_messages(4),
            1 => setup.patient().batch_max_bytes(4500),
            _ => setup.patient().max_pending_messages(4),
        };
        let producer = builder.create().await.unwrap();
        for _ in 0..9 {
            soon(producer.enqueue(vec![0; 1000])).await.unwrap();
        }
        setup.until_stored(8).await;
        assert_eq!(batch_sizes(&setup), [4, 4], "limit {limit}");
    }
}

#[tokio::test]
async fn a_large_or_delayed_message_goes_alone_and_keeps_its_place() {
    let setup = Setup::start().await;
    let producer = setup.patient().batch_max_bytes(100).create().await.unwrap();
    enqueue(&producer, 0..2).await;
    producer.enqueue(format!("{:0>200}", 2)).await.unwrap();
    enqueue(&producer, 3..4).await;
    soon(producer.send(Message::new("4").deliver_after(NEVER))).await.unwrap();

    assert_eq!(setup.stored(), numbers(0..5));
    let is_batch: Vec<_> = setup.broker.entries(TOPIC).iter().map(|entry| entry.is_batch).collect();
    assert_eq!(is_batch, [true, false, true, false]);
}

#[tokio::test]
async fn an_idle_producer_does_not_wait_for_the_delay() {
    let setup = Setup::start().await;
    let producer = setup.producer().batch_delay(NEVER).create().await.unwrap();
    for round in 0..20 {
        assert_all(Outcome::Stored, enqueue(&producer, 0..1 + round % 3).await).await;
    }
}

#[tokio::test]
async fn a_delay_beyond_the_send_timeout_still_stores() {
    let setup = Setup::start().await;
    let producer = setup.patient().send_timeout(Duration::from_secs(4)).create().await.unwrap();
    soon(producer.send("0")).await.unwrap();
}

#[tokio::test]
async fn a_send_from_while_disconnected_leaves_after_the_reconnect() {
    let setup = Setup::start().await;
    let producer = setup.producer().create().await.unwrap();
    setup.disconnect(&producer).await;
    let receipts = enqueue(&producer, 0..1).await;
    setup.broker.accept_connections();
    assert_all(Outcome::Stored, receipts).await;
}

#[tokio::test]
async fn all_fields_arrive_batched_or_not() {
    for batching in [Batching::Mixed, Batching::ByKey, Batching::Off] {
        let setup = Setup::start().await;
        let producer = setup.producer().batching(batching).create().await.unwrap();
        let message = Message::new("v").key("k").ordering_key("o").property("a", "old").properties([("a", "b")]);
        producer.enqueue(message.event_time(std::time::UNIX_EPOCH + ms(77))).await.unwrap();
        producer.enqueue(Message::tombstone("gone")).await.unwrap();
        soon(producer.send("")).await.unwrap();

        let [full, tombstone, empty] = &setup.broker.messages(TOPIC)[..] else { panic!("{batching:?}") };
        assert_eq!((full.key.as_deref(), full.ordering_key.as_deref()), (Some("k"), Some(&b"o"[..])));
        assert_eq!((full.properties["a"].as_str(), full.event_time), ("b", Some(77)));
        assert!(tombstone.is_tombstone && !empty.is_tombstone && empty.key.is_none());
    }
}
