//! How one input writes its dates and numbers: what the settings say, or else what it proves.

use std::cell::Cell;
use std::str::FromStr;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Checked, Problem, time_zone};
use crate::error::{Error, Result, error};
use crate::names::{alike, excerpt};

/// The `input` section of the config: how to read what an input leaves open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputSettings {
    /// The zone of times that name none: `UTC`, `Europe/London` or `+01:00`.
    pub timezone: Option<String>,
    /// How to read `12/08/2024`.
    pub date_order: Option<DateOrder>,
    /// How to read `13,258`.
    pub decimal_mark: Option<DecimalMark>,
    /// The cells that mean null, in place of `NULL` and `\N`.
    pub null_values: Option<Vec<String>>,
    /// The encoding of an input with no byte order mark, in place of UTF-8.
    pub encoding: Option<String>,
    /// How to read `\t`, `\n` and `\\` in a tab-separated table.
    pub backslash: Option<Backslash>,
}

impl InputSettings {
    /// The encoding to convert from. UTF-8 needs no converting, and is checked record by record.
    pub(crate) fn text_encoding(&self) -> Result<Option<&'static encoding_rs::Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        let find = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        let found = find(label).or_else(|| find(&label.replace('-', "")));
        let refusal =
            || error!(Config, "input.encoding: expected a name such as windows-1252 or utf-16le, got {label:?}");
        Ok(Some(found.ok_or_else(refusal)?).filter(|encoding| *encoding != encoding_rs::UTF_8))
    }

    /// These settings, with those of `others` where they have none.
    #[must_use]
    pub fn or(self, others: &InputSettings) -> InputSettings {
        InputSettings {
            timezone: self.timezone.or_else(|| others.timezone.clone()),
            date_order: self.date_order.or(others.date_order),
            decimal_mark: self.decimal_mark.or(others.decimal_mark),
            null_values: self.null_values.or_else(|| others.null_values.clone()),
            encoding: self.encoding.or_else(|| others.encoding.clone()),
            backslash: self.backslash.or(others.backslash),
        }
    }
}

/// Declares a setting with two values, each with its name and other spellings.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $other:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                $(if [$word $(, $other)*].iter().any(|word| alike(text, word)) {
                    return Ok(Self::$variant);
                })+
                Err(error!(Config, "expected {}, got {text:?}", [$($word),+].join(" or ")))
            }
        }
    };
}

choice! {
    /// Which of a date's first two numbers is the day.
    DateOrder {
        /// `dmy`: `12/08/2024` is in August.
        DayFirst = "dmy" | "day-first",
        /// `mdy`: `12/08/2024` is in December.
        MonthFirst = "mdy" | "month-first",
    }
}

choice! {
    /// The sign between a number's whole part and its fraction.
    DecimalMark {
        /// `point`: `13,258` is over thirteen thousand.
        Point = "point" | "." | "dot" | "period",
        /// `comma`: `13,258` is just over thirteen.
        Comma = "comma" | ",",
    }
}

choice! {
    /// What a backslash is in a tab-separated table.
    Backslash {
        /// `escape`: `\t` is a tab, as MySQL and PostgreSQL write it.
        Escape = "escape",
        /// `text`: a backslash is a backslash, as spreadsheets write it.
        Text = "text",
    }
}

/// What `13.258` is in an input that proves nothing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lean {
    /// JSON and comma-separated tables come from programs and locales that write a decimal point.
    Point,
    Neither,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Values that depend on the rest of the input are undecided, which asks for a survey.
    BeforeSurvey,
    /// Values are counted as evidence, and one that fits both answers is given this one.
    Survey(usize),
    AfterSurvey,
}

/// One decision between two answers, 0 and 1.
#[derive(Clone)]
struct Question {
    setting: Option<usize>,
    proofs: Cell<[u32; 2]>,
    /// An answer that was used with no proof. A later proof of the other cannot undo it.
    assumed: Cell<Option<usize>>,
    readings: [&'static str; 2],
    /// How the user settles it.
    advice: &'static str,
}

impl Question {
    fn count(&self, proof: usize) {
        let mut proofs = self.proofs.get();
        proofs[proof] = proofs[proof].saturating_add(1);
        self.proofs.set(proofs);
    }

    /// The setting, or the answer that the input proves with no exception.
    fn settled(&self) -> Option<usize> {
        self.setting.or(match self.proofs.get() {
            [1..=u32::MAX, 0] => Some(0),
            [0, 1..=u32::MAX] => Some(1),
            _ => None,
        })
    }

    #[cold]
    fn undecided(&self, text: &str) -> Problem {
        let [first, second] = self.readings;
        let cause = match self.proofs.get() {
            [0, 0] => format!("may have {first} or {second}, and the start of the input does not show which"),
            _ => format!("is in an input that has both {first} and {second}"),
        };
        Problem::undecided(format!("{:?} {cause}; set {}", excerpt(text), self.advice))
    }

    /// The answer for a value that itself proves `proof`, or fits both answers.
    fn answer(&self, phase: Phase, proof: Option<usize>, lean: Option<usize>, text: &str) -> Checked<usize> {
        let proofs = self.proofs.get();
        let answer = match (self.setting, proof) {
            (Some(setting), _) => setting,
            (None, Some(proof)) if matches!(phase, Phase::Survey(_)) || proofs == [0, 0] => {
                let answer = self.assumed.get().unwrap_or(proof);
                self.count(answer);
                answer
            }
            (None, Some(_)) if proofs[0] != proofs[1] => usize::from(proofs[1] > proofs[0]),
            (None, None) if proofs == [0, 0] => {
                lean.inspect(|lean| self.assumed.set(Some(*lean))).ok_or_else(|| self.undecided(text))?
            }
            (None, _) => self.settled().ok_or_else(|| self.undecided(text))?,
        };
        match proof {
            Some(proof) if proof != answer => Err(Problem::new(format!(
                "{:?} has {}, but this input is read with {} (see {})",
                excerpt(text),
                self.readings[proof],
                self.readings[answer],
                self.advice
            ))),
            _ => Ok(answer),
        }
    }
}

/// For each question, its proofs and what was assumed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Evidence([([u32; 2], Option<usize>); 2]);

/// The decisions for one input. They are shared by all its records and settle as it is read.
#[derive(Clone)]
pub(crate) struct Conventions {
    zone: Option<TimeZone>,
    zone_applied: Cell<bool>,
    date_order: Question,
    decimal_mark: Question,
    lean: Lean,
    phase: Cell<Phase>,
    /// Set when the survey met a value that fits both answers, to be looked at again afterwards.
    doubted: Cell<bool>,
}

impl Conventions {
    pub fn new(settings: &InputSettings, lean: Lean) -> Result<Self> {
        let zone = settings.timezone.as_deref().map(time_zone).transpose();
        Ok(Conventions {
            zone: zone.map_err(|problem| error!(Config, "input.timezone: {problem}"))?,
            zone_applied: Cell::new(false),
            date_order: Question {
                setting: settings.date_order.map(|order| order as usize),
                proofs: Cell::default(),
                assumed: Cell::default(),
                readings: ["the day first", "the month first"],
                advice: "input.date_order or --date-order: dmy or mdy",
            },
            decimal_mark: Question {
                setting: settings.decimal_mark.map(|mark| mark as usize),
                proofs: Cell::default(),
                assumed: Cell::default(),
                readings: ["a decimal point", "a decimal comma"],
                advice: "input.decimal_mark or --decimal-mark: point or comma",
            },
            lean,
            phase: Cell::new(Phase::BeforeSurvey),
            doubted: Cell::new(false),
        })
    }

    /// For records that stand alone, with no others to learn from.
    pub fn alone(settings: &InputSettings) -> Result<Self> {
        let conventions = Conventions::new(settings, Lean::Point)?;
        conventions.end_survey();
        Ok(conventions)
    }

    pub fn needs_survey(&self) -> bool {
        self.phase.get() == Phase::BeforeSurvey
    }

    /// `guess`, 0 or 1, is the answer for a value that fits both.
    pub fn begin_survey(&self, guess: usize) {
        self.phase.set(Phase::Survey(guess));
    }

    /// Whether the survey met a value that fits two answers.
    pub fn has_doubts(&self) -> bool {
        self.doubted.get()
    }

    pub fn end_survey(&self) {
        self.phase.set(Phase::AfterSurvey);
    }

    /// What the values read so far have shown. A reading that is then thrown away, such as that of
    /// a union's losing branch, shows nothing, and is undone with [`Conventions::restore`].
    #[inline]
    pub fn evidence(&self) -> Evidence {
        Evidence([&self.date_order, &self.decimal_mark].map(|question| (question.proofs.get(), question.assumed.get())))
    }

    pub fn restore(&self, evidence: Evidence) {
        for (question, (proofs, assumed)) in [&self.date_order, &self.decimal_mark].into_iter().zip(evidence.0) {
            question.proofs.set(proofs);
            question.assumed.set(assumed);
        }
    }

    /// Forgets what earlier records proved.
    pub fn forget(&self) {
        self.restore(Evidence::default());
    }

    fn ask(&self, question: &Question, proof: Option<usize>, lean: Option<usize>, text: &str) -> Checked<usize> {
        match self.phase.get() {
            Phase::Survey(guess) if proof.is_none() && question.setting.is_none() => {
                self.doubted.set(true);
                Ok(guess)
            }
            Phase::BeforeSurvey if question.setting.is_none() => Err(question.undecided(text)),
            phase => question.answer(phase, proof, lean, text),
        }
    }

    pub fn date_order(&self, proof: Option<DateOrder>, text: &str) -> Checked<DateOrder> {
        let answer = self.ask(&self.date_order, proof.map(|order| order as usize), None, text)?;
        Ok([DateOrder::DayFirst, DateOrder::MonthFirst][answer])
    }

    pub fn has_date_order_setting(&self) -> bool {
        self.date_order.setting.is_some()
    }

    /// Whether one more proof of a decimal point would teach nothing and contradict nothing.
    #[inline(always)]
    pub fn knows_decimal_point(&self) -> bool {
        self.phase.get() == Phase::AfterSurvey && self.decimal_mark.settled() == Some(DecimalMark::Point as usize)
    }

    #[inline]
    pub fn decimal_mark(&self, proof: Option<DecimalMark>, text: &str) -> Checked<DecimalMark> {
        let question = &self.decimal_mark;
        // A pipe of plain numbers flows without waiting for the records that a survey would need.
        if self.needs_survey() && question.setting.is_none() && proof == Some(DecimalMark::Point) {
            question.count(0);
            return Ok(DecimalMark::Point);
        }
        let lean = (self.lean == Lean::Point && text.contains('.')).then_some(0);
        let answer = self.ask(question, proof.map(|mark| mark as usize), lean, text)?;
        Ok([DecimalMark::Point, DecimalMark::Comma][answer])
    }

    /// The zone for a time that names none.
    pub fn apply_zone(&self) -> Option<&TimeZone> {
        self.zone_applied.set(self.zone.is_some());
        self.zone.as_ref()
    }

    pub fn zone_was_applied(&self) -> bool {
        self.zone_applied.get()
    }

    /// `settings` with what this input has proved, so that one record can be read again alone.
    pub fn decided(&self, settings: &InputSettings) -> InputSettings {
        InputSettings {
            date_order: self.date_order.settled().map(|answer| [DateOrder::DayFirst, DateOrder::MonthFirst][answer]),
            decimal_mark: self.decimal_mark.settled().map(|answer| [DecimalMark::Point, DecimalMark::Comma][answer]),
            ..settings.clone()
        }
    }
}
