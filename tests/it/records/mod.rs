//! Values, templates and input files.

mod checks;
mod conventions;
mod files;
mod handlebars_oracle;
mod limits;
mod random;
mod rig;
mod round_trips;
mod shipped;
mod templates;
mod values;
