//! Finds a template's path in a record.

use super::path::{Key, Path};
use super::scope::Scope;
use crate::support::names::{alike, excerpt};
use crate::value::{Checked, Member, Problem, Value};

impl<'a> Scope<'a, '_> {
    /// The path's value, which is [`Value::Absent`] if the record lacks it.
    #[inline(always)]
    pub(super) fn look_up(&self, path: &'a Path) -> Checked<Value<'a>> {
        // Most paths are one key, which stands where it did in the last record.
        if let [key] = &path.keys[..]
            && let Value::Object(members) = self.outer(path.levels_up).this
            && let Some(value) = key.at_last_position(members)
        {
            return Ok(value);
        }
        self.follow(path)
    }

    fn follow(&self, path: &'a Path) -> Checked<Value<'a>> {
        let start = self.outer(path.levels_up);
        let mut value = start.this;
        for (step, key) in path.keys.iter().enumerate() {
            // A path through null is null, but the record itself may not be null.
            let may_be_null = step > 0 || start.is_item();
            let found = match self.unpacked(value.unquoted()) {
                Value::Object(members) => self.member(key, members)?,
                Value::Null | Value::Cell("") if may_be_null => return Ok(Value::Null),
                Value::List(items) if is_index(&key.name) => item(&key.name, items),
                other => {
                    let wanted = format!("an object with the key {:?}", key.name);
                    return Err(Problem::expected(wanted, other));
                }
            };
            match found {
                Some(inner) => value = inner,
                None => return self.when_absent(path, key, value),
            }
        }
        Ok(value)
    }

    /// What the path gives when `parent` lacks `key`.
    fn when_absent(&self, path: &'a Path, key: &Key, parent: Value<'a>) -> Checked<Value<'a>> {
        // A table has no nesting, so its column may be named by the whole path.
        if path.keys.len() > 1
            && let Value::Object(members) = self.outer(path.levels_up).this
            && let Some(position) = self.search(&path.text, members)?
        {
            let (_, value) = members[position];
            return Ok(value);
        }
        if !path.is_optional
            && let Value::Object(members) = self.unpacked(parent)
            && let Some(typo) = self.find_typo(&key.name, members)
        {
            return Err(Problem::new(format!(
                "the record has no key {:?}, but it has {:?}",
                key.name,
                excerpt(typo)
            )));
        }
        Ok(Value::Absent(&path.text))
    }

    #[inline]
    fn member(&self, key: &Key, members: &[Member<'a>]) -> Checked<Option<Value<'a>>> {
        if let Some(value) = key.at_last_position(members) {
            return Ok(Some(value));
        }
        let Some(position) = self.search(&key.name, members)? else {
            return Ok(None);
        };
        key.remember_position(position);
        let (_, value) = members[position];
        Ok(Some(value))
    }

    /// The position of the key `name`, or else of the only key that differs from it just in case
    /// and spacing.
    fn search(&self, name: &str, members: &[Member<'_>]) -> Checked<Option<usize>> {
        let found = match self.key_index(members) {
            Some(index) if !index.keys.has_alike(name) => return Ok(None),
            Some(index) => index.keys.find(name),
            None => members.iter().position(|(key, _)| *key == name),
        };
        match found {
            Some(position) => Ok(Some(position)),
            None => only_alike(name, members),
        }
    }

    /// A key that no template reads, and that is nearly `name`.
    fn find_typo(&self, name: &str, members: &[Member<'a>]) -> Option<&'a str> {
        let is_typo = |(key, _): &&Member<'a>| self.record_keys.is_typo_for(key, name);
        let (key, _) = match self.key_index(members) {
            Some(index) => {
                let mut suspects = index
                    .possible_typos
                    .iter()
                    .map(|position| &members[*position]);
                suspects.find(is_typo)?
            }
            None => members.iter().find(is_typo)?,
        };
        Some(key)
    }
}

/// It is an error if two keys are alike, as either could be the one that is meant.
fn only_alike(name: &str, members: &[Member<'_>]) -> Checked<Option<usize>> {
    let mut found = None;
    for (position, (key, _)) in members.iter().enumerate() {
        if !alike(key, name) {
            continue;
        }
        if let Some(earlier) = found {
            let (earlier_key, _): Member<'_> = members[earlier];
            return Err(Problem::new(format!(
                "both {:?} and {:?} could be the key {name:?}",
                excerpt(earlier_key),
                excerpt(key)
            )));
        }
        found = Some(position);
    }
    Ok(found)
}

fn is_index(key: &str) -> bool {
    key.bytes().all(|byte| byte.is_ascii_digit())
}

fn item<'a>(index: &str, items: &[Value<'a>]) -> Option<Value<'a>> {
    let index: usize = index.parse().ok()?;
    items.get(index).copied()
}
