//! What is wrong with one record: the field, the value and what was expected.

use std::fmt;

use super::Value;
use crate::support::names::excerpt;

pub(crate) type Checked<T> = Result<T, Problem>;

/// Boxed, so that results on the hot path stay small.
#[derive(Clone, Debug)]
pub(crate) struct Problem(Box<Details>);

#[derive(Clone, Debug, Default)]
struct Details {
    /// Innermost step first.
    path: Vec<String>,
    source: Option<String>,
    text: String,
    undecided: bool,
}

impl Problem {
    #[cold]
    pub fn new(text: impl Into<String>) -> Self {
        Problem(Box::new(Details {
            text: text.into(),
            ..Details::default()
        }))
    }

    #[cold]
    pub fn expected(what: impl fmt::Display, got: Value<'_>) -> Self {
        match got {
            Value::Absent(path) => Problem::new(format!(
                "expected {what}, but the record has no key {:?}",
                excerpt(path)
            )),
            Value::Damaged(text) => super::cell::damage(text),
            Value::Bytes(bytes) => Problem::new(format!(
                "expected {what}, got raw bytes ({} of them): {}",
                bytes.len(),
                got.excerpt()
            )),
            Value::Cell("") => Problem::new(format!("expected {what}, got an empty cell")),
            _ => Problem::new(format!("expected {what}, got {}", got.excerpt())),
        }
    }

    /// The value has two readings, and only the rest of the input or a setting can pick one.
    #[cold]
    pub fn undecided(text: impl Into<String>) -> Self {
        let mut problem = Problem::new(text);
        problem.0.undecided = true;
        problem
    }

    /// A problem of something that is not a field of the message.
    #[cold]
    pub fn prefixed(place: &str, mut problem: Problem) -> Self {
        problem.0.text = format!("in `{place}`: {}", problem.0.text);
        problem
    }

    pub fn is_undecided(&self) -> bool {
        self.0.undecided
    }

    #[cold]
    pub fn in_field(mut self, name: &str) -> Self {
        self.0.path.push(format!(".{}", excerpt(name)));
        self
    }

    #[cold]
    pub fn in_item(mut self, index: usize) -> Self {
        self.0.path.push(format!("[{index}]"));
        self
    }

    /// Names the record's own key, for when it differs from the message's field.
    #[cold]
    pub fn read_from(mut self, source: Option<&str>) -> Self {
        self.0.source = self.0.source.take().or(source.map(str::to_owned));
        self
    }

    /// The path of the message's field that is at fault, such as `wells[3].volume`.
    pub fn field(&self) -> Option<String> {
        let path: String = self.0.path.iter().rev().map(String::as_str).collect();
        let path = path.strip_prefix('.').unwrap_or(&path);
        if path.is_empty() {
            None
        } else {
            Some(path.to_owned())
        }
    }

    /// How far into the value the problem lies.
    pub fn depth(&self) -> usize {
        self.0.path.len()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.field() {
            match &self.0.source {
                Some(source) if *source != path => write!(f, "field {path} (from {source}): ")?,
                _ => write!(f, "field {path}: ")?,
            }
        }
        f.write_str(&self.0.text)
    }
}
