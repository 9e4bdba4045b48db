//! Templates: YAML and Handlebars syntax compiled to a tree, and that tree to a plan for a schema.

mod compare;
mod eval;
mod helpers;
mod key_index;
mod node;
mod numbers;
mod path;
mod plan;
mod record_keys;
mod structure;
mod syntax;
mod time;

pub(crate) use eval::{Scope, Stamp};
pub(crate) use node::Node;
pub(crate) use plan::Plan;
pub(crate) use record_keys::Reads;
pub(crate) use structure::literal;
