//! The stream of a table's changes.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::sync::broadcast::error::RecvError;

use super::Decoder;
use super::rows::{CHANGE_BACKLOG, RowChange, Rows};
use crate::{Error, ErrorKind, Result};

/// A key got a value, or lost it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change<T = Bytes> {
    /// The key, as base64 if it is binary.
    pub key: String,
    /// `None` if a tombstone removed the key.
    pub value: Option<T>,
}

/// A table's changes, in the order in which it applied them.
///
/// It never holds the table up. If it falls 8192 changes behind, it gives one error of the kind [`ErrorKind::Full`] and
/// goes on with the oldest that is left; a [snapshot](super::TableView::snapshot) makes up for the gap. A value that
/// does not decode is an error too. The stream ends with the table, and if that failed, its last item says why.
#[must_use = "streams do nothing unless polled"]
pub struct Changes<T = Bytes> {
    rows: BoxStream<'static, Result<RowChange>>,
    decoder: Decoder<T>,
}

impl<T> Changes<T> {
    pub(super) fn new(rows: Arc<Rows>, decoder: Decoder<T>) -> Self {
        let changes = stream::unfold(rows.subscribe(), |receiver| async {
            let mut receiver = receiver?;
            let item = match receiver.recv().await {
                Ok(change) => Ok(change),
                Err(RecvError::Closed) => return None,
                Err(RecvError::Lagged(missed)) => {
                    let message = format!("{missed} changes were missed: the stream was over {CHANGE_BACKLOG} behind");
                    Err(Error::new(ErrorKind::Full, message))
                }
            };
            Some((item, Some(receiver)))
        });
        let failure = async move { rows.check_fresh().err().filter(|error| error.kind() != ErrorKind::Closed) };
        let failure = stream::once(failure).filter_map(|failure| async { failure.map(Err) });
        Self { rows: changes.chain(failure).fuse().boxed(), decoder }
    }
}

impl<T: 'static> Stream for Changes<T> {
    type Item = Result<Change<T>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let decode = |decoder: &Decoder<T>, change: Result<RowChange>| {
            let (key, row) = change.map_err(|error| error.on_topic(&decoder.topic))?;
            Ok(Change { value: row.map(|row| decoder.decode(&key, &row)).transpose()?, key: key.to_string() })
        };
        self.rows.poll_next_unpin(cx).map(|change| change.map(|change| decode(&self.decoder, change)))
    }
}

impl<T> fmt::Debug for Changes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("topic", &self.decoder.topic).finish_non_exhaustive()
    }
}
