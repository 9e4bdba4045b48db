//! Gives what apache-avro has read by a plain schema its meaning by the file's own.

use apache_avro::types::Value as Raw;
use bumpalo::Bump;
use foldhash::{HashMap, HashSet};

use crate::avro::decode::{as_number, float, typed_binary, typed_integer, under_key};
use crate::avro::schema::{Schema, Type, TypeId};
use crate::value::{Member, Value};

pub(super) struct Meanings {
    pub schema: Schema,
    /// The records that have the same fields as another branch of their union.
    twins: HashSet<Branch>,
}

#[derive(PartialEq, Eq, Hash)]
struct Branch {
    union: TypeId,
    ty: TypeId,
}

impl Meanings {
    pub fn new(schema: Schema) -> Meanings {
        let mut twins = HashSet::default();
        for (union, ty) in schema.types.iter().enumerate() {
            if let Type::Union(branches) = ty {
                let found = twins_among(&schema, branches);
                twins.extend(found.into_iter().map(|ty| Branch { union, ty }));
            }
        }
        Meanings { schema, twins }
    }

    pub fn value<'a>(&'a self, id: TypeId, raw: &'a Raw, arena: &'a Bump) -> Value<'a> {
        match (&self.schema[id], raw) {
            (_, Raw::Null) => Value::Null,
            (_, Raw::Boolean(value)) => Value::bool(*value),
            (ty, Raw::Int(count)) => typed_integer(ty, (*count).into(), arena),
            (ty, Raw::Long(count)) => typed_integer(ty, *count, arena),
            (_, Raw::Float(value)) => as_number(float(*value, arena)),
            (_, Raw::Double(value)) => as_number(float(*value, arena)),
            (_, Raw::String(text)) => Value::Text(text),
            (Type::Binary(_, kind), Raw::Bytes(bytes) | Raw::Fixed(_, bytes)) => {
                typed_binary(*kind, bytes, arena)
            }
            (Type::Enum(enumeration), Raw::Enum(position, _)) => {
                Value::Text(&enumeration.symbols[*position as usize])
            }
            (Type::Array(item_type), Raw::Array(items)) => {
                let items = items.iter().map(|item| self.value(*item_type, item, arena));
                Value::List(arena.alloc_slice_fill_iter(items))
            }
            (Type::Map(value_type), Raw::Map(entries)) => {
                let members: &mut [Member<'a>] = arena.alloc_slice_fill_iter(
                    entries
                        .iter()
                        .map(|(key, value)| (key.as_str(), self.value(*value_type, value, arena))),
                );
                // apache-avro gives them in a random order, and a rerun must give the same bytes.
                members.sort_unstable_by_key(|(key, _)| *key);
                Value::Object(members)
            }
            (Type::Record(record), Raw::Record(values)) => {
                let members = record.fields.iter().zip(values).map(|(field, (_, value))| {
                    (field.name.as_str(), self.value(field.ty, value, arena))
                });
                Value::Object(arena.alloc_slice_fill_iter(members))
            }
            (Type::Union(branches), Raw::Union(position, content)) => {
                let branch = branches[*position as usize];
                let value = self.value(branch, content, arena);
                if self.needs_tag(id, branches, branch, value) {
                    return under_key(self.schema[branch].name(), value, arena);
                }
                value
            }
            _ => Value::Damaged("the value does not fit the container file's schema"),
        }
    }

    /// Whether the bare value would not say which of a union's named types it is.
    fn needs_tag(&self, union: TypeId, branches: &[TypeId], ty: TypeId, value: Value<'_>) -> bool {
        match (&self.schema[ty], value) {
            (Type::Record(_), _) => self.twins.contains(&Branch { union, ty }),
            (Type::Enum(_), Value::Text(symbol)) => {
                branches.iter().any(|other| match &self.schema[*other] {
                    Type::Enum(rival) => *other != ty && rival.index.exact(symbol).is_some(),
                    _ => false,
                })
            }
            _ => false,
        }
    }
}

/// The records among `branches` whose fields have the same names as another's.
fn twins_among(schema: &Schema, branches: &[TypeId]) -> Vec<TypeId> {
    let mut by_names: HashMap<Vec<&str>, Vec<TypeId>> = HashMap::default();
    for branch in branches {
        if let Type::Record(record) = &schema[*branch] {
            let mut names: Vec<&str> = record.fields.iter().map(|f| f.name.as_str()).collect();
            names.sort_unstable();
            by_names.entry(names).or_default().push(*branch);
        }
    }
    let groups = by_names.into_values();
    groups.filter(|group| group.len() > 1).flatten().collect()
}
