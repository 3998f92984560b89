//! Configuring a table.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::abortable;

use super::rows::{Rows, Undecoded};
use super::{Decoder, Follower, TableView};
use crate::consumer::ReaderBuilder;
use crate::context::Context;
use crate::runtime::Runtime;
use crate::schema::{Raw, Schema};
use crate::{Error, Position, Result};

/// Configures a [`TableView`]. It comes from [`Client::table`](crate::Client::table).
#[must_use]
pub struct TableBuilder<T = Bytes> {
    reader: ReaderBuilder,
    runtime: Runtime,
    decoder: Decoder<T>,
}

impl TableBuilder {
    pub(crate) fn new(context: Arc<Context>, topic: String) -> Self {
        let (runtime, decoder) =
            (context.runtime.clone(), Decoder { topic: topic.as_str().into(), schema: Arc::new(Raw) });
        let reader = ReaderBuilder::new(context, topic.into()).start_at(Position::Earliest).latest_of_each_key();
        Self { reader, runtime, decoder }
    }
}

impl<T: 'static> TableBuilder<T> {
    /// Makes a table of `U` values, which `schema` decodes.
    pub fn schema<U>(self, schema: impl Schema<U>) -> TableBuilder<U> {
        let decoder = Decoder { topic: self.decoder.topic, schema: Arc::new(schema) };
        TableBuilder { reader: self.reader, runtime: self.runtime, decoder }
    }

    /// Sets how often to look for new partitions. The default is 60 s.
    pub fn refresh_interval(self, interval: Duration) -> Self {
        Self { reader: self.reader.refresh_interval(interval), ..self }
    }

    /// Sets the handler for trouble in the background, as [a reader's](ReaderBuilder::on_error) does.
    pub fn on_error(self, handler: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Self { reader: self.reader.on_error(handler), ..self }
    }

    /// Starts to read the topic. [`TableView::caught_up`] says when all of it has been read.
    ///
    /// # Errors
    /// The server refuses, or the operation timeout passes.
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn create(self) -> Result<TableView<T>> {
        let Self { reader, runtime, decoder } = self;
        let reader = reader.schema(Undecoded(decoder.schema.info())).create().await?;
        let rows = Arc::new(Rows::new());
        let (following, task) = abortable({
            let (rows, reader) = (rows.clone(), reader.clone());
            async move { rows.follow(&reader).await }
        });
        let ended = rows.clone();
        runtime.spawn(following.map(move |why| ended.end(why.unwrap_or_else(|_| Error::closed("the table")))));
        Ok(TableView { follower: Arc::new(Follower { reader, rows, runtime, task }), decoder })
    }
}

impl<T> Clone for TableBuilder<T> {
    fn clone(&self) -> Self {
        Self { reader: self.reader.clone(), runtime: self.runtime.clone(), decoder: self.decoder.clone() }
    }
}

impl<T> fmt::Debug for TableBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableBuilder").field("topic", &self.decoder.topic).finish_non_exhaustive()
    }
}
