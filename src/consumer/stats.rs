//! A consumer's counters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a consumer or reader has done so far, over all its clones and partitions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// Messages handed to the application, redeliveries included.
    pub received: u64,
    /// Messages whose ack has left its group for the server.
    pub acked: u64,
    /// Nacks, and ack timeouts that the client noticed.
    pub nacked: u64,
    /// Messages stored in the dead-letter topic.
    pub dead_lettered: u64,
    /// Errors reported to the error handler, or logged for want of one.
    pub errors: u64,
    /// How often a partition lost its place on the server.
    pub reconnects: u64,
    /// Messages fetched ahead, which the application has yet to take.
    pub queued: usize,
    /// The memory that those hold.
    pub queued_bytes: usize,
    /// Partitions over all topics. A topic without partitions counts as one.
    pub partitions: usize,
    /// How many of them are connected now.
    pub connected: usize,
}

#[derive(Default)]
pub(super) struct Counters {
    pub acked: Counter,
    pub nacked: Counter,
    pub dead_lettered: Counter,
    pub errors: Counter,
    pub reconnects: Counter,
}

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
