//! Encodes field defaults, which schemas write in their own JSON form: by the carrying type, with
//! bytes as Latin-1 text and unions untagged.

use std::collections::BTreeMap;

use super::binary::{write_bytes, write_long};
use super::json::Json;
use super::schema::{BinaryKind, Fixed, Schema, Type, TypeId};
use crate::limits;

/// Defaults as the schema gives them, by record and field position.
pub(super) type Declared<'a> = BTreeMap<(TypeId, usize), &'a Json>;

/// Gives each field that declares a default either its encoding or the reason why it cannot be used.
pub(super) fn encode_all(schema: &mut Schema, declared: &Declared<'_>) {
    // Defaults may use other defaults, so a small schema could ask for endless work.
    let mut budget = limits::SCHEMA_BYTES;
    for (&(id, position), default) in declared {
        let Type::Record(record) = &schema[id] else {
            continue;
        };
        let ty = record.fields[position].ty;
        let mut writer = DefaultWriter {
            schema,
            declared,
            out: Vec::new(),
            budget: &mut budget,
        };
        let encoded = writer.write(ty, default, 0).map(|()| writer.out);
        let unusable = encoded.is_none().then(|| why_unusable(schema, ty, default));
        if let Type::Record(record) = &mut schema.types[id] {
            record.fields[position].default = encoded;
            record.fields[position].unusable_default = unusable;
        }
    }
}

fn why_unusable(schema: &Schema, ty: TypeId, default: &Json) -> String {
    let is_decimal =
        |branch: &TypeId| matches!(schema[*branch], Type::Binary(_, holds) if holds.is_decimal());
    if schema.branches(ty).iter().any(is_decimal) && *default != Json::Null {
        return format!(
            "its default {default} is unusable, as a decimal's default must spell its bytes, not its digits"
        );
    }
    format!("its default {default} is unusable, as it does not fit the field's type")
}

struct DefaultWriter<'a> {
    schema: &'a Schema,
    declared: &'a Declared<'a>,
    out: Vec<u8>,
    budget: &'a mut usize,
}

impl DefaultWriter<'_> {
    /// `None` if the default does not fit the type.
    fn write(&mut self, id: TypeId, json: &Json, depth: usize) -> Option<()> {
        let cost = match json {
            Json::Text(text) | Json::Number(text) => 1 + text.len(),
            _ => 1,
        };
        *self.budget = self.budget.checked_sub(cost)?;
        if depth >= limits::DEPTH {
            return None;
        }
        let ty = &self.schema[id];
        match (ty, json) {
            (Type::Null, Json::Null) => {}
            (Type::Boolean, Json::Bool(value)) => self.out.push((*value).into()),
            (Type::Int | Type::Long | Type::Time(..), Json::Number(digits)) => {
                let value = whole_number(digits)?;
                if ty.name() == "int" && i32::try_from(value).is_err() {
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
            (Type::Binary(fixed, holds), Json::Text(text)) => {
                self.binary(fixed.as_ref(), *holds, text)?
            }
            (Type::Enum(symbols), Json::Text(text)) => {
                write_long(&mut self.out, symbols.index.exact(text)? as i64)
            }
            (Type::Array(inner), Json::List(items)) => {
                self.start_block(items.len());
                for item in items {
                    self.write(*inner, item, depth + 1)?;
                }
                self.out.push(0);
            }
            (Type::Map(inner), Json::Object(members)) => {
                self.start_block(members.len());
                for (key, value) in members {
                    *self.budget = self.budget.checked_sub(key.len())?;
                    write_bytes(&mut self.out, key.as_bytes());
                    self.write(*inner, value, depth + 1)?;
                }
                self.out.push(0);
            }
            (Type::Record(record), Json::Object(members)) => {
                for (position, field) in record.fields.iter().enumerate() {
                    let value = members
                        .get(&field.name)
                        .or(self.declared.get(&(id, position)).copied())?;
                    self.write(field.ty, value, depth + 1)?;
                }
            }
            (Type::Union(branches), _) => self.union(branches, json, depth)?,
            _ => return None,
        }
        Some(())
    }

    /// The first branch that takes the default as it is written, or else the first that takes it at all.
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

    fn binary(&mut self, fixed: Option<&Fixed>, holds: BinaryKind, text: &str) -> Option<()> {
        // By the specification "0.00" is the bytes 30 2E 30 30, which is 8083333.60 and surely not what was meant.
        if holds.is_decimal() && (text.is_empty() || is_written_in_digits(text)) {
            return None;
        }
        let bytes: Vec<u8> = text
            .chars()
            .map(|c| u8::try_from(c).ok())
            .collect::<Option<_>>()?;
        match fixed {
            None => write_bytes(&mut self.out, &bytes),
            Some(fixed) if bytes.len() == fixed.size => self.out.extend(bytes),
            Some(_) => return None,
        }
        Some(())
    }

    fn start_block(&mut self, length: usize) {
        if length > 0 {
            write_long(&mut self.out, length as i64);
        }
    }
}

/// Whether the type would take the default only as another kind of value: `"0.0"` as a double, or `1.0` as a long.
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
    let shift = exponent
        .parse::<i32>()
        .ok()?
        .checked_sub(fraction.len().try_into().ok()?)?;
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
