//! The helpers that read and write JSON, and that read bytes from text.

use bumpalo::Bump;

use super::arguments::Arguments;
use super::declaration::Declaration;
use super::gives::Gives;
use super::kind::Kind;
use super::text::too_long;
use crate::avro::{decode_base64, decode_hex};
use crate::value::{Checked, Problem, Value, check_room, is_non_finite_word, json};

/// The most memory that one byte of JSON takes once it is parsed, as in `[0,0,0]`.
const ROOM_PER_JSON_BYTE: usize = size_of::<Value>() / 2;

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::new("parse_json", |arguments| {
            parse_json(arguments.text(0)?, arguments.arena())
        })
        .takes("s", Kind::Text)
        .gives(Gives::Anything, "the value that `s` holds as JSON"),
        Declaration::new("to_json", to_json)
            .takes("x", Kind::Any)
            .gives(Gives::Text, "`x` as JSON"),
        Declaration::new("from_base64", |arguments| {
            decode(arguments, "base64", decode_base64)
        })
        .takes("s", Kind::Text)
        .gives(Gives::Bytes, "what `s` spells in base64"),
        Declaration::new("from_hex", |arguments| decode(arguments, "hex", decode_hex))
            .takes("s", Kind::Text)
            .gives(
                Gives::Bytes,
                r"what `s` spells in hex, with or without `0x` or `\x`",
            ),
    ]
}

pub(super) fn parse_json<'a>(text: &'a str, arena: &'a Bump) -> Checked<Value<'a>> {
    check_room(arena, text.len().saturating_mul(ROOM_PER_JSON_BYTE))?;
    json::parse(text, arena).map_err(|cause| cause.into_problem(text))
}

fn to_json<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let json = json_of(arguments.value(0))?;
    Ok(Value::Text(arguments.arena().alloc_str(&json)))
}

/// The JSON of a value that is not too large, and has no damaged cell, NaN or infinity in it.
pub(super) fn json_of(value: Value<'_>) -> Checked<String> {
    let json = value.bounded_json().ok_or_else(too_long)?;
    check_parts(value)?;
    Ok(json)
}

fn check_parts(value: Value<'_>) -> Checked<()> {
    match value.undamaged()? {
        Value::List(items) => items.iter().copied().try_for_each(check_parts),
        Value::Object(members) => members
            .iter()
            .try_for_each(|(_, member)| check_parts(*member)),
        Value::Number(word) if is_non_finite_word(word) => {
            Err(Problem::new(format!("JSON has no way to write {word}")))
        }
        _ => Ok(()),
    }
}

fn decode<'a>(
    arguments: &Arguments<'a, '_>,
    encoding: &str,
    decode: fn(&str) -> Option<Vec<u8>>,
) -> Checked<Value<'a>> {
    match decode(arguments.text(0)?) {
        Some(bytes) => Ok(Value::Bytes(arguments.arena().alloc_slice_copy(&bytes))),
        None => Err(Problem::expected(encoding, arguments.value(0))),
    }
}
