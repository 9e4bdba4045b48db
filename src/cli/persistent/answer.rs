//! The line with which a handler answers a message. Outputs are kept as their text, so that every
//! digit reaches the template.

use std::fmt;

use avropub::Done;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::cli::exec::ERROR_BYTES;

const SHAPE: &str = r#"one line, {"outputs": [...]} or {"error": "..."}"#;
/// How much of a line that is not an answer is shown.
const QUOTED_BYTES: usize = 200;

/// An unknown member is refused, as it may be a misspelt one that holds outputs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer<'a> {
    /// For every key of the worker.
    #[serde(borrow)]
    outputs: Option<&'a RawValue>,
    #[serde(borrow)]
    outputs_to: Option<ByKey<'a>>,
    error: Option<String>,
    /// If it is given, it must be the message's.
    message_id: Option<String>,
}

impl<'a> Answer<'a> {
    /// The error means that the handler is out of step, and must be replaced.
    pub fn read(line: &'a [u8], message_id: Option<&str>) -> Result<Answer<'a>, String> {
        let answer = Answer::parse(line).map_err(|problem| {
            format!(
                "the handler printed {}, which is not an answer: {problem}. It must print {SHAPE}, \
                 and log to standard error",
                quote(line)
            )
        })?;
        match answer.message_id.as_deref() {
            Some(id) if Some(id) != message_id => Err(format!(
                "the handler answered for another message, {}",
                quote(id.as_bytes())
            )),
            _ => Ok(answer),
        }
    }

    pub fn names_its_message(&self) -> bool {
        self.message_id.is_some()
    }

    pub fn is_one(line: &[u8]) -> bool {
        is_object(line) && Answer::parse(line).is_ok()
    }

    fn parse(line: &'a [u8]) -> Result<Answer<'a>, String> {
        // serde would also read a struct from an array.
        if !is_object(line) {
            return Err("it is not a JSON object".into());
        }
        let answer: Answer<'a> = serde_json::from_slice(line).map_err(|cause| cause.to_string())?;
        if answer.outputs.is_none() && answer.outputs_to.is_none() && answer.error.is_none() {
            return Err("it has neither outputs nor an error".into());
        }
        if answer.lists().any(|list| !list.json.get().starts_with('[')) {
            return Err("its outputs are not a list".into());
        }
        Ok(answer)
    }

    /// Why the try has failed, if it has. Its outputs then do not count.
    pub fn error(&self) -> Option<&str> {
        let reason = self.error.as_deref()?;
        if reason.is_empty() {
            return Some("the handler gave an error with no text");
        }
        Some(&reason[..reason.floor_char_boundary(ERROR_BYTES)])
    }

    pub fn to_done(&self) -> serde_json::Result<Done> {
        let mut done = Done::default();
        for list in self.lists() {
            done = list.fold(done, |done, output| match list.key {
                Some(key) => done.output_to(key, output),
                None => done.output(output),
            })?;
        }
        Ok(done)
    }

    /// All its outputs as JSON Lines.
    pub fn to_lines(&self) -> serde_json::Result<Vec<u8>> {
        let mut lines = Vec::new();
        for list in self.lists() {
            lines = list.fold(lines, |mut lines, output| {
                lines.extend_from_slice(output.get().as_bytes());
                lines.push(b'\n');
                lines
            })?;
        }
        Ok(lines)
    }

    fn lists(&self) -> impl Iterator<Item = List<'_>> {
        let for_all = self.outputs.map(|json| List { key: None, json });
        let by_key = self.outputs_to.iter().flat_map(|by_key| &by_key.0);
        let for_one = by_key.map(|(key, json)| List {
            key: Some(key),
            json,
        });
        for_all.into_iter().chain(for_one)
    }
}

fn is_object(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"{")
}

/// The start of a line, for a log or a dead letter.
pub fn quote(line: &[u8]) -> String {
    let line = line.trim_ascii();
    match line.split_at_checked(QUOTED_BYTES) {
        Some((start, [_, ..])) => format!("`{}…`", String::from_utf8_lossy(start)),
        _ => format!("`{}`", String::from_utf8_lossy(line)),
    }
}

struct List<'a> {
    /// `None` for every key of the worker.
    key: Option<&'a str>,
    json: &'a RawValue,
}

impl List<'_> {
    /// Goes through the outputs without collecting them, as there may be millions.
    fn fold<T>(&self, start: T, add: impl FnMut(T, &RawValue) -> T) -> serde_json::Result<T> {
        self.json.deserialize_seq(Fold { start, add })
    }
}

struct Fold<T, F> {
    start: T,
    add: F,
}

impl<'de, T, F: FnMut(T, &RawValue) -> T> Visitor<'de> for Fold<T, F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of outputs")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut outputs: A) -> Result<T, A::Error> {
        let mut folded = self.start;
        while let Some(output) = outputs.next_element::<&RawValue>()? {
            folded = (self.add)(folded, output);
        }
        Ok(folded)
    }
}

/// Schema keys with their lists of outputs. A map would drop the list of a key that is repeated.
struct ByKey<'a>(Vec<(String, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for ByKey<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ByKey(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for ByKey<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a list of outputs for each schema key")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
