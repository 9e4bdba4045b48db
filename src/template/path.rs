//! Finds a template's path in a record.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Scope;
use crate::support::names::{alike, excerpt};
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
        Key {
            name: name.to_owned(),
            hint: AtomicUsize::new(0),
        }
    }

    /// Its value, if it stands where it last did.
    #[inline(always)]
    fn in_place<'a>(&self, members: &[Member<'a>]) -> Option<Value<'a>> {
        members
            .get(self.hint.load(Relaxed))
            .filter(|(key, _)| *key == self.name)
            .map(|(_, value)| *value)
    }

    #[inline]
    fn find<'a>(
        &self,
        members: &[Member<'a>],
        scope: &Scope<'a, '_>,
    ) -> Checked<Option<Value<'a>>> {
        match self.in_place(members) {
            Some(value) => Ok(Some(value)),
            None => Ok(search(&self.name, members, scope)?.map(|position| {
                self.hint.store(position, Relaxed);
                members[position].1
            })),
        }
    }
}

/// The position of the key `name`, or else of the only one that is alike.
fn search(name: &str, members: &[Member<'_>], scope: &Scope<'_, '_>) -> Checked<Option<usize>> {
    let found = match scope.wide_keys(members) {
        Some(keys) if !keys.index.has_alike(name) => return Ok(None),
        Some(keys) => keys.index.find(name),
        None => members.iter().position(|(key, _)| *key == name),
    };
    if found.is_some() {
        return Ok(found);
    }
    let mut matches = members
        .iter()
        .enumerate()
        .filter(|(_, (key, _))| alike(key, name));
    match (matches.next(), matches.next()) {
        (Some((_, (first, _))), Some((_, (second, _)))) => Err(Problem::new(format!(
            "both {:?} and {:?} could be the key {name:?}",
            excerpt(first),
            excerpt(second)
        ))),
        (found, _) => Ok(found.map(|(position, _)| position)),
    }
}

/// An unread key that is nearly `name`.
fn slip_for<'a>(name: &str, members: &[Member<'a>], scope: &Scope<'a, '_>) -> Option<&'a str> {
    let is_slip = |key: &&str| scope.reads.is_slip_for(key, name);
    match scope.wide_keys(members) {
        Some(keys) => keys
            .suspects
            .iter()
            .map(|position| members[*position].0)
            .find(is_slip),
        None => members.iter().map(|(key, _)| *key).find(is_slip),
    }
}

impl Path {
    /// Its value, if it is one key that stands where it last did.
    #[inline(always)]
    pub(super) fn in_place<'a>(&self, scope: &Scope<'a, '_>) -> Option<Value<'a>> {
        let (Value::Object(members), [key]) = (scope.outer(self.up), &self.keys[..]) else {
            return None;
        };
        key.in_place(members)
    }

    #[inline(always)]
    pub(super) fn read<'a>(&'a self, scope: &Scope<'a, '_>) -> Checked<Value<'a>> {
        self.in_place(scope).map_or_else(|| self.walk(scope), Ok)
    }

    fn walk<'a>(&'a self, scope: &Scope<'a, '_>) -> Checked<Value<'a>> {
        let start = scope.outer(self.up);
        let mut value = start;
        for (step, key) in self.keys.iter().enumerate() {
            let found = match scope.unpacked(value.unquoted()) {
                Value::Object(members) => key.find(members, scope)?,
                Value::Null | Value::Cell("") if step > 0 || !scope.is_record(self.up) => {
                    return Ok(Value::Null);
                }
                Value::List(items) if key.name.bytes().all(|byte| byte.is_ascii_digit()) => key
                    .name
                    .parse()
                    .ok()
                    .and_then(|index: usize| items.get(index).copied()),
                other => {
                    return Err(Problem::expected(
                        format_args!("an object with the key {:?}", key.name),
                        other,
                    ));
                }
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
            && let Some(position) = search(&self.text, members, scope)?
        {
            return Ok(members[position].1);
        }
        if !self.optional
            && let Value::Object(members) = scope.unpacked(parent)
            && let Some(near) = slip_for(&key.name, members, scope)
        {
            return Err(Problem::new(format!(
                "the record has no key {:?}, but it has {:?}",
                key.name,
                excerpt(near)
            )));
        }
        Ok(Value::Absent(&self.text))
    }
}
