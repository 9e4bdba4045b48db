//! What one cell of a sheet holds.

use std::borrow::Cow;

use calamine::{DataRef, Style};

use super::formats::Format;
use crate::input::typed::RowWriter;
use crate::value::{Moment, is_damaged, may_be_damaged};

/// A spreadsheet keeps and shows this many digits of a number.
const DIGITS: usize = 15;
/// The least whole number that has more.
const TOO_MANY_DIGITS: f64 = 1e15;

const MILLIS_PER_DAY: i64 = 86_400_000;
const NANOS_PER_MILLI: i64 = 1_000_000;
/// The days from 1970 to day 0 of each date system.
const DAY_0_OF_1900: i64 = -25_569;
const DAY_0_OF_1904: i64 = -24_107;
/// The number of 29 February 1900, a day that only the 1900 system has.
const FALSE_LEAP_DAY: i64 = 60;
/// The days from 1970 to the last of the year 9999.
const LAST_DAY: i64 = 2_932_896;

#[derive(Clone)]
pub(super) enum Cell<'a> {
    Empty,
    Text(Cow<'a, str>),
    /// It has no more digits than a spreadsheet keeps.
    Number(f64),
    Bool(bool),
    Time(Moment),
    /// The text of a [`Value::Damaged`](crate::value::Value::Damaged).
    Damaged(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    pub fn uncalculated() -> Cell<'a> {
        Cell::Damaged(Cow::Borrowed(
            "the cell's formula was saved without its result; open the workbook in a \
             spreadsheet, recalculate it and save it",
        ))
    }

    pub fn merged_with(other: &str) -> Cell<'a> {
        let reason = format!("the cell is merged with {other}; unmerge it and give it its value");
        Cell::Damaged(reason.into())
    }

    pub fn is_blank(&self) -> bool {
        match self {
            Cell::Empty => true,
            Cell::Text(text) => text.trim().is_empty(),
            _ => false,
        }
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Cell::Empty => Cow::Borrowed(""),
            Cell::Text(text) | Cell::Damaged(text) => Cow::Borrowed(text),
            Cell::Number(number) => number.to_string().into(),
            Cell::Bool(value) => value.to_string().into(),
            Cell::Time(moment) => moment.to_string().into(),
        }
    }

    #[inline]
    pub fn write(&self, nulls: &Nulls, row: &mut RowWriter) {
        match self {
            Cell::Empty => row.cell(""),
            Cell::Text(text) | Cell::Damaged(text) if nulls.has_word(text) => row.null(),
            Cell::Text(text) if may_be_damaged(text) && is_damaged(text) => row.damaged(text),
            Cell::Text(text) => row.cell(text),
            Cell::Damaged(text) => row.damaged(text),
            Cell::Number(number) if nulls.numbers.contains(number) => row.null(),
            Cell::Number(number) if number.fract() == 0.0 => row.integer(*number as i64),
            Cell::Number(number) => row.double(*number),
            Cell::Bool(value) => row.boolean(*value),
            Cell::Time(moment) => row.moment(*moment),
        }
    }
}

/// The cells that mean null.
pub(super) struct Nulls {
    words: Vec<String>,
    /// The words that are numbers, such as -999.
    numbers: Vec<f64>,
}

impl Nulls {
    pub fn new(words: Vec<String>) -> Nulls {
        Nulls {
            numbers: words.iter().filter_map(|word| word.parse().ok()).collect(),
            words,
        }
    }

    fn has_word(&self, text: &str) -> bool {
        self.words.iter().any(|word| word == text)
    }
}

/// What a workbook's cells are read by.
pub(super) struct CellReading {
    /// One for each style.
    formats: Vec<Format>,
    /// That of a cell whose style is not there.
    general: Format,
    counts_from_1904: bool,
}

impl CellReading {
    pub fn new(styles: &[Style], counts_from_1904: bool) -> CellReading {
        let format_of = |style: &Style| match &style.number_format {
            Some(format) => Format::parse(&format.format_code),
            None => Format::default(),
        };
        CellReading {
            formats: styles.iter().map(format_of).collect(),
            general: Format::default(),
            counts_from_1904,
        }
    }

    pub fn read<'a>(&self, data: &DataRef<'a>, style: usize) -> Cell<'a> {
        let format = self.formats.get(style).unwrap_or(&self.general);
        match data {
            DataRef::Empty => Cell::Empty,
            DataRef::SharedString(text) => Cell::Text(Cow::Borrowed(*text)),
            DataRef::String(text) | DataRef::DurationIso(text) => Cell::Text(text.clone().into()),
            DataRef::Bool(value) => Cell::Bool(*value),
            DataRef::Int(value) => number(*value as f64, format),
            DataRef::Float(value) => number(*value, format),
            DataRef::DateTime(time) if time.is_duration() => duration(time.as_f64()),
            DataRef::DateTime(time) => match self.moment(time.as_f64(), format) {
                Some(moment) => Cell::Time(moment),
                None => Cell::Damaged(
                    format!(
                        "the cell is shown as a date or a time, but its number {} is none",
                        time.as_f64()
                    )
                    .into(),
                ),
            },
            DataRef::DateTimeIso(text) => match Moment::of_typed_value(text) {
                Some(moment) => Cell::Time(moment),
                None => Cell::Text(text.clone().into()),
            },
            DataRef::Error(error) => {
                let name = error.to_string();
                Cell::Damaged(format!("#{}", name.trim_start_matches('#')).into())
            }
        }
    }

    /// The time of a count of days. A double holds it to about a millisecond, so it is rounded to
    /// that. A part that the format hides is kept, unless it is midnight or day 0.
    fn moment(&self, days: f64, format: &Format) -> Option<Moment> {
        if days < 0.0 || !days.is_finite() {
            return None;
        }
        let millis = (days * MILLIS_PER_DAY as f64).round() as i64;
        let day_number = millis / MILLIS_PER_DAY;
        let time = millis % MILLIS_PER_DAY * NANOS_PER_MILLI;
        if day_number == 0 && !format.shows_date {
            return Some(Moment::new(None, Some(time), None));
        }
        let day = match day_number {
            _ if self.counts_from_1904 => DAY_0_OF_1904 + day_number,
            0 | FALSE_LEAP_DAY => return None,
            1..FALSE_LEAP_DAY => DAY_0_OF_1900 + day_number + 1,
            _ => DAY_0_OF_1900 + day_number,
        };
        let has_time = format.shows_time || time != 0;
        (day <= LAST_DAY).then(|| Moment::new(Some(day), has_time.then_some(time), None))
    }
}

fn number<'a>(exact: f64, format: &Format) -> Cell<'a> {
    if !exact.is_finite() {
        return Cell::Damaged(Cow::Borrowed("#NUM!"));
    }
    let shown = rounded(exact);
    if shown.abs() >= TOO_MANY_DIGITS {
        return Cell::Damaged(format!("{exact:E}").replace('E', "E+").into());
    }
    if shown.fract() == 0.0
        && shown >= 0.0
        && let Some(identifier) = format.identifier(shown as u64)
    {
        return Cell::Text(identifier.into());
    }
    Cell::Number(shown)
}

/// The number as a spreadsheet shows it, so that the sum of 0.1 and 0.2 is 0.3.
fn rounded(exact: f64) -> f64 {
    if exact.fract() == 0.0 || zmij::Buffer::new().format_finite(exact).len() <= DIGITS {
        return exact;
    }
    let places = DIGITS - 1;
    format!("{exact:.places$e}").parse().unwrap_or(exact)
}

/// Elapsed time is text such as `36:30:00`, as in the CSV that a spreadsheet saves.
fn duration<'a>(days: f64) -> Cell<'a> {
    let millis = (days.abs() * MILLIS_PER_DAY as f64).round() as u64;
    let sign = if days < 0.0 { "-" } else { "" };
    let seconds = millis / 1000;
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    let mut text = format!("{sign}{hours}:{minutes:02}:{:02}", seconds % 60);
    if !millis.is_multiple_of(1000) {
        text += &format!(".{:03}", millis % 1000);
    }
    Cell::Text(text.into())
}
