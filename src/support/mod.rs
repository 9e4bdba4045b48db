//! Small pieces that the rest is built on. None of them knows about records, schemas or brokers.

pub(crate) mod backoff;
pub(crate) mod files;
pub(crate) mod message_id;
pub(crate) mod names;
pub(crate) mod settings;
pub(crate) mod sqlite;
