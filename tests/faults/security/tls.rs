//! TLS, towards a stand-in in front of the embedded broker.

use pulsix::producer::Holdup;
use pulsix::security::Tls;
use pulsix::{Client, ErrorKind};
use rustls::version::{TLS12, TLS13};

use super::kit::{Gateway, Keys, SECRET, fails, is_refused};
use super::{broker, working_producer};
use crate::support::{eventually, soon};

#[tokio::test]
async fn a_server_must_have_a_trusted_certificate_for_its_name() {
    let (broker, keys) = (broker().await, Keys::new());
    let gateway = Gateway::start(broker.url(), Some(keys.server(&TLS13, false))).await;
    let with = |tls| Client::builder(gateway.url()).tls(tls);

    is_refused(Client::builder(gateway.url()), "Tls::ca_file").await;
    is_refused(with(Tls::new().ca_file(keys.path("stranger.pem"))), "is not trusted").await;
    is_refused(with(keys.tls().server_name("other.test")), "not valid for name").await;
    keys.write("server.pem", &keys.read("admin.pem"));
    keys.write("server.key", &keys.read("admin.key"));
    let impostor = Gateway::start(broker.url(), Some(keys.server(&TLS13, false))).await;
    is_refused(Client::builder(impostor.url()).tls(keys.tls()), "not valid for name \"127.0.0.1\"").await;
    assert_eq!(broker.stats().connections_accepted, 0);

    working_producer(with(keys.tls().server_name("broker.test"))).await;
    working_producer(with(Tls::new().ca_pem(keys.read("ca.pem")).keep_system_roots(true))).await;
}

#[tokio::test]
async fn a_missing_or_untrusted_client_certificate_is_named_under_both_versions() {
    let (broker, keys) = (broker().await, Keys::new());
    for version in [&TLS12, &TLS13] {
        let gateway = Gateway::start(broker.url(), Some(keys.server(version, true))).await;
        let with = |tls| Client::builder(gateway.url()).tls(tls);
        is_refused(with(keys.tls()), "client certificate").await;
        is_refused(with(keys.tls_as("intruder")), "client certificate").await;
        working_producer(with(keys.tls().identity_pem(keys.read("admin.pem"), keys.read("admin.key")))).await;
    }
}

#[tokio::test]
async fn a_file_that_is_not_what_it_should_be_is_named() {
    let (broker, keys) = (broker().await, Keys::new());
    let gateway = Gateway::start(broker.url(), Some(keys.server(&TLS13, false))).await;
    let with = |tls| Client::builder(gateway.url()).tls(tls);
    let identity = |certificate, key| with(keys.tls().identity_files(keys.path(certificate), keys.path(key)));
    keys.write("torn.key", &format!("-----BEGIN PRIVATE KEY-----\n{SECRET}!\n"));

    is_refused(with(Tls::new().ca_file(keys.path("absent.pem"))), "absent.pem cannot be read").await;
    is_refused(with(Tls::new().ca_file(keys.path("ca.key"))), "ca.key is not a certificate").await;
    is_refused(identity("admin.key", "admin.pem"), "admin.key is not a certificate").await;
    is_refused(identity("admin.pem", "torn.key"), "torn.key is not an unencrypted private key").await;
    is_refused(identity("admin.pem", "server.key"), "does not belong").await;
    fails(with(keys.tls().server_name("not a name")), ErrorKind::Invalid, "server_name").await;
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_is_named() {
    let (broker, keys) = (broker().await, Keys::new());
    let gateway = Gateway::start(broker.url(), Some(keys.server(&TLS13, false))).await;
    is_refused(Client::builder(gateway.url().replace("+ssl", "")), "use pulsar+ssl://").await;
    let secured = broker.url().replace("pulsar", "pulsar+ssl");
    is_refused(Client::builder(&secured).tls(keys.tls()), "use pulsar://").await;
    for plain in [broker.url(), "memory://", &broker.url().replace("pulsar", "nats")] {
        fails(Client::builder(plain).tls(keys.tls()), ErrorKind::Invalid, "the URL is a plain one").await;
    }

    // Hanging up is not enough to be blamed on the scheme.
    broker.refuse_connections();
    fails(Client::builder(secured).tls(keys.tls()), ErrorKind::Connection, "cannot connect").await;
    fails(Client::builder(broker.url()), ErrorKind::Connection, "cannot connect").await;
}

#[tokio::test]
async fn a_replaced_certificate_serves_the_next_connection() {
    let (broker, keys) = (broker().await, Keys::new());
    let gateway = Gateway::start(broker.url(), Some(keys.server(&TLS13, true))).await;
    let install =
        |name| keys.write("own.pem", &(keys.read(&format!("{name}.pem")) + &keys.read(&format!("{name}.key"))));
    let file = install("admin");
    let tls = keys.tls().identity_files(&file, &file);
    let client = soon(Client::builder(gateway.url()).tls(tls).connect()).await.unwrap();

    install("intruder");
    assert_eq!(soon(client.producer("orders").create()).await.unwrap_err().kind(), ErrorKind::Authentication);
    install("admin");
    soon(client.producer("orders").create()).await.unwrap();
}

#[tokio::test]
async fn nothing_is_left_in_the_tls_buffer_after_a_blocked_write() {
    let (broker, keys) = (broker().await, Keys::new());
    let gateway = Gateway::start(broker.url(), Some(keys.server(&TLS13, false))).await;
    let (_client, producer) = working_producer(Client::builder(gateway.url()).tls(keys.tls())).await;
    let payloads: Vec<_> = (0..24).map(|index| vec![index; 1 << 20]).collect();

    broker.stop_reading_sends();
    for payload in &payloads {
        soon(producer.enqueue(payload.clone())).await.unwrap();
    }
    eventually("the socket is full", async || producer.pressure().holdup() == Holdup::Socket).await;
    broker.resume_reading();
    soon(producer.flush()).await.unwrap();
    assert!(broker.messages("orders")[1..].iter().map(|message| &message.payload).eq(&payloads));
}
