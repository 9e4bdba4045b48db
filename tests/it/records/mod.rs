//! Values, templates and input files.

mod bad_fields;
mod bytes;
mod cells;
mod checks;
mod conventions;
mod exports;
mod files;
mod handlebars_oracle;
mod helpers;
mod inputs;
mod limits;
mod lines;
mod nulls;
pub mod random;
pub mod rig;
mod round_trips;
mod shipped;
mod templates;
mod two_readings;
mod values;
