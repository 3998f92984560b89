//! Membership while the broker misbehaves.

use std::time::Duration;

use pulsix::cluster::{Cluster, Subscription};
use pulsix::testing::{Broker, CommandKind, Corruption, Entry, ErrorCode};
use pulsix::{Client, ClientBuilder, ErrorKind};

use crate::support::{eventually, soon};

const TOPIC: &str = "non-persistent://public/default/pulsix-hosts-group";
const LEASE: Duration = Duration::from_secs(2);

async fn join(client: ClientBuilder, lease: Duration) -> pulsix::Result<Cluster> {
    client.connect().await?.cluster("group").lease(lease).join().await
}

/// Two members in clients of their own, one of which watches the other.
struct Pair {
    broker: Broker,
    watcher: Cluster,
    member: Cluster,
    leaves: Subscription,
}

impl Pair {
    async fn start() -> Self {
        let broker = Broker::start().await.unwrap();
        let member = || async { join(Client::builder(broker.url()), LEASE).await.unwrap() };
        let (watcher, member) = tokio::join!(member(), member());
        eventually("the two have met", async || watcher.hosts().len() == 2).await;
        let leaves = watcher.anchor("/leaves").on_leave().unwrap();
        Self { broker, watcher, member, leaves }
    }

    async fn until_both_are_cut_off(&self) {
        eventually("both are cut off", async || self.watcher.health().is_err() && self.member.health().is_err()).await;
    }

    /// Lets a made-up host fall silent and expire. If it is the first to, no fault has cost the member its lease.
    async fn assert_no_false_leave(&self) {
        const SILENT: &str = "/X0000000000000001";
        eventually("the silent host is heard", async || {
            let _ = self.broker.store(TOPIC, Entry::message(format!("pulsix-host 1 alive {SILENT} 4000 1\n")));
            self.watcher.hosts().iter().any(|host| host.path() == SILENT)
        })
        .await;
        assert_eq!(soon(self.leaves.consume()).await.unwrap().path(), SILENT);
        assert_eq!(self.watcher.hosts().len(), 2);
        assert_eq!(self.broker.stats().protocol_violations, 0);
    }
}

#[tokio::test]
async fn unread_feed_gets_the_join_that_follows_a_restart() {
    let broker = Broker::start().await.unwrap();
    let watcher = Client::connect(broker.url()).await.unwrap().cluster("group").observe().await.unwrap();
    let joins = watcher.anchor("/joins").on_join().unwrap();

    broker.refuse_connections();
    broker.cut_connections();
    eventually("the watcher tries again", async || broker.stats().connections_refused > 0).await;
    broker.accept_connections();

    let member = join(Client::builder(broker.url()), LEASE).await.unwrap();
    assert_eq!(soon(joins.consume()).await.as_ref(), member.this_host());
}

#[tokio::test]
async fn outage_longer_than_the_lease_expires_nobody_and_shows_in_health() {
    let pair = Pair::start().await;
    pair.broker.refuse_connections();
    pair.broker.cut_connections();
    pair.until_both_are_cut_off().await;
    let error = pair.watcher.health().unwrap_err();
    assert_eq!((error.kind(), error.topic()), (ErrorKind::Unavailable, Some(TOPIC)));
    assert_eq!(pair.watcher.hosts().len(), 2);

    pair.broker.accept_connections();
    pair.assert_no_false_leave().await;
    pair.watcher.health().unwrap();
}

#[tokio::test]
async fn frozen_broker_expires_nobody() {
    let pair = Pair::start().await;
    pair.broker.stop_reading();
    pair.until_both_are_cut_off().await;
    pair.broker.resume_reading();
    pair.assert_no_false_leave().await;
}

#[tokio::test]
async fn unload_expires_nobody_and_leaves_nothing_behind() {
    let pair = Pair::start().await;
    pair.broker.unload(TOPIC).unwrap();
    pair.assert_no_false_leave().await;

    pair.member.close().await.unwrap();
    let only_the_watcher = async || (pair.broker.producers(TOPIC).len(), pair.broker.consumers(TOPIC).len()) == (1, 1);
    eventually("the member's producer and reader are gone", only_the_watcher).await;
}

#[tokio::test]
async fn lost_and_refused_heartbeats_expire_nobody() {
    let pair = Pair::start().await;
    let lost = pair.broker.on(CommandKind::Send).times(2).swallow();
    eventually("two heartbeats are lost", async || lost.hits() == 2).await;
    let refused = pair.broker.on(CommandKind::Send).fail(ErrorCode::Persistence);
    eventually("a heartbeat is refused", async || refused.hits() == 1).await;
    pair.assert_no_false_leave().await;
}

#[tokio::test]
async fn connection_that_goes_silent_is_replaced_and_its_host_joins_again() {
    let broker = Broker::start().await.unwrap();
    let member = join(Client::builder(broker.url()), LEASE).await.unwrap();
    let silent = broker.producers(TOPIC)[0].connection;
    let watcher = Client::connect(broker.url()).await.unwrap().cluster("group").observe().await.unwrap();
    let joins = watcher.anchor("/joins").on_join().unwrap();
    let leaves = watcher.anchor("/leaves").on_leave().unwrap();
    assert_eq!(soon(joins.consume()).await.as_ref(), member.this_host());

    let _black_hole = broker.on_any().when(move |command| command.connection == silent).always().swallow();
    let no_way_back = broker.on(CommandKind::Subscribe).always().fail(ErrorCode::ServiceNotReady);
    assert_eq!(soon(leaves.consume()).await.as_ref(), member.this_host());
    assert!(member.health().is_err());

    no_way_back.remove();
    assert_eq!(soon(joins.consume()).await.as_ref(), member.this_host());
}

#[tokio::test]
async fn records_of_strangers_are_skipped_and_their_credit_returned() {
    let pair = Pair::start().await;
    let joins = pair.watcher.anchor("/joins").on_join().unwrap();
    let record = "pulsix-host 1 alive /X0000000000000002 60000 1\n";
    for entry in [
        Entry::message("an order"),
        Entry::tombstone(),
        Entry::raw(&b"\xff"[..]),
        Entry::message(record.replace("host 1", "host 2")),
        Entry::message(record).corrupt(Corruption::Checksum),
        Entry::batch(["a"]).corrupt(Corruption::BatchCount(-1)),
        Entry::batch(vec!["a"; 5000]),
    ] {
        pair.broker.store(TOPIC, entry).unwrap();
    }
    let accepted = pair.broker.stats().connections_accepted;
    pair.assert_no_false_leave().await;
    assert_eq!((joins.peek().pending, pair.broker.stats().connections_accepted), (3, accepted));
}

#[tokio::test]
async fn refusal_fails_the_join_and_leaves_nothing_behind() {
    let broker = Broker::start().await.unwrap();
    let client = Client::connect(broker.url()).await.unwrap();
    let _refusal = broker.on(CommandKind::Producer).fail(ErrorCode::Authorization);
    let error = soon(client.cluster("group").join()).await.unwrap_err();
    assert_eq!((error.kind(), error.topic()), (ErrorKind::Authorization, Some(TOPIC)));
    eventually("the reader is gone", async || broker.consumers(TOPIC).is_empty()).await;
}

#[tokio::test]
async fn join_and_close_end_even_if_no_heartbeat_comes_back() {
    let pair = Pair::start().await;
    let client = Client::builder(pair.broker.url()).operation_timeout(LEASE).connect().await.unwrap();
    let _black_hole = pair.broker.on(CommandKind::Send).always().swallow();
    let (joined, closed) = soon(async { tokio::join!(client.cluster("group").join(), pair.member.close()) }).await;
    assert_eq!(joined.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(closed.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn cluster_that_cannot_go_on_ends_its_subscriptions_with_the_reason() {
    let pair = Pair::start().await;
    let _gone = pair.broker.on(CommandKind::Subscribe).always().fail(ErrorCode::TopicNotFound);
    pair.broker.unload(TOPIC).unwrap();
    assert_eq!(soon(pair.leaves.consume()).await, None);
    assert_eq!(pair.leaves.error().unwrap().kind(), ErrorKind::NotFound);
    assert_eq!(pair.watcher.health().unwrap_err().kind(), ErrorKind::NotFound);
}
