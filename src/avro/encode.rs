//! Writes a value as a type. Records, arrays and maps are written here, and the other types in
//! `scalar` and `union`.

use super::binary::{end_entries, start_entries, write_bytes};
use super::bytes::AvroJsonSigns;
use super::schema::{BinaryKind, Field, Record, Schema, Type, TypeId};
use super::trials::Trials;
use crate::limits;
use crate::support::names::{excerpt, same};
use crate::value::{Checked, Context, Member, Problem, Quoted, Value, check_room};

/// Appends the values of one record to `out`. After a problem, `out` holds only part of a datum.
pub(crate) struct Writer<'a> {
    pub schema: &'a Schema,
    pub context: Context<'a>,
    pub out: Vec<u8>,
    pub(super) trials: Trials,
    pub(super) avro_json: AvroJsonSigns<'a>,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(schema: &'a Schema, context: Context<'a>, out: Vec<u8>) -> Self {
        Writer {
            schema,
            context,
            out,
            trials: Trials::default(),
            avro_json: AvroJsonSigns::default(),
        }
    }

    #[inline(always)]
    pub fn write(&mut self, id: TypeId, value: Value<'a>) -> Checked<()> {
        let ty = &self.schema[id];
        self.trials.note_value(ty, value);
        let fits = match (ty, value) {
            (Type::String, Value::Text(text) | Value::Cell(text)) => {
                write_bytes(&mut self.out, text.as_bytes());
                true
            }
            (_, Value::Quoted(quoted)) => return self.write_quoted(id, quoted),
            (Type::Union(branches), _) => return self.write_union(id, branches, value),
            (Type::Record(_) | Type::Array(_) | Type::Map(_), _) => {
                self.write_container(ty, value)?
            }
            _ => self.write_scalar(ty, value)?,
        };
        if fits {
            Ok(())
        } else {
            Err(self.misfit(id, value))
        }
    }

    /// Writes the value of a record's field, or the field's default if the value is absent.
    #[inline(always)]
    pub fn write_field(&mut self, field: &Field, value: Value<'a>) -> Checked<()> {
        match &field.default {
            Some(default) if self.is_absent(field, value) => {
                self.trials.note_default();
                self.out.extend_from_slice(default);
                Ok(())
            }
            None if field.unusable_default.is_some() && self.is_absent(field, value) => {
                Err(required(field))
            }
            _ => self.write(field.ty, value),
        }
    }

    /// Writes a value as its type. If it is that of a `field`, it may take the field's default.
    #[inline(always)]
    pub fn write_in(&mut self, field: Option<&Field>, ty: TypeId, value: Value<'a>) -> Checked<()> {
        match field {
            Some(field) => self.write_field(field, value),
            None => self.write(ty, value),
        }
    }

    /// Refuses a message that has outgrown the limit. Defaults and templates can make a message far
    /// larger than its record.
    #[inline]
    pub fn check_size(&self) -> Checked<()> {
        if self.out.len() > limits::MESSAGE_BYTES {
            let most = limits::MESSAGE_BYTES / limits::MIB;
            return Err(Problem::too_large(format!(
                "the message is larger than {most} MiB"
            )));
        }
        Ok(())
    }

    /// Once the whole record is written, refuses it if it may be in Avro's JSON encoding and would
    /// then mean something else.
    #[inline]
    pub fn check_is_plain_json(&self) -> Checked<()> {
        self.avro_json.check()
    }

    /// The problem of a value that the type does not take.
    #[cold]
    pub(super) fn misfit(&self, id: TypeId, value: Value<'a>) -> Problem {
        match value {
            Value::Cell("") => Problem::new("the field is required, but its cell is empty"),
            _ => Problem::expected(self.schema.describe(id), value),
        }
    }

    /// An empty cell counts as absent where it can be neither null nor text.
    #[inline(always)]
    fn is_absent(&self, field: &Field, value: Value<'a>) -> bool {
        let value = match value {
            Value::Quoted(quoted) => self.read_quoted(field.ty, quoted),
            other => other,
        };
        match value {
            Value::Absent(_) => true,
            Value::Cell("") => !field.takes_empty_cell,
            _ => false,
        }
    }

    /// This is a function of its own so that `write`, which it calls, can be inlined.
    #[inline(never)]
    fn write_quoted(&mut self, id: TypeId, quoted: &Quoted<'a>) -> Checked<()> {
        self.write(id, self.read_quoted(id, quoted))
    }

    /// A quoted cell is text if the type can hold that text.
    fn read_quoted(&self, id: TypeId, quoted: &Quoted<'a>) -> Value<'a> {
        let holds_text = |id: &TypeId| match &self.schema[*id] {
            Type::String | Type::Binary(None, BinaryKind::Bytes) => true,
            Type::Enum(enumeration) => enumeration.index.find(quoted.text).is_some(),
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

    /// Returns false, with nothing written, if the value is not of the container's kind.
    pub(super) fn write_container(&mut self, ty: &'a Type, value: Value<'a>) -> Checked<bool> {
        let value = match ty {
            Type::Array(_) => value.for_list(),
            _ => value,
        };
        match (ty, value.unpacked(self.context.arena)) {
            (Type::Record(record), Value::Object(members)) => self.write_record(record, members)?,
            (Type::Array(item_type), Value::List(items)) => self.write_array(*item_type, items)?,
            (Type::Map(value_type), Value::Object(members)) => {
                self.write_map(*value_type, members)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Writes an array of `count` items, which `write_items` appends.
    #[inline]
    pub fn write_array_with(
        &mut self,
        count: usize,
        write_items: impl FnOnce(&mut Self) -> Checked<()>,
    ) -> Checked<()> {
        start_entries(&mut self.out, count);
        write_items(self)?;
        end_entries(&mut self.out);
        Ok(())
    }

    fn write_array(&mut self, item_type: TypeId, items: &[Value<'a>]) -> Checked<()> {
        self.write_array_with(items.len(), |writer| {
            for (index, item) in items.iter().enumerate() {
                writer
                    .write(item_type, *item)
                    .map_err(|problem| problem.in_item(index))?;
                writer.check_size()?;
            }
            Ok(())
        })
    }

    fn write_map(&mut self, value_type: TypeId, members: &[Member<'a>]) -> Checked<()> {
        start_entries(&mut self.out, members.len());
        for (key, value) in members {
            write_bytes(&mut self.out, key.as_bytes());
            self.write(value_type, *value)
                .map_err(|problem| problem.in_key(key))?;
            self.check_size()?;
        }
        end_entries(&mut self.out);
        Ok(())
    }

    fn write_record(&mut self, record: &'a Record, members: &'a [Member<'a>]) -> Checked<()> {
        let members = if is_in_field_order(record, members) {
            members
        } else {
            self.put_in_field_order(record, members)?
        };
        self.write_fields(record, members)
    }

    /// Writes a record from one member for each of its fields, in their order.
    pub(super) fn write_fields(
        &mut self,
        record: &'a Record,
        members: &'a [Member<'a>],
    ) -> Checked<()> {
        for (field, (_, value)) in record.fields.iter().zip(members) {
            self.write_field(field, *value)
                .map_err(|problem| problem.in_field(&field.name))?;
        }
        Ok(())
    }

    /// Gives one member for each field. It is an error if a key names no field, or if two keys name
    /// the same one.
    pub(super) fn put_in_field_order(
        &self,
        record: &'a Record,
        members: &'a [Member<'a>],
    ) -> Checked<&'a [Member<'a>]> {
        check_room(self.context.arena, 0)?;
        // A field has an empty key until a member is found for it.
        let absent = |field: &'a Field| ("", Value::Absent(&field.name));
        let ordered = self
            .context
            .arena
            .alloc_slice_fill_iter(record.fields.iter().map(absent));
        for &(key, value) in members {
            let Some(position) = record.index.find(key) else {
                return Err(record.unknown_field(key, &record.suggest_field(key)));
            };
            let (earlier_key, _) = ordered[position];
            if !earlier_key.is_empty() {
                let problem = Problem::new(format!(
                    "both {:?} and {:?} are given for it",
                    excerpt(earlier_key),
                    excerpt(key)
                ));
                return Err(problem.in_field(&record.fields[position].name));
            }
            ordered[position] = (key, value);
        }
        Ok(ordered)
    }
}

#[cold]
fn required(field: &Field) -> Problem {
    let why = field.why_required();
    Problem::new(format!("the field is required, and {why}"))
}

/// Whether the keys are exactly the record's fields, in their order.
#[inline]
pub(super) fn is_in_field_order(record: &Record, members: &[Member<'_>]) -> bool {
    let mut pairs = members.iter().zip(&record.fields);
    members.len() == record.fields.len() && pairs.all(|((key, _), field)| same(key, &field.name))
}
