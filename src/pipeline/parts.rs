//! Turns the text of one record into its parts. Each part is a message, a dead letter or a skip,
//! and counts as a record.
//!
//! Most records have one part. A `route` gives one for each of its keys, and a builder's `each` one
//! for each item. The record is parsed once, however many there are.
//!
//! A part's id is drawn from the record's, so reading the record again gives the same ids. A dead
//! part is a letter of the key that it was meant for, and says which item it is. Its retry
//! therefore sends nothing else.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::compiled::{Compiled, Failure};
use super::encoded::Encoded;
use super::routing::Router;
use super::scratch::Scratch;
use super::shape::{Shape, retried_item, with_only_item};
use super::target::Target;
use crate::input::{Layout, Reading};
use crate::limits;
use crate::model::dead_letter::{DeadLetter, FirstRun, Payload, Stage};
use crate::model::outcome::Skip;
use crate::model::part::{Item, Part};
use crate::support::message_id::MessageId;
use crate::template::{Scope, Stamp};
use crate::value::{Context, Conventions, InputSettings, Problem, Value};

/// Why a group that is cut is not sent.
pub(super) const CUT: &str = "the input stopped before the end of this group, so it may lack rows";

/// One record, with all that its parts depend on besides its templates.
#[derive(Clone, Copy)]
pub(super) struct RecordText<'a> {
    pub text: &'a [u8],
    pub layout: &'a Layout,
    pub id: MessageId,
    /// `@now`, in microseconds since 1970.
    pub now: i64,
    /// A retry's says which item is wanted.
    pub part: &'a Part,
    pub conventions: &'a Conventions,
    pub settings: &'a InputSettings,
}

impl RecordText<'_> {
    /// Appends at least one part to `out`. If a value has two readings, it returns that problem,
    /// and the caller decides whether the parts stand.
    #[inline]
    pub fn encode(
        &self,
        target: &Target,
        scratch: &mut Scratch,
        out: &mut Vec<Encoded>,
    ) -> Option<Problem> {
        let start = out.len();
        let undecided = self.encode_reading(target, Reading::First, scratch, out);
        if !self.layout.has_two_readings() {
            return undecided;
        }
        // A table that does not show how it writes null is refused only where that matters.
        let mut second = Vec::new();
        self.encode_reading(target, Reading::Second, scratch, &mut second);
        let first = &out[start..];
        if first.len() == second.len() && first.iter().zip(&second).all(agree) {
            return undecided;
        }
        out.truncate(start);
        let problem = self.layout.two_readings_problem(self.text);
        self.refuse(target, Failure::read(problem), scratch, out)
    }

    /// Appends one dead letter for the whole record. It returns what [`encode`](Self::encode) does.
    pub fn refuse(
        &self,
        target: &Target,
        failure: Failure,
        scratch: &Scratch,
        out: &mut Vec<Encoded>,
    ) -> Option<Problem> {
        let mut parts = Parts::new(self, scratch, out);
        parts.refuse(target, failure);
        parts.undecided
    }

    #[inline]
    fn encode_reading(
        &self,
        target: &Target,
        reading: Reading,
        scratch: &mut Scratch,
        out: &mut Vec<Encoded>,
    ) -> Option<Problem> {
        scratch.reset();
        let mut parts = Parts::new(self, scratch, out);
        match self.layout.parse_as(reading, self.text, &scratch.arena) {
            Ok(value) => parts.add_record(target, value),
            Err(problem) => parts.refuse(target, Failure::read(problem)),
        }
        parts.undecided
    }
}

fn agree((one, other): (&Encoded, &Encoded)) -> bool {
    match (one, other) {
        (Encoded::Message(one), Encoded::Message(other)) => one == other,
        (Encoded::Skipped(_), Encoded::Skipped(_)) => true,
        (Encoded::Invalid(_), Encoded::Invalid(_)) => true,
        _ => false,
    }
}

/// The limit that a record's parts have passed.
enum Excess {
    Count,
    Bytes,
    /// It is encoded ahead of its turn, and will be encoded again in its turn.
    Allowance,
}

/// The parts of one record, while they are made.
struct Parts<'a> {
    record: &'a RecordText<'a>,
    scratch: &'a Scratch,
    out: &'a mut Vec<Encoded>,
    /// Where this record's parts start in `out`.
    start: usize,
    /// How much memory its items take.
    bytes: usize,
    /// Whether it came by a route, so that an error must name its key.
    is_routed: bool,
    undecided: Option<Problem>,
}

/// A part that has failed.
struct Dead<'a> {
    key: &'a str,
    pipeline: &'a str,
    id: MessageId,
    failure: Failure,
    part: Part,
    /// What the letter keeps, if that is less than the record's text.
    own_text: Option<Vec<u8>>,
}

impl<'a> Parts<'a> {
    #[inline]
    fn new(record: &'a RecordText<'a>, scratch: &'a Scratch, out: &'a mut Vec<Encoded>) -> Self {
        Parts {
            record,
            scratch,
            start: out.len(),
            out,
            bytes: 0,
            is_routed: false,
            undecided: None,
        }
    }

    #[inline]
    fn context(&self) -> Context<'a> {
        Context {
            arena: &self.scratch.arena,
            conventions: self.record.conventions,
        }
    }

    #[inline]
    fn add_record(&mut self, target: &'a Target, value: Value<'a>) {
        if self.record.part.item.is_some() && !matches!(target.shape(), Some(Shape::Each(_))) {
            let problem = "this dead letter stands for one item, and its key no longer has `each`";
            return self.refuse(target, Failure::encode(Problem::new(problem)));
        }
        if matches!(self.record.layout, Layout::Group(group) if group.is_cut) {
            return self.refuse(target, Failure::read(Problem::new(CUT)));
        }
        let flow = match target {
            Target::Ready(compiled) => self.add_built(compiled, value, self.record.id),
            Target::Routed(router) => self.add_routed(target, router, value),
            Target::Skip(skip) => return self.out.push(Encoded::Skipped(skip.clone())),
        };
        if let ControlFlow::Break(excess) = flow {
            self.refuse_excess(target, excess);
        }
    }

    fn add_routed(
        &mut self,
        target: &Target,
        router: &'a Router,
        value: Value<'a>,
    ) -> ControlFlow<Excess> {
        let id = self.record.id;
        let stamp = Stamp::new(id, self.record.now);
        let scope = Scope::new(value, self.context(), &router.record_keys, &stamp);
        let branches = match router.branches(&scope) {
            Ok(branches) => branches,
            Err(problem) => {
                self.refuse(target, Failure::encode(problem));
                return ControlFlow::Continue(());
            }
        };
        self.is_routed = true;
        match branches[..] {
            [] => self.out.push(Encoded::Skipped(Skip::NoRoute)),
            [only] => self.add_built(only, value, id)?,
            _ => {
                for compiled in branches {
                    self.add_built(compiled, value, id.for_key(compiled.key()))?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn add_built(
        &mut self,
        compiled: &'a Compiled,
        value: Value<'a>,
        id: MessageId,
    ) -> ControlFlow<Excess> {
        let stamp = Stamp::new(id, self.record.now);
        let scope = Scope::new(value, self.context(), &compiled.record_keys, &stamp);
        let is_id_chosen = self.record.part.is_id_chosen;
        let built = match &compiled.shape {
            Shape::Single => compiled.build(&scope, is_id_chosen, self.scratch),
            Shape::Group(group_by) => compiled
                .group_scope(group_by, value, self.context(), &stamp)
                .and_then(|group| compiled.build(&group, is_id_chosen, self.scratch)),
            Shape::Each(list) => match scope.items(list) {
                Ok(items) => return self.add_items(compiled, value, &scope, items),
                Err(problem) => Err(Problem::prefixed("each", problem)),
            },
        };
        match built {
            Ok(encoded) => self.out.push(encoded),
            Err(problem) => self.bury(self.dead(compiled, &stamp, problem)),
        }
        ControlFlow::Continue(())
    }

    /// The items share the record's scope, and so what has been worked out about the record.
    fn add_items(
        &mut self,
        compiled: &'a Compiled,
        value: Value<'a>,
        scope: &Scope<'a, '_>,
        items: &'a [Value<'a>],
    ) -> ControlFlow<Excess> {
        let stamp = scope.stamp;
        if let Some(item) = &self.record.part.item {
            return self.add_retried_item(compiled, scope, item, items);
        }
        if items.is_empty() {
            self.out.push(Encoded::Skipped(Skip::EmptyList));
        }
        if self.out.len() - self.start + items.len() > limits::PARTS {
            return ControlFlow::Break(Excess::Count);
        }
        let record_id = stamp.id();
        let is_id_chosen = self.record.part.is_id_chosen;
        scope.for_each_item(items.iter().copied().enumerate(), |index, item_scope| {
            stamp.restart(record_id.for_item(index));
            match compiled.build(item_scope, is_id_chosen, self.scratch) {
                Ok(encoded) => self.out.push(encoded),
                Err(problem) => {
                    let dead = self.dead(compiled, stamp, problem);
                    self.bury(self.of_item(dead, compiled, value, items, index));
                }
            }
            self.bytes += self.out.last().map_or(0, Encoded::weight);
            if self.bytes > limits::PARTS_BYTES {
                return ControlFlow::Break(Excess::Bytes);
            }
            if !self.scratch.allows(self.out.len() - self.start, self.bytes) {
                return ControlFlow::Break(Excess::Allowance);
            }
            ControlFlow::Continue(())
        })
    }

    /// The record's id is already the item's, since it comes from the item's dead letter.
    fn add_retried_item(
        &mut self,
        compiled: &'a Compiled,
        scope: &Scope<'a, '_>,
        item: &Item,
        items: &'a [Value<'a>],
    ) -> ControlFlow<Excess> {
        let value = match retried_item(item, items, compiled.list_path.as_ref()) {
            Ok(value) => value,
            Err(problem) => {
                self.bury(self.dead(compiled, scope.stamp, problem));
                return ControlFlow::Continue(());
            }
        };
        scope.for_each_item([(item.index, value)].into_iter(), |_, item_scope| {
            match compiled.build(item_scope, self.record.part.is_id_chosen, self.scratch) {
                Ok(encoded) => self.out.push(encoded),
                Err(problem) => self.bury(self.dead(compiled, scope.stamp, problem)),
            }
            ControlFlow::Continue(())
        })
    }

    #[cold]
    fn dead(&self, compiled: &'a Compiled, stamp: &Stamp, problem: Problem) -> Dead<'a> {
        Dead {
            key: compiled.key(),
            pipeline: &compiled.pipeline,
            id: stamp.id(),
            failure: Failure::encode(problem),
            part: Part {
                message_id: stamp.own_message_id().map(|id| id.to_string()),
                ..self.record.part.clone()
            },
            own_text: None,
        }
    }

    /// Where the other items play no part in this one's message, its letter leaves them out.
    /// Otherwise a long list of bad items would be stored once for each of them.
    fn of_item(
        &self,
        mut dead: Dead<'a>,
        compiled: &Compiled,
        record: Value<'a>,
        items: &[Value<'a>],
        index: usize,
    ) -> Dead<'a> {
        let mut item = Item {
            index,
            count: items.len(),
            alone_at: None,
        };
        if let Some(path) = &compiled.list_path
            && items.len() > 1
            && *self.record.layout == Layout::Json
            && let Some(text) = with_only_item(record, path, items, index)
        {
            item.alone_at = Some(path.clone());
            dead.own_text = Some(text);
        }
        dead.part.item = Some(item);
        dead
    }

    /// None of the record is sent, so that its retry cannot repeat anything.
    #[cold]
    fn refuse_excess(&mut self, target: &Target, excess: Excess) {
        let mut reason = match excess {
            Excess::Allowance => return,
            Excess::Count => format!("it gives more than {} messages", limits::PARTS),
            Excess::Bytes => format!(
                "its messages and dead letters take more than {} MiB",
                limits::PARTS_BYTES / limits::MIB
            ),
        };
        let first_letter = self.out.drain(self.start..).find_map(|part| match part {
            Encoded::Invalid(letter) => Some(letter),
            _ => None,
        });
        if let Some(letter) = first_letter {
            reason += &format!("; its first failure is: {}", letter.error);
        }
        self.is_routed = false;
        self.refuse(target, Failure::encode(Problem::new(reason)));
    }

    #[cold]
    fn refuse(&mut self, target: &Target, failure: Failure) {
        let (key, pipeline) = match target {
            Target::Ready(compiled) => (compiled.key(), &compiled.pipeline),
            Target::Routed(router) => (router.key.as_str(), &router.pipeline),
            Target::Skip(skip) => return self.out.push(Encoded::Skipped(skip.clone())),
        };
        self.bury(Dead {
            key,
            pipeline,
            id: self.record.id,
            failure,
            part: self.record.part.clone(),
            own_text: None,
        });
    }

    #[cold]
    fn bury(&mut self, dead: Dead<'_>) {
        let Failure { stage, problem } = dead.failure;
        let mut place = String::new();
        if self.is_routed {
            place += &format!("for {}: ", dead.key);
        }
        if let Some(item) = &dead.part.item {
            place += &format!("item {} of {}: ", item.index + 1, item.count);
        }
        let first_run = self.first_run(dead.pipeline, dead.part);
        let text = dead.own_text.unwrap_or_else(|| self.record.text.to_vec());
        let payload = Payload::Record(text, first_run);
        let mut letter = DeadLetter::of_record(dead.id, dead.key, stage, &problem, payload);
        letter.error.insert_str(0, &place);
        self.out.push(Encoded::Invalid(Box::new(letter)));
        if problem.is_undecided() {
            self.undecided.get_or_insert(problem);
        }
    }

    /// What a retry needs in order to read the record in the same way.
    fn first_run(&self, pipeline: &str, part: Part) -> Arc<FirstRun> {
        let record = self.record;
        let input = record.conventions.decided(record.settings);
        let last = &self.scratch.last_first_run;
        if let Some(last) = &*last.borrow()
            && last.pipeline == pipeline
            && last.part == part
            && last.input == input
            && last.layout == *record.layout
        {
            return Arc::clone(last);
        }
        let first_run = Arc::new(FirstRun {
            pipeline: pipeline.to_owned(),
            input,
            layout: record.layout.clone(),
            part,
            ..FirstRun::default()
        });
        last.replace(Some(Arc::clone(&first_run)));
        first_run
    }
}

/// Whether these parts are the one dead letter of a record that could not be read.
pub(super) fn is_unreadable(parts: &[Encoded]) -> bool {
    matches!(parts, [Encoded::Invalid(letter)] if letter.stage == Stage::Read)
}
