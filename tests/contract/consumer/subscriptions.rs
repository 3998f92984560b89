//! How consumers divide a subscription, and which topics it covers.

use std::collections::HashSet;

use pulsix::SubscriptionType::{Failover, KeyShared, Shared};
use pulsix::producer::Batching;
use pulsix::{ErrorKind, Message, Position, Topics};

use super::{filled, from_start, ms, range};
use crate::Server;
use crate::support::consuming::*;
use crate::support::{eventually, soon};

contract_tests! {
    everywhere: [
        a_second_exclusive_consumer_is_refused_until_the_first_has_closed,
        a_standby_takes_over_what_the_active_consumer_left,
        shared_consumers_get_each_message_once_between_them,
        new_partitions_are_read_from_their_start,
        a_list_or_a_pattern_covers_several_topics,
        settings_that_make_no_sense_are_refused,
    ],
    pulsar: [key_shared_keeps_each_key_with_one_consumer, what_pulsar_cannot_do_is_refused],
    jetstream: [what_jetstream_cannot_do_is_refused],
}

async fn a_second_exclusive_consumer_is_refused_until_the_first_has_closed(server: Server) {
    let (client, topic) = filled(&server, 1).await;
    let first = from_start(&client, &topic).subscribe().await.unwrap();
    let rival = server.client().await;
    assert_eq!(from_start(&rival, &topic).subscribe().await.unwrap_err().kind(), ErrorKind::Busy);
    first.close().await.unwrap();
    assert_eq!(consume(&from_start(&rival, &topic).subscribe().await.unwrap(), 1).await, [0]);
}

async fn a_standby_takes_over_what_the_active_consumer_left(server: Server) {
    let (client, topic) = filled(&server, 6).await;
    let builder = from_start(&client, &topic).subscription_type(Failover);
    let active = builder.clone().name("a").subscribe().await.unwrap();
    eventually("it is active", async || active.is_active()).await;
    let changes = Seen::default();
    let standby = builder.name("b").on_active_change(changes.recorder()).subscribe().await.unwrap();
    assert_eq!(consume(&active, 2).await, [0, 1]);
    assert!(!standby.is_active());
    active.close().await.unwrap();
    assert_eq!(changes.find(|change| change.is_active).await.topic, topic);
    assert_eq!(consume(&standby, 4).await, range(2..6));
}

async fn shared_consumers_get_each_message_once_between_them(server: Server) {
    let (client, topic) = filled(&server, 0).await;
    let builder = from_start(&client, &topic).subscription_type(Shared).queue_size(5);
    let (one, other) = (builder.clone().subscribe().await.unwrap(), builder.subscribe().await.unwrap());
    let producer = client.producer(&topic).batching(Batching::Off).create().await.unwrap();
    for number in 0..60 {
        drop(producer.enqueue(number.to_string()).await.unwrap());
    }
    // Neither can hold more than its queue, so each must get a good part.
    let mut received = [consume(&one, 20).await, consume(&other, 20).await].concat();
    while received.len() < 60 {
        let either = async {
            tokio::select! { next = one.recv() => next, next = other.recv() => next }
        };
        received.push(number(&soon(either).await.unwrap()));
    }
    assert_eq!(sorted(received), range(0..60));
}

async fn new_partitions_are_read_from_their_start(server: Server) {
    let (client, topic) = (server.client().await, server.partitioned_topic(2).await);
    let consumer = client.consumer(&topic, "s").refresh_interval(ms(200)).subscribe().await.unwrap();
    server.grow_partitions(&topic, 4).await;
    store_keyed_numbers(&client, &topic, 0..40).await;
    let deliveries = receive(&consumer, 40).await;
    assert_eq!(sorted(numbers(&deliveries)), range(0..40));
    assert_eq!(deliveries.iter().map(|delivery| delivery.partition()).collect::<HashSet<_>>().len(), 4);
}

async fn a_list_or_a_pattern_covers_several_topics(server: Server) {
    let (client, plain) = filled(&server, 2).await;
    let parted = server.partitioned_topic(2).await;
    let listed =
        client.consumer([&plain, &parted, &plain], "list").start_at(Position::Earliest).subscribe().await.unwrap();
    store_keyed_numbers(&client, &parted, 2..6).await;
    let matched = client.consumer(Topics::pattern(format!("{plain}|{parted}")), "pattern").start_at(Position::Earliest);
    for consumer in [listed, matched.subscribe().await.unwrap()] {
        let deliveries = receive(&consumer, 6).await;
        assert_eq!((sorted(numbers(&deliveries)), consumer.stats().partitions()), (range(0..6), 3));
        assert!(deliveries.iter().all(|d| d.topic() == if number(d) < 2 { &plain } else { &parted }));

        let second = deliveries.iter().find(|delivery| number(delivery) == 1).unwrap();
        assert_eq!(consumer.seek(second.id()).await.unwrap_err().kind(), ErrorKind::Invalid);
        consumer.seek_topic(&plain, second.id()).await.unwrap();
        assert_eq!(consume(&consumer, 1).await, [1]);
    }
}

async fn settings_that_make_no_sense_are_refused(server: Server) {
    let (client, topic) = (server.client().await, server.topic().await);
    for builder in [
        client.consumer(&topic, ""),
        client.consumer(Vec::<String>::new(), "s"),
        client.consumer(Topics::pattern("("), "s"),
        from_start(&client, &topic).queue_size(0),
        from_start(&client, &topic).queue_size(usize::MAX),
        from_start(&client, &topic).idle_heartbeat(ms(1)),
        from_start(&client, &topic).nack_backoff(ms(2), ms(1)),
        from_start(&client, &topic).start_at("v1:3:0:0:-".parse::<pulsix::MessageId>().unwrap()),
    ] {
        assert_eq!(builder.clone().subscribe().await.unwrap_err().kind(), ErrorKind::Invalid, "{builder:?}");
    }
    let running = from_start(&client, &topic).subscribe().await.unwrap().handle(0, |_| async { Ok(()) });
    assert_eq!(running.finished().await.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn key_shared_keeps_each_key_with_one_consumer(server: Server) {
    let (client, topic) = filled(&server, 0).await;
    let builder = from_start(&client, &topic).subscription_type(KeyShared);
    let (one, other) = (builder.clone().subscribe().await.unwrap(), builder.subscribe().await.unwrap());
    let producer = client.producer(&topic).batching(Batching::ByKey).create().await.unwrap();
    for number in 0..200 {
        drop(producer.enqueue(Message::new(number.to_string()).key(format!("key-{}", number % 50))).await.unwrap());
    }
    let mut keys = [HashSet::new(), HashSet::new()];
    for _ in 0..200 {
        let either = async {
            tokio::select! { next = one.recv() => (0, next), next = other.recv() => (1, next) }
        };
        let (who, delivery) = soon(either).await;
        let delivery = delivery.unwrap();
        keys[who].insert(number(&delivery) % 50);
        delivery.ack().await.unwrap();
    }
    assert!(keys[0].is_disjoint(&keys[1]) && keys.iter().all(|keys| !keys.is_empty()), "{keys:?}");
}

async fn what_pulsar_cannot_do_is_refused(server: Server) {
    let (client, topic) = (server.client().await, server.topic().await);
    for builder in [
        from_start(&client, &topic).flow_control(false),
        from_start(&client, &topic).jetstream(|o| o.max_ack_pending(5)),
        from_start(&client, &topic).pulsar(|o| o.retry_topic(true)),
    ] {
        assert_eq!(builder.subscribe().await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

async fn what_jetstream_cannot_do_is_refused(server: Server) {
    let (client, topic) = (server.client().await, server.topic().await);
    for builder in [
        from_start(&client, &topic).subscription_type(KeyShared),
        from_start(&client, &topic).pulsar(|o| o.read_compacted(true)),
    ] {
        assert_eq!(builder.subscribe().await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
