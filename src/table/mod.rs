//! The latest value of each key of a topic, kept in memory.

mod builder;
mod changes;
mod rows;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::AbortHandle;

pub use self::builder::TableBuilder;
pub use self::changes::{Change, Changes};
use self::rows::{Row, Rows};
use crate::runtime::Runtime;
use crate::schema::Schema;
use crate::{Error, ErrorKind, Reader, Result};

/// How often to ask whether there is more, while catching up.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(5);

/// The latest value of each key of a topic. Build it with [`Client::table`](crate::Client::table).
///
/// It reads the topic from its start and then follows it. A tombstone removes its key, and a message without a key is
/// passed over. The whole table lives in memory, outside the client's memory limits. Clones share it, and dropping
/// the last one closes it.
///
/// ```
/// # #[cfg(not(feature = "testing"))] fn main() {}
/// # #[cfg(feature = "testing")] #[tokio::main] async fn main() -> pulsix::Result<()> {
/// let client = pulsix::Client::connect("memory://").await?;
/// client.producer("prices").create().await?.send(pulsix::Message::new("3.20").key("tea")).await?;
///
/// let prices = client.table("prices").create().await?;
/// prices.caught_up().await?;
/// assert_eq!(prices.get("tea")?.unwrap(), "3.20");
/// # Ok(()) }
/// ```
pub struct TableView<T = Bytes> {
    follower: Arc<Follower>,
    decoder: Decoder<T>,
}

/// The task that fills the rows. It stops when this is dropped.
struct Follower {
    reader: Reader<Row>,
    rows: Arc<Rows>,
    runtime: Runtime,
    task: AbortHandle,
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Values are decoded when they are read, so that the schema, which is user code, runs on the user's thread.
struct Decoder<T> {
    topic: Arc<str>,
    schema: Arc<dyn Schema<T>>,
}

impl<T: 'static> Decoder<T> {
    fn decode(&self, key: &str, row: &Row) -> Result<T> {
        self.schema.decode(&row.payload, row.writer.as_ref()).map_err(|cause| {
            let message = format!("the value of the key {key:?} does not decode");
            Error::new(ErrorKind::Schema, message).caused_by(cause).on_topic(&self.topic)
        })
    }
}

impl<T: 'static> TableView<T> {
    /// Waits until the table has everything that was stored before this call, however long that takes.
    ///
    /// # Errors
    /// The table is closed or cannot go on, or the server is out of reach for the operation timeout.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn caught_up(&self) -> Result<()> {
        let reader = self.follower.reader.clone();
        // On the follower's thread, where no message is ever between the reader's queue and the rows.
        let caught_up = self.follower.runtime.run(async move {
            while reader.has_more().await? {
                tokio::time::sleep(CATCH_UP_INTERVAL).await;
            }
            Ok(())
        });
        caught_up.await
    }

    /// The latest value of `key`, as far as the table has read. A binary key goes by its base64.
    ///
    /// # Errors
    /// The value does not decode. Or the table is closed or cannot go on, so that its values would be stale.
    pub fn get(&self, key: &str) -> Result<Option<T>> {
        self.follower.rows.get(key)?.map(|row| self.decoder.decode(key, &row)).transpose()
    }

    /// Every key and its value at this moment, in no order. Each value is decoded when the iterator reaches it.
    ///
    /// # Errors
    /// The table is closed or cannot go on.
    pub fn snapshot(&self) -> Result<impl ExactSizeIterator<Item = (String, Result<T>)> + use<T>> {
        let decoder = self.decoder.clone();
        Ok(self.follower.rows.all()?.into_iter().map(move |(key, row)| (key.to_string(), decoder.decode(&key, &row))))
    }

    /// Whether `key` has a value.
    pub fn contains_key(&self, key: &str) -> bool {
        self.follower.rows.contains(key)
    }

    /// How many keys have a value.
    pub fn len(&self) -> usize {
        self.follower.rows.len()
    }

    /// Whether no key has a value.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The changes from now on. To miss nothing, call this before taking a [`snapshot`](Self::snapshot).
    pub fn changes(&self) -> Changes<T> {
        Changes::new(self.follower.rows.clone(), self.decoder.clone())
    }

    /// What the table's reader has done so far.
    pub fn stats(&self) -> crate::consumer::ConsumerStats {
        self.follower.reader.stats()
    }

    /// Closes the table and all its clones, and ends its streams of changes.
    ///
    /// # Errors
    /// The server did not confirm within the close timeout.
    ///
    /// # Cancel safety
    /// Once polled, the close goes on even if the future is dropped.
    pub async fn close(&self) -> Result<()> {
        self.follower.rows.end(Error::closed("the table").on_topic(&self.decoder.topic));
        self.follower.reader.close().await
    }
}

impl<T> Clone for Decoder<T> {
    fn clone(&self) -> Self {
        Self { topic: self.topic.clone(), schema: self.schema.clone() }
    }
}

impl<T> Clone for TableView<T> {
    fn clone(&self) -> Self {
        Self { follower: self.follower.clone(), decoder: self.decoder.clone() }
    }
}

impl<T> fmt::Debug for TableView<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = f.debug_struct("TableView");
        table.field("topic", &self.decoder.topic).field("len", &self.follower.rows.len()).finish_non_exhaustive()
    }
}
