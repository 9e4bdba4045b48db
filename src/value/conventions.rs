//! How one input writes its dates and numbers: what the settings say, or else what its values
//! prove.

use std::cell::Cell;

use jiff::tz::TimeZone;

use super::{BytesEncoding, Checked, DateOrder, DecimalMark, InputSettings, Problem, time_zone};
use crate::error::{Result, error};
use crate::support::names::excerpt;

/// What `13.258` is in an input that proves nothing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lean {
    /// JSON, comma-separated tables and databases' exports come from programs that write a decimal
    /// point.
    Point,
    Neither,
    /// Neither, and the input is a spreadsheet, so even a true number may be a day's number.
    Sheet,
}

/// Which of a question's two answers a survey tries for a value that fits both.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Guess {
    First,
    Second,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Values that depend on the rest of the input are undecided, which asks for a survey.
    BeforeSurvey,
    /// Values are counted as evidence.
    Survey(Guess),
    AfterSurvey,
}

/// One of the two answers to a question about an input.
trait Answer: Copy + PartialEq {
    const FIRST: Self;
    const SECOND: Self;
    /// How the user settles the question.
    const ADVICE: &str;

    /// What a value that proves this answer has.
    fn describe(self) -> &'static str;
}

impl Answer for DateOrder {
    const FIRST: Self = DateOrder::DayFirst;
    const SECOND: Self = DateOrder::MonthFirst;
    const ADVICE: &str = "input.date_order or --date-order: dmy or mdy";

    fn describe(self) -> &'static str {
        match self {
            DateOrder::DayFirst => "the day first",
            DateOrder::MonthFirst => "the month first",
        }
    }
}

impl Answer for DecimalMark {
    const FIRST: Self = DecimalMark::Point;
    const SECOND: Self = DecimalMark::Comma;
    const ADVICE: &str = "input.decimal_mark or --decimal-mark: point or comma";

    fn describe(self) -> &'static str {
        match self {
            DecimalMark::Point => "a decimal point",
            DecimalMark::Comma => "a decimal comma",
        }
    }
}

/// How many values have proved each answer to one question.
#[derive(Clone, Copy, PartialEq)]
struct Proofs<A> {
    first: u32,
    second: u32,
    /// An answer that was used with no proof. A later proof of the other cannot undo it.
    assumed: Option<A>,
}

impl<A> Default for Proofs<A> {
    fn default() -> Self {
        Proofs {
            first: 0,
            second: 0,
            assumed: None,
        }
    }
}

impl<A: Answer> Proofs<A> {
    fn is_empty(self) -> bool {
        self.first == 0 && self.second == 0
    }

    fn majority(self) -> Option<A> {
        match self.first.cmp(&self.second) {
            std::cmp::Ordering::Greater => Some(A::FIRST),
            std::cmp::Ordering::Less => Some(A::SECOND),
            std::cmp::Ordering::Equal => None,
        }
    }

    fn unanimous(self) -> Option<A> {
        if self.first == 0 || self.second == 0 {
            self.majority()
        } else {
            None
        }
    }
}

#[derive(Clone)]
struct Question<A: Answer> {
    setting: Option<A>,
    proofs: Cell<Proofs<A>>,
}

impl<A: Answer> Question<A> {
    fn new(setting: Option<A>) -> Self {
        Question {
            setting,
            proofs: Cell::default(),
        }
    }

    fn count(&self, answer: A) {
        let mut proofs = self.proofs.get();
        let count = if answer == A::FIRST {
            &mut proofs.first
        } else {
            &mut proofs.second
        };
        *count = count.saturating_add(1);
        self.proofs.set(proofs);
    }

    /// The setting, or the answer that the input proves with no exception.
    #[inline]
    fn settled(&self) -> Option<A> {
        self.setting.or(self.proofs.get().unanimous())
    }

    /// The answer for a value that fits both. `lean` is assumed if the input has proved nothing.
    fn answer_open(&self, lean: Option<A>, text: &str) -> Checked<A> {
        let proofs = self.proofs.get();
        if proofs.is_empty()
            && let Some(lean) = lean
        {
            self.proofs.set(Proofs {
                assumed: Some(lean),
                ..proofs
            });
            return Ok(lean);
        }
        proofs.unanimous().ok_or_else(|| self.undecided(text))
    }

    /// Counts a value that fits only `proof`, and accepts it unless the other answer was assumed.
    fn take_proof(&self, proof: A, text: &str) -> Checked<A> {
        let answer = self.proofs.get().assumed.unwrap_or(proof);
        self.count(answer);
        agree(proof, answer, text)
    }

    #[cold]
    fn undecided(&self, text: &str) -> Problem {
        let (first, second) = (A::FIRST.describe(), A::SECOND.describe());
        let cause = if self.proofs.get().is_empty() {
            format!("may have {first} or {second}, and the start of the input does not show which")
        } else {
            format!("is in an input that has both {first} and {second}")
        };
        Problem::undecided(format!("{:?} {cause}; set {}", excerpt(text), A::ADVICE))
    }
}

/// Refuses a value that proves another answer than the one that its input is read with.
fn agree<A: Answer>(proof: A, answer: A, text: &str) -> Checked<A> {
    if proof == answer {
        return Ok(answer);
    }
    Err(Problem::new(format!(
        "{:?} has {}, but this input is read with {} (see {})",
        excerpt(text),
        proof.describe(),
        answer.describe(),
        A::ADVICE
    )))
}

/// What an input's values have proved so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Evidence {
    date_order: Proofs<DateOrder>,
    decimal_mark: Proofs<DecimalMark>,
}

/// The decisions for one input. They are shared by all its records and settle as it is read.
#[derive(Clone)]
pub(crate) struct Conventions {
    pub bytes: BytesEncoding,
    zone: Option<TimeZone>,
    zone_applied: Cell<bool>,
    date_order: Question<DateOrder>,
    decimal_mark: Question<DecimalMark>,
    lean: Lean,
    phase: Cell<Phase>,
    /// Set when the survey met a value that fits both answers, to be looked at again afterwards.
    doubted: Cell<bool>,
}

impl Conventions {
    pub fn new(settings: &InputSettings, lean: Lean) -> Result<Self> {
        let zone = settings.timezone.as_deref().map(time_zone).transpose();
        Ok(Conventions {
            bytes: settings.bytes.unwrap_or(BytesEncoding::Text),
            zone: zone.map_err(|problem| error!(Config, "input.timezone: {problem}"))?,
            zone_applied: Cell::new(false),
            date_order: Question::new(settings.date_order),
            decimal_mark: Question::new(settings.decimal_mark),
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

    /// The same, but with bytes and decimals in the forms that decoding prints.
    pub fn for_decoded_values(&self) -> Self {
        Conventions {
            bytes: BytesEncoding::Text,
            ..self.clone()
        }
    }

    pub fn needs_survey(&self) -> bool {
        self.phase.get() == Phase::BeforeSurvey
    }

    pub fn begin_survey(&self, guess: Guess) {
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
        Evidence {
            date_order: self.date_order.proofs.get(),
            decimal_mark: self.decimal_mark.proofs.get(),
        }
    }

    pub fn restore(&self, evidence: Evidence) {
        self.date_order.proofs.set(evidence.date_order);
        self.decimal_mark.proofs.set(evidence.decimal_mark);
    }

    /// Forgets what earlier records proved.
    pub fn forget(&self) {
        self.restore(Evidence::default());
    }

    /// The answer for the value `text`, which fits only `proof`, or else both answers.
    fn ask<A: Answer>(
        &self,
        question: &Question<A>,
        proof: Option<A>,
        lean: Option<A>,
        text: &str,
    ) -> Checked<A> {
        if let Some(setting) = question.setting {
            return agree(proof.unwrap_or(setting), setting, text);
        }
        let proofs = question.proofs.get();
        match (self.phase.get(), proof) {
            (Phase::BeforeSurvey, _) => Err(question.undecided(text)),
            (Phase::Survey(_), Some(proof)) => question.take_proof(proof, text),
            (Phase::Survey(guess), None) => {
                self.doubted.set(true);
                Ok(if guess == Guess::First {
                    A::FIRST
                } else {
                    A::SECOND
                })
            }
            (Phase::AfterSurvey, Some(proof)) if proofs.is_empty() => {
                question.take_proof(proof, text)
            }
            (Phase::AfterSurvey, Some(proof)) => match proofs.majority() {
                Some(majority) => agree(proof, majority, text),
                None => Err(question.undecided(text)),
            },
            (Phase::AfterSurvey, None) => question.answer_open(lean, text),
        }
    }

    pub fn date_order(&self, proof: Option<DateOrder>, text: &str) -> Checked<DateOrder> {
        self.ask(&self.date_order, proof, None, text)
    }

    pub fn has_date_order_setting(&self) -> bool {
        self.date_order.setting.is_some()
    }

    /// Whether one more proof of this mark would teach nothing and contradict nothing.
    #[inline(always)]
    pub fn knows_decimal_mark(&self, mark: DecimalMark) -> bool {
        self.phase.get() == Phase::AfterSurvey && self.decimal_mark.settled() == Some(mark)
    }

    #[inline(always)]
    pub fn knows_decimal_point(&self) -> bool {
        self.knows_decimal_mark(DecimalMark::Point)
    }

    #[inline]
    pub fn decimal_mark(&self, proof: Option<DecimalMark>, text: &str) -> Checked<DecimalMark> {
        let question = &self.decimal_mark;
        // A pipe of plain numbers flows without waiting for the records that a survey would need.
        if self.needs_survey() && question.setting.is_none() && proof == Some(DecimalMark::Point) {
            question.count(DecimalMark::Point);
            return Ok(DecimalMark::Point);
        }
        let lean = (self.lean == Lean::Point && text.contains('.')).then_some(DecimalMark::Point);
        self.ask(question, proof, lean, text)
    }

    /// Whether the input's numbers are a spreadsheet's cells.
    pub fn is_sheet(&self) -> bool {
        self.lean == Lean::Sheet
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
            date_order: self.date_order.settled(),
            decimal_mark: self.decimal_mark.settled(),
            ..settings.clone()
        }
    }
}
