//! The table's contents, and the loop that keeps them up to date.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::broadcast;

use crate::schema::{Schema, SchemaInfo};
use crate::{BoxError, Error, ErrorKind, Reader, Result};

/// How many changes a stream may fall behind.
pub(super) const CHANGE_BACKLOG: usize = 8192;

/// A value that is not decoded yet.
#[derive(Clone)]
pub(super) struct Row {
    pub payload: Bytes,
    pub writer: Option<SchemaInfo>,
}

/// A key, and its new row unless it was removed.
pub(super) type RowChange = (Arc<str>, Option<Row>);

/// The reader's schema. It stands for the user's on the server, and decodes nothing.
pub(super) struct Undecoded(pub Option<SchemaInfo>);

impl Schema<Row> for Undecoded {
    fn info(&self) -> Option<SchemaInfo> {
        self.0.clone()
    }

    fn encode<'a>(&self, row: &'a Row) -> Result<Cow<'a, [u8]>, BoxError> {
        Ok(Cow::Borrowed(&row.payload))
    }

    fn decode(&self, payload: &Bytes, writer: Option<&SchemaInfo>) -> Result<Row, BoxError> {
        // A slice would keep its whole batch alive.
        Ok(Row { payload: Bytes::copy_from_slice(payload), writer: writer.cloned() })
    }
}

pub(super) struct Rows(RwLock<Contents>);

struct Contents {
    by_key: HashMap<Arc<str>, Row>,
    /// `None` once there will be no more.
    changes: Option<broadcast::Sender<RowChange>>,
    /// Why the rows are no longer kept up to date.
    stale: Option<Error>,
}

impl Rows {
    pub fn new() -> Self {
        let changes = Some(broadcast::Sender::new(CHANGE_BACKLOG));
        Self(RwLock::new(Contents { by_key: HashMap::new(), changes, stale: None }))
    }

    pub async fn follow(&self, reader: &Reader<Row>) -> Error {
        loop {
            let applied = reader.recv().await.and_then(|record| {
                let row = (!record.is_tombstone()).then(|| record.value()).transpose()?;
                record.key().into_iter().for_each(|key| self.apply(key.into(), row.clone()));
                Ok(())
            });
            if let Err(error) = applied {
                return error;
            }
        }
    }

    fn apply(&self, key: Arc<str>, row: Option<Row>) {
        let mut contents = self.0.write();
        let is_change = match &row {
            Some(row) => {
                contents.by_key.insert(key.clone(), row.clone());
                true
            }
            None => contents.by_key.remove(&key).is_some(),
        };
        if let Some(changes) = contents.changes.as_ref().filter(|_| is_change) {
            let _ = changes.send((key, row));
        }
    }

    /// Ends the changes. The values of a terminated topic stay true, so they can still be read.
    pub fn end(&self, why: Error) {
        let mut contents = self.0.write();
        contents.changes = None;
        if why.kind() != ErrorKind::Terminated {
            contents.stale.get_or_insert(why);
        }
    }

    pub fn check_fresh(&self) -> Result<()> {
        self.0.read().stale.clone().map_or(Ok(()), Err)
    }

    pub fn subscribe(&self) -> Option<broadcast::Receiver<RowChange>> {
        self.0.read().changes.as_ref().map(broadcast::Sender::subscribe)
    }

    pub fn get(&self, key: &str) -> Result<Option<Row>> {
        self.check_fresh().map(|()| self.0.read().by_key.get(key).cloned())
    }

    pub fn all(&self) -> Result<Vec<(Arc<str>, Row)>> {
        self.check_fresh().map(|()| self.0.read().by_key.iter().map(|(key, row)| (key.clone(), row.clone())).collect())
    }

    pub fn contains(&self, key: &str) -> bool {
        self.0.read().by_key.contains_key(key)
    }

    pub fn len(&self) -> usize {
        self.0.read().by_key.len()
    }
}
