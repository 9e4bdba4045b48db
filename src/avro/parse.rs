//! Parses a schema with apache-avro, and lowers it to the table of types.

use std::collections::HashMap;
use std::sync::OnceLock;

use apache_avro::Schema as Parsed;
use apache_avro::error::Details;
use apache_avro::schema::{
    DecimalSchema, EnumSchema, FixedSchema, InnerDecimalSchema, RecordSchema, UuidSchema,
};

use super::defaults::{DeclaredDefaults, FieldId};
use super::dialect::{Dialect, INVALID_PRECISION, Role, invalid};
use super::schema::{
    BinaryKind, Enum, Field, Fixed, MICROSECOND, MILLISECOND, NANOSECOND, Record, Schema, TimeKind,
    Type, TypeId,
};
use super::type_names::{unescape, without_namespace};
use super::{canonical, defaults};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::names::{Index, excerpt};
use crate::value::NANOS_PER_DAY;

impl Schema {
    /// `references` are the schemas that define the names that `text` uses. Each comes after those
    /// that it uses itself.
    pub fn parse(text: &str, references: &[&str]) -> Result<Schema> {
        let mut dialect = Dialect::default();
        for reference in references {
            dialect.add(reference, Role::Reference)?;
        }
        dialect.add(text, Role::Schema)?;
        let parsed = Parsed::parse(dialect.strict()?).map_err(explain)?;

        let mut table = Table::new(&dialect);
        // The texts were parsed as the fields of one record, and the last is the schema itself.
        let mut root = 0;
        if let Parsed::Record(parts) = &parsed {
            for part in &parts.fields {
                root = table.lower(&part.schema)?;
            }
        }
        let mut schema = Schema {
            shortcuts: table.types.iter().map(|_| OnceLock::new()).collect(),
            types: table.types,
            aliases: table.aliases,
            root,
            fingerprint: 0,
        };
        defaults::encode_all(&mut schema, &table.defaults);
        schema.fingerprint = canonical::fingerprint(&canonical::form(&schema)?);
        Ok(schema)
    }
}

/// apache-avro's error, with any name in the schema's own spelling.
fn explain(cause: apache_avro::Error) -> Error {
    let shown = |name: &str| excerpt(&unescape(name));
    let why = match cause.details() {
        Details::FieldNameDuplicate(name) => {
            format!("a record has two fields named {:?}", shown(name))
        }
        Details::EnumSymbolDuplicate(name) => {
            format!("an enum has the symbol {:?} twice", shown(name))
        }
        Details::GetUnionDuplicateNamedSchemas(name) => {
            format!("a union has the type {} twice", shown(name))
        }
        _ => cause.to_string(),
    };
    invalid(why).caused_by(cause)
}

/// The table of types while it is being built.
struct Table<'a> {
    dialect: &'a Dialect,
    types: Vec<Type>,
    names: HashMap<String, TypeId>,
    aliases: foldhash::HashMap<TypeId, Vec<String>>,
    defaults: DeclaredDefaults<'a>,
}

impl<'a> Table<'a> {
    fn new(dialect: &'a Dialect) -> Self {
        Table {
            dialect,
            types: Vec::new(),
            names: HashMap::new(),
            aliases: foldhash::HashMap::default(),
            defaults: DeclaredDefaults::new(),
        }
    }

    /// Adds a type. A named one gets back the aliases and defaults that apache-avro was not shown.
    fn add(&mut self, ty: Type) -> TypeId {
        let id = self.types.len();
        if ty.is_named()
            && let Some(definition) = self.dialect.definitions.get(ty.name())
        {
            self.names.insert(ty.name().to_owned(), id);
            let short_name = |alias: &String| without_namespace(alias).to_owned();
            self.aliases
                .insert(id, definition.aliases.iter().map(short_name).collect());
            for (position, default) in definition.defaults.iter().enumerate() {
                if let Some(default) = default {
                    self.defaults.insert(
                        FieldId {
                            record: id,
                            position,
                        },
                        default,
                    );
                }
            }
        }
        self.types.push(ty);
        id
    }

    /// Adds a type that apache-avro has parsed, and the types inside it.
    fn lower(&mut self, parsed: &Parsed) -> Result<TypeId> {
        let ty = match parsed {
            Parsed::Null => Type::Null,
            Parsed::Boolean => Type::Boolean,
            Parsed::Int => Type::Int,
            Parsed::Long => Type::Long,
            Parsed::Float => Type::Float,
            Parsed::Double => Type::Double,
            Parsed::String => Type::String,
            Parsed::Bytes => Type::Binary(None, BinaryKind::Bytes),
            Parsed::Fixed(schema) => fixed(schema, BinaryKind::Bytes)?,
            Parsed::Duration(schema) => fixed(schema, BinaryKind::Duration)?,
            Parsed::Uuid(UuidSchema::String) => Type::UuidText,
            Parsed::Uuid(UuidSchema::Bytes) => Type::Binary(None, BinaryKind::Uuid),
            Parsed::Uuid(UuidSchema::Fixed(schema)) => fixed(schema, BinaryKind::Uuid)?,
            Parsed::BigDecimal => Type::Binary(None, BinaryKind::BigDecimal),
            Parsed::Decimal(schema) => decimal(schema)?,
            Parsed::Date => Type::Time(TimeKind::Date, NANOS_PER_DAY),
            Parsed::TimeMillis => Type::Time(TimeKind::TimeOfDay, MILLISECOND),
            Parsed::TimeMicros => Type::Time(TimeKind::TimeOfDay, MICROSECOND),
            Parsed::TimestampMillis => Type::Time(TimeKind::Timestamp, MILLISECOND),
            Parsed::TimestampMicros => Type::Time(TimeKind::Timestamp, MICROSECOND),
            Parsed::TimestampNanos => Type::Time(TimeKind::Timestamp, NANOSECOND),
            Parsed::LocalTimestampMillis => Type::Time(TimeKind::LocalTimestamp, MILLISECOND),
            Parsed::LocalTimestampMicros => Type::Time(TimeKind::LocalTimestamp, MICROSECOND),
            Parsed::LocalTimestampNanos => Type::Time(TimeKind::LocalTimestamp, NANOSECOND),
            Parsed::Enum(schema) => Type::Enum(enumeration(schema)),
            Parsed::Array(schema) => Type::Array(self.lower(&schema.items)?),
            Parsed::Map(schema) => Type::Map(self.lower(&schema.types)?),
            Parsed::Union(schema) => {
                let mut branches = Vec::new();
                for branch in schema.variants() {
                    branches.push(self.lower(branch)?);
                }
                Type::Union(branches)
            }
            Parsed::Record(schema) => return self.record(schema),
            Parsed::Ref { name } => {
                let name = unescape(name.as_ref());
                return match self.names.get(&name) {
                    Some(id) => Ok(*id),
                    None => Err(error!(Schema, "the type {name} is not defined")),
                };
            }
        };
        Ok(self.add(ty))
    }

    fn record(&mut self, schema: &RecordSchema) -> Result<TypeId> {
        let names: Vec<String> = schema
            .fields
            .iter()
            .map(|field| unescape(&field.name))
            .collect();
        let index = Index::new(names.iter().map(String::as_str));
        // It is added before its fields, which may refer to it.
        let id = self.add(Type::Record(Record {
            name: unescape(schema.name.as_ref()),
            fields: Vec::new(),
            index,
        }));
        let mut fields = Vec::new();
        for (name, field) in names.into_iter().zip(&schema.fields) {
            let ty = self.lower(&field.schema)?;
            fields.push(Field {
                takes_empty_cell: self.takes_empty_cell(ty),
                name,
                aliases: field.aliases.clone(),
                ty,
                default: None,
                unusable_default: None,
            });
        }
        if let Type::Record(record) = &mut self.types[id] {
            record.fields = fields;
        }
        Ok(id)
    }

    fn takes_empty_cell(&self, id: TypeId) -> bool {
        match &self.types[id] {
            Type::Null | Type::String => true,
            Type::Union(branches) => branches.iter().any(|id| self.takes_empty_cell(*id)),
            _ => false,
        }
    }
}

fn enumeration(schema: &EnumSchema) -> Enum {
    let symbols: Vec<String> = schema
        .symbols
        .iter()
        .map(|symbol| unescape(symbol))
        .collect();
    Enum {
        name: unescape(schema.name.as_ref()),
        default: schema
            .symbols
            .iter()
            .position(|symbol| Some(symbol) == schema.default.as_ref()),
        index: Index::new(symbols.iter().map(String::as_str)),
        symbols,
    }
}

fn decimal(schema: &DecimalSchema) -> Result<Type> {
    if schema.scale > limits::DIGITS {
        return Err(error!(
            Schema,
            "a decimal's scale may be at most {}",
            limits::DIGITS
        ));
    }
    let kind = match schema.precision.get() {
        INVALID_PRECISION => BinaryKind::InvalidDecimal,
        precision => BinaryKind::Decimal {
            precision,
            scale: schema.scale,
        },
    };
    match &schema.inner {
        InnerDecimalSchema::Bytes => Ok(Type::Binary(None, kind)),
        InnerDecimalSchema::Fixed(schema) => fixed(schema, kind),
    }
}

fn fixed(schema: &FixedSchema, kind: BinaryKind) -> Result<Type> {
    let name = unescape(schema.name.as_ref());
    if schema.size > limits::RECORD_BYTES {
        return Err(error!(
            Schema,
            "the fixed type {name} is larger than {} MiB",
            limits::RECORD_BYTES / limits::MIB
        ));
    }
    Ok(Type::Binary(
        Some(Fixed {
            name,
            size: schema.size,
        }),
        kind,
    ))
}
