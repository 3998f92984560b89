//! Schemas, which turn the values of typed handles into payloads and back.

use std::borrow::Cow;

use bytes::Bytes;

use crate::BoxError;

/// Converts between values of `T` and payloads.
///
/// Its methods run on the thread that sends or reads the value, never on the client's own.
pub trait Schema<T>: Send + Sync + 'static {
    /// What to register with a server that keeps schemas, or `None` for plain bytes.
    fn info(&self) -> Option<SchemaInfo>;

    /// The payload for `value`.
    ///
    /// # Errors
    /// An error fails that one send with [`ErrorKind::Schema`](crate::ErrorKind::Schema).
    fn encode<'a>(&self, value: &'a T) -> Result<Cow<'a, [u8]>, BoxError>;

    /// The value in `payload`. `writer` is the schema that it was written with, where the server knows it.
    ///
    /// # Errors
    /// An error is the reader's to handle; the delivery can still be acked.
    fn decode(&self, payload: &Bytes, writer: Option<&SchemaInfo>) -> Result<T, BoxError>;
}

/// The format of a schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SchemaKind {
    /// UTF-8 text.
    String,
    /// JSON, described by an Avro definition.
    Json,
    /// Protocol Buffers, described by an Avro definition.
    Protobuf,
    /// Avro's binary encoding.
    Avro,
}

/// A schema as a server keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SchemaInfo {
    kind: SchemaKind,
    definition: Bytes,
}

impl SchemaInfo {
    /// A schema of that kind with that definition, which is empty for kinds that need none.
    pub fn new(kind: SchemaKind, definition: impl Into<Bytes>) -> Self {
        Self { kind, definition: definition.into() }
    }

    /// The format.
    pub fn kind(&self) -> SchemaKind {
        self.kind
    }

    /// The definition, in the form that the kind prescribes.
    pub fn definition(&self) -> &[u8] {
        &self.definition
    }
}

/// What untyped handles use: the payload as it is.
pub(crate) struct Raw;

impl Schema<Bytes> for Raw {
    fn info(&self) -> Option<SchemaInfo> {
        None
    }

    fn encode<'a>(&self, value: &'a Bytes) -> Result<Cow<'a, [u8]>, BoxError> {
        Ok(Cow::Borrowed(value))
    }

    fn decode(&self, payload: &Bytes, _writer: Option<&SchemaInfo>) -> Result<Bytes, BoxError> {
        Ok(payload.clone())
    }
}
