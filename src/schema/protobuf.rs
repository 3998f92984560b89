//! Protocol Buffers, described by their own descriptors.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use bytes::Bytes;
use prost::Message;

use super::{Schema, SchemaInfo, SchemaKind};
use crate::{BoxError, Error, ErrorKind, Result};

/// Values of `T` as Protocol Buffers. It is Java's `Schema.PROTOBUF_NATIVE`.
///
/// ```
/// use prost::Message as _;
/// use pulsix::schema::{Protobuf, Schema};
///
/// #[derive(PartialEq, prost::Message)]
/// struct Order {
///     #[prost(int64, tag = "1")]
///     id: i64,
/// }
///
/// let schema = Protobuf::new(Order::encode_to_vec, Order::decode);
/// assert_eq!(schema.decode(&pulsix::Bytes::from_static(b"\x08\x07"), None)?, Order { id: 7 });
/// # Ok::<(), pulsix::BoxError>(())
/// ```
pub struct Protobuf<T> {
    info: Option<SchemaInfo>,
    encode: fn(&T) -> Vec<u8>,
    decode: Arc<dyn Fn(Bytes) -> Result<T, BoxError> + Send + Sync>,
}

impl<T: 'static> Protobuf<T> {
    /// Converts with the two functions of a generated message, from any version of prost.
    ///
    /// Without [descriptors](Self::with_descriptors) it registers nothing, so to the server the messages are plain
    /// bytes. That also reads a topic that Java's `Schema.PROTOBUF` writes.
    pub fn new<E: Into<BoxError> + 'static>(encode: fn(&T) -> Vec<u8>, decode: fn(Bytes) -> Result<T, E>) -> Self {
        Self { info: None, encode, decode: Arc::new(move |payload| decode(payload).map_err(Into::into)) }
    }

    /// Registers the message with the full name `message`, such as `shop.Order`.
    ///
    /// `descriptor_set` is an encoded `FileDescriptorSet`, as written by prost-build's `file_descriptor_set_path` or by
    /// `protoc --include_imports --descriptor_set_out`. Only the message's file and what that imports are registered.
    ///
    /// # Errors
    /// [`ErrorKind::Schema`] if the set does not decode, or lacks the message or an import.
    pub fn with_descriptors(self, descriptor_set: &[u8], message: &str) -> Result<Self> {
        let definition = describe(descriptor_set, message.trim_start_matches('.'))
            .map_err(|cause| Error::new(ErrorKind::Schema, "the descriptor set is not usable").caused_by(cause))?;
        Ok(Self { info: Some(SchemaInfo::new(SchemaKind::ProtobufNative, definition)), ..self })
    }
}

impl<T: 'static> Schema<T> for Protobuf<T> {
    fn info(&self) -> Option<SchemaInfo> {
        self.info.clone()
    }

    fn encode<'a>(&self, value: &'a T) -> Result<Cow<'a, [u8]>, BoxError> {
        Ok((self.encode)(value).into())
    }

    fn decode(&self, payload: &Bytes, _writer: Option<&SchemaInfo>) -> Result<T, BoxError> {
        (self.decode)(payload.clone())
    }
}

impl<T> Clone for Protobuf<T> {
    fn clone(&self) -> Self {
        Self { info: self.info.clone(), encode: self.encode, decode: self.decode.clone() }
    }
}

impl<T> fmt::Debug for Protobuf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Protobuf").field(&self.info).finish()
    }
}

/// A `FileDescriptorSet` whose files stay encoded, so that options and extensions pass through untouched.
#[derive(Message)]
struct FileSet {
    #[prost(bytes = "vec", repeated, tag = "1")]
    files: Vec<Vec<u8>>,
}

/// The names in a `FileDescriptorProto`.
#[derive(Message)]
struct File {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    package: String,
    #[prost(string, repeated, tag = "3")]
    imports: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    messages: Vec<Descriptor>,
}

/// The names in a `DescriptorProto`.
#[derive(Message)]
struct Descriptor {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    nested: Vec<Descriptor>,
}

impl File {
    fn declares(&self, full_name: &str) -> bool {
        let path = match self.package.as_str() {
            "" => Some(full_name),
            package => full_name.strip_prefix(package).and_then(|rest| rest.strip_prefix('.')),
        };
        let find = |path: &str| {
            path.split('.').try_fold(&self.messages, |scope, name| {
                scope.iter().find(|message| message.name == name).map(|message| &message.nested)
            })
        };
        path.and_then(find).is_some()
    }
}

/// Pulsar's definition of `message`. Unrelated files are left out, since a change in one would make a new version.
fn describe(descriptor_set: &[u8], message: &str) -> Result<String, BoxError> {
    let encoded = FileSet::decode(descriptor_set)?.files;
    let files = encoded.iter().map(|file| File::decode(&file[..])).collect::<Result<Vec<_>, _>>()?;
    let root = files.iter().find(|file| file.declares(message));
    let root = root.ok_or_else(|| format!("it has no message {message:?}; give the name with its package"))?;

    let (mut needed, mut unvisited) = (HashSet::new(), vec![&root.name]);
    while let Some(name) = unvisited.pop() {
        let file = files.iter().find(|file| file.name == *name);
        let file = file.ok_or_else(|| format!("it lacks the import {name:?}; build it with --include_imports"))?;
        if needed.insert(name) {
            unvisited.extend(&file.imports);
        }
    }
    let kept = encoded.into_iter().zip(&files).filter(|(_, file)| needed.contains(&file.name));
    let set = FileSet { files: kept.map(|(encoded, _)| encoded).collect() };
    let definition = serde_json::json!({
        "fileDescriptorSet": base64::prelude::BASE64_STANDARD.encode(set.encode_to_vec()),
        "rootMessageTypeName": message,
        "rootFileDescriptorName": root.name,
    });
    Ok(definition.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: &str, imports: &[&str]) -> Vec<u8> {
        let nested = vec![Descriptor { name: "Line".into(), nested: Vec::new() }];
        let messages = vec![Descriptor { name: "Order".into(), nested }];
        let imports = imports.iter().map(ToString::to_string).collect();
        File { name: format!("{name}.proto"), package: name.into(), imports, messages }.encode_to_vec()
    }

    fn set(files: &[&Vec<u8>]) -> Vec<u8> {
        FileSet { files: files.iter().copied().cloned().collect() }.encode_to_vec()
    }

    #[test]
    fn only_the_messages_file_and_its_imports_are_described() {
        let (money, shop, other) = (file("money", &[]), file("shop", &["money.proto"]), file("other", &[]));
        let definition = describe(&set(&[&money, &other, &shop]), "shop.Order.Line").unwrap();
        let expected = serde_json::json!({
            "fileDescriptorSet": base64::prelude::BASE64_STANDARD.encode(set(&[&money, &shop])),
            "rootMessageTypeName": "shop.Order.Line",
            "rootFileDescriptorName": "shop.proto",
        });
        assert_eq!(definition, expected.to_string());
    }

    #[test]
    fn a_missing_message_or_import_is_named() {
        let schema = || Protobuf::new(<()>::encode_to_vec, <()>::decode);
        let set = set(&[&file("shop", &["money.proto"])]);
        for (message, named) in [("Order", "\"Order\""), ("shop.Line", "shop.Line"), ("shop.Order", "money.proto")] {
            let error = schema().with_descriptors(&set, message).unwrap_err();
            assert!(error.kind() == ErrorKind::Schema && error.to_string().contains(named), "{error}");
        }
        assert!(schema().with_descriptors(b"\xff", "shop.Order").is_err());
    }
}
