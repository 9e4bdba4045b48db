//! A schema's JSON as Java reads it: with comments, and with the last of a repeated key.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::value::RawValue;

use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::names::excerpt;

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
        check_depth(&text)?;
        let raw = serde_json::from_str(&text).map_err(|cause| syntax_error(&text, cause))?;
        Json::from_raw(raw)
    }

    fn from_raw(raw: &RawValue) -> Result<Json> {
        let text = raw.get();
        Ok(match text.as_bytes().first() {
            Some(b'n') => Json::Null,
            Some(b't' | b'f') => Json::Bool(read(text)?),
            Some(b'"') => Json::Text(read(text)?),
            Some(b'[') => {
                let mut items = Vec::new();
                for item in read::<Vec<&RawValue>>(text)? {
                    items.push(Json::from_raw(item)?);
                }
                Json::List(items)
            }
            Some(b'{') => {
                let mut members = BTreeMap::new();
                for (key, value) in read::<BTreeMap<String, &RawValue>>(text)? {
                    members.insert(key, Json::from_raw(value)?);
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

    /// The member of an object, if it is text. Java ignores a `namespace` or a `logicalType` that
    /// is anything else.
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
            Json::Number(digits) => f.write_str(&excerpt(digits)),
            Json::Text(text) => write!(f, "{:?}", excerpt(text)),
            Json::List(items) => f.write_str(if items.is_empty() { "[]" } else { "[...]" }),
            Json::Object(members) => f.write_str(if members.is_empty() { "{}" } else { "{...}" }),
        }
    }
}

/// Whether two schemas differ in nothing but layout, comments and the order of keys.
pub(crate) fn is_same_json(a: &str, b: &str) -> bool {
    match (Json::parse(a), Json::parse(b)) {
        (Ok(a), Ok(b)) => a == b,
        _ => false,
    }
}

fn read<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| syntax_error(text, cause))
}

/// The parser's message, with the likely cause if the text was pasted from a page or a document.
fn syntax_error(text: &str, cause: serde_json::Error) -> Error {
    let hint = match character_at(text, cause.line(), cause.column()) {
        Some('\u{a0}') => "; that is a no-break space, where JSON needs a plain one",
        Some('“' | '”' | '‘' | '’' | '\'') => "; JSON needs straight double quotes",
        Some('`') => "; remove the ``` lines, which are Markdown",
        _ => "",
    };
    error!(Schema, "the schema is not JSON: {cause}{hint}").caused_by(cause)
}

/// Lines and columns count from 1, and a column counts bytes.
fn character_at(text: &str, line: usize, column: usize) -> Option<char> {
    let line = text.lines().nth(line.saturating_sub(1))?;
    line.get(column.saturating_sub(1)..)?.chars().next()
}

/// The depth is checked in one pass first, because reading scans a value again for each level that
/// it is in.
fn check_depth(text: &str) -> Result<()> {
    let mut depth = 0_usize;
    let mut rest = text;
    while let Some(start) = rest.find(['"', '[', ']', '{', '}']) {
        rest = &rest[start..];
        let mut length = 1;
        match rest.as_bytes()[0] {
            b'"' => length = string_length(rest),
            b'[' | b'{' => depth += 1,
            _ => depth = depth.saturating_sub(1),
        }
        if depth >= limits::DEPTH {
            return Err(error!(
                Schema,
                "the schema's JSON has {} levels or more",
                limits::DEPTH
            ));
        }
        rest = &rest[length..];
    }
    Ok(())
}

/// The text with spaces in place of its `//` and `/* */` comments, so that errors keep their line
/// and column.
fn without_comments(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(['"', '/']) {
        plain.push_str(&rest[..start]);
        rest = &rest[start..];
        if rest.starts_with('"') {
            let (string, after) = rest.split_at(string_length(rest));
            plain.push_str(string);
            rest = after;
        } else if let Some(length) = comment_length(rest) {
            let (comment, after) = rest.split_at(length);
            for byte in comment.bytes() {
                plain.push(if byte == b'\n' { '\n' } else { ' ' });
            }
            rest = after;
        } else {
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
            b'\\' => {
                // The escaped character may be a quote.
                bytes.next();
            }
            _ => {}
        }
    }
    text.len()
}
