//! JSON, through serde.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Schema, SchemaInfo, SchemaKind};
use crate::{BoxError, Error, ErrorKind, Result};

/// Values of `T` as JSON. It is Java's `Schema.JSON`.
///
/// Pulsar describes JSON with an Avro definition, and compares those when a handle is built. Payloads follow serde
/// alone: unknown fields are passed over, and a field that older messages lack needs `Option` or `#[serde(default)]`.
pub struct Json<T> {
    info: Option<SchemaInfo>,
    value: PhantomData<fn() -> T>,
}

impl<T> Json<T> {
    /// Registers a definition that serializes to Avro's JSON form, such as the one that apache-avro's
    /// `#[derive(AvroSchema)]` gives: `Json::described_by(Order::get_schema())`.
    ///
    /// # Errors
    /// As for [`with_definition`](Self::with_definition).
    pub fn described_by(definition: impl Serialize) -> Result<Self> {
        Self::with_definition(&serde_json::to_string(&definition).map_err(not_an_object)?)
    }

    /// Registers `definition`, which is an Avro record in its JSON form.
    ///
    /// # Errors
    /// [`ErrorKind::Schema`] if it is not a JSON object. The server checks the rest when a handle is built.
    pub fn with_definition(definition: &str) -> Result<Self> {
        serde_json::from_str::<serde_json::Map<_, _>>(definition).map_err(not_an_object)?;
        Ok(Self { info: Some(SchemaInfo::new(SchemaKind::Json, definition.to_owned())), value: PhantomData })
    }

    /// Registers nothing, so to the server the messages are plain bytes.
    pub fn unregistered() -> Self {
        Self { info: None, value: PhantomData }
    }
}

fn not_an_object(cause: serde_json::Error) -> Error {
    Error::new(ErrorKind::Schema, "the definition is not a JSON object").caused_by(cause)
}

impl<T: Serialize + DeserializeOwned + 'static> Schema<T> for Json<T> {
    fn info(&self) -> Option<SchemaInfo> {
        self.info.clone()
    }

    fn encode<'a>(&self, value: &'a T) -> Result<Cow<'a, [u8]>, BoxError> {
        Ok(serde_json::to_vec(value)?.into())
    }

    fn decode(&self, payload: &Bytes, _writer: Option<&SchemaInfo>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(payload)?)
    }
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        Self { info: self.info.clone(), value: PhantomData }
    }
}

impl<T> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Json").field(&self.info).finish()
    }
}
