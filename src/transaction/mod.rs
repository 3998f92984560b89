//! Transactions: sends and acks, across topics, that take effect together or not at all.
//!
//! They need a Pulsar broker with `transactionCoordinatorEnabled=true`.
//!
//! ```no_run
//! # use pulsix::{Client, Consumer, Producer};
//! # async fn step(client: Client, orders: Consumer, invoices: Producer) -> pulsix::Result<()> {
//! let order = orders.recv().await?;
//!
//! let transaction = client.transaction().begin().await?;
//! transaction.ack(&order)?;
//! transaction.enqueue(&invoices, order.bytes()).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! ```

// The handle gathers `Work` while the transaction is open. Ending it moves that work into a task of the client's, which
// talks to the server through the `Coordinator`.

mod builder;
mod coordinator;
mod ending;
mod error;
mod handle;
mod work;

pub use self::builder::TransactionBuilder;
pub use self::error::{CommitError, CommitOutcome};
pub use self::handle::Transaction;
