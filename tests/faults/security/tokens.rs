//! Tokens, and how they are renewed.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use pulsix::security::Credentials;
use pulsix::testing::{CommandKind, ErrorCode};
use pulsix::{BoxError, Client, ErrorKind};
use tokio::sync::{oneshot, watch};

use super::kit::{SECRET, fails, is_refused};
use super::{broker, presented, working_producer};
use crate::support::{eventually, soon};

/// Gives `token-0`, `token-1` and so on.
fn counting_supplier() -> Credentials {
    let calls = AtomicUsize::new(0);
    Credentials::token_supplier(move || ready(Ok::<_, BoxError>(format!("token-{}", calls.fetch_add(1, SeqCst)))))
}

#[tokio::test]
async fn a_refused_token_fails_at_once() {
    let broker = broker().await;
    broker.on(CommandKind::Connect).always().fail(ErrorCode::Authentication);
    is_refused(Client::builder(broker.url()).credentials(Credentials::token(SECRET)), "refused the credentials").await;
    is_refused(Client::builder(broker.url()), "none are set").await;
    assert_eq!(presented(&broker, CommandKind::Connect), [SECRET, ""]);
}

#[tokio::test]
async fn credentials_that_cannot_work_fail_before_anything_is_dialled() {
    let (broker, empty) = (broker().await, tempfile::NamedTempFile::new().unwrap());
    let nats = broker.url().replace("pulsar", "nats");
    let with = |url: &str, credentials| Client::builder(url).credentials(credentials);
    is_refused(with(broker.url(), Credentials::token(" \n")), "the token is empty").await;
    is_refused(with(broker.url(), Credentials::token_file(empty.path())), "is empty").await;
    is_refused(with(broker.url(), Credentials::token_file(empty.path().join("x"))), "/x cannot be read").await;
    is_refused(with(&nats, Credentials::nkey(format!("SU{SECRET:A<56}"))), "not a user's seed").await;
    is_refused(with(&nats, Credentials::creds(SECRET)), "holds no user JWT").await;
    fails(with(broker.url(), Credentials::nkey(SECRET)), ErrorKind::Unsupported, "only on NATS").await;
    fails(with(broker.url(), Credentials::creds(SECRET)), ErrorKind::Unsupported, "only on NATS").await;
    fails(with(broker.url(), Credentials::user_password("a:b", SECRET)), ErrorKind::Invalid, "colon").await;
    let both = with(&nats.replace("//", &format!("//{SECRET}@")), Credentials::token(SECRET));
    fails(both, ErrorKind::Invalid, "both in the URL and beside it").await;
    fails(Client::builder(&nats).pulsar(|o| o.listener_name("x")), ErrorKind::Unsupported, "only on Pulsar").await;
    fails(Client::builder(broker.url()).jetstream(|o| o.tls_first(true)), ErrorKind::Unsupported, "only on NATS").await;
    assert_eq!(broker.stats().connections_accepted, 0);
}

#[tokio::test]
async fn a_token_file_is_read_again_for_each_challenge_and_connection() {
    let (broker, file) = (broker().await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "one\n").unwrap();
    let builder = Client::builder(broker.url()).credentials(Credentials::token_file(file.path()));
    let (_client, producer) = working_producer(builder).await;

    std::fs::write(&file, "two\n").unwrap();
    broker.challenge_credentials();
    eventually("both connections answer", async || presented(&broker, CommandKind::AuthResponse) == ["two"; 2]).await;

    std::fs::write(&file, "three\n").unwrap();
    broker.cut_connections();
    soon(producer.send("second")).await.unwrap();
    assert_eq!(presented(&broker, CommandKind::Connect), ["one", "one", "three", "three"]);
}

#[tokio::test]
async fn sends_go_on_while_a_refresh_waits_fails_and_panics() {
    let (broker, (stage, stages)) = (broker().await, watch::channel("good"));
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let supplier = Credentials::token_supplier(move || {
        let (mut stages, seen) = (stages.clone(), seen.clone());
        async move {
            let stage = *stages.borrow_and_update();
            seen.lock().push(stage);
            match stage {
                "waits" => stages.changed().await?,
                "fails" => {}
                "panics" => panic!("the supplier is broken"),
                token => return Ok(token.to_owned()),
            }
            Err::<_, BoxError>("the vault is sealed".into())
        }
    });
    let (_client, producer) = working_producer(Client::builder(broker.url()).credentials(supplier)).await;

    for trouble in ["waits", "fails", "panics"] {
        stage.send_replace(trouble);
        broker.challenge_credentials();
        eventually("the supplier is asked", async || calls.lock().contains(&trouble)).await;
        soon(producer.send(trouble)).await.unwrap();
    }
    stage.send_replace("fresh");
    eventually("both connections answer", async || presented(&broker, CommandKind::AuthResponse) == ["fresh"; 2]).await;
    assert_eq!((broker.message_count("orders"), broker.stats().connections_accepted), (4, 2));
}

#[tokio::test]
async fn sends_outlast_a_spell_of_refused_credentials() {
    let broker = broker().await;
    let (_client, producer) = working_producer(Client::builder(broker.url()).credentials(counting_supplier())).await;
    let refusals = broker.on(CommandKind::Connect).times(3).fail(ErrorCode::Authentication);
    broker.cut_connections();
    soon(producer.send("second")).await.unwrap();
    assert_eq!((refusals.hits(), broker.message_count("orders")), (3, 2));
}

#[tokio::test]
async fn a_connection_that_is_never_ready_is_replaced_by_one_with_fresh_credentials() {
    let broker = broker().await;
    let client = soon(Client::builder(broker.url()).credentials(counting_supplier()).connect()).await.unwrap();
    let stuck = broker.connections()[0].id;
    broker
        .on(CommandKind::Lookup)
        .when(move |lookup| lookup.connection == stuck)
        .always()
        .fail(ErrorCode::ServiceNotReady);
    soon(client.producer("orders").create()).await.unwrap();
    assert_eq!(presented(&broker, CommandKind::Connect), ["token-0", "token-1", "token-2"]);
}

#[tokio::test]
async fn a_supplier_that_fails_or_panics_is_named() {
    let with = |supplier| Client::builder("memory://").credentials(supplier);
    let failing = Credentials::token_supplier(|| ready(Err("the vault is sealed")));
    is_refused(with(failing), "the token supplier failed: the vault is sealed").await;
    let panicking =
        Credentials::token_supplier(|| -> std::future::Ready<Result<String, BoxError>> { panic!("{SECRET}") });
    is_refused(with(panicking), "the token supplier panicked").await;
}

#[tokio::test]
async fn a_supplier_that_hangs_is_dropped_at_the_operation_timeout() {
    let (held, dropped) = oneshot::channel::<()>();
    let held = Mutex::new(Some(held));
    let supplier = Credentials::token_supplier(move || {
        let held = held.lock().take();
        async move {
            let _held = held;
            pending::<Result<String, BoxError>>().await
        }
    });
    let builder = Client::builder("memory://").credentials(supplier).operation_timeout(Duration::from_millis(200));
    let error = soon(builder.clone().connect()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains("the token supplier"), "{error}");
    soon(dropped).await.unwrap_err();
}

#[test]
fn a_supplier_runs_in_the_callers_runtime_and_then_on_a_thread_of_its_own() {
    let threads = Arc::new(Mutex::new(Vec::new()));
    let seen = threads.clone();
    let supplier = Credentials::token_supplier(move || {
        seen.lock().push(std::thread::current().name().unwrap().to_owned());
        async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok::<_, BoxError>("token".to_owned())
        }
    });
    let runtime =
        || tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("caller").enable_all().build();
    let client = runtime().unwrap().block_on(Client::builder("memory://").credentials(supplier).connect()).unwrap();
    runtime().unwrap().block_on(async { soon(client.producer("orders").create()).await }).unwrap();
    assert_eq!(*threads.lock(), ["caller", "pulsix-supplier"]);
}
