//! Writes a value as a type: records, arrays and maps here, the rest in the sibling modules.

use super::binary::{write_bytes, write_long};
use super::schema::{BinaryKind, Field, Record, Schema, Type, TypeId};
use super::union::Trials;
use crate::limits;
use crate::support::names::excerpt;
use crate::value::{Checked, Context, Member, Problem, Quoted, Value};

/// Appends the values of one record to `out`. After a problem, `out` holds a part of a datum.
pub(crate) struct Writer<'a> {
    pub schema: &'a Schema,
    pub context: Context<'a>,
    pub out: Vec<u8>,
    pub(super) trials: Trials,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(schema: &'a Schema, context: Context<'a>, out: Vec<u8>) -> Self {
        Writer {
            schema,
            context,
            out,
            trials: Trials::default(),
        }
    }

    #[inline(always)]
    pub fn write(&mut self, id: TypeId, value: Value<'a>) -> Checked<()> {
        let ty = &self.schema[id];
        self.trials.note(ty, value);
        let fits = match (ty, value) {
            (Type::String, Value::Text(text) | Value::Cell(text)) => {
                write_bytes(&mut self.out, text.as_bytes());
                true
            }
            (_, Value::Quoted(quoted)) => return self.write_quoted(id, quoted),
            (Type::Union(branches), _) => return self.union(id, branches, value),
            (Type::Record(_) | Type::Array(_) | Type::Map(_), _) => self.container(ty, value)?,
            _ => self.scalar(ty, value)?,
        };
        if fits {
            Ok(())
        } else {
            Err(self.misfit(id, value))
        }
    }

    /// The problem of a value that the type does not take.
    #[cold]
    pub(super) fn misfit(&self, id: TypeId, value: Value<'a>) -> Problem {
        match value {
            Value::Cell("") => Problem::new("the field is required, but its cell is empty"),
            _ => Problem::expected(self.schema.describe(id), value),
        }
    }

    #[inline(never)]
    fn write_quoted(&mut self, id: TypeId, quoted: &Quoted<'a>) -> Checked<()> {
        self.write(id, self.settle_quoted(id, quoted))
    }

    /// A quoted cell is text if the type can hold that text.
    fn settle_quoted(&self, id: TypeId, quoted: &Quoted<'a>) -> Value<'a> {
        let holds_text = |id: &TypeId| match &self.schema[*id] {
            Type::String | Type::Binary(None, BinaryKind::Bytes) => true,
            Type::Enum(symbols) => symbols.index.find(quoted.text).is_some(),
            _ => false,
        };
        let is_text = match &self.schema[id] {
            Type::Union(branches) => branches.iter().any(holds_text),
            _ => holds_text(&id),
        };
        if is_text {
            Value::Text(quoted.text)
        } else {
            quoted.otherwise
        }
    }

    /// Writes the value of a record's field, or the field's default if there is none.
    #[inline(always)]
    pub fn field(&mut self, field: &Field, value: Value<'a>) -> Checked<()> {
        let is_absent = || match value {
            Value::Absent(_) => true,
            Value::Cell(text) => !field.takes_empty_cell && text.is_empty(),
            Value::Quoted(quoted) => match self.settle_quoted(field.ty, quoted) {
                Value::Cell("") => !field.takes_empty_cell,
                settled => matches!(settled, Value::Absent(_)),
            },
            _ => false,
        };
        match &field.default {
            Some(default) if is_absent() => {
                self.trials.note_default();
                self.out.extend_from_slice(default);
                Ok(())
            }
            None if field.unusable_default.is_some() && is_absent() => Err(Problem::new(format!(
                "the field is required, and {}",
                field.why_required()
            ))),
            _ => self.write(field.ty, value),
        }
    }

    /// Defaults and templates can make a message far larger than its record.
    #[inline]
    pub fn check_size(&self) -> Checked<()> {
        if self.out.len() > limits::MESSAGE_BYTES {
            return Err(Problem::new(format!(
                "the message is larger than {} MiB",
                limits::MESSAGE_BYTES / limits::MIB
            )));
        }
        Ok(())
    }

    /// Returns false if the value is not of the container's kind.
    pub(super) fn container(&mut self, ty: &'a Type, value: Value<'a>) -> Checked<bool> {
        let value = if let Type::Array(_) = ty {
            value.for_list()
        } else {
            value
        };
        match (ty, value.unpacked(self.context.arena)) {
            (Type::Record(record), Value::Object(members)) => self.record(record, members)?,
            (Type::Array(inner), Value::List(items)) => {
                self.block(items.iter().enumerate(), |writer, (index, item)| {
                    writer
                        .write(*inner, *item)
                        .map_err(|problem| problem.in_item(index))
                })?
            }
            (Type::Map(inner), Value::Object(members)) => {
                self.block(members.iter(), |writer, (key, value)| {
                    write_bytes(&mut writer.out, key.as_bytes());
                    writer
                        .write(*inner, *value)
                        .map_err(|problem| problem.in_field(key))
                })?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Writes the entries of an array or a map as one block.
    pub fn block<I: ExactSizeIterator>(
        &mut self,
        entries: I,
        mut write: impl FnMut(&mut Self, I::Item) -> Checked<()>,
    ) -> Checked<()> {
        if entries.len() > 0 {
            write_long(&mut self.out, entries.len() as i64);
        }
        for entry in entries {
            write(self, entry)?;
            self.check_size()?;
        }
        self.out.push(0);
        Ok(())
    }

    fn record(&mut self, record: &'a Record, members: &'a [Member<'a>]) -> Checked<()> {
        let in_order = members.len() == record.fields.len()
            && members
                .iter()
                .zip(&record.fields)
                .all(|((key, _), field)| *key == field.name);
        let members = if in_order {
            members
        } else {
            self.arrange(record, members)?
        };
        for (field, (_, value)) in record.fields.iter().zip(members) {
            self.field(field, *value)
                .map_err(|problem| problem.in_field(&field.name))?;
        }
        Ok(())
    }

    /// One member for each field, in the fields' order. No key may be left over.
    fn arrange(&self, record: &'a Record, members: &'a [Member<'a>]) -> Checked<&'a [Member<'a>]> {
        crate::value::check_room(self.context.arena, 0)?;
        let absent = record
            .fields
            .iter()
            .map(|field| ("", Value::Absent(&field.name)));
        let arranged = self.context.arena.alloc_slice_fill_iter(absent);
        for &(key, value) in members {
            let position = record
                .index
                .find(key)
                .ok_or_else(|| record.lacks(key, true))?;
            let (earlier, _) = std::mem::replace(&mut arranged[position], (key, value));
            if !earlier.is_empty() {
                let text = format!(
                    "both {:?} and {:?} are given for it",
                    excerpt(earlier),
                    excerpt(key)
                );
                return Err(Problem::new(text).in_field(&record.fields[position].name));
            }
        }
        Ok(arranged)
    }
}
