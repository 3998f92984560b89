//! The NATS client protocol as bytes, without I/O.

pub(super) mod headers;
mod parse;
pub(super) mod render;

pub(super) use self::parse::{Message, Op, Parser, Status, decimal, leading_decimal};
