//! Transactions, on a real broker with its coordinator on.

mod acks;
mod crashes;
mod sends;

use pulsix::{Client, Consumer, Delivery, ErrorKind, Position, Producer, SubscriptionType, Transaction};

use crate::support::{self, pulsar_url, soon, unique};

/// A fresh topic, with a producer and a consumer.
struct Topic {
    name: String,
    producer: Producer,
    consumer: Consumer,
}

impl Topic {
    async fn new(client: &Client) -> Self {
        Self::with(client, SubscriptionType::Exclusive).await
    }

    /// Only a flush or a commit sends a batch off.
    async fn with(client: &Client, kind: SubscriptionType) -> Self {
        let name = unique("transaction");
        let consumer = subscribe(client, &name, kind).await;
        let producer = client.producer(&name).send_when_idle(false).batch_delay(std::time::Duration::MAX);
        Self { producer: producer.send_timeout(support::PATIENCE * 10).create().await.unwrap(), consumer, name }
    }

    /// Stores `payloads` as one batch, outside any transaction.
    async fn store(&self, payloads: impl IntoIterator<Item = impl ToString>) {
        for payload in payloads {
            self.producer.enqueue(payload.to_string()).await.unwrap();
        }
        self.producer.flush().await.unwrap();
    }

    async fn take(&self, count: usize) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for _ in 0..count {
            deliveries.push(soon(self.consumer.recv()).await.unwrap());
        }
        deliveries
    }

    /// All that the consumer gets before a message that is stored now, which every open transaction holds back.
    async fn drain(&self) -> Vec<String> {
        let end = unique("end");
        self.store([&end]).await;
        let mut payloads = Vec::new();
        loop {
            let delivery = soon(self.consumer.recv()).await.unwrap();
            delivery.ack().await.unwrap();
            match text(&delivery) {
                payload if payload == end => return payloads,
                payload => payloads.push(payload),
            }
        }
    }

    /// What a new consumer of another client finds unacked.
    async fn backlog(self) -> Vec<String> {
        self.consumer.close().await.unwrap();
        let consumer = subscribe(&connect().await, &self.name, SubscriptionType::Exclusive).await;
        Self { consumer, ..self }.drain().await
    }
}

async fn connect() -> Client {
    Client::connect(pulsar_url()).await.unwrap()
}

async fn subscribe(client: &Client, topic: &str, kind: SubscriptionType) -> Consumer {
    client.consumer(topic, "s").subscription_type(kind).start_at(Position::Earliest).subscribe().await.unwrap()
}

/// Its timeout is beyond any test's patience, so it cannot stand in for an abort.
async fn begin(client: &Client) -> Transaction {
    client.transaction().timeout(support::PATIENCE * 5).begin().await.unwrap()
}

fn text(delivery: &Delivery) -> String {
    String::from_utf8_lossy(delivery.payload()).into_owned()
}

#[tokio::test]
#[ignore = "needs nats-server: tests/servers/run"]
async fn a_server_without_transactions_says_so() {
    for (url, remedy) in [(support::nats_url(), "Pulsar"), ("memory://".to_owned(), "transactionCoordinatorEnabled")] {
        let error = Client::connect(url).await.unwrap().transaction().begin().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(remedy), "{error:?}");
    }
}

#[tokio::test]
#[ignore = "starts a real Pulsar: tests/servers/run"]
async fn a_broker_with_its_coordinator_off_says_so() {
    let pulsar = support::PrivatePulsar::start(&[]).await;
    let error = Client::connect(pulsar.url()).await.unwrap().transaction().begin().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
}
