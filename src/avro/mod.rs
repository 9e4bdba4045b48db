//! Avro: schemas, and values to and from their binary form.

mod binary;
mod bytes;
mod canonical;
mod decode;
mod defaults;
mod dialect;
mod diff;
mod encode;
mod framing;
mod json;
mod parse;
mod resolve;
mod scalar;
mod schema;
mod time;
mod union;

pub(crate) use binary::write_long;
pub(crate) use decode::decode;
pub use diff::Difference;
pub(crate) use encode::Writer;
pub(crate) use framing::{Frame, Framing};
pub(crate) use json::is_same_json;
pub(crate) use resolve::Resolution;
pub(crate) use schema::{BinaryKind, Field, Record, Schema, Type, TypeId};
