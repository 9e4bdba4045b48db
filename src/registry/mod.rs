//! Finds schemas: in a registry, with a disk cache for its outages, or in a directory.
//!
//! [`SchemaFinder`] is the way in. Below it, [`Client`] and [`Directory`] each give an [`Entry`]
//! for a [`Lookup`], and [`bundle`] adds all that the entry refers to.

mod cache;
mod client;
mod connection;
mod directory;
mod entry;
mod finder;
mod middleware;
mod references;
mod rules;
mod siblings;

pub(crate) use client::{Client, Verdict};
pub(crate) use connection::refusal_status;
pub(crate) use directory::{Directory, read_schema_file};
pub(crate) use entry::{Bundle, Entry, Lookup, Reference, Referenced, Registered, context_of};
pub(crate) use finder::{REFRESH, SchemaFinder};
pub(crate) use references::{Source, bundle, complete};
pub(crate) use rules::{Activity, is_rule_refusal};
pub(crate) use siblings::{Found, Sibling, Siblings};
