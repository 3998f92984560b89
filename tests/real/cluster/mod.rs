//! Membership on real servers, among separate processes.

mod group;

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use pulsix::{Bytes, Client, ErrorKind};
use ring::hmac;
use serde_json::json;
use tokio::time::sleep;

use self::group::{Group, LEASE};
use crate::support::{self, NatsAdmin, NatsVersion, Official, PrivateNats, PrivatePulsar, unique};

const NEWER_RECORD: &str = "pulsix-host 2 alive /X0000000000000002 60000 1\n";
const STRANGERS: [&str; 4] = ["", "{\"order\":7}", "pulsix-host 1 alive", NEWER_RECORD];

/// Sent after the strangers and in the same way, so it shows that they arrived, and that anyone can write a record.
const LAST_RECORD: &str = "pulsix-host 1 alive /X0000000000000001 3600000 1\n";

async fn departures_show_in_time(group: &mut Group) {
    // Only its goodbye can remove it.
    let mut polite = group.add(Duration::from_secs(3600)).await;
    let taken = group.time_to_notice(&polite, "TERM").await;
    assert!(taken < LEASE / 2, "a clean exit took {taken:?} to show");
    assert!(polite.exits_with_success().await);

    for signal in ["KILL", "STOP"] {
        let member = group.add(LEASE).await;
        let taken = group.time_to_notice(&member, signal).await;
        assert!(taken < 2 * LEASE, "{signal} took {taken:?} to show");
        if signal == "STOP" {
            member.signal("CONT");
            group.until_all_print("join", &member.path).await;
            // It was a watcher too, and slept through everybody's lease.
            assert_eq!(member.printed("leave"), [""; 0]);
            group.time_to_notice(&member, "INT").await;
        }
    }
}

async fn frozen_watcher_sees_no_leave(group: &mut Group) {
    let watcher = group.add(LEASE).await;
    group.observer.signal("STOP");
    watcher.signal("STOP");
    sleep(2 * LEASE).await;
    group.observer.signal("CONT");
    group.time_to_notice(&watcher, "STOP").await;
    watcher.signal("CONT");
    group.until_all_print("join", &watcher.path).await;

    let sentinel = group.add(LEASE).await;
    group.time_to_notice(&sentinel, "KILL").await;
    watcher.until("leave", &sentinel.path).await;
    assert_eq!(watcher.printed("leave"), [sentinel.path]);
    group.time_to_notice(&watcher, "TERM").await;
}

async fn strangers_were_skipped(group: &mut Group) {
    group.until_all_print("join", "/X0000000000000001").await;
    // The group's two members, and the last record.
    assert_eq!(group.observer.printed("join").len(), 3);
    group.assert_no_false_leave().await;
}

/// Keeps a member's own client full of sends for three leases.
async fn saturated_producer_costs_no_lease(group: &mut Group, topic: &str) {
    let client = Client::connect(&group.url).await.unwrap();
    let member = client.cluster(&group.name).lease(LEASE).join().await.unwrap();
    let leaves = member.anchor("/leaves").on_leave().unwrap();
    group.until_all_print("join", member.this_host().unwrap().path()).await;

    let producer = client.producer(topic).create().await.unwrap();
    let (payload, end) = (Bytes::from(vec![0; 16 << 10]), Instant::now() + 3 * LEASE);
    let mut times_full = 0;
    while Instant::now() < end {
        if producer.try_enqueue(payload.clone()).is_err() {
            times_full += 1;
            sleep(Duration::from_millis(1)).await;
        }
    }
    assert!(times_full > 100, "the producer was full only {times_full} times");
    assert_eq!(leaves.peek().pending, 0);
    member.health().unwrap();
    group.assert_no_false_leave().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn pulsar_shows_departures_in_time_and_a_frozen_watcher_invents_none() {
    let mut group = Group::start(&support::pulsar_url(), &unique("group")).await;
    departures_show_in_time(&mut group).await;
    frozen_watcher_sees_no_leave(&mut group).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nats-server: tests/servers/run"]
async fn nats_shows_departures_in_time_and_a_frozen_watcher_invents_none() {
    let mut group = Group::start(&support::nats_url(), &unique("group")).await;
    departures_show_in_time(&mut group).await;
    frozen_watcher_sees_no_leave(&mut group).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a real Pulsar and the official clients: tests/servers/run"]
async fn pulsar_strangers_unloads_and_a_saturated_producer_cause_no_leave() {
    let (url, admin, name) = (support::pulsar_url(), support::pulsar_admin(), unique("group"));
    let mut group = Group::start(&url, &name).await;
    let topic = format!("non-persistent://public/default/pulsix-hosts-{name}");
    let records: Vec<_> = STRANGERS.into_iter().chain([LAST_RECORD]).map(|value| json!({"value": value})).collect();
    Official::Python.produce(&url, &topic, &[], &records[..STRANGERS.len()]).await;
    Official::Python.produce(&url, &topic, &["--batching", "off"], &records).await;
    strangers_were_skipped(&mut group).await;

    for _ in 0..3 {
        admin.unload(&topic).await;
        sleep(LEASE / 4).await;
    }
    group.assert_no_false_leave().await;

    // The broker enforces the rate by no longer reading the producer's socket.
    let namespace = admin.create_namespace().await;
    let rate = json!({"publishThrottlingRateInMsg": -1, "publishThrottlingRateInByte": 10_000});
    admin.call("POST", &format!("namespaces/{namespace}/publishRate"), rate).await;
    saturated_producer_costs_no_lease(&mut group, &format!("persistent://{namespace}/flood")).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nats-server: tests/servers/run"]
async fn nats_strangers_and_a_saturated_producer_cause_no_leave() {
    let (url, name) = (support::nats_url(), unique("group"));
    let (mut group, admin) = (Group::start(&url, &name).await, NatsAdmin::new(&url));
    let stranger = admin.connect().await.unwrap();
    for record in STRANGERS.into_iter().chain([LAST_RECORD]) {
        stranger.publish(format!("pulsix.hosts.{name}"), record.into()).await.unwrap();
    }
    stranger.flush().await.unwrap();
    strangers_were_skipped(&mut group).await;

    let topic = unique("flood");
    admin.create_stream(&topic, json!({"subjects": [topic], "storage": "memory", "max_bytes": 1 << 20})).await;
    saturated_producer_costs_no_lease(&mut group, &topic).await;
}

async fn join_is_denied(url: &str, name: &str) {
    let error = Client::connect(url).await.unwrap().cluster(name).join().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authorization, "{error}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "starts a Pulsar of its own: tests/servers/run"]
async fn pulsar_needs_only_produce_and_consume_and_its_outages_cause_no_leave() {
    let key: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(32).collect();
    let claims = [r#"{"alg":"HS256"}"#, r#"{"sub":"admin"}"#].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), claims.as_bytes());
    let token = format!("{claims}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
    let settings = [
        "authenticationEnabled=true",
        "authorizationEnabled=true",
        "superUserRoles=admin",
        "anonymousUserRole=host",
        "authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
        &format!("tokenSecretKey=data:;base64,{}", BASE64_STANDARD.encode(&key)),
        "brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken",
        &format!("brokerClientAuthenticationParameters=token:{token}"),
    ];
    let mut pulsar = PrivatePulsar::start_with_token(&settings, &token).await;
    let grant = "namespaces/public/default/permissions/host";
    for right in ["produce", "consume"] {
        pulsar.admin().call("POST", grant, json!([right])).await;
        join_is_denied(&pulsar.url(), "group").await;
    }
    pulsar.admin().call("POST", grant, json!(["produce", "consume"])).await;
    let mut group = Group::start(&pulsar.url(), "group").await;

    pulsar.freeze();
    sleep(2 * LEASE).await;
    pulsar.thaw();
    group.assert_no_false_leave().await;

    let unlucky = group.add(LEASE).await;
    pulsar.kill();
    unlucky.signal("STOP");
    sleep(LEASE).await;
    pulsar.restart().await;
    group.time_to_notice(&unlucky, "KILL").await;
    group.assert_no_false_leave().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "starts a nats-server of its own: tests/servers/run"]
async fn nats_needs_only_its_subject_and_its_outages_cause_no_leave() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let publish = r#"["pulsix.hosts.group", "pulsix.hosts.deaf"]"#;
    let subscribe = r#"["pulsix.hosts.group", "pulsix.hosts.mute"]"#;
    let user = format!("{{user: host, password: host, permissions: {{publish: {publish}, subscribe: {subscribe}}}}}");
    std::fs::write(&config, format!("authorization {{ users: [{user}] }}\nno_auth_user: host\n")).unwrap();
    let mut nats = PrivateNats::start(NatsVersion::Current, &["--config", config.path().to_str().unwrap()]).await;
    for name in ["deaf", "mute"] {
        join_is_denied(&nats.url(), name).await;
    }
    let mut group = Group::start(&nats.url(), "group").await;

    nats.freeze();
    sleep(2 * LEASE).await;
    nats.thaw();
    group.assert_no_false_leave().await;

    let unlucky = group.add(LEASE).await;
    nats.kill();
    unlucky.signal("STOP");
    sleep(2 * LEASE).await;
    nats.restart().await;
    group.time_to_notice(&unlucky, "KILL").await;
    group.assert_no_false_leave().await;
}
