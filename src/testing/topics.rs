//! What an operator can do to the embedded broker's topics.

use std::io;

use super::{Broker, Entry};

/// What producers are told to do with their sends while a topic is over its backlog quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuotaPolicy {
    /// Keep them and try again: Pulsar's `producer_request_hold`.
    Hold,
    /// Fail them: Pulsar's `producer_exception`.
    Fail,
}

/// # Topics
impl Broker {
    /// Creates a topic. With no partitions it is a plain one.
    ///
    /// # Errors
    /// If the name is invalid or taken.
    pub fn create_topic(&self, topic: &str, partitions: u32) -> io::Result<()> {
        self.with_state(|state, _| state.create_topic(topic, partitions))
    }

    /// Gives a topic `additional` more partitions, with the durable subscriptions that it has.
    ///
    /// # Errors
    /// If the topic does not exist or is not partitioned.
    pub fn add_partitions(&self, topic: &str, additional: u32) -> io::Result<()> {
        self.with_state(|state, _| state.add_partitions(topic, additional))
    }

    /// Creates a durable subscription at the topic's oldest message, unless there is one of that name.
    ///
    /// # Errors
    /// If the topic does not exist.
    pub fn create_subscription(&self, topic: &str, subscription: &str) -> io::Result<()> {
        self.with_state(|state, _| state.create_subscription(topic, subscription))
    }

    /// Closes the topic's producers and consumers but not their sockets, as when it moves to another broker.
    ///
    /// Readers lose their place, and acks of part of a batch are forgotten.
    ///
    /// # Errors
    /// If the topic does not exist.
    pub fn unload(&self, topic: &str) -> io::Result<()> {
        self.with_state(|state, now| state.unload(topic, now))
    }

    /// Unloads a topic and forgets all about it. A client that comes back may create it anew.
    ///
    /// # Errors
    /// If the topic does not exist.
    pub fn delete_topic(&self, topic: &str) -> io::Result<()> {
        self.with_state(|state, now| state.delete_topic(topic, now))
    }

    /// Closes the topic to producers for good. Consumers hear of its end once they have acked everything.
    ///
    /// # Errors
    /// If the topic does not exist.
    pub fn terminate(&self, topic: &str) -> io::Result<()> {
        self.with_state(|state, now| state.terminate(topic, now))
    }

    /// Closes the topic's producers and refuses new ones, until [`clear_backlog_quota`](Self::clear_backlog_quota).
    ///
    /// # Errors
    /// If the topic does not exist.
    pub fn exceed_backlog_quota(&self, topic: &str, policy: QuotaPolicy) -> io::Result<()> {
        self.with_state(|state, now| state.set_quota(topic, Some(policy), now))
    }

    /// Admits producers again. As on a real broker, nothing tells them so.
    ///
    /// # Errors
    /// If the topic does not exist.
    pub fn clear_backlog_quota(&self, topic: &str) -> io::Result<()> {
        self.with_state(|state, now| state.set_quota(topic, None, now))
    }

    /// Stores an entry without a producer and without checking it. A topic that does not exist is created plain.
    ///
    /// # Errors
    /// If the name is invalid or is that of a partitioned topic (name a partition), or there is no room.
    pub fn store(&self, topic: &str, entry: Entry) -> io::Result<()> {
        self.with_state(|state, now| {
            let bytes = entry.encode(state.stats().messages_stored, now.epoch_millis);
            state.inject(topic, &bytes, now)
        })
    }
}
