//! What consumers see of a transaction's sends, for each way in which it can end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use pulsix::transaction::CommitOutcome;
use pulsix::{Client, ErrorKind, Message};

use super::{Topic, begin, connect};
use crate::support::{Official, Proxy, eventually, pulsar_admin, pulsar_url, soon, unique};

const END_TXN: u8 = 56;
const END_TXN_RESPONSE: u8 = 57;

#[tokio::test]
#[ignore = "needs a real Pulsar and the official clients: tests/servers/run"]
async fn official_clients_see_what_is_committed_and_nothing_else() {
    let (client, topic) = (connect().await, unique("transaction"));
    pulsar_admin().create_partitioned_topic(&topic, 3).await;
    let producer = client.producer(&topic).create().await.unwrap();
    let (committed, aborted) = (begin(&client).await, begin(&client).await);
    for number in 0..30 {
        aborted.enqueue(&producer, Message::new("aborted").key(number.to_string())).await.unwrap();
        committed.enqueue(&producer, Message::new("committed").key(number.to_string())).await.unwrap();
    }
    aborted.abort().await.unwrap();
    committed.commit().await.unwrap();

    for official in [Official::Java, Official::Python] {
        let options = ["--count", "30", "--subscription", &format!("{official:?}")];
        let read = official.consume(&pulsar_url(), &topic, &options).await;
        assert!(read.len() == 30 && read.iter().all(|message| message["value"] == "committed"), "{read:?}");
    }
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_commit_sends_the_open_batches_of_all_its_topics() {
    let client = connect().await;
    let (left, right, transaction) = (Topic::new(&client).await, Topic::new(&client).await, begin(&client).await);
    transaction.enqueue(&left.producer, "l").await.unwrap();
    transaction.enqueue(&right.producer, "r").await.unwrap();
    soon(transaction.commit()).await.unwrap();
    assert_eq!((left.drain().await, right.drain().await), (vec!["l".to_owned()], vec!["r".to_owned()]));
    begin(&client).await.commit().await.expect("an empty transaction commits too");
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn dropping_it_or_closing_its_client_aborts_it() {
    let (client, other) = (connect().await, connect().await);
    let topic = Topic::new(&client).await;
    let dropped = begin(&client).await;
    dropped.enqueue(&topic.producer, "dropped").await.unwrap();
    drop(dropped);

    let (open, producer) = (begin(&other).await, other.producer(&topic.name).create().await.unwrap());
    open.send(&producer, "closed").await.unwrap();
    other.close().await.unwrap();
    let error = open.commit().await.unwrap_err();
    assert_eq!((error.outcome(), error.kind()), (CommitOutcome::Aborted, ErrorKind::Closed));
    assert_eq!(topic.drain().await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn the_broker_aborts_it_at_its_timeout() {
    let client = connect().await;
    let topic = Topic::new(&client).await;
    let producer = client.producer(&topic.name).create().await.unwrap();
    // On a loaded machine, the time can be up before the send is stored.
    let transaction = soon(async {
        loop {
            let transaction = client.transaction().timeout(Duration::from_secs(3)).begin().await.unwrap();
            if transaction.send(&producer, "late").await.is_ok() {
                return transaction;
            }
        }
    })
    .await;
    assert_eq!(topic.drain().await, [""; 0]);
    assert_eq!(transaction.enqueue(&producer, "later").await.unwrap_err().kind(), ErrorKind::Timeout);
    let error = transaction.commit().await.unwrap_err();
    assert_eq!((error.outcome(), error.kind()), (CommitOutcome::Aborted, ErrorKind::Timeout));
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn one_refused_send_aborts_all() {
    let client = connect().await;
    let topic = Topic::new(&client).await;
    let foreign = connect().await.producer(&topic.name).create().await.unwrap();
    let unstored = client.producer(format!("non-persistent://public/default/{}", topic.name)).create().await.unwrap();
    for (producer, size, kind) in [
        (&topic.producer, 6 << 20, ErrorKind::TooLarge),
        (&foreign, 1, ErrorKind::Invalid),
        (&unstored, 1, ErrorKind::Unsupported),
    ] {
        let transaction = begin(&client).await;
        transaction.enqueue(&topic.producer, "good").await.unwrap();
        assert_eq!(transaction.enqueue(producer, vec![0; size]).await.unwrap_err().kind(), kind);
        let error = transaction.commit().await.unwrap_err();
        assert_eq!((error.outcome(), error.kind()), (CommitOutcome::Aborted, kind));
    }
    assert_eq!(topic.drain().await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_send_that_fails_after_it_was_accepted_aborts_all() {
    let proxy = Proxy::start(&pulsar_url()).await;
    let client = Client::connect(proxy.url()).await.unwrap();
    let (good, bad, transaction) = (Topic::new(&client).await, Topic::new(&client).await, begin(&client).await);
    // The broker refuses a message that fails its checksum.
    proxy.intercept(|_, bytes| {
        if let Some(start) = bytes.windows(6).position(|window| window == b"doomed") {
            bytes[start] ^= 1;
        }
    });
    transaction.enqueue(&good.producer, "good").await.unwrap();
    transaction.enqueue(&bad.producer, "doomed").await.unwrap();
    let error = soon(transaction.commit()).await.unwrap_err();
    assert_eq!((error.outcome(), error.kind()), (CommitOutcome::Aborted, ErrorKind::Rejected), "{error}");
    assert_eq!(good.drain().await, [""; 0]);
}

/// Commits one message, with the connection cut in place of the first command of type `lost`.
async fn commit_losing(lost: u8) -> (Result<(), CommitOutcome>, Vec<String>) {
    let (topic, proxy) = (Topic::new(&connect().await).await, Proxy::start(&pulsar_url()).await);
    let client = Client::connect(proxy.url()).await.unwrap();
    let (transaction, producer) = (begin(&client).await, client.producer(&topic.name).create().await.unwrap());
    transaction.send(&producer, "once").await.unwrap();

    let is_lost = Arc::new(AtomicBool::new(false));
    let flag = is_lost.clone();
    proxy.intercept(move |_, bytes| {
        // After the two lengths of a frame comes its type, as field 1.
        if bytes.get(8..10) == Some(&[0x08, lost]) && !flag.swap(true, SeqCst) {
            bytes.clear();
        }
    });
    let (result, ()) = tokio::join!(transaction.commit(), async {
        eventually("the command is lost", async || is_lost.load(SeqCst)).await;
        proxy.cut();
    });
    (result.map_err(|error| error.outcome()), topic.drain().await)
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_lost_commit_is_sent_again() {
    assert_eq!(commit_losing(END_TXN).await, (Ok(()), vec!["once".to_owned()]));
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn a_commit_whose_answer_is_lost_is_unknown() {
    assert_eq!(commit_losing(END_TXN_RESPONSE).await, (Err(CommitOutcome::Unknown), vec!["once".to_owned()]));
}

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn every_call_ends_when_the_broker_falls_silent() {
    let proxy = Proxy::start(&pulsar_url()).await;
    let client = Client::builder(proxy.url()).operation_timeout(Duration::from_secs(10)).connect().await.unwrap();
    let producer = client.producer(unique("transaction")).create().await.unwrap();
    let (sending, committing, aborting) = (begin(&client).await, begin(&client).await, begin(&client).await);
    proxy.stall();
    let (begun, sent, committed, aborted) = soon(async {
        tokio::join!(client.transaction().begin(), sending.send(&producer, "a"), committing.commit(), aborting.abort())
    })
    .await;
    let committed = committed.unwrap_err();
    assert_eq!(committed.outcome(), CommitOutcome::Unknown);
    let kinds = [begun.unwrap_err().kind(), sent.unwrap_err().kind(), committed.kind(), aborted.unwrap_err().kind()];
    assert_eq!(kinds, [ErrorKind::Timeout; 4]);
}
