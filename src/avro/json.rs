//! A schema's JSON as Java reads it: with comments, and with the last of a repeated key.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::value::RawValue;

use crate::error::{Error, Result, error};
use crate::limits;

/// A JSON value whose numbers keep their text, so that a default loses no digit.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Json {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub fn parse(text: &str) -> Result<Json> {
        let text = without_comments(text.trim_start_matches('\u{feff}'));
        let raw = serde_json::from_str(&text).map_err(|cause| syntax_error(&text, cause))?;
        Json::from_raw(raw, 1)
    }

    fn from_raw(raw: &RawValue, depth: usize) -> Result<Json> {
        let text = raw.get();
        if depth >= limits::DEPTH && text.starts_with(['[', '{']) {
            return Err(error!(
                Schema,
                "the schema's JSON has {} levels or more",
                limits::DEPTH
            ));
        }
        Ok(match text.as_bytes().first() {
            Some(b'n') => Json::Null,
            Some(b't' | b'f') => Json::Bool(read(text)?),
            Some(b'"') => Json::Text(read(text)?),
            Some(b'[') => {
                let items: Vec<&RawValue> = read(text)?;
                Json::List(
                    items
                        .into_iter()
                        .map(|item| Json::from_raw(item, depth + 1))
                        .collect::<Result<_>>()?,
                )
            }
            Some(b'{') => {
                let mut members = BTreeMap::new();
                for (key, value) in read::<BTreeMap<String, &RawValue>>(text)? {
                    members.insert(key, Json::from_raw(value, depth + 1)?);
                }
                Json::Object(members)
            }
            _ => Json::Number(text.to_owned()),
        })
    }

    /// The member of an object. Other values have none.
    pub fn get(&self, key: &str) -> Option<&Json> {
        match self {
            Json::Object(members) => members.get(key),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Json::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The member of an object, if it is text. Java ignores a `namespace` or a `logicalType` that is not.
    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text()
    }

    /// A number that is written as digits alone.
    pub fn as_count(&self) -> Option<u32> {
        match self {
            Json::Number(digits) => digits.parse().ok(),
            _ => None,
        }
    }
}

/// Shows a value in an error. A list or an object is shown only by its brackets.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Json::Null => f.write_str("null"),
            Json::Bool(value) => write!(f, "{value}"),
            Json::Number(digits) => f.write_str(&crate::support::names::excerpt(digits)),
            Json::Text(text) => write!(f, "{:?}", crate::support::names::excerpt(text)),
            Json::List(items) => f.write_str(if items.is_empty() { "[]" } else { "[...]" }),
            Json::Object(members) => f.write_str(if members.is_empty() { "{}" } else { "{...}" }),
        }
    }
}

/// Whether two schemas differ in nothing but layout, comments and the order of keys.
pub(crate) fn is_same_json(a: &str, b: &str) -> bool {
    matches!((Json::parse(a), Json::parse(b)), (Ok(a), Ok(b)) if a == b)
}

fn read<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| syntax_error(text, cause))
}

/// The parser's message, with the likely cause if the text was pasted from a web page or a document.
fn syntax_error(text: &str, cause: serde_json::Error) -> Error {
    let line = text
        .lines()
        .nth(cause.line().saturating_sub(1))
        .unwrap_or_default();
    let hint = match line
        .get(cause.column().saturating_sub(1)..)
        .and_then(|rest| rest.chars().next())
    {
        Some('\u{a0}') => "; that is a no-break space, where JSON needs a plain one",
        Some('“' | '”' | '‘' | '’' | '\'') => "; JSON needs straight double quotes",
        Some('`') => "; remove the ``` lines, which are Markdown",
        _ => "",
    };
    error!(Schema, "the schema is not JSON: {cause}{hint}").caused_by(cause)
}

/// The text with spaces in place of its `//` and `/* */` comments, so that errors keep their line and column.
fn without_comments(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(['"', '/']) {
        plain.push_str(&rest[..start]);
        rest = &rest[start..];
        let length = match comment_length(rest) {
            Some(length) => {
                plain.extend(
                    rest[..length]
                        .bytes()
                        .map(|byte| if byte == b'\n' { '\n' } else { ' ' }),
                );
                length
            }
            None => {
                let length = if rest.starts_with('"') {
                    string_length(rest)
                } else {
                    1
                };
                plain.push_str(&rest[..length]);
                length
            }
        };
        rest = &rest[length..];
        if length == 1 {
            // A stray slash or a comment that never ends is not JSON. The parser says where it is.
            break;
        }
    }
    plain + rest
}

/// The length of the comment that `text` starts with, if it starts with a whole one.
fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find(['\n', '\r']).unwrap_or(text.len()));
    }
    let end = text.strip_prefix("/*")?.find("*/")?;
    Some(end + "/**/".len())
}

/// The length of the string that `text` starts with, with both its quotes.
fn string_length(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((position, byte)) = bytes.next() {
        match byte {
            b'"' => return position + 1,
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    text.len()
}
