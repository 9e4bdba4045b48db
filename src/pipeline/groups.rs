//! Gathers neighbouring rows into the groups of a builder's `group_by`.
//!
//! A part of a group must never be sent as if it were the whole. So:
//!
//! - A stray, which is a row whose group value cannot be read, spoils each group that it touches.
//!   Between two groups it goes into the dead letters of both, as it may belong to either.
//! - Values that are spelled nearly alike are one group's, which is then refused.
//! - A value that comes back after its group has ended is an error.
//! - A group whose input stops before the next group begins is cut, and is never sent as it is.

use foldhash::HashSet;

use super::compiled::Failure;
use super::encoded::Encoded;
use super::parts::{CUT, RecordText};
use super::scratch::Scratch;
use super::shape::GroupValue;
use super::target::Target;
use crate::error::{Result, error};
use crate::input::{GroupLayout, Layout};
use crate::limits;
use crate::support::names::excerpt;
use crate::value::Problem;

/// How much of a group that is too large goes into its dead letter.
const KEPT_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub text: &'a [u8],
    pub layout: &'a Layout,
    /// Its position in its input, from 0.
    pub position: u64,
    pub line: u64,
}

/// Neighbouring rows that make one record.
#[derive(Clone)]
pub(super) struct Group {
    text: Vec<u8>,
    /// The position of its first row, which its id is drawn from.
    pub position: u64,
    /// The position from which the next group is read.
    pub end: u64,
    first_line: u64,
    last_line: u64,
    /// What is wrong with its first stray.
    doubt: Option<Failure>,
    /// Set if `text` is not all of its rows as they were given.
    loss: Option<Layout>,
}

impl Group {
    fn of(row: Row<'_>, doubt: Option<Failure>) -> Group {
        let mut group = Group {
            text: Vec::new(),
            position: row.position,
            end: row.position,
            first_line: row.line,
            last_line: row.line,
            doubt,
            loss: None,
        };
        group.add(row);
        group
    }

    fn add(&mut self, row: Row<'_>) {
        if let Layout::Truncated | Layout::Unfaithful(_) = row.layout {
            self.loss.get_or_insert_with(|| row.layout.clone());
        }
        let start = self.add_text(row.text, row.position == self.position);
        // In JSON a line break is only ever white space, and in a group it ends a row.
        if *row.layout == Layout::Json {
            for byte in self.text.iter_mut().skip(start) {
                if *byte == b'\n' {
                    *byte = b' ';
                }
            }
        }
        self.end = row.position + 1;
        self.last_line = row.line;
    }

    fn add_strays(&mut self, strays: &Group) {
        self.add_text(&strays.text, false);
        self.last_line = strays.last_line;
        self.doubt = self.doubt.take().or_else(|| strays.doubt.clone());
        self.loss = self.loss.take().or_else(|| strays.loss.clone());
    }

    /// Returns where the text starts. Past the limit nothing more is kept.
    fn add_text(&mut self, text: &[u8], is_first: bool) -> usize {
        if self.text.len() + text.len() >= limits::RECORD_BYTES && !is_first {
            self.loss = Some(Layout::Truncated);
            return self.text.len();
        }
        if !is_first {
            self.text.push(b'\n');
        }
        let start = self.text.len();
        self.text.extend_from_slice(text);
        start
    }

    pub fn first_line(&self) -> u64 {
        self.first_line
    }

    /// Its place in its input, as `line 2` or `lines 2 to 97`.
    pub fn lines(&self) -> String {
        if self.first_line == self.last_line {
            format!("line {}", self.first_line)
        } else {
            format!("lines {} to {}", self.first_line, self.last_line)
        }
    }

    /// Appends its one result to `out`, and returns what [`RecordText::encode`] does. `rows` gives
    /// the layout of its rows, and all else but the text.
    pub fn encode(
        &self,
        rows: RecordText<'_>,
        target: &Target,
        scratch: &mut Scratch,
        out: &mut Vec<Encoded>,
    ) -> Option<Problem> {
        let layout = self.layout(rows.layout, false);
        let record = RecordText {
            text: self.kept_text(),
            layout: &layout,
            ..rows
        };
        match &self.doubt {
            Some(doubt) => record.refuse(target, doubt.clone(), scratch, out),
            None => record.encode(target, scratch, out),
        }
    }

    /// Appends the dead letter of a group that is cut.
    pub fn give_up(&self, rows: RecordText<'_>, target: &Target, out: &mut Vec<Encoded>) {
        let record = RecordText {
            text: self.kept_text(),
            layout: &self.layout(rows.layout, true),
            ..rows
        };
        let failure = Failure::read(Problem::new(CUT));
        record.refuse(target, failure, &Scratch::default(), out);
    }

    fn layout(&self, rows: &Layout, is_cut: bool) -> Layout {
        match &self.loss {
            Some(loss) => loss.clone(),
            None => Layout::Group(Box::new(GroupLayout {
                rows: rows.clone(),
                is_cut,
            })),
        }
    }

    fn kept_text(&self) -> &[u8] {
        match self.loss {
            Some(Layout::Truncated) => &self.text[..self.text.len().min(KEPT_BYTES)],
            _ => &self.text,
        }
    }
}

/// The groups of one input while its rows arrive.
#[derive(Clone, Default)]
pub(super) struct Grouper {
    /// The group value of `open`.
    value: GroupValue,
    open: Option<Group>,
    /// The strays that have followed `open`.
    strays: Option<Group>,
}

impl Grouper {
    /// Whether a row with this value would begin a group.
    pub fn is_new(&self, value: &GroupValue) -> bool {
        self.open.is_none() || self.value.likeness != value.likeness
    }

    /// Adds a row with its group value, and returns the group that it ends.
    pub fn add(&mut self, row: Row<'_>, value: Result<GroupValue, Failure>) -> Option<Group> {
        let value = match value {
            Ok(value) => value,
            Err(failure) => {
                self.add_stray(row, failure);
                return None;
            }
        };
        let is_new = self.is_new(&value);
        let strays = self.strays.take();
        if let Some(open) = &mut self.open {
            if let Some(strays) = &strays {
                open.add_strays(strays);
            }
            if !is_new {
                open.add(row);
                return None;
            }
        }
        let next = match strays {
            Some(mut strays) => {
                strays.add(row);
                strays
            }
            None => Group::of(row, None),
        };
        self.value = value;
        self.open.replace(next)
    }

    pub fn add_stray(&mut self, row: Row<'_>, mut failure: Failure) {
        if let Some(strays) = &mut self.strays {
            return strays.add(row);
        }
        let place = format!("line {}, which may belong to this group", row.line);
        failure.problem = Problem::within(&place, failure.problem);
        self.strays = Some(Group::of(row, Some(failure)));
    }

    /// Ends the last group.
    pub fn finish(&mut self) -> Option<Group> {
        let strays = self.strays.take();
        let Some(mut last) = self.open.take() else {
            return strays;
        };
        if let Some(strays) = strays {
            last.add_strays(&strays);
            last.end = strays.end;
        }
        Some(last)
    }

    /// The position of the first row that is in no ended group.
    pub fn first_open_position(&self) -> Option<u64> {
        let first = self.open.as_ref().or(self.strays.as_ref())?;
        Some(first.position)
    }
}

/// The values of the groups that a run or a call has begun, as hashes.
#[derive(Default)]
pub(super) struct SeenGroups(HashSet<u128>);

impl SeenGroups {
    /// It is an error if the value has been seen, or if there are too many to remember.
    pub fn begin(&mut self, value: &GroupValue) -> Result<()> {
        if self.0.len() == limits::GROUPS {
            return Err(error!(
                Input,
                "it has more than {} groups, which is as many as one run can check for a value \
                 that comes back; send it in parts",
                limits::GROUPS
            ));
        }
        if !self.0.insert(value.likeness) {
            return Err(error!(
                Input,
                "the group {} comes back after it has ended, in this spelling or a like one; \
                 sort the rows so that those with one `group_by` value are together",
                excerpt(&value.written)
            ));
        }
        Ok(())
    }
}
