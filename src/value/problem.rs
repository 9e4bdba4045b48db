//! What is wrong with one record: the field, the value and what was expected.

use std::fmt;

use super::Value;
use crate::limits;
use crate::support::names::excerpt;

pub(crate) type Checked<T> = Result<T, Problem>;

/// Boxed, so that results on the hot path stay small.
#[derive(Clone, Debug)]
pub(crate) struct Problem(Box<Details>);

#[derive(Clone, Debug, Default)]
struct Details {
    /// Innermost step first.
    path: Vec<Step>,
    source: Option<String>,
    text: String,
    /// The start of the text, if that says what was expected without quoting the record.
    expectation: Option<String>,
    nature: Nature,
    /// The record's further problems. They have none of their own.
    others: Vec<Problem>,
}

/// One step into a value.
#[derive(Clone, Debug)]
enum Step {
    Field(String),
    /// A map's key, which comes from the record.
    Key(String),
    Item(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Nature {
    #[default]
    Wrong,
    Undecided,
    TooLarge,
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
        let found = match got {
            Value::Absent(path) => format!("but the record has no key {:?}", excerpt(path)),
            Value::Damaged(text) => return super::cell::damage(text),
            Value::Bytes(bytes) => {
                format!("got raw bytes ({} of them): {}", bytes.len(), got.excerpt())
            }
            Value::Cell("") => "got an empty cell".to_owned(),
            _ => format!("got {}", got.excerpt()),
        };
        let expectation = format!("expected {what}");
        let mut problem = Problem::new(format!("{expectation}, {found}"));
        problem.0.expectation = Some(expectation);
        problem
    }

    /// The value has two readings, and only the rest of the input or a setting can pick one.
    #[cold]
    pub fn undecided(text: impl Into<String>) -> Self {
        let mut problem = Problem::new(text);
        problem.0.nature = Nature::Undecided;
        problem
    }

    /// The record as a whole has outgrown a limit, so no more work may be spent on it.
    #[cold]
    pub fn too_large(text: impl Into<String>) -> Self {
        let mut problem = Problem::new(text);
        problem.0.nature = Nature::TooLarge;
        problem
    }

    /// A problem of something that is not a field of the message.
    #[cold]
    pub fn prefixed(place: &str, mut problem: Problem) -> Self {
        if let Some(expectation) = &mut problem.0.expectation {
            *expectation = format!("in `{place}`: {expectation}");
        }
        Problem::within(&format!("`{place}`"), problem)
    }

    /// A problem at a place that differs from record to record, such as a line.
    #[cold]
    pub fn within(place: &str, mut problem: Problem) -> Self {
        problem.0.text = format!("in {place}: {}", problem.0.text);
        problem
    }

    pub fn is_undecided(&self) -> bool {
        self.0.nature == Nature::Undecided
    }

    /// Whether a value is wrong, so that the record may have other wrong values to look for.
    pub fn is_wrong_value(&self) -> bool {
        self.0.nature == Nature::Wrong
    }

    #[cold]
    pub fn in_field(self, name: &str) -> Self {
        self.inside(Step::Field(excerpt(name)))
    }

    #[cold]
    pub fn in_key(self, key: &str) -> Self {
        self.inside(Step::Key(excerpt(key)))
    }

    #[cold]
    pub fn in_item(self, index: usize) -> Self {
        self.inside(Step::Item(index))
    }

    fn inside(mut self, step: Step) -> Self {
        for other in &mut self.0.others {
            other.0.path.push(step.clone());
        }
        self.0.path.push(step);
        self
    }

    /// Names the record's own key, for when it differs from the message's field.
    #[cold]
    pub fn read_from(mut self, source: Option<&str>) -> Self {
        let name = |details: &mut Details| {
            if details.source.is_none() {
                details.source = source.map(str::to_owned);
            }
        };
        for other in &mut self.0.others {
            name(&mut other.0);
        }
        name(&mut self.0);
        self
    }

    /// The path of the message's field that is at fault, such as `wells[3].volume`.
    pub fn field(&self) -> Option<String> {
        self.path_with(|step| match step {
            Step::Field(name) | Step::Key(name) => format!(".{name}"),
            Step::Item(index) => format!("[{index}]"),
        })
    }

    /// The first problem with nothing in it from the record, so that records which fail alike share
    /// it. An example is `wells[].volume: expected a number of at least 0`.
    pub fn summary(&self) -> String {
        let path = self.path_with(|step| match step {
            Step::Field(name) => format!(".{name}"),
            Step::Key(_) => ".*".to_owned(),
            Step::Item(_) => "[]".to_owned(),
        });
        match (path, &self.0.expectation) {
            (Some(path), Some(expectation)) => format!("{path}: {expectation}"),
            (Some(path), None) => path,
            (None, expectation) => expectation.clone().unwrap_or_default(),
        }
    }

    fn path_with(&self, write: impl Fn(&Step) -> String) -> Option<String> {
        let path: String = self.0.path.iter().rev().map(write).collect();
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

    /// This problem, and then the record's other ones.
    pub fn all(&self) -> impl Iterator<Item = &Problem> {
        std::iter::once(self).chain(&self.0.others)
    }

    /// Its text without the record's other problems.
    pub fn alone(&self) -> String {
        let text = &self.0.text;
        match (self.field(), &self.0.source) {
            (None, _) => text.clone(),
            (Some(path), Some(source)) if *source != path => {
                format!("field {path} (from {source}): {text}")
            }
            (Some(path), _) => format!("field {path}: {text}"),
        }
    }

    /// Adds what a search of the whole record has found. That search meets this problem again.
    pub fn with_others(mut self, found: Problem) -> Self {
        let mut others = found.into_list();
        // Under a `$where`, the search may know the same item by another position.
        let is_same =
            |other: &Problem| other.0.text == self.0.text && other.depth() == self.depth();
        if let Some(position) = others.iter().position(is_same) {
            others.remove(position);
        }
        others.retain(Problem::is_wrong_value);
        self.0.others.extend(others);
        self.0.others.truncate(limits::BAD_FIELDS - 1);
        self
    }

    fn into_list(mut self) -> Vec<Problem> {
        let mut list = std::mem::take(&mut self.0.others);
        list.insert(0, self);
        list
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<String> = self.all().map(Problem::alone).collect();
        f.write_str(&texts.join("; "))?;
        if texts.len() == limits::BAD_FIELDS {
            f.write_str("; there may be more")?;
        }
        Ok(())
    }
}

/// Gathers the problems of a value's parts into one.
#[derive(Default)]
pub(crate) struct Problems(Option<Problem>);

impl Problems {
    /// Notes how one part fared. Once the search must end, it fails with all that it has. A value
    /// with two readings is left out, since it may well be right.
    pub fn note(&mut self, outcome: Checked<()>) -> Checked<()> {
        let problem = match outcome {
            Err(problem) if !problem.is_undecided() => problem,
            _ => return Ok(()),
        };
        let gathered = match self.0.take() {
            Some(mut gathered) => {
                gathered.0.others.extend(problem.into_list());
                gathered
            }
            None => problem,
        };
        let is_full = gathered.all().count() >= limits::BAD_FIELDS;
        if is_full || !gathered.all().all(Problem::is_wrong_value) {
            return Err(gathered);
        }
        self.0 = Some(gathered);
        Ok(())
    }

    /// Fails with what has been gathered, if anything has.
    pub fn finish(self) -> Checked<()> {
        match self.0 {
            Some(gathered) => Err(gathered),
            None => Ok(()),
        }
    }
}
