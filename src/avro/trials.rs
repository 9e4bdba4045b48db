//! What is measured and remembered while an object is tried against the branches of a union.
//!
//! A trial writes the object as one branch, notes how well it fitted, and throws the output away.

use foldhash::HashMap;

use super::distance::{Distance, distance};
use super::schema::{Type, TypeId};
use crate::value::{Checked, Member, Value};

/// How badly an object fits a branch. Lower is better, and the fields are compared in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// The values that had to change their kind.
    pub conversions: u64,
    /// A record is preferred to a map.
    pub is_not_record: bool,
    /// The fields that had to take their defaults.
    pub defaults: u64,
}

/// The branch that an object is written as.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub position: usize,
    /// Whether the object's only key names the branch, so that its value is what is written.
    pub is_tagged: bool,
    pub cost: Cost,
}

/// One object in one union. The object is known by its address, which is fixed while its record is
/// being written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Question {
    address: usize,
    member_count: usize,
    union: TypeId,
}

impl Question {
    pub fn new(members: &[Member<'_>], union: TypeId) -> Question {
        Question {
            address: members.as_ptr().addr(),
            member_count: members.len(),
            union,
        }
    }
}

#[derive(Default)]
pub(super) struct Trials {
    /// The cost so far of the trial that is under way, if one is.
    pub cost: Option<Cost>,
    /// Most records need no trial, so the map is made when it is first needed.
    answers: Option<HashMap<Question, Checked<Choice>>>,
}

impl Trials {
    /// Notes that a value is written as this type.
    #[inline]
    pub fn note_value(&mut self, ty: &Type, value: Value<'_>) {
        if let Some(cost) = &mut self.cost
            && let Some(Distance::Converted(_)) = distance(ty, value)
        {
            cost.conversions += 1;
        }
    }

    /// Notes that a field takes its default.
    #[inline]
    pub fn note_default(&mut self) {
        if let Some(cost) = &mut self.cost {
            cost.defaults += 1;
        }
    }

    pub fn recall(&self, question: Question) -> Option<Checked<Choice>> {
        self.answers.as_ref()?.get(&question).cloned()
    }

    pub fn remember(&mut self, question: Question, answer: Checked<Choice>) {
        self.answers
            .get_or_insert_default()
            .insert(question, answer);
    }
}
