//! Avro's binary encoding, with resolution between the writer's definition and the reader's.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use bytes::Bytes;
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Schema, SchemaInfo, SchemaKind};
use crate::{BoxError, Error, ErrorKind, Result};

/// How many writers' definitions stay parsed.
const MOST_WRITERS: usize = 64;

/// Values of `T` in Avro's binary encoding. It is Java's `Schema.AVRO`.
///
/// A message that was written with another version of the definition is resolved against this one by Avro's rules:
/// fields are matched by name, missing ones take their defaults, and numbers are widened.
pub struct Avro<T> {
    shared: Arc<Shared>,
    value: PhantomData<fn() -> T>,
}

struct Shared {
    info: SchemaInfo,
    own: Codec,
    /// Other definitions, oldest first. One that means the same as our own has no resolver.
    writers: RwLock<Vec<(SchemaInfo, Option<Arc<Resolver>>)>>,
}

type Halves<'a> = (GenericDatumWriter<'a>, GenericDatumReader<'a>);

// Building a reader or writer walks the whole definition, which is too slow to do for each message.
self_cell::self_cell! {
    struct Codec {
        owner: apache_avro::Schema,
        #[not_covariant]
        dependent: Halves,
    }
}

self_cell::self_cell! {
    struct Resolver {
        owner: (apache_avro::Schema, apache_avro::Schema),
        #[not_covariant]
        dependent: GenericDatumReader,
    }
}

impl<T> Avro<T> {
    /// Uses a definition that serializes to Avro's JSON form, such as the one that apache-avro's
    /// `#[derive(AvroSchema)]` gives: `Avro::described_by(Order::get_schema())`.
    ///
    /// # Errors
    /// [`ErrorKind::Schema`] if it is not a valid Avro definition.
    pub fn described_by(definition: impl Serialize) -> Result<Self> {
        Self::with_definition(&serde_json::to_string(&definition).map_err(bad_definition)?)
    }

    /// Uses `definition`, such as the text of an `.avsc` file.
    ///
    /// # Errors
    /// [`ErrorKind::Schema`] if it is not a valid Avro definition.
    pub fn with_definition(definition: &str) -> Result<Self> {
        let own = apache_avro::Schema::parse_str(definition).and_then(|schema| {
            Codec::try_new(schema, |schema| {
                Ok((GenericDatumWriter::builder(schema).build()?, GenericDatumReader::builder(schema).build()?))
            })
        });
        let info = SchemaInfo::new(SchemaKind::Avro, definition.to_owned());
        let shared = Shared { info, own: own.map_err(bad_definition)?, writers: RwLock::default() };
        Ok(Self { shared: Arc::new(shared), value: PhantomData })
    }
}

fn bad_definition(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Schema, "the Avro definition is not valid").caused_by(cause)
}

impl Shared {
    fn resolver_for(&self, writer: &SchemaInfo) -> Result<Option<Arc<Resolver>>, BoxError> {
        match writer.kind() {
            SchemaKind::Avro if writer.definition() == self.info.definition() => return Ok(None),
            SchemaKind::Avro => {}
            // The encoding has no field names, so a guess could give wrong values without an error.
            SchemaKind::Missing => return Err("the server cannot give the schema that it was written with".into()),
            kind => return Err(format!("it was written as {kind:?}, not as Avro").into()),
        }
        if let Some((_, resolver)) = self.writers.read().iter().find(|(known, _)| known == writer) {
            return Ok(resolver.clone());
        }
        let resolver = self.build_resolver(str::from_utf8(writer.definition())?)?;
        let mut writers = self.writers.write();
        if writers.len() == MOST_WRITERS {
            writers.remove(0);
        }
        writers.push((writer.clone(), resolver.clone()));
        Ok(resolver)
    }

    fn build_resolver(&self, definition: &str) -> Result<Option<Arc<Resolver>>, BoxError> {
        let (writer, own) = (apache_avro::Schema::parse_str(definition)?, self.own.borrow_owner());
        // Each test alone misses something: the first some names, the second logical types.
        if writer == *own && writer.canonical_form() == own.canonical_form() {
            return Ok(None);
        }
        let resolver = Resolver::try_new((writer, own.clone()), |(writer, own)| {
            GenericDatumReader::builder(writer).reader_schema(own).build()
        })?;
        Ok(Some(Arc::new(resolver)))
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Schema<T> for Avro<T> {
    fn info(&self) -> Option<SchemaInfo> {
        Some(self.shared.info.clone())
    }

    fn encode<'a>(&self, value: &'a T) -> Result<Cow<'a, [u8]>, BoxError> {
        Ok(self.shared.own.with_dependent(|_, (writer, _)| writer.write_ser_to_vec(value))?.into())
    }

    fn decode(&self, payload: &Bytes, writer: Option<&SchemaInfo>) -> Result<T, BoxError> {
        let resolver = writer.map(|writer| self.shared.resolver_for(writer)).transpose()?.flatten();
        let mut rest = &payload[..];
        let value = self.shared.own.with_dependent(|_, (own_writer, own_reader)| match resolver {
            None => own_reader.read_deser(&mut rest),
            // By way of our own encoding, so that `T` is filled by the same rules whichever version was written.
            Some(resolver) => {
                let resolved = resolver.with_dependent(|_, reader| reader.read_value(&mut rest))?;
                own_reader.read_deser(&mut own_writer.write_value_to_vec(resolved)?.as_slice())
            }
        })?;
        if !rest.is_empty() {
            return Err(format!("{} bytes are left over, so it was written with another schema", rest.len()).into());
        }
        Ok(value)
    }
}

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), value: PhantomData }
    }
}

impl<T> fmt::Debug for Avro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Avro").field(&self.shared.info).finish()
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        id: i64,
        note: String,
    }

    fn record(fields: &str) -> String {
        format!(r#"{{"type":"record","name":"Order","fields":[{fields}]}}"#)
    }

    fn decode(payload: &'static [u8], writer: Option<SchemaInfo>) -> Result<Order, BoxError> {
        let own = record(r#"{"name":"id","type":"long"},{"name":"note","type":"string","default":"none"}"#);
        Avro::with_definition(&own).unwrap().decode(&Bytes::from_static(payload), writer.as_ref())
    }

    fn writer(fields: &str) -> Option<SchemaInfo> {
        Some(SchemaInfo::new(SchemaKind::Avro, record(fields)))
    }

    #[test]
    fn fields_are_matched_by_name_widened_and_defaulted() {
        let reordered = writer(r#"{"name":"note","type":"string"},{"name":"id","type":"long"}"#);
        assert_eq!(decode(b"\x02a\x0e", reordered).unwrap(), Order { id: 7, note: "a".into() });
        let narrower = writer(r#"{"name":"gone","type":"boolean"},{"name":"id","type":"int"}"#);
        assert_eq!(decode(b"\x01\x0e", narrower).unwrap(), Order { id: 7, note: "none".into() });
    }

    #[test]
    fn what_cannot_be_read_for_certain_is_an_error() {
        assert!(decode(b"\x0e\x02a", None).is_ok());
        assert!(decode(b"\x0e\x02a", Some(SchemaInfo::new(SchemaKind::Missing, ""))).is_err());
        assert!(decode(b"\x0e\x02a", Some(SchemaInfo::new(SchemaKind::Json, record("")))).is_err());
        assert!(decode(b"\x0e\x02a", Some(SchemaInfo::new(SchemaKind::Avro, "{"))).is_err());
        assert!(decode(b"\x0e\x02a\x00", None).is_err(), "left-over bytes");
        assert!(decode(b"\x0e\x04a", None).is_err(), "cut short");
        assert!(decode(b"\x02a", writer(r#"{"name":"note","type":"string"}"#)).is_err(), "no id, and no default");
    }

    #[test]
    fn a_bad_definition_is_refused() {
        for definition in ["", "{}", &record(r#"{"name":"id","type":"Unknown"}"#)] {
            assert_eq!(Avro::<Order>::with_definition(definition).unwrap_err().kind(), ErrorKind::Schema);
        }
    }
}
