//! Sending: what a producer reports, on every backend.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use pulsix::pulsar::AccessMode;
use pulsix::{Batching, ErrorKind, Message, Outcome};

use crate::Server;
use crate::support::{eventually, soon};

contract_tests! {
    everywhere: [
        a_close_right_after_sending_stores_everything,
        a_flush_settles_every_receipt,
        on_outcome_hears_of_each_send_once,
        keys_land_where_javas_hash_puts_them,
        keys_spread_over_new_partitions,
        an_oversize_message_fails_alone_and_at_once,
    ],
    pulsar: [
        ids_rise_in_the_order_of_acceptance,
        a_name_is_taken_until_its_producer_closes,
        an_exclusive_producer_keeps_others_out,
        a_waiting_producer_gets_its_turn,
        a_fenced_producer_says_so,
        a_non_persistent_topic_confirms_without_ids,
    ],
}

async fn a_close_right_after_sending_stores_everything(server: Server) {
    let producer = server.client().await.producer(server.partitioned_topic(3).await);
    let producer = producer.close_timeout(Duration::MAX).send_timeout(Duration::MAX).create().await.unwrap();
    let mut receipts = Vec::new();
    for n in 0..10_000 {
        receipts.push(producer.enqueue(n.to_string()).await.unwrap());
    }
    producer.close().await.unwrap();
    assert!(receipts.iter().all(|receipt| receipt.try_result().is_some_and(|result| result.is_ok())));
    assert_eq!((producer.stats().accepted(), producer.stats().stored()), (10_000, 10_000));
}

async fn a_flush_settles_every_receipt(server: Server) {
    let client = server.client().await;
    for batching in [Batching::Mixed, Batching::ByKey, Batching::Off] {
        let builder = client.producer(server.topic().await).batching(batching).max_pending_messages(64);
        let producer = builder.batch_delay(Duration::MAX).send_when_idle(false).create().await.unwrap();
        let mut receipts = Vec::new();
        for n in 0..300 {
            receipts.push(producer.enqueue(Message::new("x").key((n % 7).to_string())).await.unwrap());
        }
        producer.flush().await.unwrap();
        try_join_all(receipts.into_iter().map(|receipt| async move { receipt.try_result().unwrap() })).await.unwrap();
        assert_eq!(producer.pressure().permits_in_use(), 0);
    }
}

async fn on_outcome_hears_of_each_send_once(server: Server) {
    let (report, reports) = mpsc::channel();
    let builder = server.client().await.producer(server.partitioned_topic(2).await);
    let builder = builder.on_outcome(move |sent| report.send((sent.tag(), sent.outcome())).unwrap());
    let producer = builder.create().await.unwrap();
    for tag in 0..500 {
        producer.enqueue(Message::new("x").tag(tag)).await.unwrap();
    }
    producer.flush().await.unwrap();
    let mut reports: Vec<_> = reports.try_iter().collect();
    reports.sort_by_key(|(tag, _)| *tag);
    assert_eq!(reports, (0..500).map(|tag| (tag, Outcome::Stored)).collect::<Vec<_>>());
}

async fn keys_land_where_javas_hash_puts_them(server: Server) {
    let producer = server.client().await.producer(server.partitioned_topic(3).await).create().await.unwrap();
    for (key, hash) in [("hello", 99162322), ("order-1", 940372338), ("é", 233), ("\u{1F600}", 1772899)] {
        assert_eq!(producer.send(Message::new("x").key(key)).await.unwrap().partition(), Some(hash % 3), "{key}");
    }
}

async fn keys_spread_over_new_partitions(server: Server) {
    let topic = server.partitioned_topic(2).await;
    let builder = server.client().await.producer(&topic).refresh_interval(Duration::from_millis(100));
    let producer = builder.create().await.unwrap();
    server.grow_partitions(&topic, 4).await;
    eventually("the producer follows", async || producer.partitions() == Some(4)).await;
    let stored = try_join_all((0..20).map(|n| producer.send(Message::new("x").key(n.to_string())))).await.unwrap();
    assert_eq!(stored.iter().filter_map(|stored| stored.partition()).collect::<BTreeSet<_>>(), [0, 1, 2, 3].into());
}

async fn an_oversize_message_fails_alone_and_at_once(server: Server) {
    let producer = server.client().await.producer(server.topic().await).create().await.unwrap();
    let before = producer.enqueue("before").await.unwrap();
    let error = producer.enqueue(vec![0; 6 << 20]).now_or_never().unwrap().unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::TooLarge, Outcome::NotStored));
    producer.send("after").await.unwrap();
    before.await.unwrap();
    assert_eq!(producer.stats().reconnects(), 0);
}

async fn ids_rise_in_the_order_of_acceptance(server: Server) {
    let producer = server.client().await.producer(server.topic().await).batch_max_messages(7).create().await.unwrap();
    let receipts: Vec<_> = (0..100).map(|_| producer.try_enqueue("x").unwrap()).collect();
    let ids: Vec<_> = try_join_all(receipts).await.unwrap().iter().map(|stored| stored.id().unwrap()).collect();
    assert!(ids.is_sorted_by(|earlier, later| earlier < later), "{ids:?}");
}

async fn a_name_is_taken_until_its_producer_closes(server: Server) {
    let builder = server.client().await.producer(server.topic().await).name("only");
    let first = builder.clone().create().await.unwrap();
    assert_eq!(builder.clone().create().await.unwrap_err().kind(), ErrorKind::Busy);
    first.close().await.unwrap();
    eventually("the name is free", async || builder.clone().create().await.is_ok()).await;
}

async fn an_exclusive_producer_keeps_others_out(server: Server) {
    let builder = server.client().await.producer(server.topic().await);
    let exclusive = builder.clone().pulsar(|o| o.access_mode(AccessMode::Exclusive));
    let holder = exclusive.clone().create().await.unwrap();
    assert_eq!(builder.create().await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(exclusive.create().await.unwrap_err().kind(), ErrorKind::Fenced);
    holder.send("x").await.unwrap();
}

async fn a_waiting_producer_gets_its_turn(server: Server) {
    const OPERATION_TIMEOUT: Duration = Duration::from_secs(5);
    let topic = server.topic().await;
    let holder = server.client().await.producer(&topic).pulsar(|o| o.access_mode(AccessMode::Exclusive));
    let holder = holder.create().await.unwrap();
    let client = pulsix::Client::builder(server.url()).operation_timeout(OPERATION_TIMEOUT).connect().await.unwrap();
    let mut next = Box::pin(client.producer(&topic).pulsar(|o| o.access_mode(AccessMode::WaitForExclusive)).create());
    assert!(tokio::time::timeout(OPERATION_TIMEOUT + Duration::from_secs(1), &mut next).await.is_err());

    holder.close().await.unwrap();
    soon(next).await.unwrap().send("x").await.unwrap();
}

async fn a_fenced_producer_says_so(server: Server) {
    let topic = server.topic().await;
    let fencing = async || {
        let builder = server.client().await.producer(&topic);
        builder.pulsar(|o| o.access_mode(AccessMode::ExclusiveWithFencing)).create().await.unwrap()
    };
    let (loser, winner) = (fencing().await, fencing().await);
    assert_eq!(loser.send("x").await.unwrap_err().kind(), ErrorKind::Fenced);
    let later = loser.send("x").await.unwrap_err();
    assert_eq!((later.kind(), later.outcome()), (ErrorKind::Fenced, Outcome::NotStored));
    winner.send("x").await.unwrap();
}

async fn a_non_persistent_topic_confirms_without_ids(server: Server) {
    let topic = format!("non-persistent://public/default/{}", crate::support::unique("contract"));
    let producer = server.client().await.producer(topic).create().await.unwrap();
    assert_eq!(producer.send("x").await.unwrap().id(), None);
}
