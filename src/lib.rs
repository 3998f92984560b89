//! Producers and consumers for Apache Pulsar and NATS JetStream that never wedge, and give every accepted send exactly
//! one true outcome.

// Each backend uses its own part of the seam.
#![cfg_attr(not(all(feature = "pulsar", feature = "jetstream")), allow(dead_code, unused_imports))]

mod backend;
mod client;
pub mod cluster;
pub mod consumer;
mod context;
mod error;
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
