//! Consumers, which receive messages on a subscription, and readers, which need none.
//!
//! | Handle | Built by | Receives with |
//! |---|---|---|
//! | [`Consumer`] | [`Client::consumer`](crate::Client::consumer) | `recv`, `messages`, `handle`, `send_to` |
//! | [`PullConsumer`] | [`ConsumerBuilder::pull`] | `fetch` |
//! | [`Reader`] | [`Client::reader`](crate::Client::reader) | `recv`, `messages` |

// Partition actors (partition/) push whole entries into the handle's queue (queue/). A delivery is a place in such an
// entry (parcel.rs), and an ack clears one bit in it. The actor hears of acks through its mailbox (mailbox.rs), once
// for each entry. What it then does is decided in state/, without a clock.

mod builder;
mod core;
mod dead_letters;
mod delivery;
mod discovery;
mod handle;
mod mailbox;
#[cfg(feature = "metrics")]
mod metrics;
mod parcel;
mod partition;
mod pull;
mod push;
mod queue;
mod reader;
mod record;
mod settings;
mod shared;
#[cfg(test)]
mod simulation;
mod state;
mod stats;
mod transactional;

pub use self::builder::ConsumerBuilder;
pub use self::delivery::Delivery;
pub use self::discovery::Topics;
pub use self::handle::{Consumer, Messages};
pub use self::pull::{PullBuilder, PullConsumer};
pub use self::push::Running;
pub use self::reader::{Reader, ReaderBuilder};
pub use self::record::Record;
pub use self::settings::DeadLetters;
pub use self::shared::ActiveChange;
pub use self::stats::ConsumerStats;
pub(crate) use self::transactional::DeferredAcks;
