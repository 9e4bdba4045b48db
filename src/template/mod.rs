//! Templates, which say how a record becomes a message.
//!
//! **To add a helper, declare it in `helpers/`.**
//!
//! A template goes through three stages:
//!
//! 1. `structure` (YAML and its `$` keys) and `syntax` (Handlebars) compile it to a [`Node`].
//! 2. `planner` compiles that against a schema, into a [`Plan`] that writes one datum.
//! 3. For each record, `eval` gives the nodes their values. It hands paths to `lookup`, `$match` to
//!    `selection`, `$each` to `each`, and `$min` and the like to `rules`.
//!
//! When a record fails, `diagnosis` goes through it again to find its other bad fields.
//!
//! `sight` has what a builder's `each` and `group_by` add to that.

mod amount;
mod compare;
mod decimal;
mod diagnosis;
mod each;
mod eval;
mod helpers;
mod key_index;
mod literals;
mod lookup;
mod node;
mod numbers;
mod path;
mod pattern;
mod plan;
mod planner;
mod record_keys;
mod rules;
mod scope;
mod selection;
mod sight;
mod size;
mod structure;
mod syntax;

pub(crate) use node::Node;
pub(crate) use plan::Plan;
pub(crate) use record_keys::RecordKeys;
pub(crate) use scope::{Scope, Stamp};
pub(crate) use sight::Sight;
pub(crate) use structure::literal;
