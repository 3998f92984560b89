//! Looking at what the embedded broker holds.

use super::state::TopicName;
use super::{
    Backlog, Broker, ConnectionInfo, ConsumerInfo, ProducerInfo, ReceivedCommand, Stats, StoredEntry, StoredMessage,
    unpack,
};

/// # Inspection
///
/// A topic that does not exist has nothing. Lists go by partition, and within one in the order stored.
impl Broker {
    /// The topic's messages, acked or not, apart from those [evicted](super::BrokerBuilder::memory_limit).
    ///
    /// Corrupt entries and incomplete chunked messages are left out. [`entries`](Self::entries) has them.
    pub fn messages(&self, topic: &str) -> Vec<StoredMessage> {
        unpack::messages(self.with_state(|state, _| state.entries(&TopicName::complete(topic))))
    }

    /// How many messages the topic has ever stored, each chunk counting as one. Unpacks nothing, so it is cheap.
    pub fn message_count(&self, topic: &str) -> u64 {
        self.with_state(|state, _| state.message_count(&TopicName::complete(topic)))
    }

    /// The topic's entries, which show how its messages were batched and chunked.
    pub fn entries(&self, topic: &str) -> Vec<StoredEntry> {
        let entries = self.with_state(|state, _| state.entries(&TopicName::complete(topic)));
        entries.iter().map(|(partition, entry_id, bytes)| unpack::summary(*partition, *entry_id, bytes)).collect()
    }

    /// What a subscription has not acked, or `None` if there is no such subscription.
    pub fn backlog(&self, topic: &str, subscription: &str) -> Option<Backlog> {
        self.with_state(|state, _| state.backlog(&TopicName::complete(topic), subscription))
    }

    /// The full names of all plain topics and partitions, sorted.
    pub fn topics(&self) -> Vec<String> {
        self.with_state(|state, _| state.topic_names())
    }

    /// The producers that are connected to the topic.
    pub fn producers(&self, topic: &str) -> Vec<ProducerInfo> {
        self.with_state(|state, _| state.producers(&TopicName::complete(topic)))
    }

    /// The consumers that are connected to the topic.
    pub fn consumers(&self, topic: &str) -> Vec<ConsumerInfo> {
        self.with_state(|state, _| state.consumers(&TopicName::complete(topic)))
    }

    /// The open connections, oldest first.
    pub fn connections(&self) -> Vec<ConnectionInfo> {
        self.with_state(|state, _| state.connections())
    }

    /// Totals over the whole broker.
    pub fn stats(&self) -> Stats {
        self.with_state(|state, _| state.stats())
    }

    /// The last commands received, oldest first, including those that a hook struck.
    ///
    /// Always empty unless [`command_log`](super::BrokerBuilder::command_log) is set.
    pub fn commands(&self) -> Vec<ReceivedCommand> {
        self.with_state(|state, _| state.commands()).unwrap_or_else(|| {
            tracing::warn!("the embedded broker keeps no commands: start it with Broker::builder().command_log(..)");
            Vec::new()
        })
    }
}
