//! The Parsing Canonical Form and its fingerprint, by the Avro specification.
//!
//! apache-avro's own form keeps parts of logical types, so its fingerprints match nobody else's.

use super::schema::{Enum, Record, Schema, Type, TypeId};
use crate::error::{Result, error};
use crate::limits;

/// Each union is a level too, so a schema may be deeper than its values.
const MOST_LEVELS: usize = 2 * limits::DEPTH;

pub(super) fn form(schema: &Schema) -> Result<String> {
    let mut printer = Printer {
        schema,
        is_defined: vec![false; schema.types.len()],
        out: String::new(),
    };
    printer.print(schema.root, 0)?;
    Ok(printer.out)
}

/// Names and symbols are printed as they are, with no escaping, because Java does so.
struct Printer<'a> {
    schema: &'a Schema,
    /// For each type, whether it has been printed. After that, a named type is just its name.
    is_defined: Vec<bool>,
    out: String,
}

impl Printer<'_> {
    fn print(&mut self, id: TypeId, depth: usize) -> Result<()> {
        if depth > MOST_LEVELS {
            return Err(error!(
                Schema,
                "the schema is nested more than {MOST_LEVELS} levels deep"
            ));
        }
        let ty = &self.schema[id];
        let name = ty.name();
        let is_first_use = !self.is_defined[id];
        self.is_defined[id] = true;
        match ty {
            Type::Binary(Some(fixed), _) if is_first_use => {
                let size = fixed.size;
                self.out += &format!(r#"{{"name":"{name}","type":"fixed","size":{size}}}"#);
            }
            Type::Enum(enumeration) if is_first_use => self.print_enum(enumeration),
            Type::Record(record) if is_first_use => self.print_record(record, depth)?,
            Type::Array(item_type) => {
                self.out += r#"{"type":"array","items":"#;
                self.print(*item_type, depth + 1)?;
                self.out += "}";
            }
            Type::Map(value_type) => {
                self.out += r#"{"type":"map","values":"#;
                self.print(*value_type, depth + 1)?;
                self.out += "}";
            }
            Type::Union(branches) => {
                self.out += "[";
                for (index, branch) in branches.iter().enumerate() {
                    self.separate(index);
                    self.print(*branch, depth + 1)?;
                }
                self.out += "]";
            }
            _ => self.out += &format!("\"{name}\""),
        }
        Ok(())
    }

    fn print_enum(&mut self, enumeration: &Enum) {
        let name = &enumeration.name;
        self.out += &format!(r#"{{"name":"{name}","type":"enum","symbols":["#);
        for (index, symbol) in enumeration.symbols.iter().enumerate() {
            self.separate(index);
            self.out += &format!("\"{symbol}\"");
        }
        self.out += "]}";
    }

    fn print_record(&mut self, record: &Record, depth: usize) -> Result<()> {
        self.out += &format!(r#"{{"name":"{}","type":"record","fields":["#, record.name);
        for (index, field) in record.fields.iter().enumerate() {
            self.separate(index);
            self.out += &format!(r#"{{"name":"{}","type":"#, field.name);
            self.print(field.ty, depth + 1)?;
            self.out += "}";
        }
        self.out += "]}";
        Ok(())
    }

    /// Prints the comma that goes before each item of a list but the first.
    fn separate(&mut self, index: usize) {
        if index > 0 {
            self.out += ",";
        }
    }
}

/// The CRC-64-AVRO of a canonical form.
pub(super) fn fingerprint(form: &str) -> u64 {
    const POLYNOMIAL: u64 = 0xc15d_213a_a4d7_a795;
    let mut crc = POLYNOMIAL;
    for byte in form.bytes() {
        crc ^= u64::from(byte);
        for _ in 0..8 {
            let low_bit = crc & 1;
            crc >>= 1;
            if low_bit == 1 {
                crc ^= POLYNOMIAL;
            }
        }
    }
    crc
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_drops_logical_types_and_writes_full_names_once() {
        let text = r#"{"type": "record", "name": "R", "namespace": "n", "doc": "d", "fields": [
            {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"},
             "default": 0},
            {"name": "m", "type": {"type": "fixed", "name": "M", "size": 4,
                                   "logicalType": "decimal", "precision": 4}},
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
