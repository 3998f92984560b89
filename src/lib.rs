//! Producers and consumers for Apache Pulsar and NATS JetStream that never wedge, and give every accepted send exactly
//! one true outcome.
//!
//! Everything starts from a [`Client`], whose URL chooses the backend.
//!
//! | To | Call | See |
//! |---|---|---|
//! | Send messages | [`Client::producer`] | [`producer`] |
//! | Receive them on a subscription | [`Client::consumer`] | [`consumer`] |
//! | Read a topic without one | [`Client::reader`] | [`Reader`] |
//! | Keep the latest value of each key | [`Client::table`] | [`table`] |
//! | Send and ack atomically | [`Client::transaction`] | [`transaction`] |
//! | Watch hosts join and leave | [`Client::cluster`] | [`cluster`] |
//!
//! Handles are `Clone + Send + Sync`, and work from any executor, because the client runs its actors on threads of its
//! own. The feature `testing` adds an embedded broker with faults that a test controls.

// Each backend uses its own part of the seam.
#![cfg_attr(not(all(feature = "pulsar", feature = "jetstream")), allow(dead_code, unused_imports))]

mod backend;
mod client;
pub mod cluster;
pub mod consumer;
mod context;
mod error;
#[cfg(all(doctest, feature = "testing"))]
mod manual;
mod memory;
mod message;
pub mod producer;
mod runtime;
pub mod schema;
pub mod security;
#[cfg(test)]
mod simulation;
pub mod table;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
pub mod transaction;

pub use bytes::Bytes;

pub use crate::backend::consumer::{Position, SequenceMismatch, SubscriptionType};
pub use crate::backend::options::{jetstream, pulsar};
#[cfg(all(fuzzing, feature = "pulsar"))]
#[doc(hidden)]
pub use crate::backend::pulsar::wire::fuzz as pulsar_fuzz;
pub use crate::client::{Client, ClientBuilder};
pub use crate::cluster::Cluster;
pub use crate::consumer::{Consumer, DeadLetters, Delivery, PullConsumer, Reader, Record, Topics};
pub use crate::error::{BoxError, Error, ErrorKind, Result};
pub use crate::message::{Message, MessageId};
#[doc(no_inline)]
pub use crate::producer::{Batching, FlushError, OnFailure, Outcome, Producer, Receipt, SendError, TryEnqueueError};
#[doc(no_inline)]
pub use crate::table::TableView;
#[doc(no_inline)]
pub use crate::transaction::Transaction;

/// What the benchmarks need of the private parts. Not public API: it may change in any release.
#[cfg(feature = "__bench")]
#[doc(hidden)]
pub mod __bench {
    pub use crate::producer::rig::{Command, MailboxRig};
}
