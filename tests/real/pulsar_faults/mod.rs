//! The main faults of `tests/faults`, on a real Pulsar behind a proxy that cuts, stalls and damages its connections.

mod consumer;
mod producer;

use std::time::Duration;

use pulsix::{Client, ClientBuilder, Position};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::support::consuming::number;
use crate::support::{Proxy, eventually, pulsar_admin, pulsar_url, soon, unique};

/// Long enough never to pass in a test.
const NEVER: Duration = Duration::from_secs(3600);

/// A fresh topic that deduplicates, and two ways to reach it.
struct Rig {
    topic: String,
    proxy: Proxy,
    /// Goes through the proxy.
    client: Client,
    direct: Client,
}

impl Rig {
    async fn start() -> Self {
        Self::with(|client| client).await
    }

    async fn with(configure: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        static NAMESPACE: OnceCell<String> = OnceCell::const_new();
        let admin = pulsar_admin();
        let namespace = NAMESPACE.get_or_init(|| admin.create_deduplicating_namespace()).await;
        let topic = format!("persistent://{namespace}/{}", unique("faults"));
        admin.create_topic(&topic).await;
        let proxy = Proxy::start(&pulsar_url()).await;
        let client = configure(Client::builder(proxy.url()).reconnect_backoff(ms(5), ms(50))).connect().await.unwrap();
        Self { topic, proxy, client, direct: Client::connect(pulsar_url()).await.unwrap() }
    }

    /// The numbers in the topic.
    async fn stored(&self) -> Vec<u32> {
        let reader = self.direct.reader(&self.topic).start_at(Position::Earliest).create().await.unwrap();
        let mut numbers = Vec::new();
        while reader.has_more().await.unwrap() {
            numbers.push(number(&soon(reader.recv()).await.unwrap()));
        }
        numbers
    }

    /// Waits until the field of the topic's statistics at `pointer` is `expected`.
    async fn until_stat(&self, pointer: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        eventually(pointer, async || pulsar_admin().stats(&self.topic).await.pointer(pointer) == Some(&expected)).await;
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn range(numbers: std::ops::Range<u32>) -> Vec<u32> {
    numbers.collect()
}
