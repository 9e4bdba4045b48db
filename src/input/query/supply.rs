//! What both databases' queries share: the way that their columns and rows go to the reader.

use std::cell::{Cell, RefCell};
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use tokio::sync::watch;

use crate::error::{Result, error};
use crate::input::typed::RowWriter;
use crate::support::names::excerpt;

/// Rows are handed over once they take this many bytes, or have waited this long.
const CHUNK_BYTES: usize = 64 * 1024;
const LINGER: Duration = Duration::from_millis(100);

/// What the query's thread tells the reader, in this order.
pub(super) enum Event {
    Columns(Vec<String>),
    Rows(RowWriter),
    /// It is `Ok` only if the server has said that the result is complete.
    Ended(Result<()>),
}

/// Why a column cannot be read.
pub(super) struct Unreadable {
    pub type_name: String,
    /// An expression that gives the column as a type that can be read.
    pub cast: String,
}

/// The query's end of the way to the reader.
pub(super) struct Supply {
    events: SyncSender<Event>,
    wanted: watch::Receiver<bool>,
    chunk: RefCell<RowWriter>,
    row_count: Cell<u64>,
}

impl Supply {
    pub fn new(events: SyncSender<Event>, wanted: watch::Receiver<bool>) -> Supply {
        Supply {
            events,
            wanted,
            chunk: RefCell::default(),
            row_count: Cell::new(0),
        }
    }

    /// Gives the reader the columns' names, and waits until it asks for rows.
    pub async fn announce(&self, names: Vec<String>) -> Result<()> {
        self.send(Event::Columns(names));
        match self.wanted.clone().wait_for(|is_wanted| *is_wanted).await {
            Ok(_) => Ok(()),
            Err(_) => Err(super::abandoned()),
        }
    }

    /// Adds the row that `write` gives the values of. It blocks while the reader is behind.
    #[inline]
    pub fn add_row(&self, write: impl FnOnce(&mut RowWriter) -> Result<()>) -> Result<()> {
        let mut chunk = self.chunk.borrow_mut();
        write(&mut chunk)?;
        chunk.end_row();
        self.row_count.set(self.row_count.get() + 1);
        if chunk.size() >= CHUNK_BYTES {
            self.send(Event::Rows(std::mem::take(&mut *chunk)));
        }
        Ok(())
    }

    /// Hands over the rows of a slow query as they come. It ends when the reader has gone.
    pub async fn serve_reader(&self) {
        let mut wanted = self.wanted.clone();
        loop {
            match tokio::time::timeout(LINGER, wanted.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => return,
                Err(_) => self.hand_over(),
            }
        }
    }

    pub fn end(&self, ended: Result<()>) {
        self.hand_over();
        let ended = ended.map_err(|cause| match self.row_count.get() {
            0 => cause,
            count => cause.at(format_args!("it broke off after row {count}")),
        });
        self.send(Event::Ended(ended));
    }

    fn hand_over(&self) {
        let chunk = self.chunk.take();
        if !chunk.whole_rows().is_empty() {
            self.send(Event::Rows(chunk));
        }
    }

    /// This fails only if the reader has gone, which [`Supply::serve_reader`] notices.
    fn send(&self, event: Event) {
        let _ = self.events.send(event);
    }
}

/// Refuses a statement that cannot give records, before it is run.
pub(super) fn check_statement(column_count: usize, parameter_count: usize) -> Result<()> {
    if column_count == 0 {
        return Err(error!(Input, "it gives no columns; expected a SELECT"));
    }
    if parameter_count > 0 {
        return Err(error!(
            Input,
            "it has a placeholder; write the value into the SQL"
        ));
    }
    Ok(())
}

/// The kind of each column, or one error that names every column that cannot be read.
pub(super) fn readable<Kind>(
    names: &[String],
    kinds: impl Iterator<Item = Result<Kind, Unreadable>>,
) -> Result<Vec<Kind>> {
    let mut readable = Vec::new();
    let mut refusals = Vec::new();
    for (name, kind) in names.iter().zip(kinds) {
        match kind {
            Ok(kind) => readable.push(kind),
            Err(Unreadable { type_name, cast }) => refusals.push(format!(
                "column {:?} has the type {type_name}, which cannot be read; select {cast}",
                excerpt(name)
            )),
        }
    }
    if !refusals.is_empty() {
        return Err(error!(Input, "{}", refusals.join(". And ")));
    }
    Ok(readable)
}

/// A column's name as SQL must have it, between two of `quote` unless it is a plain word.
pub(super) fn identifier(name: &str, quote: char) -> String {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if name.chars().all(is_plain) {
        return name.to_owned();
    }
    let doubled = name.replace(quote, &format!("{quote}{quote}"));
    format!("{quote}{doubled}{quote}")
}
