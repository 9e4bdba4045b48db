#![doc = include_str!("../docs/library.md")]

// A module imports only from those listed below it.

#[cfg(feature = "server")]
pub mod server;

pub mod tools;

pub mod history;

pub mod relay;

pub mod worker;

pub mod consumer;

pub mod publisher;

pub mod corrections;

mod transport;

pub mod store;

mod decoder;

pub mod pipeline;

mod template;

mod registry;

pub mod config;

pub mod model;

pub mod input;

// A build that lacks a driver still reads its URLs, in order to refuse them by name.
#[cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(unused))]
mod database;

mod avro;

mod value;

mod support;

mod limits;

mod error;

pub use config::Config;
pub use consumer::{Consumer, Decoder, Delivery};
pub use database::DatabaseUrl;
pub use error::{Error, ErrorKind, Result};
pub use input::Input;
pub use model::{Envelope, Event, Header, Headers, Outcome, Priority, Report, Skip, TraceContext};
pub use pipeline::{Encoded, Encoder};
pub use publisher::Publisher;
pub use relay::Relay;
pub use store::{Filter, Store};
pub use tools::SchemaTools;
pub use worker::{Done, Job, Worker};
