//! Avro: schemas, and values to and from their binary form.
//!
//! - A schema's text goes through `json`, `dialect` and `parse` to become a [`Schema`].
//! - Encoding starts in `encode`, which hands each kind of type to `scalar`, `bytes`, `time` or
//!   `union`. A value is refused if it would have to change to fit. `diagnosis` then finds the
//!   other parts that do not fit.
//! - `decode` reads a datum, and `resolve` rewrites one for another version of its schema.
//! - `container` reads a container file.
//! - `diff` and `compatibility` compare two versions.

mod binary;
mod bytes;
mod canonical;
mod compatibility;
pub(crate) mod container;
mod decode;
mod defaults;
mod diagnosis;
mod dialect;
mod diff;
mod distance;
mod encode;
mod framing;
mod json;
mod outline;
mod parse;
mod resolve;
mod scalar;
mod schema;
mod shortcuts;
mod time;
mod trials;
mod type_names;
mod type_pairs;
mod union;

pub(crate) use binary::{Cursor, write_bytes, write_long};
pub(crate) use bytes::{decode_base64, decode_hex};
pub(crate) use decode::{decode, decode_typed};
pub use diff::Difference;
pub(crate) use encode::Writer;
pub(crate) use framing::{Frame, Framing};
pub(crate) use json::is_same_json;
pub(crate) use outline::Outline;
pub(crate) use resolve::Resolution;
pub(crate) use schema::{BinaryKind, Field, Record, Schema, Type, TypeId};
