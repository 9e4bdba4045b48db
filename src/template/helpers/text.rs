//! The helpers that test, change and join text. Positions and widths count characters.

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;

use super::arguments::{Arguments, text_of};
use super::call::Call;
use super::declaration::Declaration;
use super::gives::Gives;
use super::kind::Kind;
use super::logic::condition;
use crate::limits;
use crate::template::compare::equal;
use crate::template::node::Node;
use crate::value::{Checked, Problem, Quoted, Value, check_room};

const REPLACE: &str = "replace";

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::new("lower", lower)
            .takes("s", Kind::Text)
            .gives(Gives::EditedText, "`s` in lower case"),
        Declaration::new("upper", upper)
            .takes("s", Kind::Text)
            .gives(Gives::EditedText, "`s` in upper case"),
        Declaration::new("trim", |arguments| tidy_text(arguments, str::trim))
            .takes("s", Kind::Text)
            .gives(Gives::EditedText, "`s` without the spaces around it"),
        Declaration::new(REPLACE, replace)
            .takes("s", Kind::Text)
            .takes("old", Kind::Word)
            .takes("new", Kind::Word)
            .gives(Gives::EditedText, "`s` with `new` for each `old`"),
        Declaration::new("slice", slice)
            .takes("s", Kind::Text)
            .takes("from", Kind::Count)
            .may_take("to", Kind::Count)
            .gives(
                Gives::EditedText,
                "the characters from position `from`, counted from 0, up to but not including `to`",
            ),
        Declaration::new("pad", pad)
            .takes("s", Kind::Text)
            .takes("width", Kind::Count)
            .takes("fill", Kind::Word)
            .gives(
                Gives::JoinedText,
                "`s` filled on the left to `width` characters; longer text stays whole",
            ),
        Declaration::new("concat", concat)
            .takes_two_or_more(Kind::Text)
            .gives(Gives::JoinedText, "their texts, joined"),
        condition(
            "contains",
            contains,
            "whether the text has `part` in it, or the list has it as an item",
        )
        .takes("s", Kind::TextOrList)
        .takes("part", Kind::Text),
        condition("starts_with", starts_with, "whether `s` starts with `part`")
            .takes("s", Kind::Text)
            .takes("part", Kind::Text),
        condition("ends_with", ends_with, "whether `s` ends with `part`")
            .takes("s", Kind::Text)
            .takes("part", Kind::Text),
    ]
}

/// What a call puts in place of every point, if that is its job.
pub(crate) fn replacement_of_points(call: &Call) -> Option<&Node> {
    match &call.arguments[..] {
        [_, Node::Text(old), new] if call.helper.name == REPLACE && old == "." => Some(new),
        _ => None,
    }
}

fn lower<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let arena = arguments.arena();
    tidy_text(arguments, |text| arena.alloc_str(&text.to_lowercase()))
}

fn upper<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let arena = arguments.arena();
    tidy_text(arguments, |text| arena.alloc_str(&text.to_uppercase()))
}

/// Changes the case or spacing of the first argument. That cannot mend a damaged cell, so one is
/// passed on for the field to judge.
fn tidy_text<'a>(
    arguments: &Arguments<'a, '_>,
    tidy: impl FnOnce(&'a str) -> &'a str,
) -> Checked<Value<'a>> {
    match arguments.value(0) {
        damaged @ Value::Damaged(_) => Ok(damaged),
        value => edit_text(value, arguments.arena(), |text| Ok(tidy(text))),
    }
}

fn replace<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let arena = arguments.arena();
    edit_text(arguments.value(0), arena, |text| {
        let old = arguments.text(1)?;
        let new = arguments.text(2)?;
        if old.is_empty() {
            return Ok(text);
        }
        // The result takes its room twice when it is copied into the arena.
        let growth = text.matches(old).count().saturating_mul(2 * new.len());
        check_room(arena, text.len().saturating_add(growth))?;
        Ok(arena.alloc_str(&text.replace(old, new)))
    })
}

/// Edits a value's text. A cell stays a cell, so that it can still spell a number or a time.
pub(super) fn edit_text<'a>(
    value: Value<'a>,
    arena: &'a Bump,
    edit: impl FnOnce(&'a str) -> Checked<&'a str>,
) -> Checked<Value<'a>> {
    match value {
        Value::Cell(cell) => Ok(Value::Cell(edit(cell)?)),
        Value::Quoted(quoted) => {
            let text = edit(quoted.text)?;
            // Unless it has become another word, it is still missing where no text can stand.
            if quoted.text.is_empty() || text.eq_ignore_ascii_case(quoted.text) {
                Ok(Value::Quoted(arena.alloc(Quoted { text, ..*quoted })))
            } else {
                Ok(Value::Cell(text))
            }
        }
        other => Ok(Value::Text(edit(text_of(other, arena)?)?)),
    }
}

fn slice<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    edit_text(arguments.value(0), arguments.arena(), |text| {
        let from: usize = arguments.whole_number(1)?;
        let rest = &text[offset_of(from, text)..];
        let Some(position) = arguments.position_of("to") else {
            return Ok(rest);
        };
        let to: usize = arguments.whole_number(position)?;
        Ok(&rest[..offset_of(to.saturating_sub(from), rest)])
    })
}

/// The byte at which a character starts, or the text's length if it has too few.
fn offset_of(position: usize, text: &str) -> usize {
    match text.char_indices().nth(position) {
        Some((offset, _)) => offset,
        None => text.len(),
    }
}

fn pad<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let text = arguments.text(0)?;
    let width: usize = arguments.whole_number(1)?;
    let fill = arguments.text(2)?;
    if fill.chars().count() != 1 {
        let wanted = "one character to fill with";
        return Err(Problem::expected(wanted, arguments.value(2)));
    }
    let count = width.saturating_sub(text.chars().count());
    let size = count.saturating_mul(fill.len()).saturating_add(text.len());
    let mut padded = NewText::with_room(size, arguments.arena())?;
    padded.push(&fill.repeat(count))?;
    padded.push(text)?;
    Ok(Value::Text(padded.finish()))
}

fn concat<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let mut joined = NewText::with_room(32, arguments.arena())?;
    for position in 0..arguments.count() {
        joined.push(arguments.text(position)?)?;
    }
    Ok(Value::Text(joined.finish()))
}

fn contains(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    let Value::List(items) = arguments.value(0) else {
        return Ok(arguments.text(0)?.contains(arguments.text(1)?));
    };
    for item in items {
        if equal(*item, arguments.value(1), arguments.context())? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn starts_with(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    Ok(arguments.text(0)?.starts_with(arguments.text(1)?))
}

fn ends_with(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    Ok(arguments.text(0)?.ends_with(arguments.text(1)?))
}

/// Text that a helper is putting together. It is refused before it outgrows the limit.
pub(super) struct NewText<'a> {
    text: ArenaString<'a>,
    arena: &'a Bump,
}

impl<'a> NewText<'a> {
    pub fn with_room(size: usize, arena: &'a Bump) -> Checked<NewText<'a>> {
        check_size(size)?;
        check_room(arena, size)?;
        let text = ArenaString::with_capacity_in(size, arena);
        Ok(NewText { text, arena })
    }

    pub fn push(&mut self, part: &str) -> Checked<()> {
        let size = self.text.len() + part.len();
        if size > self.text.capacity() {
            check_room(self.arena, 2 * size)?;
        }
        check_size(size)?;
        self.text.push_str(part);
        Ok(())
    }

    pub fn finish(self) -> &'a str {
        self.text.into_bump_str()
    }
}

fn check_size(size: usize) -> Checked<()> {
    if size > limits::RECORD_BYTES {
        return Err(too_long());
    }
    Ok(())
}

#[cold]
pub(super) fn too_long() -> Problem {
    let most = limits::RECORD_BYTES / limits::MIB;
    Problem::too_large(format!("the helper's text would be longer than {most} MiB"))
}
