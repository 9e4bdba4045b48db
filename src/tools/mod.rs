//! Tools for setting avropub up: checks, template tests, schema sync, and a starter for a new
//! schema.

mod check;
mod doctor;
mod doctor_relay;
pub(crate) mod finding;
mod sample;
mod schema_sync;
mod starter;
mod template_tests;

pub use finding::Finding;
pub use schema_sync::{Listed, SchemaTools};
pub use starter::Starter;

pub use crate::avro::Difference;
