//! A new record for a dead letter, and how it takes the old one's place.

use std::fmt::Display;
use std::sync::Arc;

use bumpalo::Bump;

use super::line::Content;
use super::sheet::Rows;
use crate::error::{Error, Result, error};
use crate::input::{GroupLayout, Layout};
use crate::limits;
use crate::model::dead_letter::{DeadLetter, FirstRun, Payload};
use crate::value::{Checked, Problem, Value};

/// A new record for one dead letter. [`Publisher::retry_corrected`](crate::Publisher::retry_corrected)
/// sends it.
#[derive(Clone, Debug)]
pub struct Correction {
    pub(super) id: i64,
    pub(super) change: Change,
    /// The file and line that it came from.
    pub(super) source: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Change {
    Json(String),
    Text(String),
    Rows(Rows),
}

/// What a letter's record is after a correction.
struct NewRecord {
    text: String,
    layout: Layout,
}

impl Correction {
    /// The whole record as JSON, in the form of [`DeadLetter::record_json`]. A value that is left as
    /// that shows it is read exactly as it was the first time.
    pub fn record(id: i64, json: impl Into<String>) -> Correction {
        Correction {
            id,
            change: Change::Json(json.into()),
            source: None,
        }
    }

    /// The record's text in its own format, as [`DeadLetter::record`] gives it. This mends a record
    /// that could not be read, such as a row with a cell too many.
    pub fn text(id: i64, text: impl Into<String>) -> Correction {
        Correction {
            id,
            change: Change::Text(text.into()),
            source: None,
        }
    }

    /// The number of its dead letter.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Puts the new record in its letter, which keeps all else.
    pub(crate) fn apply_to(&self, letter: &mut DeadLetter) -> Result<()> {
        let Payload::Record(text, first_run) = &mut letter.payload else {
            return Err(self.refusal(
                "it is a message, and only a record can be corrected; retry it as it is",
            ));
        };
        let new = self.new_record(text, first_run);
        if let Some(new) = new.map_err(|problem| self.refusal(problem))? {
            if new.text.len() > limits::RECORD_BYTES {
                let most = limits::RECORD_BYTES / limits::MIB;
                return Err(self.refusal(format_args!("the record is larger than {most} MiB")));
            }
            *text = new.text.into_bytes();
            Arc::make_mut(first_run).layout = new.layout;
        }
        Ok(())
    }

    /// Why the correction is not used.
    pub(crate) fn refusal(&self, reason: impl Display) -> Error {
        let cause = error!(Input, "dead letter {}: {reason}", self.id);
        match &self.source {
            Some(source) => cause.at(source),
            None => cause,
        }
    }

    /// There is none if nothing has changed. So a record that was cut short is not made to look
    /// whole by going out in an export and coming back.
    fn new_record(&self, text: &[u8], first_run: &FirstRun) -> Checked<Option<NewRecord>> {
        let arena = Bump::new();
        let layout = &first_run.layout;
        let old = Content::of(text, layout, &arena);
        let new = match &self.change {
            Change::Json(json) => Content::Record(Layout::Json.fields(json.as_bytes(), &arena)?),
            Change::Text(text) => Content::Text(text),
            Change::Rows(rows) => rows.content(&old, first_run.input.decimal_mark, &arena)?,
        };
        match (old, new) {
            (Content::Record(old), Content::Record(new)) if is_same(old, new) => Ok(None),
            (_, Content::Record(new)) => Ok(Some(NewRecord {
                text: new.to_json(),
                layout: layout.of_correction(text, matches!(self.change, Change::Rows(_))),
            })),
            (_, Content::Text(new)) => with_text(new, text, layout),
        }
    }
}

/// Some programs sort an object's keys, which changes nothing.
fn is_same(old: Value<'_>, new: Value<'_>) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let (mut old, mut new) = (old.to_vec(), new.to_vec());
            old.sort_by_key(|(key, _)| *key);
            new.sort_by_key(|(key, _)| *key);
            old.len() == new.len()
                && old
                    .iter()
                    .zip(&new)
                    .all(|(old, new)| old.0 == new.0 && is_same(old.1, new.1))
        }
        (Value::List(old), Value::List(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(*old, *new))
        }
        _ => old.to_json() == new.to_json(),
    }
}

fn with_text(new: &str, old: &[u8], layout: &Layout) -> Checked<Option<NewRecord>> {
    let new = new.trim_end_matches(['\r', '\n']);
    if new == layout.shown(old).trim_end_matches(['\r', '\n']) {
        return Ok(None);
    }
    if new.contains(char::REPLACEMENT_CHARACTER) && str::from_utf8(old).is_err() {
        return Err(Problem::new(
            "the text still has a \u{fffd}, which stands for bytes that are not UTF-8",
        ));
    }
    if matches!(layout, Layout::Table(_)) && count_rows(new, layout) > 1 {
        return Err(Problem::new(
            "the text has several rows, and its record is one",
        ));
    }
    // Any other record is shown as JSON, and so its correction is JSON too.
    let is_own_text = match layout {
        Layout::Table(_) => true,
        Layout::Group(group) => matches!(group.rows, Layout::Table(_) | Layout::Json),
        _ => false,
    };
    let mut layout = if is_own_text {
        layout.clone()
    } else {
        layout.of_correction(old, false)
    };
    if let Layout::Group(group) = &mut layout {
        group.is_cut = false;
    }
    Ok(Some(NewRecord {
        text: new.to_owned(),
        layout,
    }))
}

fn count_rows(text: &str, layout: &Layout) -> usize {
    let group = GroupLayout {
        rows: layout.clone(),
        ..GroupLayout::default()
    };
    group.split(text.as_bytes()).len()
}
