//! A transaction's settings, as the user gives them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Transaction;
use super::coordinator::Coordinator;
use crate::context::Context;
use crate::time::bounded;
use crate::{Error, Result};

/// Configures a [`Transaction`]. It comes from [`Client::transaction`](crate::Client::transaction).
#[derive(Clone)]
#[must_use]
pub struct TransactionBuilder {
    context: Arc<Context>,
    timeout: Duration,
}

impl TransactionBuilder {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, timeout: Duration::from_secs(60) }
    }

    /// Sets how long the transaction may stay open before the server aborts it. The default is 60 s.
    ///
    /// An open transaction holds back all later messages of the partitions that it has sent to, so this is also how
    /// long their consumers wait after a crash.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = bounded(timeout);
        self
    }

    /// Opens the transaction.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the server has no transactions. Or the client is closed, or no
    /// coordinator answers within the operation timeout.
    ///
    /// # Cancel safety
    /// Dropping the future may leave an empty transaction on the server until its timeout, which holds nothing back.
    pub async fn begin(self) -> Result<Transaction> {
        let Self { context, timeout } = self;
        Error::check_settings([(
            timeout >= Duration::from_millis(1),
            "a transaction's timeout must be at least 1 ms",
        )])?;
        context.check_open()?;
        Transaction::new(context.runtime.run(Coordinator::begin(context.clone(), timeout)).await?)
    }
}

impl fmt::Debug for TransactionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
