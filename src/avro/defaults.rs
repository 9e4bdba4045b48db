//! Encodes field defaults, which schemas write in their own JSON form: by the carrying type, with
//! bytes as Latin-1 text and unions untagged.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::binary::{write_bytes, write_long};
use super::schema::{Schema, Type, TypeId};
use crate::limits;

/// Defaults as the schema gives them, by record and field position.
pub(super) type Declared = BTreeMap<(TypeId, usize), Json>;

pub(super) fn encode_all(schema: &mut Schema, declared: &Declared) {
    // Defaults may use other defaults, so a small schema could ask for endless work.
    let mut budget = limits::SCHEMA_BYTES;
    for (&(id, position), default) in declared {
        let Type::Record(record) = &schema[id] else { continue };
        let mut writer = DefaultWriter { schema, declared, out: Vec::new(), budget: &mut budget };
        let encoded = writer.write(record.fields[position].ty, default, 0).map(|()| writer.out);
        if let Type::Record(record) = &mut schema.types[id] {
            record.fields[position].default = encoded;
        }
    }
}

struct DefaultWriter<'a> {
    schema: &'a Schema,
    declared: &'a Declared,
    out: Vec<u8>,
    budget: &'a mut usize,
}

impl DefaultWriter<'_> {
    fn write(&mut self, id: TypeId, json: &Json, depth: usize) -> Option<()> {
        *self.budget =
            self.budget.checked_sub(1 + json.as_str().map_or(0, str::len)).filter(|_| depth < limits::DEPTH)?;
        let (ty, out) = (&self.schema[id], &mut self.out);
        match ty {
            Type::Null => json.as_null()?,
            Type::Boolean => out.push(json.as_bool()?.into()),
            Type::Int | Type::Long | Type::Time(..) => {
                write_long(out, json.as_i64().filter(|value| ty.name() == "long" || i32::try_from(*value).is_ok())?);
            }
            Type::Float => out.extend((float(json)? as f32).to_le_bytes()),
            Type::Double => out.extend(float(json)?.to_le_bytes()),
            Type::String | Type::UuidText => write_bytes(out, json.as_str()?.as_bytes()),
            Type::Binary(fixed, _) => {
                let bytes: Vec<u8> = json.as_str()?.chars().map(|c| u8::try_from(c).ok()).collect::<Option<_>>()?;
                match fixed {
                    None => write_bytes(out, &bytes),
                    Some(fixed) => out.extend(Some(bytes).filter(|bytes| bytes.len() == fixed.size)?),
                }
            }
            Type::Enum(symbols) => write_long(out, symbols.index.exact(json.as_str()?)? as i64),
            Type::Array(inner) => self.block(*inner, json.as_array()?.iter().map(|item| (None, item)), depth)?,
            Type::Map(inner) => {
                self.block(*inner, json.as_object()?.iter().map(|(key, value)| (Some(key), value)), depth)?
            }
            Type::Record(record) => {
                for (position, field) in record.fields.iter().enumerate() {
                    let value = json.as_object()?.get(&field.name).or(self.declared.get(&(id, position)))?;
                    self.write(field.ty, value, depth + 1)?;
                }
            }
            Type::Union(branches) => {
                let start = out.len();
                branches.iter().enumerate().find_map(|(index, branch)| {
                    self.out.truncate(start);
                    write_long(&mut self.out, index as i64);
                    self.write(*branch, json, depth + 1)
                })?;
            }
        }
        Some(())
    }

    fn block<'j>(
        &mut self,
        inner: TypeId,
        entries: impl ExactSizeIterator<Item = (Option<&'j String>, &'j Json)>,
        depth: usize,
    ) -> Option<()> {
        if entries.len() > 0 {
            write_long(&mut self.out, entries.len() as i64);
        }
        for (key, value) in entries {
            if let Some(key) = key {
                write_bytes(&mut self.out, key.as_bytes());
            }
            self.write(inner, value, depth + 1)?;
        }
        self.out.push(0);
        Some(())
    }
}

/// Java writes the defaults that JSON has no number for as text.
fn float(json: &Json) -> Option<f64> {
    json.as_f64()
        .or_else(|| json.as_str().filter(|text| matches!(*text, "NaN" | "Infinity" | "-Infinity"))?.parse().ok())
}
