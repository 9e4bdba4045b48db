//! A path in a template, such as `tube.barcode`. `lookup.rs` finds it in a record.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::names::same;
use crate::value::{Member, Value};

#[derive(Clone, Debug)]
pub(crate) struct Path {
    /// How many `$each`es to step out of first.
    pub levels_up: usize,
    /// There are none in `this` and in `@root`.
    pub keys: Vec<Key>,
    /// The keys joined by dots.
    pub text: String,
    /// Whether it is inside `default`, and so is meant to be absent at times.
    pub is_optional: bool,
}

#[derive(Debug)]
pub(crate) struct Key {
    pub name: String,
    /// Where it was last found. The records of one input usually have their keys in the same order.
    last_position: AtomicUsize,
}

impl Clone for Key {
    fn clone(&self) -> Key {
        Key::new(&self.name)
    }
}

impl Key {
    pub fn new(name: &str) -> Key {
        Key {
            name: name.to_owned(),
            last_position: AtomicUsize::new(0),
        }
    }

    /// Its value, if it stands where it was last found.
    #[inline(always)]
    pub(super) fn at_last_position<'a>(&self, members: &[Member<'a>]) -> Option<Value<'a>> {
        match members.get(self.last_position.load(Ordering::Relaxed)) {
            Some((key, value)) if same(key, &self.name) => Some(*value),
            _ => None,
        }
    }

    pub(super) fn remember_position(&self, position: usize) {
        self.last_position.store(position, Ordering::Relaxed);
    }
}
