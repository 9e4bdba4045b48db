//! Tools for the people who set avropub up: checks, template tests, schema sync, and a starter for a new schema.

mod check;
mod doctor;
pub(crate) mod finding;
mod schema_sync;
mod starter;
mod template_tests;

pub use finding::Finding;
pub use schema_sync::{Listed, SchemaTools};
pub use starter::Starter;

pub use crate::avro::Difference;
