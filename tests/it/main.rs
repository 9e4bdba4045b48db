//! The product as its users meet it. Tests that need RabbitMQ are ignored unless `scripts/test` runs them.

mod support;

mod publishing;
mod records;
#[cfg(feature = "server")]
mod service;
