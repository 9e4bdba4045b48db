//! Encodes the defaults of fields.
//!
//! Schemas write defaults in a JSON form of their own. A logical type is written as the type that
//! it is stored as, bytes are Latin-1 text, and a union's value has no tag.

use std::collections::BTreeMap;

use super::binary::{end_entries, start_entries, write_bytes, write_long};
use super::bytes::decode_latin1;
use super::json::Json;
use super::schema::{BinaryKind, Fixed, Schema, Type, TypeId};
use crate::limits;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FieldId {
    pub record: TypeId,
    pub position: usize,
}

/// The defaults as the schema's text gives them.
pub(super) type DeclaredDefaults<'a> = BTreeMap<FieldId, &'a Json>;

/// Gives each field that declares a default either its encoding or the reason why it is unusable.
pub(super) fn encode_all(schema: &mut Schema, declared: &DeclaredDefaults<'_>) {
    // Defaults may use other defaults, so a small schema could ask for endless work.
    let mut budget = limits::SCHEMA_BYTES;
    for (id, default) in declared {
        let Type::Record(record) = &schema[id.record] else {
            continue;
        };
        let ty = record.fields[id.position].ty;
        let mut writer = DefaultWriter {
            schema,
            declared,
            out: Vec::new(),
            budget: &mut budget,
        };
        let encoded = match writer.write(ty, default, 0) {
            Some(()) => Ok(writer.out),
            None => Err(why_unusable(schema, ty, default)),
        };
        if let Type::Record(record) = &mut schema.types[id.record] {
            let field = &mut record.fields[id.position];
            match encoded {
                Ok(bytes) => field.default = Some(bytes),
                Err(reason) => field.unusable_default = Some(reason),
            }
        }
    }
}

fn why_unusable(schema: &Schema, ty: TypeId, default: &Json) -> String {
    let is_decimal =
        |id: &TypeId| matches!(schema[*id], Type::Binary(_, kind) if kind.is_decimal());
    let reason = if schema.branches(ty).iter().any(is_decimal) && *default != Json::Null {
        "a decimal's default must spell its bytes, not its digits"
    } else {
        "it does not fit the field's type"
    };
    format!("its default {default} is unusable, as {reason}")
}

/// Each of its methods gives `None` if the default does not fit the type, or the budget runs out.
struct DefaultWriter<'a> {
    schema: &'a Schema,
    declared: &'a DeclaredDefaults<'a>,
    out: Vec<u8>,
    /// How many more values and bytes of text the schema's defaults may take.
    budget: &'a mut usize,
}

impl DefaultWriter<'_> {
    fn write(&mut self, id: TypeId, json: &Json, depth: usize) -> Option<()> {
        let cost = match json {
            Json::Text(text) | Json::Number(text) => 1 + text.len(),
            _ => 1,
        };
        self.spend(cost)?;
        if depth >= limits::DEPTH {
            return None;
        }
        let ty = &self.schema[id];
        match (ty, json) {
            (Type::Null, Json::Null) => {}
            (Type::Boolean, Json::Bool(value)) => self.out.push((*value).into()),
            (Type::Int | Type::Long | Type::Time(..), Json::Number(digits)) => {
                let value = whole_number(digits)?;
                if !ty.has_room_for(value) {
                    return None;
                }
                write_long(&mut self.out, value);
            }
            (Type::Float, Json::Number(text) | Json::Text(text)) => {
                // Java rounds to a double first.
                let double = double(text)?;
                let float = double as f32;
                if float.is_finite() != double.is_finite() {
                    return None;
                }
                self.out.extend(float.to_le_bytes());
            }
            (Type::Double, Json::Number(text) | Json::Text(text)) => {
                self.out.extend(double(text)?.to_le_bytes())
            }
            (Type::String | Type::UuidText, Json::Text(text)) => {
                write_bytes(&mut self.out, text.as_bytes())
            }
            (Type::Binary(fixed, kind), Json::Text(text)) => {
                self.binary(fixed.as_ref(), *kind, text)?
            }
            (Type::Enum(enumeration), Json::Text(text)) => {
                write_long(&mut self.out, enumeration.index.exact(text)? as i64)
            }
            (Type::Array(inner), Json::List(items)) => {
                start_entries(&mut self.out, items.len());
                for item in items {
                    self.write(*inner, item, depth + 1)?;
                }
                end_entries(&mut self.out);
            }
            (Type::Map(inner), Json::Object(members)) => {
                start_entries(&mut self.out, members.len());
                for (key, value) in members {
                    self.spend(key.len())?;
                    write_bytes(&mut self.out, key.as_bytes());
                    self.write(*inner, value, depth + 1)?;
                }
                end_entries(&mut self.out);
            }
            (Type::Record(record), Json::Object(members)) => {
                for (position, field) in record.fields.iter().enumerate() {
                    let value = match members.get(&field.name) {
                        Some(given) => given,
                        None => self.declared.get(&FieldId {
                            record: id,
                            position,
                        })?,
                    };
                    self.write(field.ty, value, depth + 1)?;
                }
            }
            (Type::Union(branches), _) => self.union(branches, json, depth)?,
            _ => return None,
        }
        Some(())
    }

    /// Writes the first branch that takes the default as it is written, or else the first that
    /// takes it at all.
    fn union(&mut self, branches: &[TypeId], json: &Json, depth: usize) -> Option<()> {
        let mut candidates: Vec<(usize, TypeId)> = branches.iter().copied().enumerate().collect();
        candidates.sort_by_key(|(_, branch)| needs_conversion(&self.schema[*branch], json));
        let start = self.out.len();
        for (position, branch) in candidates {
            self.out.truncate(start);
            write_long(&mut self.out, position as i64);
            if self.write(branch, json, depth + 1).is_some() {
                return Some(());
            }
        }
        None
    }

    fn binary(&mut self, fixed: Option<&Fixed>, kind: BinaryKind, text: &str) -> Option<()> {
        // By the specification "0.00" is the bytes 30 2E 30 30. That is 8083333.60, which is surely
        // not what was meant.
        if kind.is_decimal() && (text.is_empty() || is_written_in_digits(text)) {
            return None;
        }
        let bytes = decode_latin1(text)?;
        match fixed {
            None => write_bytes(&mut self.out, &bytes),
            Some(fixed) if bytes.len() == fixed.size => self.out.extend(bytes),
            Some(_) => return None,
        }
        Some(())
    }

    fn spend(&mut self, cost: usize) -> Option<()> {
        *self.budget = self.budget.checked_sub(cost)?;
        Some(())
    }
}

/// Whether the type would take the default only as another kind of value, as a double takes `"0.0"`
/// and a long takes `1.0`.
fn needs_conversion(ty: &Type, json: &Json) -> bool {
    match (ty, json) {
        (Type::Float | Type::Double, Json::Text(_)) => true,
        (Type::Int | Type::Long | Type::Time(..), Json::Number(digits)) => {
            digits.contains(['.', 'e', 'E'])
        }
        _ => false,
    }
}

fn is_written_in_digits(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits = unsigned.replacen('.', "", 1);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// A JSON number that is exactly a whole one, such as `1`, `1.0` or `1.5e3`.
fn whole_number(number: &str) -> Option<i64> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let exponent: i32 = exponent.parse().ok()?;
    let places = i32::try_from(fraction.len()).ok()?;
    let shift = exponent.checked_sub(places)?;
    let power = 10_i128.checked_pow(shift.unsigned_abs())?;
    let value = match shift {
        0.. => digits.checked_mul(power)?,
        _ if digits % power == 0 => digits / power,
        _ => return None,
    };
    value.try_into().ok()
}

/// A number as Java's `Double.valueOf` reads it, which is how a default in quotes is read.
fn double(text: &str) -> Option<f64> {
    let text = text.trim();
    if matches!(text, "NaN" | "Infinity" | "+Infinity" | "-Infinity") {
        return text.parse().ok();
    }
    let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
    digits.parse().ok().filter(|value: &f64| value.is_finite())
}
