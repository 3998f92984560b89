//! The backend that a contract test runs on, and fresh topics there.

use std::time::Duration;

use pulsix::Client;
use pulsix::testing::Broker;

use crate::support::{self, NatsAdmin, PulsarAdmin, unique, within};

/// Ends a test that hangs.
const TEST_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Embedded,
    Pulsar,
    Nats,
    NatsOld,
}

/// Runs one test on one backend.
pub async fn run(backend: Backend, test: impl AsyncFnOnce(Server)) {
    let server = Server::start(backend).await;
    // The clone keeps an embedded broker running even if the test lets go of its `Server`.
    within(TEST_LIMIT, test(server.clone())).await;
}

/// A server to test against. The real ones are shared with other tests.
#[derive(Clone)]
pub struct Server {
    url: String,
    admin: Admin,
}

#[derive(Clone)]
enum Admin {
    Embedded(Broker),
    Pulsar(PulsarAdmin),
    Nats(NatsAdmin),
}

impl Server {
    async fn start(backend: Backend) -> Self {
        let nats = |url: String| Self { admin: Admin::Nats(NatsAdmin::new(&url)), url };
        match backend {
            Backend::Embedded => {
                let broker = Broker::start().await.unwrap();
                Self { url: broker.url().to_owned(), admin: Admin::Embedded(broker) }
            }
            Backend::Pulsar => Self { url: support::pulsar_url(), admin: Admin::Pulsar(support::pulsar_admin()) },
            Backend::Nats => nats(support::nats_url()),
            Backend::NatsOld => nats(support::nats_old_url()),
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The broker, if it is the embedded one.
    #[cfg(feature = "cli")]
    pub fn embedded(&self) -> Option<&Broker> {
        if let Admin::Embedded(broker) = &self.admin { Some(broker) } else { None }
    }

    /// A client with the default settings.
    pub async fn client(&self) -> Client {
        Client::connect(self.url()).await.unwrap()
    }

    /// Creates a topic without partitions, and returns its name.
    pub async fn topic(&self) -> String {
        let topic = unique("contract");
        match &self.admin {
            Admin::Embedded(broker) => broker.create_topic(&topic, 0).unwrap(),
            Admin::Pulsar(admin) => admin.create_topic(&topic).await,
            Admin::Nats(admin) => admin.create_topic(&topic).await,
        }
        topic
    }

    /// Creates a topic with that many partitions, and returns its name.
    pub async fn partitioned_topic(&self, partitions: u32) -> String {
        let topic = unique("contract");
        match &self.admin {
            Admin::Embedded(broker) => broker.create_topic(&topic, partitions).unwrap(),
            Admin::Pulsar(admin) => admin.create_partitioned_topic(&topic, partitions).await,
            Admin::Nats(admin) => admin.create_partitioned_topic(&topic, partitions).await,
        }
        topic
    }

    /// Raises the number of partitions of `topic` to `total`.
    pub async fn grow_partitions(&self, topic: &str, total: u32) {
        match &self.admin {
            Admin::Embedded(broker) => {
                let prefix = format!("/{topic}-partition-");
                let present = broker.topics().iter().filter(|name| name.contains(&prefix)).count();
                broker.add_partitions(topic, total - present as u32).unwrap();
            }
            Admin::Pulsar(admin) => admin.grow_partitions(topic, total).await,
            Admin::Nats(admin) => admin.grow_partitions(topic, total).await,
        }
    }
}
