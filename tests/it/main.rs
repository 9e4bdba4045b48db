//! The product as its users meet it. Tests that need RabbitMQ are ignored unless `scripts/test` runs them.

mod support;

mod calls;
mod configuration;
mod connections;
mod correcting;
mod dead_letters;
mod fanout;
mod faults;
mod forwarding;
#[cfg(feature = "server")]
mod history;
mod interop;
mod layers;
mod library;
mod local_bus;
mod logging;
mod outbox;
mod packed;
mod properties;
mod publishing;
#[cfg(all(feature = "postgres", feature = "mysql"))]
mod queries;
mod receiving;
mod records;
mod registry;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "server"))]
mod relay;
mod reloading;
#[cfg(all(feature = "postgres", feature = "server"))]
mod replicas;
mod resending;
mod resume;
mod scenarios;
mod schema_files;
mod schema_reading;
mod schema_tools;
#[cfg(feature = "server")]
mod service;
mod setting_up;
mod stopping;
mod storage;
mod streams;
mod threads;
mod tls;
mod topology;
mod traction;
mod tutorial;
mod workers;
