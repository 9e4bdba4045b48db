//! How many records make how many messages: a builder's `each` or `group_by`.

use bumpalo::Bump;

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

/// The text by which rows are told to be of one group. `group_by` gives one value, or a list of
/// them. None may be blank, since such a row could belong to any group.
pub(super) fn group_value<'a>(row: &Scope<'a, '_>, group_by: &'a Node) -> Checked<String> {
    let arena = row.context.arena;
    let text_of = |value: Value<'a>| match value.text(arena) {
        Some(text) if !text.trim().is_empty() => Ok(Value::Text(text)),
        _ => Err(Problem::expected("a value to group by", value)),
    };
    let identity = match row.eval(group_by) {
        Ok(Value::List(values)) => {
            let texts: Checked<Vec<_>> = values.iter().copied().map(text_of).collect();
            texts.map(|texts| Value::List(&texts).to_json())
        }
        Ok(value) => text_of(value).map(Value::to_json),
        Err(problem) => Err(problem),
    };
    identity.map_err(|problem| Problem::prefixed("group_by", problem))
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
