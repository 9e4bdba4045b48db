//! Reads a schema's text with apache-avro, and lowers it to the table of types.

use std::collections::HashMap;

use apache_avro::Schema as Parsed;
use apache_avro::schema::{FixedSchema, InnerDecimalSchema, UuidSchema};
use serde_json::{Value as Json, json};

use super::schema::{Clock, Enum, Field, Fixed, Holds, Record, Schema, Type, TypeId};
use super::{canonical, defaults};
use crate::error::{Result, error};
use crate::limits;
use crate::names::Index;
use crate::value::NANOS_PER_DAY;

/// Where a field's default is put while apache-avro parses: it rejects some that registries accept.
const HIDDEN_DEFAULT: &str = "avropub.default";

impl Schema {
    /// `references` are the schemas that define the names it uses, each after those that it uses.
    pub fn parse(text: &str, references: &[&str]) -> Result<Schema> {
        // As the fields of one record, the schemas see each other's names.
        let mut fields = Vec::new();
        for (index, text) in references.iter().chain([&text]).enumerate() {
            let mut schema: Json =
                serde_json::from_str(text).map_err(|e| error!(Schema, "the schema is not JSON: {e}"))?;
            hide_defaults(&mut schema);
            fields.push(json!({"name": format!("part{index}"), "type": schema}));
        }
        let whole = json!({"type": "record", "name": "avropub_parts", "fields": fields});
        let parts = match Parsed::parse(whole) {
            Ok(Parsed::Record(record)) => record.fields,
            Ok(_) => Vec::new(),
            Err(cause) => return Err(error!(Schema, "the schema is not valid Avro: {cause}")),
        };
        let mut table = Table::default();
        let mut root = 0;
        for part in &parts {
            root = table.lower(&part.schema)?;
        }
        let mut schema = Schema { types: table.types, aliases: table.aliases, root, fingerprint: 0 };
        defaults::encode_all(&mut schema, &table.defaults);
        schema.fingerprint = canonical::fingerprint(&canonical::form(&schema)?);
        Ok(schema)
    }
}

fn hide_defaults(schema: &mut Json) {
    match schema {
        Json::Array(branches) => branches.iter_mut().for_each(hide_defaults),
        Json::Object(schema) => {
            for (key, value) in schema {
                match (key.as_str(), value) {
                    ("type" | "items" | "values", inner) => hide_defaults(inner),
                    ("fields", Json::Array(fields)) => {
                        for field in fields {
                            hide_defaults(field);
                            if let Some(default) = field.as_object_mut().and_then(|field| field.remove("default")) {
                                field[HIDDEN_DEFAULT] = default;
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

#[derive(Default)]
struct Table {
    types: Vec<Type>,
    names: HashMap<String, TypeId>,
    aliases: foldhash::HashMap<TypeId, Vec<String>>,
    defaults: defaults::Declared,
}

impl Table {
    fn add(&mut self, ty: Type) -> TypeId {
        if matches!(ty, Type::Record(_) | Type::Enum(_) | Type::Binary(Some(_), _)) {
            // Two references may define the same name; the first stands for both.
            let known = *self.names.entry(ty.name().to_owned()).or_insert(self.types.len());
            if known < self.types.len() {
                return known;
            }
        }
        self.types.push(ty);
        self.types.len() - 1
    }

    fn lower(&mut self, parsed: &Parsed) -> Result<TypeId> {
        let id = self.lower_type(parsed)?;
        if let Some(aliases) = parsed.aliases() {
            self.aliases.insert(id, aliases.iter().map(|alias| alias.name().to_owned()).collect());
        }
        Ok(id)
    }

    fn lower_type(&mut self, parsed: &Parsed) -> Result<TypeId> {
        const MILLI: i64 = 1_000_000;
        const MICRO: i64 = 1000;
        let ty = match parsed {
            Parsed::Null => Type::Null,
            Parsed::Boolean => Type::Boolean,
            Parsed::Int => Type::Int,
            Parsed::Long => Type::Long,
            Parsed::Float => Type::Float,
            Parsed::Double => Type::Double,
            Parsed::String => Type::String,
            Parsed::Bytes => Type::Binary(None, Holds::Bytes),
            Parsed::Fixed(schema) => fixed(schema, Holds::Bytes)?,
            Parsed::Duration(schema) => fixed(schema, Holds::Duration)?,
            Parsed::Uuid(UuidSchema::String) => Type::UuidText,
            Parsed::Uuid(UuidSchema::Bytes) => Type::Binary(None, Holds::Uuid),
            Parsed::Uuid(UuidSchema::Fixed(schema)) => fixed(schema, Holds::Uuid)?,
            Parsed::BigDecimal => Type::Binary(None, Holds::BigDecimal),
            Parsed::Decimal(decimal) => {
                if decimal.scale > limits::DIGITS {
                    return Err(error!(Schema, "a decimal's scale may be at most {}", limits::DIGITS));
                }
                let holds = Holds::Decimal { precision: decimal.precision.get(), scale: decimal.scale };
                match &decimal.inner {
                    InnerDecimalSchema::Bytes => Type::Binary(None, holds),
                    InnerDecimalSchema::Fixed(schema) => fixed(schema, holds)?,
                }
            }
            Parsed::Date => Type::Time(Clock::Date, NANOS_PER_DAY),
            Parsed::TimeMillis => Type::Time(Clock::TimeOfDay, MILLI),
            Parsed::TimeMicros => Type::Time(Clock::TimeOfDay, MICRO),
            Parsed::TimestampMillis => Type::Time(Clock::Timestamp, MILLI),
            Parsed::TimestampMicros => Type::Time(Clock::Timestamp, MICRO),
            Parsed::TimestampNanos => Type::Time(Clock::Timestamp, 1),
            Parsed::LocalTimestampMillis => Type::Time(Clock::LocalTimestamp, MILLI),
            Parsed::LocalTimestampMicros => Type::Time(Clock::LocalTimestamp, MICRO),
            Parsed::LocalTimestampNanos => Type::Time(Clock::LocalTimestamp, 1),
            Parsed::Enum(schema) => Type::Enum(Enum {
                name: schema.name.fullname(None),
                symbols: schema.symbols.clone(),
                sketches: std::array::from_fn(|at| schema.symbols.get(at).map_or(0, |symbol| Enum::sketch(symbol))),
                default: schema.symbols.iter().position(|symbol| Some(symbol) == schema.default.as_ref()),
                index: Index::new(schema.symbols.iter().map(String::as_str)),
            }),
            Parsed::Array(schema) => Type::Array(self.lower(&schema.items)?),
            Parsed::Map(schema) => Type::Map(self.lower(&schema.types)?),
            Parsed::Union(schema) => {
                Type::Union(schema.variants().iter().map(|branch| self.lower(branch)).collect::<Result<_>>()?)
            }
            Parsed::Record(schema) => return self.record(schema),
            Parsed::Ref { name } => {
                let name = name.fullname(None);
                return self.names.get(&name).copied().ok_or_else(|| error!(Schema, "the type {name} is not defined"));
            }
        };
        Ok(self.add(ty))
    }

    fn record(&mut self, schema: &apache_avro::schema::RecordSchema) -> Result<TypeId> {
        let index = Index::new(schema.fields.iter().map(|field| field.name.as_str()));
        let next = self.types.len();
        // It is added before its fields, which may refer to it.
        let id = self.add(Type::Record(Record { name: schema.name.fullname(None), fields: Vec::new(), index }));
        if id != next {
            return Ok(id);
        }
        let mut fields = Vec::new();
        for (position, field) in schema.fields.iter().enumerate() {
            if let Some(default) = field.custom_attributes.get(HIDDEN_DEFAULT) {
                self.defaults.insert((id, position), default.clone());
            }
            let ty = self.lower(&field.schema)?;
            let branches = if let Type::Union(branches) = &self.types[ty] { branches } else { &[ty][..] };
            fields.push(Field {
                takes_empty_cell: branches
                    .iter()
                    .any(|branch| matches!(self.types[*branch], Type::Null | Type::String)),
                name: field.name.clone(),
                aliases: field.aliases.clone(),
                ty,
                default: None,
            });
        }
        if let Type::Record(record) = &mut self.types[id] {
            record.fields = fields;
        }
        Ok(id)
    }
}

fn fixed(schema: &FixedSchema, holds: Holds) -> Result<Type> {
    let name = schema.name.fullname(None);
    if schema.size > limits::RECORD_BYTES {
        return Err(error!(Schema, "the fixed type {name} is larger than {} MiB", limits::RECORD_BYTES / limits::MIB));
    }
    Ok(Type::Binary(Some(Fixed { name, size: schema.size }), holds))
}
