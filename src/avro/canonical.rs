//! The Parsing Canonical Form and its fingerprint, by the Avro specification.
//!
//! apache-avro's own form keeps parts of logical types, so its fingerprints match nobody else's.

use super::schema::{Schema, Type, TypeId};
use crate::error::{Result, error};
use crate::limits;

pub(super) fn form(schema: &Schema) -> Result<String> {
    let mut out = String::new();
    write(
        schema,
        schema.root,
        &mut vec![false; schema.types.len()],
        &mut out,
        0,
    )?;
    Ok(out)
}

/// Names and symbols are written as they are, with no escaping, because Java does so.
fn write(
    schema: &Schema,
    id: TypeId,
    defined: &mut [bool],
    out: &mut String,
    depth: usize,
) -> Result<()> {
    if depth > 2 * limits::DEPTH {
        return Err(error!(
            Schema,
            "the schema is nested more than {} levels deep",
            2 * limits::DEPTH
        ));
    }
    let (ty, name) = (&schema[id], schema[id].name());
    let first = !std::mem::replace(&mut defined[id], true);
    match ty {
        Type::Binary(Some(fixed), _) if first => {
            *out += &format!(
                r#"{{"name":"{name}","type":"fixed","size":{}}}"#,
                fixed.size
            )
        }
        Type::Enum(symbols) if first => {
            let symbols: Vec<String> = symbols
                .symbols
                .iter()
                .map(|symbol| format!("\"{symbol}\""))
                .collect();
            *out += &format!(
                r#"{{"name":"{name}","type":"enum","symbols":[{}]}}"#,
                symbols.join(",")
            );
        }
        Type::Record(record) if first => {
            *out += &format!(r#"{{"name":"{name}","type":"record","fields":["#);
            for (index, field) in record.fields.iter().enumerate() {
                *out += &format!(
                    r#"{}{{"name":"{}","type":"#,
                    if index > 0 { "," } else { "" },
                    field.name
                );
                write(schema, field.ty, defined, out, depth + 1)?;
                *out += "}";
            }
            *out += "]}";
        }
        Type::Array(inner) | Type::Map(inner) => {
            let key = if matches!(ty, Type::Array(_)) {
                "items"
            } else {
                "values"
            };
            *out += &format!(r#"{{"type":"{name}","{key}":"#);
            write(schema, *inner, defined, out, depth + 1)?;
            *out += "}";
        }
        Type::Union(branches) => {
            *out += "[";
            for (index, branch) in branches.iter().enumerate() {
                *out += if index > 0 { "," } else { "" };
                write(schema, *branch, defined, out, depth + 1)?;
            }
            *out += "]";
        }
        _ => *out += &format!("\"{name}\""),
    }
    Ok(())
}

/// CRC-64-AVRO.
pub(super) fn fingerprint(form: &str) -> u64 {
    const EMPTY: u64 = 0xc15d_213a_a4d7_a795;
    let step = |sum: u64, _| (sum >> 1) ^ (EMPTY & (sum & 1).wrapping_neg());
    form.bytes()
        .fold(EMPTY, |sum, byte| (0..8).fold(sum ^ u64::from(byte), step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_drops_logical_types_and_writes_full_names_once() {
        let text = r#"{"type": "record", "name": "R", "namespace": "n", "doc": "d", "fields": [
            {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}, "default": 0},
            {"name": "m", "type": {"type": "fixed", "name": "M", "size": 4, "logicalType": "decimal", "precision": 4}},
            {"name": "again", "type": ["null", "M", {"type": "map", "values": "R"}]}]}"#;
        assert_eq!(
            form(&Schema::parse(text, &[]).unwrap()).unwrap(),
            concat!(
                r#"{"name":"n.R","type":"record","fields":[{"name":"at","type":"long"},"#,
                r#"{"name":"m","type":{"name":"n.M","type":"fixed","size":4}},"#,
                r#"{"name":"again","type":["null","n.M",{"type":"map","values":"n.R"}]}]}"#
            )
        );
    }

    /// The values are those of the Apache Avro project's test data.
    #[test]
    fn fingerprints_match_the_reference_implementation() {
        for (text, expected) in [
            (r#"{"type": "string"}"#, -8142146995180207161_i64),
            ("[]", -1241056759729112623),
            (
                r#"{"type": "fixed", "name": "foo", "namespace": "x.y.z", "size": 32}"#,
                -3064184465700546786,
            ),
        ] {
            assert_eq!(
                Schema::parse(text, &[]).unwrap().fingerprint as i64,
                expected,
                "{text}"
            );
        }
    }
}
