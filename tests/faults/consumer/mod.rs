//! Consumers against a broker that misbehaves.

mod acks;
mod backpressure;
mod dead_letters;
mod heartbeats;
mod odd_entries;
mod reconnects;

use std::ops::Range;

use pulsix::consumer::ConsumerBuilder;
use pulsix::testing::{Broker, CommandKind, Entry};
use pulsix::{Client, ClientBuilder, Position};

use crate::support::{eventually, ms};

const TOPIC: &str = "jobs";

struct Rig {
    broker: Broker,
    client: Client,
}

impl Rig {
    async fn start() -> Self {
        Self::with(0, |client| client).await
    }

    async fn with(partitions: u32, configure: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        let broker = Broker::builder().command_log(100_000).start().await.unwrap();
        broker.create_topic(TOPIC, partitions).unwrap();
        let client = Client::builder(broker.url()).reconnect_backoff(ms(5), ms(50));
        Self { client: configure(client).connect().await.unwrap(), broker }
    }

    fn consumer(&self) -> ConsumerBuilder {
        self.client.consumer(TOPIC, "s").start_at(Position::Earliest)
    }

    fn store(&self, entry: Entry) {
        self.broker.store(TOPIC, entry).unwrap();
    }

    fn store_batch(&self, numbers: Range<u32>) {
        self.store(Entry::batch(numbers.map(|number| number.to_string())));
    }

    fn store_each(&self, numbers: Range<u32>) {
        numbers.for_each(|number| self.store(Entry::message(number.to_string())));
    }

    /// How many commands of that kind the broker has received.
    fn count(&self, kind: CommandKind) -> usize {
        self.broker.commands().iter().filter(|command| command.kind == kind).count()
    }

    fn unacked_entries(&self) -> u64 {
        self.broker.backlog(TOPIC, "s").unwrap().entries
    }

    async fn all_acked(&self) {
        eventually("everything is acked", async || self.unacked_entries() == 0).await;
    }
}

fn range(numbers: Range<u32>) -> Vec<u32> {
    numbers.collect()
}
