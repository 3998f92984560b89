//! Clusters, anchors, and join and leave subscriptions.

use std::sync::Barrier;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use pulsix::cluster::{Cluster, ClusterBuilder, Host, Source, Subscription};
use pulsix::{Client, ErrorKind};

use crate::Server;
use crate::support::{eventually, soon, unique};

contract_tests! {
    everywhere: [
        joins_start_with_those_present_and_leaves_with_nobody,
        hosts_carry_a_fresh_path_and_their_labels,
        every_way_of_closing_says_goodbye,
        subscription_outlives_its_handles,
        only_one_of_racing_makers_gets_the_anchor,
        scrub_wakes_waiters_and_spares_a_successor,
        cancelled_consume_loses_nothing,
        overflow_closes_the_subscription_and_says_so,
        closing_ends_subscriptions_after_their_pending_events,
        no_join_falls_between_the_replay_and_what_follows,
        bad_settings_are_refused,
    ],
    pulsar: [hosts_meet_on_a_persistent_partitioned_topic],
}

/// Longer than any test runs, so that every join and leave here is announced, and none waited out.
const LEASE: Duration = Duration::from_secs(3600);

struct Group {
    client: Client,
    name: String,
}

impl Group {
    async fn on(server: &Server) -> Self {
        Self { client: server.client().await, name: unique("group") }
    }

    fn builder(&self) -> ClusterBuilder {
        self.client.cluster(&self.name).lease(LEASE)
    }

    async fn member(&self) -> Cluster {
        self.builder().join().await.unwrap()
    }

    async fn observer(&self) -> Cluster {
        self.builder().observe().await.unwrap()
    }
}

fn host(member: &Cluster) -> Host {
    member.this_host().unwrap().clone()
}

fn stat(subscription: &Subscription) -> (Source, usize, bool) {
    let stat = subscription.peek();
    (stat.source, stat.pending, stat.closed)
}

async fn until_listed(cluster: &Cluster, members: &[&Cluster]) {
    let mut hosts: Vec<_> = members.iter().map(|member| host(member)).collect();
    hosts.sort();
    eventually("the hosts are listed", async || cluster.hosts() == hosts).await;
}

async fn joins_start_with_those_present_and_leaves_with_nobody(server: Server) {
    let group = Group::on(&server).await;
    let (gone, first, _observer) = tokio::join!(group.member(), group.member(), group.observer());
    let second = group.member().await;
    until_listed(&second, &[&gone, &first, &second]).await;
    gone.close().await.unwrap();
    until_listed(&second, &[&first, &second]).await;

    let (joins, leaves) = (second.anchor("/joins").on_join().unwrap(), second.anchor("/leaves").on_leave().unwrap());
    assert_eq!((stat(&joins), stat(&leaves)), ((Source::Join, 2, false), (Source::Leave, 0, false)));
    let mut expected = second.hosts();
    let third = group.member().await;
    expected.push(host(&third));
    assert_eq!(soon(joins.events().take(3).collect::<Vec<_>>()).await, expected);

    first.close().await.unwrap();
    third.close().await.unwrap();
    assert_eq!(soon(leaves.events().take(2).collect::<Vec<_>>()).await, [host(&first), host(&third)]);
    assert_eq!((joins.peek().pending, leaves.peek().pending), (0, 0));
}

async fn hosts_carry_a_fresh_path_and_their_labels(server: Server) {
    let group = Group::on(&server).await;
    let labelled = group.builder().label("zone", "žilina=1").label("address", "10.0.0.7:80").join().await.unwrap();
    let elsewhere = group.client.cluster(unique("group")).join().await.unwrap();
    let observer = group.observer().await;
    until_listed(&observer, &[&labelled]).await;

    let seen = &observer.hosts()[0];
    assert_eq!(seen.labels().collect::<Vec<_>>(), [("address", "10.0.0.7:80"), ("zone", "žilina=1")]);
    let digits = seen.path().strip_prefix("/X").unwrap();
    assert!(digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()), "{seen}");
    assert_ne!(*seen, host(&elsewhere));
    assert_eq!(observer.this_host(), None);
    observer.health().unwrap();
}

async fn every_way_of_closing_says_goodbye(server: Server) {
    let group = Group::on(&server).await;
    let watcher = group.observer().await;
    let leaves = watcher.anchor("/leaves").on_leave().unwrap();
    for way in ["close", "cancelled close", "close the client", "drop"] {
        let client = server.client().await;
        let member = client.cluster(&group.name).lease(LEASE).join().await.unwrap();
        let expected = host(&member);
        match way {
            "close" => member.close().await.unwrap(),
            "cancelled close" => drop(member.close().now_or_never()),
            "close the client" => client.close().await.unwrap(),
            _ => drop((member, client)),
        }
        assert_eq!(soon(leaves.consume()).await, Some(expected), "{way}");
    }

    let joins = watcher.anchor("/joins").on_join().unwrap();
    // The join is cancelled, unless this process stalls until it is done. Then the handle is dropped instead.
    let announced = tokio::select! {
        host = joins.consume() => host,
        member = group.member() => Some(host(&member)),
    };
    assert_eq!(soon(leaves.consume()).await, announced);
}

async fn subscription_outlives_its_handles(server: Server) {
    let group = Group::on(&server).await;
    let watcher = group.observer().await;
    assert!(watcher.anchor("/watch/joins").subscription().is_none());
    drop(watcher.anchor("/watch/joins").on_join().unwrap());
    let first = group.member().await;

    let anchor = watcher.anchor("watch//joins/");
    assert_eq!(anchor.path(), "/watch/joins");
    assert_eq!(anchor.on_leave().unwrap_err().kind(), ErrorKind::Busy);
    let joins = anchor.subscription().unwrap();
    drop((anchor, watcher));
    let second = group.member().await;
    assert_eq!(soon(joins.events().take(2).collect::<Vec<_>>()).await, [host(&first), host(&second)]);
}

async fn only_one_of_racing_makers_gets_the_anchor(server: Server) {
    let anchor = Group::on(&server).await.observer().await.anchor("/contested");
    let start = Barrier::new(2);
    for _ in 0..50 {
        let race = |make: fn(&_) -> pulsix::Result<Subscription>| {
            start.wait();
            make(&anchor).is_ok()
        };
        let (joins_won, leaves_won) = std::thread::scope(|scope| {
            let joins = scope.spawn(|| race(pulsix::cluster::Anchor::on_join));
            let leaves_won = race(pulsix::cluster::Anchor::on_leave);
            (joins.join().unwrap(), leaves_won)
        });
        assert_ne!(joins_won, leaves_won);
        assert_eq!(anchor.subscription().unwrap().peek().source == Source::Join, joins_won);
        anchor.scrub();
    }
}

async fn scrub_wakes_waiters_and_spares_a_successor(server: Server) {
    let member = Group::on(&server).await.member().await;
    let anchor = member.anchor("/watch");
    let stale = anchor.on_leave().unwrap();
    let mut waiters = Vec::new();
    for subscription in [stale.clone(), stale.clone()] {
        let mut waiter = Box::pin(async move { subscription.consume().await });
        assert!((&mut waiter).now_or_never().is_none());
        waiters.push(tokio::spawn(waiter));
    }
    anchor.scrub();
    for waiter in waiters {
        assert_eq!(soon(waiter).await.unwrap(), None);
    }

    let successor = anchor.on_join().unwrap();
    stale.scrub();
    assert_eq!(stat(&anchor.subscription().unwrap()), (Source::Join, 1, false));
    successor.scrub();
    assert_eq!(stat(&successor), (Source::Join, 0, true));
    assert!(successor.consume().await.is_none() && successor.error().is_none() && anchor.subscription().is_none());
}

async fn cancelled_consume_loses_nothing(server: Server) {
    let group = Group::on(&server).await;
    let joins = group.observer().await.anchor("/joins").on_join().unwrap();
    let (mut woken, mut stream) = (Box::pin(joins.consume()), joins.events());
    assert!((&mut woken).now_or_never().is_none() && stream.next().now_or_never().is_none());

    let member = group.member().await;
    eventually("the join is pending", async || joins.peek().pending == 1).await;
    drop((woken, stream));
    assert_eq!(joins.consume().now_or_never(), Some(Some(host(&member))));
}

async fn overflow_closes_the_subscription_and_says_so(server: Server) {
    let group = Group::on(&server).await;
    let watcher = group.builder().max_pending_events(1).observe().await.unwrap();
    let joins = watcher.anchor("/joins").on_join().unwrap();
    let (first, second) = (group.member().await, group.member().await);
    until_listed(&watcher, &[&first, &second]).await;

    assert_eq!(stat(&joins), (Source::Join, 1, true));
    let error = joins.error().unwrap();
    assert!(error.kind() == ErrorKind::Full && error.to_string().contains("max_pending_events"), "{error}");
    assert_eq!(joins.events().collect::<Vec<_>>().await, [host(&first)]);

    joins.scrub();
    assert_eq!(stat(&watcher.anchor("/joins").on_join().unwrap()), (Source::Join, 2, false));
}

async fn closing_ends_subscriptions_after_their_pending_events(server: Server) {
    let group = Group::on(&server).await;
    let member = group.member().await;
    let joins = member.anchor("/joins").on_join().unwrap();
    group.client.close().await.unwrap();
    member.close().await.unwrap();

    assert_eq!(stat(&joins), (Source::Join, 1, true));
    assert_eq!(
        [joins.consume().await, joins.consume().await, joins.consume().await],
        [Some(host(&member)), None, None]
    );
    assert_eq!(stat(&member.anchor("/late").on_join().unwrap()), (Source::Join, 0, true));
    assert!(joins.error().is_none() && member.hosts().is_empty());
    assert_eq!(member.health().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(group.builder().join().await.unwrap_err().kind(), ErrorKind::Closed);
}

async fn no_join_falls_between_the_replay_and_what_follows(server: Server) {
    let group = Group::on(&server).await;
    let watcher = group.observer().await;
    let joining: Vec<_> = (0..8).map(|_| tokio::spawn(group.builder().join())).collect();
    let mut subscriptions = Vec::new();
    while watcher.hosts().len() < joining.len() && subscriptions.len() < 2000 {
        subscriptions.push(watcher.anchor(subscriptions.len().to_string()).on_join().unwrap());
        tokio::time::sleep(Duration::from_micros(100)).await;
    }
    eventually("all have joined", async || watcher.hosts().len() == joining.len()).await;
    for subscription in subscriptions {
        assert_eq!(subscription.peek().pending, joining.len());
        let mut seen: Vec<_> = subscription.events().take(joining.len()).collect().await;
        seen.sort();
        assert_eq!(seen, watcher.hosts());
    }
}

async fn bad_settings_are_refused(server: Server) {
    let group = Group::on(&server).await;
    for builder in [
        group.client.cluster(""),
        group.client.cluster("a\nb"),
        group.builder().lease(Duration::ZERO),
        group.builder().lease(Duration::MAX),
        group.builder().max_pending_events(0),
        group.builder().label("a=b", "c"),
        group.builder().label("a", "b\nc"),
        group.builder().label("a", "b".repeat(1024)),
    ] {
        assert_eq!(builder.clone().join().await.unwrap_err().kind(), ErrorKind::Invalid, "{builder:?}");
    }
    assert_eq!(group.builder().label("a", "b").observe().await.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn hosts_meet_on_a_persistent_partitioned_topic(server: Server) {
    let name = format!("persistent://public/default/{}", server.partitioned_topic(3).await);
    let group = Group { client: server.client().await, name };
    let (first, second) = (group.member().await, group.member().await);
    until_listed(&second, &[&first, &second]).await;
    first.close().await.unwrap();

    // The records stay in the topic, but a newcomer must not read them.
    let late = group.observer().await;
    until_listed(&late, &[&second]).await;
}
