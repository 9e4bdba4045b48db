//! The helpers that make lists, take items from them, and measure values.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::arguments::Arguments;
use super::declaration::Declaration;
use super::gives::Gives;
use super::kind::Kind;
use crate::value::{Checked, Problem, Value, check_room};

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::new("split", split)
            .takes("s", Kind::Text)
            .takes("separator", Kind::Word)
            .gives(Gives::List, "the parts of `s`, empty ones included"),
        Declaration::new("first", first)
            .takes("list", Kind::List)
            .gives(Gives::Anything, "its first item, or null"),
        Declaration::new("last", last)
            .takes("list", Kind::List)
            .gives(Gives::Anything, "its last item, or null"),
        Declaration::new("len", len)
            .takes("x", Kind::Measured)
            .gives(
                Gives::Count,
                "the number of items, keys, characters or bytes; 0 for null",
            ),
    ]
}

fn split<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let text = arguments.text(0)?;
    let separator = arguments.text(1)?;
    if separator.is_empty() {
        let wanted = "a separator that is not empty";
        return Err(Problem::expected(wanted, arguments.value(1)));
    }
    let count = text.matches(separator).count() + 1;
    check_room(arguments.arena(), count.saturating_mul(size_of::<Value>()))?;
    let mut parts = ArenaVec::with_capacity_in(count, arguments.arena());
    // The parts of a cell are cells, so that conditions read them as they would read a column.
    match arguments.value(0) {
        Value::Cell(_) => parts.extend(text.split(separator).map(Value::Cell)),
        _ => parts.extend(text.split(separator).map(Value::Text)),
    }
    Ok(Value::List(parts.into_bump_slice()))
}

fn first<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    Ok(*arguments.list(0)?.first().unwrap_or(&Value::Null))
}

fn last<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    Ok(*arguments.list(0)?.last().unwrap_or(&Value::Null))
}

fn len<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let arena = arguments.arena();
    match arguments.evaluate(0)?.undamaged()? {
        absent @ Value::Absent(_) => Ok(absent),
        value => Ok(count_value(length(arguments.unpacked(value), arena), arena)),
    }
}

/// The number of a list's items, an object's keys, raw bytes, or anything else's characters.
#[inline]
pub(crate) fn length<'a>(value: Value<'a>, arena: &'a Bump) -> usize {
    match value {
        Value::List(items) => items.len(),
        Value::Object(members) => members.len(),
        Value::Bytes(bytes) => bytes.len(),
        other => other.text(arena).unwrap_or_default().chars().count(),
    }
}

pub(crate) fn count_value(count: usize, arena: &Bump) -> Value<'_> {
    Value::Number(arena.alloc_str(itoa::Buffer::new().format(count)))
}
