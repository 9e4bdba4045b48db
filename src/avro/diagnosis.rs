//! Finds every part of a value that does not fit its type. Writing stops at the first, so this runs
//! only for a record that has already failed.

use bumpalo::collections::Vec as ArenaVec;

use super::encode::Writer;
use super::schema::{Field, Record, Type, TypeId};
use super::union::optional_branch;
use crate::value::{Checked, Member, Problems, Value};

impl<'a> Writer<'a> {
    /// If the value is that of a `field`, it may take the field's default. This uses `out` for
    /// scratch space.
    pub fn diagnose(&mut self, field: Option<&Field>, ty: TypeId, value: Value<'a>) -> Checked<()> {
        let schema = self.schema;
        let mut target = &schema[ty];
        if let Type::Union(branches) = target
            && let Some(position) = optional_branch(schema, branches, value)
        {
            target = &schema[branches[position]];
        }
        let mut problems = Problems::default();
        match (target, value.unpacked(self.context.arena)) {
            (Type::Record(record), Value::Object(members)) => {
                return self.diagnose_record(record, members);
            }
            (Type::Array(item_type), Value::List(items)) => {
                for (index, item) in items.iter().enumerate() {
                    let outcome = self.diagnose(None, *item_type, *item);
                    problems.note(outcome.map_err(|problem| problem.in_item(index)))?;
                }
            }
            (Type::Map(value_type), Value::Object(members)) => {
                for (key, value) in members {
                    let outcome = self.diagnose(None, *value_type, *value);
                    problems.note(outcome.map_err(|problem| problem.in_key(key)))?;
                }
            }
            // In a union of several records, no branch is known to be the one that was meant.
            _ => {
                self.out.clear();
                return self.write_in(field, ty, value);
            }
        }
        problems.finish()
    }

    fn diagnose_record(&mut self, record: &'a Record, members: &[Member<'a>]) -> Checked<()> {
        let mut problems = Problems::default();
        let mut known = ArenaVec::with_capacity_in(members.len(), self.context.arena);
        for &(key, value) in members {
            if record.index.find(key).is_some() {
                known.push((key, value));
            } else {
                problems.note(Err(record.unknown_field(key, &record.suggest_field(key))))?;
            }
        }
        match self.put_in_field_order(record, known.into_bump_slice()) {
            Ok(ordered) => {
                for (field, (_, value)) in record.fields.iter().zip(ordered) {
                    let outcome = self.diagnose(Some(field), field.ty, *value);
                    problems.note(outcome.map_err(|problem| problem.in_field(&field.name)))?;
                }
            }
            Err(problem) => problems.note(Err(problem))?,
        }
        problems.finish()
    }
}
