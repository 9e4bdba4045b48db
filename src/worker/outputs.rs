//! What a handler gives back: the records that it has to publish.

use serde::Serialize;

use crate::limits;
use crate::value::to_json;

/// Ends each record in a [`Run`]. JSON text never holds this byte.
const END: u8 = 0;

/// A handler's success, with the records that it has to publish. The default has none.
#[derive(Debug, Default)]
#[must_use = "return it from the handler"]
pub struct Done {
    runs: Vec<Run>,
    count: usize,
    /// What is wrong with the first record that could not be added.
    mistake: Option<String>,
    /// The record that is being added.
    scratch: Vec<u8>,
}

/// Neighbouring records for the same keys. They share one buffer, so that millions take no more
/// room than their text.
#[derive(Debug)]
struct Run {
    /// `None` for every key of the worker.
    key: Option<String>,
    json: Vec<u8>,
}

/// One record of a [`Done`].
pub(super) struct Output<'a> {
    /// Its place among the handler's outputs, from 1.
    pub number: usize,
    /// `None` if it is for every key of the worker.
    pub key: Option<&'a str>,
    pub json: &'a [u8],
}

impl Done {
    /// Adds a record for every one of the worker's output keys.
    pub fn output<T: Serialize + ?Sized>(self, record: &T) -> Done {
        self.add(None, record)
    }

    /// Adds a record for one of the worker's output keys.
    pub fn output_to<T: Serialize + ?Sized>(self, key: &str, record: &T) -> Done {
        self.add(Some(key), record)
    }

    fn add<T: Serialize + ?Sized>(mut self, key: Option<&str>, record: &T) -> Done {
        if self.mistake.is_some() {
            return self;
        }
        self.count += 1;
        if let Err(problem) = to_json(record, &mut self.scratch) {
            self.mistake = Some(format!("output {}: {problem}", self.count));
            return self;
        }
        self.scratch.push(END);
        match self.runs.last_mut() {
            Some(run) if run.key.as_deref() == key => run.json.extend_from_slice(&self.scratch),
            _ => self.runs.push(Run {
                key: key.map(str::to_owned),
                json: std::mem::take(&mut self.scratch),
            }),
        }
        self
    }

    /// The error says which record could not be written as JSON.
    pub(super) fn checked(self) -> Result<Done, String> {
        match self.mistake {
            Some(mistake) => Err(mistake),
            None => Ok(self),
        }
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = Output<'_>> + Send {
        let records = self.runs.iter().flat_map(Run::records);
        records
            .zip(1..)
            .map(|(output, number)| Output { number, ..output })
    }

    /// The outputs that go to `key`.
    pub(super) fn outputs_to(&self, key: &str) -> impl Iterator<Item = Output<'_>> + Send {
        self.outputs()
            .filter(move |output| output.key.is_none_or(|only| only == key))
    }
}

impl Run {
    /// They are not numbered yet.
    fn records(&self) -> impl Iterator<Item = Output<'_>> + Send {
        let texts = self
            .json
            .strip_suffix(&[END])
            .unwrap_or_default()
            .split(|byte| *byte == END);
        texts.map(|json| Output {
            number: 0,
            key: self.key.as_deref(),
            json,
        })
    }
}

impl Output<'_> {
    /// The error says why a worker with these output keys cannot publish it.
    pub fn check(&self, keys: &[String]) -> Result<(), String> {
        match self.key {
            None if keys.is_empty() => {
                Err("the handler gave an output, but the worker has no output key at all".into())
            }
            Some(key) if !keys.iter().any(|known| known == key) => Err(format!(
                "the handler gave an output, but the worker has no output key {key}"
            )),
            _ if self.json.len() > limits::RECORD_BYTES => Err(format!(
                "output {} is larger than {} MiB",
                self.number,
                limits::RECORD_BYTES / limits::MIB
            )),
            _ => Ok(()),
        }
    }
}
