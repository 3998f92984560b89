//! Sending messages.
//!
//! ```text
//! Producer ──route──> semaphore (sends only) ──> ┌ partition actor's mailbox ┐
//!                                                │ 1 reconnect, receipts     │
//!     BatchTimer actor ──tick──────────────────> │ 2 close                   │ ──> link ──> socket
//!                                                │ 3 flush, tick             │
//!                                                │ 4 sends                   │
//!                                                └───────────────────────────┘
//! ```
//!
//! Each partition has one actor, which serves its mailbox in that order. Only sends need a permit from the semaphore,
//! so a full queue holds up no flush, close or reconnect. Every send that is accepted gets exactly one [`Outcome`].

// The three parts in the picture.
mod batch_timer;
mod mailbox;
mod semaphore;

// The actor, its loop, its pure decisions, and the lane in which batches form.
mod driver;
mod partition;
mod send_lane;
mod state;

// From the user's call to a partition.
mod admission;
mod builder;
mod encoder;
mod handle;
mod hashing;
mod partitions;
mod router;
mod settings;
mod transactional;

// From an outcome back to the user.
#[cfg(feature = "metrics")]
mod metrics;
mod outcome;
mod pressure;
mod promise;
mod receipt;

// The evidence.
#[cfg(test)]
mod model_check;
#[cfg(all(test, feature = "pulsar"))]
mod simulation;

// The lock that senders share with the actor. The model checker's is the same, but lets it switch threads first.
#[cfg(not(test))]
use parking_lot::Mutex;

#[cfg(test)]
use self::model_check::Mutex;

#[cfg(feature = "__bench")]
pub(crate) mod rig;

pub use self::admission::Permit;
pub use self::builder::ProducerBuilder;
pub use self::handle::Producer;
pub use self::hashing::KeyHash;
pub use self::outcome::{FlushError, Outcome, SendError, SendReport, Stored, TryEnqueueError};
pub use self::pressure::{Holdup, Pressure, ProducerStats};
pub use self::receipt::Receipt;
pub use self::router::Routed;
pub use self::settings::{Batching, OnFailure};
pub(crate) use self::transactional::Lane;
