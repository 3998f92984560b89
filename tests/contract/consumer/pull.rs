//! Fetching.

use std::time::Instant;

use futures_util::FutureExt;
use pulsix::{ErrorKind, Message};

use super::{filled, from_start, ms, range};
use crate::Server;
use crate::support::consuming::*;
use crate::support::{PATIENCE, eventually, eventually_some, soon};

contract_tests! {
    everywhere: [
        a_fetch_returns_as_soon_as_it_is_full_and_the_surplus_goes_to_the_next,
        a_fetch_returns_what_it_has_when_its_time_is_up,
        empty_fetches_time_out_and_do_not_pile_up,
        one_fetch_too_many_is_refused,
        a_cancelled_fetch_loses_nothing,
        a_fetch_that_does_not_wait_gives_what_is_there,
        a_byte_limit_is_kept_except_by_a_lone_message,
        concurrent_fetches_are_all_served_from_all_partitions,
        an_unused_pull_consumer_lets_others_have_its_surplus,
    ],
}

async fn a_fetch_returns_as_soon_as_it_is_full_and_the_surplus_goes_to_the_next(server: Server) {
    let (client, topic) = filled(&server, 300).await;
    let pull = from_start(&client, &topic).pull().subscribe().await.unwrap();
    let mut fetched = Vec::new();
    for size in [1, 1, 198, 100] {
        let deliveries = soon(pull.fetch(size, PATIENCE * 2)).await.unwrap();
        assert_eq!(deliveries.len(), size);
        fetched.extend(deliveries);
    }
    assert_eq!(numbers(&fetched), range(0..300));
    assert_eq!(pull.fetch(0, ms(1)).await.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn a_fetch_returns_what_it_has_when_its_time_is_up(server: Server) {
    let (client, topic) = filled(&server, 3).await;
    let pull = from_start(&client, &topic).pull().subscribe().await.unwrap();
    let started = Instant::now();
    assert_eq!(numbers(&soon(pull.fetch(10, ms(4000))).await.unwrap()), [0, 1, 2]);
    assert!(started.elapsed() >= ms(4000));
}

async fn empty_fetches_time_out_and_do_not_pile_up(server: Server) {
    let (client, topic) = filled(&server, 0).await;
    let pull = from_start(&client, &topic).pull().max_waiting(2).subscribe().await.unwrap();
    for _ in 0..30 {
        let started = Instant::now();
        assert_eq!(pull.fetch(1, ms(30)).await.unwrap_err().kind(), ErrorKind::Timeout);
        assert!(started.elapsed() >= ms(30));
    }
    store_numbers(&client, &topic, 0..1).await;
    assert_eq!(numbers(&pull.fetch(1, PATIENCE).await.unwrap()), [0]);
}

async fn one_fetch_too_many_is_refused(server: Server) {
    let (client, topic) = filled(&server, 0).await;
    let pull = from_start(&client, &topic).pull().max_waiting(1).subscribe().await.unwrap();
    let (waiting, ()) = tokio::join!(biased; pull.fetch(1, PATIENCE), async {
        assert_eq!(pull.fetch(1, PATIENCE).await.unwrap_err().kind(), ErrorKind::Full);
        store_numbers(&client, &topic, 0..1).await;
    });
    assert_eq!(numbers(&waiting.unwrap()), [0]);
}

async fn a_cancelled_fetch_loses_nothing(server: Server) {
    let (client, topic) = filled(&server, 3).await;
    let pull = from_start(&client, &topic).pull().subscribe().await.unwrap();
    tokio::select! {
        fetched = pull.fetch(10, PATIENCE * 2) => panic!("{fetched:?}"),
        () = eventually("they are queued", async || pull.stats().queued() == 3) => {}
    }
    assert!(pull.fetch(10, PATIENCE).now_or_never().is_none());
    assert_eq!(sorted(numbers(&pull.fetch(3, PATIENCE).await.unwrap())), [0, 1, 2]);
}

async fn a_fetch_that_does_not_wait_gives_what_is_there(server: Server) {
    let (client, topic) = filled(&server, 0).await;
    let pull = from_start(&client, &topic).pull().subscribe().await.unwrap();
    assert_eq!(soon(pull.fetch_now(10)).await.unwrap_err().kind(), ErrorKind::Timeout);
    store_numbers(&client, &topic, 0..3).await;
    let mut fetched = Vec::new();
    while fetched.len() < 3 {
        fetched.extend(eventually_some("a message", async || pull.fetch_now(10).await.ok()).await);
    }
    assert_eq!(numbers(&fetched), [0, 1, 2]);
}

async fn a_byte_limit_is_kept_except_by_a_lone_message(server: Server) {
    let (client, topic) = filled(&server, 0).await;
    store(&client, &topic, [400, 400, 400, 5000].map(|size| Message::new(vec![0; size]))).await;
    let pull = from_start(&client, &topic).pull().subscribe().await.unwrap();
    for expected in [&[400, 400][..], &[400], &[5000]] {
        let fetched = soon(pull.fetch_bytes(10, 1000, PATIENCE * 2)).await.unwrap();
        assert_eq!(fetched.iter().map(|delivery| delivery.payload().len()).collect::<Vec<_>>(), expected);
    }
}

async fn concurrent_fetches_are_all_served_from_all_partitions(server: Server) {
    let (client, topic) = (server.client().await, server.partitioned_topic(3).await);
    let pull = from_start(&client, &topic).pull().subscribe().await.unwrap();
    let fetches = futures_util::future::try_join_all((0..6).map(|_| pull.fetch(2, PATIENCE)));
    let (fetched, ()) = tokio::join!(fetches, async {
        let producer = client.producer(&topic).create().await.unwrap();
        for number in 0..12 {
            producer.send(Message::new(number.to_string()).key(number.to_string())).await.unwrap();
        }
    });
    assert_eq!(sorted(numbers(&fetched.unwrap().concat())), range(0..12));
}

async fn an_unused_pull_consumer_lets_others_have_its_surplus(server: Server) {
    for is_first_acked in [true, false] {
        let (client, topic) = filled(&server, 1).await;
        let builder = from_start(&client, &topic).ack_timeout(PATIENCE * 5).pull();
        let idle = builder.clone().subscribe().await.unwrap();
        let first = idle.fetch(1, PATIENCE).await.unwrap().remove(0);
        if is_first_acked {
            first.ack().await.unwrap();
        }
        tokio::select! {
            fetched = idle.fetch(4, PATIENCE * 2) => panic!("{fetched:?}"),
            () = async {
                store_numbers(&client, &topic, 1..4).await;
                eventually("they are queued", async || idle.stats().queued() == 3).await;
            } => {}
        }
        let other = builder.subscribe().await.unwrap();
        assert_eq!(sorted(numbers(&other.fetch(3, PATIENCE).await.unwrap())), [1, 2, 3]);
        store_numbers(&client, &topic, 4..5).await;
        assert_eq!(numbers(&idle.fetch(1, PATIENCE).await.unwrap()), [4]);
    }
}
