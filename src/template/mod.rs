//! Templates: YAML and Handlebars syntax compiled to a tree, and that tree to a plan for a schema.

mod compare;
mod eval;
mod helpers;
mod node;
mod numbers;
mod path;
mod plan;
mod reads;
mod structure;
mod syntax;
mod time;
mod wide;

pub(crate) use eval::{Scope, Stamp};
pub(crate) use node::Node;
pub(crate) use plan::Plan;
pub(crate) use reads::Reads;
pub(crate) use structure::literal;
