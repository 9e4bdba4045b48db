//! Picks the branch of a union for a bare or tagged value.
//!
//! A scalar takes the first branch that holds it, nearest kind first. An object is tried against
//! every branch that it might fit. Those verdicts are remembered, so that unions inside unions cost
//! time in proportion to the value and not to the number of ways through them.

use foldhash::HashMap;

use super::binary::write_long;
use super::bytes::{self, DECIMAL_KEY};
use super::encode::Writer;
use super::schema::{BinaryKind, Type, TypeId};
use crate::support::names;
use crate::value::{Checked, Member, Number, Problem, Value};

/// How badly an object fits a branch. Lower is better, and the fields count in their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    conversions: u64,
    is_not_record: bool,
    defaults: u64,
}

#[derive(Clone, Copy)]
struct Choice {
    position: usize,
    tagged: bool,
    cost: Cost,
}

#[derive(Default)]
pub(super) struct Trials {
    /// The cost so far of the trial under way, whose output will be thrown away.
    cost: Option<Cost>,
    /// By the address and length of an object's members, and the union.
    choices: Option<HashMap<(usize, usize, TypeId), Checked<Choice>>>,
}

impl Trials {
    #[inline]
    pub fn note(&mut self, ty: &Type, value: Value<'_>) {
        if let Some(cost) = &mut self.cost {
            cost.conversions +=
                u64::from(distance(ty, value).is_some_and(|distance| distance >= OTHER_KIND));
        }
    }

    #[inline]
    pub fn note_default(&mut self) {
        if let Some(cost) = &mut self.cost {
            cost.defaults += 1;
        }
    }
}

/// The distance from which a value has to change its kind to fit.
const OTHER_KIND: u8 = 5;

/// How far a type is from a value's own kind, or `None` if it cannot hold that kind at all.
fn distance(ty: &Type, value: Value<'_>) -> Option<u8> {
    use BinaryKind::{BigDecimal, Bytes, Decimal, Duration, InvalidDecimal, Uuid};
    Some(match (value, ty) {
        (Value::Null | Value::Cell(""), Type::Null) => 0,
        (Value::Cell(""), Type::String) => 1,
        (Value::Absent(_) | Value::Null | Value::Cell(""), _)
        | (_, Type::Null | Type::Union(_)) => return None,

        (Value::Damaged(_), Type::Double) => 6,
        (Value::Damaged(_), Type::Float) => 7,
        (Value::Damaged(_), _) => return None,

        (Value::List(_), Type::Array(_)) => 0,
        (Value::Object([(DECIMAL_KEY, _)]), Type::Binary(_, Decimal { .. } | BigDecimal)) => 0,
        (
            Value::Object(_),
            Type::Record(_) | Type::Map(_) | Type::Binary(_, Bytes | InvalidDecimal | Duration),
        ) => 0,
        (Value::List(_) | Value::Object(_), _) => return None,
        (_, Type::Array(_) | Type::Map(_) | Type::Record(_)) => return None,

        (Value::Bool(_), Type::Boolean) | (Value::Time(_), Type::Time(..)) => 0,
        (
            Value::Number(digits),
            Type::Int | Type::Long | Type::Float | Type::Double | Type::Time(..),
        )
        | (Value::Number(digits), Type::Binary(_, Decimal { .. } | BigDecimal)) => {
            number_distance(ty, digits)
        }
        (Value::Number(_), Type::Boolean) => 7,
        (Value::Bool(_) | Value::Number(_) | Value::Time(_), Type::String) => OTHER_KIND,
        (Value::Bool(_) | Value::Time(_), Type::Binary(_, Bytes)) => 6,
        (Value::Bool(_) | Value::Number(_) | Value::Time(_), _) => return None,

        (_, Type::String | Type::UuidText) => 0,
        (Value::Text(text) | Value::Cell(text), Type::Enum(symbols))
            if symbols.index.exact(text).is_some() =>
        {
            0
        }
        (Value::Text(text) | Value::Cell(text), Type::Time(..))
            if matches!(Number::parse(text), Ok(Some(_))) =>
        {
            9
        }
        (
            _,
            Type::Enum(_) | Type::Time(..) | Type::Binary(_, Uuid | Decimal { .. } | BigDecimal),
        ) => 1,
        (_, Type::Binary(Some(_), Bytes)) => 2,
        (_, Type::Binary(_, Bytes | InvalidDecimal | Duration)) => 3,
        (_, Type::Int | Type::Long) => OTHER_KIND,
        (_, Type::Double) => 6,
        (_, Type::Float) => 7,
        (_, Type::Boolean) => 8,
    })
}

/// A number goes where it stays exact, and as an integer or not as it was written.
fn number_distance(ty: &Type, digits: &str) -> u8 {
    let is_whole = !digits.contains(['.', 'e', 'E']);
    let double = || digits.parse::<f64>().unwrap_or(f64::NAN);
    let is_written = |shown: String| match (Number::parse(&shown), Number::parse(digits)) {
        (Ok(Some(shown)), Ok(Some(written))) => shown.compare(written).is_eq(),
        _ => false,
    };
    let double_is_exact = || digits.len() <= 15 || is_written(format!("{:e}", double()));
    match ty {
        Type::Int | Type::Long => u8::from(!is_whole) * 2,
        Type::Binary(_, BinaryKind::Decimal { .. } | BinaryKind::BigDecimal) => u8::from(is_whole),
        Type::Double if double_is_exact() => u8::from(is_whole),
        Type::Float if f64::from(double() as f32) == double() && double_is_exact() => {
            u8::from(is_whole)
        }
        Type::Double => 3,
        Type::Float => 4,
        _ => 2,
    }
}

fn keeps_digits(ty: &Type) -> bool {
    matches!(ty, Type::String | Type::Int | Type::Long | Type::Binary(..))
}

/// Says of a type whether it takes objects, and has all of these keys if it is a record.
fn may_fit<'a>(members: &'a [Member<'a>]) -> impl Fn(&Type) -> bool {
    // Most records of a union are ruled out by the keys' letters alone.
    let letters = members
        .iter()
        .fold(0, |all, (key, _)| all | names::letter_set(key));
    move |ty| match ty {
        Type::Record(record) => {
            record.index.uses(letters)
                && members
                    .iter()
                    .all(|(key, _)| record.index.find(key).is_some())
        }
        _ => distance(ty, Value::Object(members)).is_some(),
    }
}

impl<'a> Writer<'a> {
    pub(super) fn union(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        value: Value<'a>,
    ) -> Checked<()> {
        let schema = self.schema;
        // The usual union, null or one other type, leaves nothing to choose.
        if let [first, second] = *branches
            && let Some(null) = [first, second]
                .iter()
                .position(|branch| matches!(schema[*branch], Type::Null))
            && !matches!(value, Value::Object([_]) | Value::Absent(_))
        {
            let position = if value.is_missing() { null } else { 1 - null };
            self.out.push(2 * position as u8);
            return self.write(branches[position], value);
        }
        let has =
            |wanted: fn(&Type) -> bool| branches.iter().any(|branch| wanted(&schema[*branch]));
        let value = match value {
            Value::Cell(_) if has(|ty| matches!(ty, Type::String)) => value,
            Value::Cell(_) if !has(|ty| matches!(ty, Type::Map(_) | Type::Record(_))) => {
                value.for_list().unpacked(self.context.arena)
            }
            // With its digits, the cell would have gone to the branch that keeps them.
            Value::Damaged(_) if has(keeps_digits) => value.undamaged()?,
            _ => value.unpacked(self.context.arena),
        };
        let Value::Object(members) = value else {
            return self.nearest_branch(id, branches, value).map(drop);
        };
        let sole = if self.trials.cost.is_none() {
            self.sole_branch(branches, members)
        } else {
            None
        };
        let choice = sole.map_or_else(|| self.choose(id, branches, members), Ok)?;
        if let Some(cost) = &mut self.trials.cost {
            cost.conversions += choice.cost.conversions;
            cost.defaults += choice.cost.defaults;
            return Ok(());
        }
        write_long(&mut self.out, choice.position as i64);
        let branch = branches[choice.position];
        if !choice.tagged {
            return self.write(branch, value);
        }
        let (_, inner) = members[0];
        bytes::check_tagged(&schema[branch], inner, self.context)?;
        self.write(branch, inner)
    }

    /// Whether the value, with no tag, would be written as the branch at `position`.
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
            Value::List(_) => true,
            Value::Object(members) => self
                .choose(id, branches, members)
                .is_ok_and(|c| c.position == position && !c.tagged),
            _ => self
                .nearest_branch(id, branches, value)
                .is_ok_and(|taken| taken == position),
        };
        self.context.conventions.restore(evidence);
        is_taken
    }

    /// Writes a value that is not an object, and returns the position of its branch.
    fn nearest_branch(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        value: Value<'a>,
    ) -> Checked<usize> {
        let (schema, start) = (self.schema, self.out.len());
        let mut order =
            bumpalo::collections::Vec::with_capacity_in(branches.len(), self.context.arena);
        order.extend(
            (branches.iter().enumerate())
                .filter_map(|(position, id)| Some((distance(&schema[*id], value)?, position))),
        );
        order.sort_unstable();
        let (mut refusal, evidence) = (None, self.context.conventions.evidence());
        for &(_, position) in &order {
            let ty = &schema[branches[position]];
            self.out.truncate(start);
            write_long(&mut self.out, position as i64);
            let written = if let Type::Array(_) = ty {
                self.container(ty, value)
            } else {
                self.scalar(ty, value)
            };
            match written {
                Ok(true) => {
                    self.trials.note(ty, value);
                    return Ok(position);
                }
                Ok(false) => {}
                Err(problem) if problem.is_undecided() => return Err(problem),
                Err(problem) => refusal = refusal.or(Some(problem)),
            }
            self.context.conventions.restore(evidence);
        }
        Err(refusal.unwrap_or_else(|| self.misfit(id, value)))
    }

    /// The only branch that an object's keys allow, which then needs no trial.
    fn sole_branch(&self, branches: &[TypeId], members: &'a [Member<'a>]) -> Option<Choice> {
        let tagged = if let [(tag, _)] = members {
            self.schema.tagged(branches, tag)
        } else {
            None
        };
        let may_fit = may_fit(members);
        let bare =
            (0..branches.len()).filter(|position| may_fit(&self.schema[branches[*position]]));
        let mut ways = tagged
            .map(|position| (position, true))
            .into_iter()
            .chain(bare.map(|position| (position, false)));
        let (position, tagged) = ways.next().filter(|_| ways.next().is_none())?;
        Some(Choice {
            position,
            tagged,
            cost: Cost::default(),
        })
    }

    fn choose(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        members: &'a [Member<'a>],
    ) -> Checked<Choice> {
        let key = (members.as_ptr().addr(), members.len(), id);
        if let Some(known) = self
            .trials
            .choices
            .as_ref()
            .and_then(|choices| choices.get(&key))
        {
            return known.clone();
        }
        let choice = self.try_branches(id, branches, members);
        self.trials
            .choices
            .get_or_insert_default()
            .insert(key, choice.clone());
        choice
    }

    fn try_branches(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        members: &'a [Member<'a>],
    ) -> Checked<Choice> {
        let (schema, object) = (self.schema, Value::Object(members));
        let mut refusals = Vec::new();
        if let [(tag, inner)] = members
            && let Some(position) = self.schema.tagged(branches, tag)
        {
            let checked = bytes::check_tagged(&schema[branches[position]], *inner, self.context);
            match checked.and_then(|()| self.trial(branches[position], *inner)) {
                Ok(cost) => {
                    return Ok(Choice {
                        position,
                        tagged: true,
                        cost,
                    });
                }
                Err(problem) if problem.is_undecided() => return Err(problem),
                Err(problem) => refusals.push((usize::MAX, problem)),
            }
        }
        let mut fits: Vec<Choice> = Vec::new();
        let candidates = || {
            branches
                .iter()
                .enumerate()
                .filter(|(_, id)| distance(&schema[**id], object).is_some())
        };
        // A record that lacks one of the keys cannot fit. It is tried only to learn what to say.
        let may_fit = may_fit(members);
        let has_keys = |id: TypeId| may_fit(&schema[id]);
        let any_has_keys = candidates().any(|(_, id)| has_keys(*id));
        for (position, branch) in candidates().filter(|(_, id)| !any_has_keys || has_keys(**id)) {
            let ty = &schema[*branch];
            match self.trial(*branch, object) {
                Ok(cost) if matches!(ty, Type::Binary(..)) => {
                    return Ok(Choice {
                        position,
                        tagged: false,
                        cost,
                    });
                }
                Ok(cost) => {
                    let cost = Cost {
                        is_not_record: !matches!(ty, Type::Record(_)),
                        ..cost
                    };
                    fits.push(Choice {
                        position,
                        tagged: false,
                        cost,
                    });
                }
                Err(problem) if problem.is_undecided() => return Err(problem),
                Err(problem) => refusals.push((problem.depth(), problem)),
            }
        }
        let best = fits.iter().map(|fit| fit.cost).min();
        fits.retain(|fit| Some(fit.cost) == best);
        match fits[..] {
            [only] => Ok(only),
            // The branch that got furthest is most likely the one that was meant.
            [] => Err(
                match refusals.into_iter().rev().max_by_key(|(depth, _)| *depth) {
                    Some((_, problem)) => problem,
                    None => Problem::expected(schema.describe(id), object),
                },
            ),
            [first, ..] => Err(Problem::new(format!(
                "{} fits {} equally; say which with a tag, as in {{\"{}\": ...}}",
                object.excerpt(),
                names::list(fits.iter().map(|fit| schema[branches[fit.position]].name())),
                schema[branches[first.position]].name(),
            ))),
        }
    }

    fn trial(&mut self, id: TypeId, value: Value<'a>) -> Checked<Cost> {
        let (start, outer) = (self.out.len(), self.trials.cost.replace(Cost::default()));
        let evidence = self.context.conventions.evidence();
        let written = self.write(id, value);
        self.context.conventions.restore(evidence);
        self.out.truncate(start);
        let cost = std::mem::replace(&mut self.trials.cost, outer);
        written.map(|()| cost.unwrap_or_default())
    }
}
