//! How many records make how many messages: a builder's `each` or `group_by`.

use bumpalo::Bump;
use xxhash_rust::xxh3::xxh3_128;

use crate::model::part::Item;
use crate::support::names::alike;
use crate::template::{Node, Scope, Sight};
use crate::value::{Checked, Problem, Value};

#[derive(Clone, Debug)]
pub(crate) enum Shape {
    /// One record gives one message.
    Single,
    /// Each item of this list gives a message.
    Each(Node),
    /// Neighbouring rows for which this gives one value make one record.
    Group(Node),
}

impl Shape {
    /// What the builder's other templates, and its subject's, can read.
    pub fn sight(&self) -> Sight {
        Sight {
            has_item: matches!(self, Shape::Each(_)),
            has_rows: matches!(self, Shape::Group(_)),
        }
    }
}

/// What `group_by` gives for one row.
#[derive(Clone, Default)]
pub(super) struct GroupValue {
    /// As JSON. All the rows of a group must have the same.
    pub written: String,
    /// A hash that is the same for the spellings that may mean one value, such as `P1` and `p1 `.
    /// Rows are gathered by this, so that a slip spoils its group and does not split it.
    pub likeness: u128,
}

/// `group_by` gives one value, or a list of them. None may be blank, since such a row could belong
/// to any group.
pub(super) fn group_value<'a>(row: &Scope<'a, '_>, group_by: &'a Node) -> Checked<GroupValue> {
    let arena = row.context.arena;
    let mut plain = String::new();
    let mut text_of = |value: Value<'a>| match value.text(arena) {
        Some(text) if !text.trim().is_empty() => {
            plain.extend(without_padding(text).chars().flat_map(char::to_lowercase));
            plain.push('\0');
            Ok(Value::Text(text))
        }
        _ => Err(Problem::expected("a value to group by", value)),
    };
    let written = match row.eval(group_by) {
        Ok(Value::List(values)) => {
            let texts: Checked<Vec<_>> = values.iter().copied().map(text_of).collect();
            texts.map(|texts| Value::List(&texts).to_json())
        }
        Ok(value) => text_of(value).map(Value::to_json),
        Err(problem) => Err(problem),
    };
    Ok(GroupValue {
        written: written.map_err(|problem| Problem::prefixed("group_by", problem))?,
        likeness: xxh3_128(plain.as_bytes()),
    })
}

/// Drops the spaces around a text, and the zeros around a whole number, as in `007` and `7.0`.
fn without_padding(text: &str) -> &str {
    let text = text.trim();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_whole_number = whole.bytes().all(|byte| byte.is_ascii_digit())
        && fraction.bytes().all(|byte| byte == b'0');
    if is_whole_number {
        whole.trim_start_matches('0')
    } else {
        text
    }
}

/// The item of a retried record that its dead letter stands for. `list_path` is that of
/// [`Compiled`](super::compiled::Compiled).
pub(super) fn retried_item<'a>(
    item: &Item,
    items: &[Value<'a>],
    list_path: Option<&Vec<String>>,
) -> Checked<Value<'a>> {
    let (position, count) = match &item.alone_at {
        None => (item.index, item.count),
        Some(path) if Some(path) == list_path => (0, 1),
        Some(path) => {
            return Err(Problem::new(format!(
                "this dead letter keeps one item of `{}`, and the builder now reads others; \
                 publish the whole record again",
                path.join(".")
            )));
        }
    };
    match items.get(position) {
        Some(value) if items.len() == count => Ok(*value),
        _ => Err(Problem::new(format!(
            "this dead letter stands for one item, which is known by its place in a list of \
             {count}, and the list now has {}",
            items.len()
        ))),
    }
}

/// The JSON of a record whose list at `path` has been cut down to its item at `index`. It gives
/// `None` if `path` does not lead to `items` by plain keys.
pub(super) fn with_only_item(
    record: Value<'_>,
    path: &[String],
    items: &[Value<'_>],
    index: usize,
) -> Option<Vec<u8>> {
    let arena = Bump::new();
    let reduced = cut_down(record, path, items, index, &arena)?;
    Some(reduced.to_json().into_bytes())
}

fn cut_down<'a>(
    value: Value<'a>,
    path: &[String],
    items: &'a [Value<'a>],
    index: usize,
    arena: &'a Bump,
) -> Option<Value<'a>> {
    match (value, path) {
        (Value::List(list), []) if std::ptr::eq(list, items) => {
            Some(Value::List(items.get(index..=index)?))
        }
        (Value::Object(members), [key, rest @ ..]) => {
            let position = members.iter().position(|(name, _)| alike(name, key))?;
            let members = arena.alloc_slice_copy(members);
            let (_, inner) = &mut members[position];
            *inner = cut_down(*inner, rest, items, index, arena)?;
            Some(Value::Object(members))
        }
        _ => None,
    }
}
