//! Picks the branch of a union for a value, and writes it.
//!
//! A scalar or a list takes the nearest branch that holds it, as `distance` ranks them. An object
//! may name its branch with a tag, as in `{"int": 1}`. Otherwise it is tried against every branch
//! that it might fit, and takes the one with the lowest [`Cost`]. Each choice is remembered, so
//! unions inside unions take time in proportion to the value, not to the ways through them.
//! `shortcuts` spares most values the ranking and the trials.

use bumpalo::collections::Vec as ArenaVec;

use super::binary::write_long;
use super::bytes;
use super::distance::{distance, takes_object};
use super::encode::{Writer, is_in_field_order};
use super::schema::{Schema, Type, TypeId};
use super::trials::{Choice, Cost, Question};
use crate::support::names;
use crate::value::{Checked, Member, Problem, Value};

impl<'a> Writer<'a> {
    pub(super) fn write_union(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        value: Value<'a>,
    ) -> Checked<()> {
        if let Some(position) = optional_branch(self.schema, branches, value) {
            write_long(&mut self.out, position as i64);
            return self.write(branches[position], value);
        }
        let schema = self.schema;
        let shortcuts = schema.shortcuts(id, branches);
        let start = self.out.len();
        // An object with one key may be a tag.
        if let Value::Object(members @ [_, _, ..]) = value {
            if self.trials.cost.is_none()
                && let Some(position) = shortcuts.owner(members)
                && let Type::Record(record) = &schema[branches[position]]
                && is_in_field_order(record, members)
            {
                write_long(&mut self.out, position as i64);
                return self.write_fields(record, members);
            }
        } else if let Some(position) = shortcuts.nearest(value) {
            write_long(&mut self.out, position as i64);
            if let Ok(true) = self.write_scalar(&schema[branches[position]], value) {
                return Ok(());
            }
            self.out.truncate(start);
        }
        self.write_with_no_shortcut(id, branches, value)
    }

    #[inline(never)]
    fn write_with_no_shortcut(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        value: Value<'a>,
    ) -> Checked<()> {
        match self.read_cell(branches, value)? {
            Value::Object(members) => self.write_object(id, branches, members),
            other => {
                self.write_nearest(id, branches, other)?;
                Ok(())
            }
        }
    }

    /// Whether the value, with no tag, would be written as the branch at `position`. This uses
    /// `out` for scratch space.
    pub(super) fn takes_branch(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        value: Value<'a>,
        position: usize,
    ) -> bool {
        self.out.clear();
        let evidence = self.context.conventions.evidence();
        let is_taken = match value {
            // A union has at most one array.
            Value::List(_) => true,
            Value::Object(members) => match self.choose(id, branches, members) {
                Ok(choice) => choice.position == position && !choice.is_tagged,
                Err(_) => false,
            },
            _ => self.write_nearest(id, branches, value).ok() == Some(position),
        };
        self.context.conventions.restore(evidence);
        is_taken
    }

    /// Decides by the union's branches whether a cell is text, or a list or an object that it
    /// holds. Any other value is returned as it is.
    fn read_cell(&self, branches: &[TypeId], value: Value<'a>) -> Checked<Value<'a>> {
        let has = |test: fn(&Type) -> bool| branches.iter().any(|id| test(&self.schema[*id]));
        let arena = self.context.arena;
        Ok(match value {
            Value::Cell(_) if has(|ty| matches!(ty, Type::String)) => value,
            Value::Cell(_) if has(Type::is_record_or_map) => value.unpacked(arena),
            Value::Cell(_) => value.for_list().unpacked(arena),
            // If the cell still had its digits, it would go to the branch that keeps them.
            Value::Damaged(_) if has(keeps_digits) => value.undamaged()?,
            _ => value,
        })
    }

    /// Writes a value that is not an object, and returns the position of its branch.
    fn write_nearest(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        value: Value<'a>,
    ) -> Checked<usize> {
        let schema = self.schema;
        let mut ranked = ArenaVec::with_capacity_in(branches.len(), self.context.arena);
        for (position, branch) in branches.iter().enumerate() {
            if let Some(distance) = distance(&schema[*branch], value) {
                ranked.push((distance, position));
            }
        }
        ranked.sort_unstable();

        let start = self.out.len();
        let evidence = self.context.conventions.evidence();
        let mut first_problem = None;
        for &(_, position) in &ranked {
            let ty = &schema[branches[position]];
            self.out.truncate(start);
            write_long(&mut self.out, position as i64);
            let fits = match ty {
                Type::Array(_) => self.write_container(ty, value),
                _ => self.write_scalar(ty, value),
            };
            match fits {
                Ok(true) => {
                    self.trials.note_value(ty, value);
                    return Ok(position);
                }
                Ok(false) => {}
                Err(problem) if problem.is_undecided() => return Err(problem),
                Err(problem) => first_problem = first_problem.or(Some(problem)),
            }
            // A branch that is not taken proves nothing about how the input writes its values.
            self.context.conventions.restore(evidence);
        }
        Err(first_problem.unwrap_or_else(|| self.misfit(id, value)))
    }

    fn write_object(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        members: &'a [Member<'a>],
    ) -> Checked<()> {
        if let Some(mut cost) = self.trials.cost {
            // The trial around this union needs only the cost, which choosing has already found.
            let choice = self.choose(id, branches, members)?;
            cost.conversions += choice.cost.conversions;
            cost.defaults += choice.cost.defaults;
            self.trials.cost = Some(cost);
            return Ok(());
        }
        let choice = match self.only_candidate(branches, members) {
            Some(choice) => choice,
            None => self.choose(id, branches, members)?,
        };
        write_long(&mut self.out, choice.position as i64);
        let branch = branches[choice.position];
        if !choice.is_tagged {
            return self.write(branch, Value::Object(members));
        }
        self.avro_json.has_union_tag = true;
        let (_, content) = members[0];
        bytes::check_tagged(&self.schema[branch], content, self.context)?;
        self.write(branch, content)
    }

    /// The only branch that an object's keys allow, which then needs no trial.
    fn only_candidate(&self, branches: &[TypeId], members: &'a [Member<'a>]) -> Option<Choice> {
        let mut found = None;
        if let [(tag, _)] = members
            && let Some(position) = self.schema.tagged(branches, tag)
        {
            found = Some(Choice {
                position,
                is_tagged: true,
                cost: Cost::default(),
            });
        }
        let keys = Keys::of(members);
        for (position, branch) in branches.iter().enumerate() {
            if !keys.may_fit(&self.schema[*branch]) {
                continue;
            }
            if found.is_some() {
                return None;
            }
            found = Some(Choice {
                position,
                is_tagged: false,
                cost: Cost::default(),
            });
        }
        found
    }

    /// Chooses by trial, unless this object has been tried against this union before.
    fn choose(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        members: &'a [Member<'a>],
    ) -> Checked<Choice> {
        let question = Question::new(members, id);
        if let Some(answer) = self.trials.recall(question) {
            return answer;
        }
        let answer = self.try_tag_then_branches(id, branches, members);
        self.trials.remember(question, answer.clone());
        answer
    }

    /// An object whose only key names a branch is taken for a tagged value if that fits.
    fn try_tag_then_branches(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        members: &'a [Member<'a>],
    ) -> Checked<Choice> {
        let mut tag_problem = None;
        if let [(tag, content)] = members
            && let Some(position) = self.schema.tagged(branches, tag)
        {
            match self.try_tagged(branches[position], *content) {
                Ok(cost) => {
                    return Ok(Choice {
                        position,
                        is_tagged: true,
                        cost,
                    });
                }
                Err(problem) if problem.is_undecided() => return Err(problem),
                Err(problem) => tag_problem = Some(problem),
            }
        }

        let object = Value::Object(members);
        let Findings {
            cheapest,
            deepest_problem,
        } = self.try_branches(branches, members)?;
        match cheapest[..] {
            [only] => Ok(only),
            [] => match tag_problem.or(deepest_problem) {
                Some(problem) => Err(problem),
                None => Err(Problem::expected(self.schema.describe(id), object)),
            },
            [first, ..] => {
                let name = |choice: &Choice| self.schema[branches[choice.position]].name();
                Err(Problem::new(format!(
                    "{} fits {} equally; say which with a tag, as in {{\"{}\": ...}}",
                    object.excerpt(),
                    names::list(cheapest.iter().map(name)),
                    name(&first),
                )))
            }
        }
    }

    fn try_tagged(&mut self, branch: TypeId, content: Value<'a>) -> Checked<Cost> {
        bytes::check_tagged(&self.schema[branch], content, self.context)?;
        self.trial(branch, content)
    }

    /// Tries an object as it stands against each branch that might take it. The only error is a
    /// value that has two readings.
    fn try_branches(
        &mut self,
        branches: &'a [TypeId],
        members: &'a [Member<'a>],
    ) -> Checked<Findings> {
        let schema = self.schema;
        let keys = Keys::of(members);
        // A record that lacks one of the keys cannot fit. It is tried only when no branch can fit,
        // to learn what the error should say.
        let any_may_fit = branches.iter().any(|id| keys.may_fit(&schema[*id]));
        let mut findings = Findings::default();
        for (position, branch) in branches.iter().enumerate() {
            let ty = &schema[*branch];
            let is_worth_trying = if any_may_fit {
                keys.may_fit(ty)
            } else {
                takes_object(ty, members)
            };
            if !is_worth_trying {
                continue;
            }
            let mut choice = match self.trial(*branch, Value::Object(members)) {
                Ok(cost) => Choice {
                    position,
                    is_tagged: false,
                    cost,
                },
                Err(problem) if problem.is_undecided() => return Err(problem),
                Err(problem) => {
                    findings.add_problem(problem);
                    continue;
                }
            };
            // An object that spells bytes, a decimal or a duration is meant as one.
            if let Type::Binary(..) = ty {
                findings.cheapest = vec![choice];
                break;
            }
            choice.cost.is_not_record = !matches!(ty, Type::Record(_));
            findings.add_fit(choice);
        }
        Ok(findings)
    }

    /// Writes a value to find its cost, and then undoes all that writing it did.
    fn trial(&mut self, id: TypeId, value: Value<'a>) -> Checked<Cost> {
        let start = self.out.len();
        let evidence = self.context.conventions.evidence();
        let outer_cost = self.trials.cost.replace(Cost::default());

        let written = self.write(id, value);

        let cost = std::mem::replace(&mut self.trials.cost, outer_cost);
        self.context.conventions.restore(evidence);
        self.out.truncate(start);
        written?;
        Ok(cost.unwrap_or_default())
    }
}

/// The branch for a value in the usual union, of null and one other type. It gives `None` for any
/// other union, and for an object that may be a tag.
#[inline]
pub(super) fn optional_branch(
    schema: &Schema,
    branches: &[TypeId],
    value: Value<'_>,
) -> Option<usize> {
    let branches: &[TypeId; 2] = branches.try_into().ok()?;
    if matches!(value, Value::Object([_]) | Value::Absent(_)) {
        return None;
    }
    let null = branches
        .iter()
        .position(|id| matches!(schema[*id], Type::Null))?;
    let other = 1 - null;
    Some(if value.is_missing() { null } else { other })
}

fn keeps_digits(ty: &Type) -> bool {
    matches!(ty, Type::String | Type::Int | Type::Long | Type::Binary(..))
}

/// The keys of an object, ready to be looked for in many records.
struct Keys<'a> {
    members: &'a [Member<'a>],
    /// The letters of all the keys, which rule out most of a union's records with no look-up.
    letters: u64,
}

impl<'a> Keys<'a> {
    fn of(members: &'a [Member<'a>]) -> Self {
        let mut letters = 0;
        for (key, _) in members {
            letters |= names::letter_set(key);
        }
        Keys { members, letters }
    }

    /// Whether the type takes objects and, if it is a record, has a field for each key.
    #[inline]
    fn may_fit(&self, ty: &Type) -> bool {
        let Type::Record(record) = ty else {
            return takes_object(ty, self.members);
        };
        let is_field = |(key, _): &Member<'_>| record.index.find(key).is_some();
        record.index.uses(self.letters) && self.members.iter().all(is_field)
    }
}

/// What came of trying an object against a union's branches.
#[derive(Default)]
struct Findings {
    /// The branches that fit at the lowest cost.
    cheapest: Vec<Choice>,
    /// The problem of the branch that got furthest, which is most likely the one that was meant.
    deepest_problem: Option<Problem>,
}

impl Findings {
    fn add_fit(&mut self, choice: Choice) {
        if let Some(best) = self.cheapest.first() {
            if choice.cost > best.cost {
                return;
            }
            if choice.cost < best.cost {
                self.cheapest.clear();
            }
        }
        self.cheapest.push(choice);
    }

    fn add_problem(&mut self, problem: Problem) {
        match &self.deepest_problem {
            Some(deepest) if deepest.depth() >= problem.depth() => {}
            _ => self.deepest_problem = Some(problem),
        }
    }
}
