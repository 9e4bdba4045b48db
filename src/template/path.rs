//! Finds a template's path in a record.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Scope;
use crate::names::{alike, excerpt, is_typo};
use crate::value::{Checked, Member, Problem, Value};

#[derive(Clone, Debug)]
pub(crate) struct Path {
    /// How many `$each`es to step out of first.
    pub up: usize,
    pub keys: Vec<Key>,
    /// The keys joined by dots.
    pub text: String,
    /// Inside `default`, where the key is meant to be absent at times.
    pub optional: bool,
}

#[derive(Debug)]
pub(crate) struct Key {
    pub name: String,
    /// Where it was last found. Records of one input have their keys in the same order.
    hint: AtomicUsize,
}

impl Clone for Key {
    fn clone(&self) -> Key {
        Key::new(&self.name)
    }
}

impl Key {
    pub fn new(name: &str) -> Key {
        Key { name: name.to_owned(), hint: AtomicUsize::new(0) }
    }

    #[inline]
    fn find<'a>(&self, members: &[Member<'a>]) -> Checked<Option<Value<'a>>> {
        match members.get(self.hint.load(Relaxed)) {
            Some((key, value)) if *key == self.name => Ok(Some(*value)),
            _ => self.search(members),
        }
    }

    fn search<'a>(&self, members: &[Member<'a>]) -> Checked<Option<Value<'a>>> {
        let Some(position) = members.iter().position(|(key, _)| *key == self.name) else {
            return find_alike(&self.name, members);
        };
        self.hint.store(position, Relaxed);
        Ok(Some(members[position].1))
    }
}

fn find_alike<'a>(name: &str, members: &[Member<'a>]) -> Checked<Option<Value<'a>>> {
    let mut matches = members.iter().filter(|(key, _)| alike(key, name));
    match (matches.next(), matches.next()) {
        (Some((first, _)), Some((second, _))) => {
            Err(Problem::new(format!("both {:?} and {:?} could be the key {name:?}", excerpt(first), excerpt(second))))
        }
        (found, _) => Ok(found.map(|(_, value)| *value)),
    }
}

impl Path {
    #[inline]
    pub(super) fn read<'a>(&'a self, scope: &Scope<'a, '_>) -> Checked<Value<'a>> {
        let start = scope.outer(self.up);
        let mut value = start;
        for (step, key) in self.keys.iter().enumerate() {
            let found = match value.unpacked(scope.context.arena) {
                Value::Object(members) => key.find(members)?,
                Value::Null | Value::Cell("") if step > 0 || !scope.is_record(self.up) => return Ok(Value::Null),
                Value::List(items) if key.name.bytes().all(|byte| byte.is_ascii_digit()) => {
                    key.name.parse().ok().and_then(|index: usize| items.get(index).copied())
                }
                other => return Err(Problem::expected(format_args!("an object with the key {:?}", key.name), other)),
            };
            value = match found {
                Some(found) => found,
                None => return self.absent(start, value, key, scope),
            };
        }
        Ok(value)
    }

    /// What the path gives when `key` is not in `parent`.
    fn absent<'a>(
        &'a self,
        start: Value<'a>,
        parent: Value<'a>,
        key: &Key,
        scope: &Scope<'a, '_>,
    ) -> Checked<Value<'a>> {
        // A table has no nesting, so its column may be named by the whole path.
        if let (Value::Object(members), [_, _, ..]) = (start, &self.keys[..])
            && let Some(value) = find_alike(&self.text, members)?
        {
            return Ok(value);
        }
        if let (Value::Object(members), false) = (parent, self.optional) {
            let mut unread = members.iter().map(|(name, _)| *name).filter(|name| !scope.reads.has_exactly(name));
            if let Some(near) = unread.find(|name| is_typo(name, &key.name) && !scope.reads.has(name)) {
                return Err(Problem::new(format!(
                    "the record has no key {:?}, but it has {:?}",
                    key.name,
                    excerpt(near)
                )));
            }
        }
        Ok(Value::Absent(&self.text))
    }
}
