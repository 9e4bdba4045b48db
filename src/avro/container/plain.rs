//! Writes a schema with nothing but what its binary encoding depends on.

use foldhash::HashSet;
use serde_json::{Value, json};

use crate::avro::schema::{Schema, Type, TypeId};

/// It has no logical types or defaults, and its names are made from positions.
pub(super) fn schema_json(schema: &Schema) -> String {
    plain_type(schema, schema.root, &mut HashSet::default()).to_string()
}

/// `defined` holds the named types that have been written.
fn plain_type(schema: &Schema, id: TypeId, defined: &mut HashSet<TypeId>) -> Value {
    let ty = &schema[id];
    let name = format!("t{id}");
    if ty.is_named() && !defined.insert(id) {
        return json!(name);
    }
    match ty {
        Type::Null => json!("null"),
        Type::Boolean => json!("boolean"),
        Type::Int => json!("int"),
        Type::Time(..) if ty.is_stored_as_int() => json!("int"),
        Type::Long | Type::Time(..) => json!("long"),
        Type::Float => json!("float"),
        Type::Double => json!("double"),
        Type::String | Type::UuidText => json!("string"),
        Type::Binary(None, _) => json!("bytes"),
        Type::Binary(Some(fixed), _) => json!({"type": "fixed", "name": name, "size": fixed.size}),
        Type::Enum(enumeration) => {
            let positions = 0..enumeration.symbols.len();
            let symbols: Vec<String> = positions.map(|position| format!("s{position}")).collect();
            json!({"type": "enum", "name": name, "symbols": symbols})
        }
        Type::Array(item) => json!({"type": "array", "items": plain_type(schema, *item, defined)}),
        Type::Map(value) => json!({"type": "map", "values": plain_type(schema, *value, defined)}),
        Type::Record(record) => {
            let mut fields = Vec::new();
            for (position, field) in record.fields.iter().enumerate() {
                let ty = plain_type(schema, field.ty, defined);
                fields.push(json!({"name": format!("f{position}"), "type": ty}));
            }
            json!({"type": "record", "name": name, "fields": fields})
        }
        Type::Union(branches) => branches
            .iter()
            .map(|branch| plain_type(schema, *branch, defined))
            .collect(),
    }
}
