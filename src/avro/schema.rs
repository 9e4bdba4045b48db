//! A schema as a table of types, in which a named or recursive type is just an index.

use foldhash::HashMap;

use crate::support::names::{self, Index, excerpt, suggestion};
use crate::value::Problem;

pub(crate) type TypeId = usize;

#[derive(Debug)]
pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    /// The other names of named types, without their namespaces.
    pub(super) aliases: HashMap<TypeId, Vec<String>>,
    pub root: TypeId,
    /// CRC-64-AVRO of the Parsing Canonical Form.
    pub fingerprint: u64,
}

#[derive(Debug)]
pub(crate) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// A string with the logical type `uuid`.
    UuidText,
    /// `bytes`, or `fixed` when it has a name and a size.
    Binary(Option<Fixed>, BinaryKind),
    /// A count of days, or of units of so many nanoseconds.
    Time(Clock, i64),
    Enum(Enum),
    Array(TypeId),
    Map(TypeId),
    Record(Record),
    Union(Vec<TypeId>),
}

#[derive(Debug)]
pub(crate) struct Fixed {
    pub name: String,
    pub size: usize,
}

/// The logical type of `bytes` or `fixed`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BinaryKind {
    Bytes,
    Decimal {
        precision: usize,
        scale: usize,
    },
    BigDecimal,
    /// Plainly meant as a decimal, but not validly declared as one. Readers disagree on what its bytes mean.
    InvalidDecimal,
    Uuid,
    Duration,
}

impl BinaryKind {
    pub fn is_decimal(self) -> bool {
        matches!(
            self,
            BinaryKind::Decimal { .. } | BinaryKind::BigDecimal | BinaryKind::InvalidDecimal
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Clock {
    Date,
    TimeOfDay,
    Timestamp,
    LocalTimestamp,
}

#[derive(Debug)]
pub(crate) struct Enum {
    pub name: String,
    pub symbols: Vec<String>,
    /// What a reader takes an unknown symbol for. It plays no part in encoding.
    pub default: Option<usize>,
    pub index: Index,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub name: String,
    pub fields: Vec<Field>,
    pub index: Index,
}

impl Record {
    /// The problem of a key that names none of its fields. Finding the nearest takes time, so it can be left out.
    pub fn lacks(&self, key: &str, with_nearest: bool) -> Problem {
        let nearest = suggestion(
            key,
            self.fields
                .iter()
                .map(|field| field.name.as_str())
                .filter(|_| with_nearest),
        );
        Problem::new(format!(
            "the schema's {} has no field {:?}{nearest}",
            self.name,
            excerpt(key)
        ))
    }
}

#[derive(Debug)]
pub(crate) struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub ty: TypeId,
    /// The default, encoded. A default that does not fit the type counts as none.
    pub default: Option<Vec<u8>>,
    /// Why the default that the schema gives cannot be used, if it cannot.
    pub unusable_default: Option<String>,
    /// An empty cell is null where null is allowed, else `""` where text is, and else absent.
    pub takes_empty_cell: bool,
}

impl Field {
    /// Why a field with no usable default must be given a value.
    pub fn why_required(&self) -> &str {
        self.unusable_default
            .as_deref()
            .unwrap_or("the schema gives it no default")
    }
}

impl std::ops::Index<TypeId> for Schema {
    type Output = Type;

    #[inline]
    fn index(&self, id: TypeId) -> &Type {
        &self.types[id]
    }
}

impl Schema {
    /// A sentence for each field whose default cannot be used.
    pub fn unusable_defaults(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for ty in &self.types {
            let Type::Record(record) = ty else { continue };
            for field in &record.fields {
                if let Some(why) = &field.unusable_default {
                    sentences.push(format!(
                        "{}.{} is required: {why}",
                        excerpt(&record.name),
                        excerpt(&field.name)
                    ));
                }
            }
        }
        sentences
    }

    /// The branches of a union, or the type itself.
    pub fn branches(&self, id: TypeId) -> Vec<TypeId> {
        match &self[id] {
            Type::Union(branches) => branches.clone(),
            _ => vec![id],
        }
    }

    /// The one type beside null that a value can have, if there is just one.
    pub fn only_branch(&self, id: TypeId) -> Option<TypeId> {
        let mut real = self
            .branches(id)
            .into_iter()
            .filter(|branch| !matches!(self[*branch], Type::Null));
        real.next().filter(|_| real.next().is_none())
    }

    /// The branch that a tag names: in full, or without its namespace if only one has that name.
    pub fn tagged(&self, branches: &[TypeId], tag: &str) -> Option<usize> {
        let names = || {
            branches
                .iter()
                .map(|branch| self[*branch].name())
                .enumerate()
        };
        let mut short = names().filter(|(_, name)| name.rsplit('.').next() == Some(tag));
        let found = names()
            .find(|(_, name)| *name == tag)
            .or_else(|| short.next().filter(|_| short.next().is_none()));
        found.map(|(position, _)| position)
    }

    /// What a value of the type looks like, to follow the word "expected".
    pub fn describe(&self, id: TypeId) -> String {
        match &self[id] {
            Type::Null => "null".into(),
            Type::Boolean => "true or false".into(),
            Type::Int => format!("a whole number from {} to {} (int)", i32::MIN, i32::MAX),
            Type::Long => "a whole number of at most 64 bits (long)".into(),
            Type::Float => "a number within ±3.4e38 (float)".into(),
            Type::Double => "a number within ±1.7e308 (double)".into(),
            Type::String => "text (string)".into(),
            Type::UuidText | Type::Binary(_, BinaryKind::Uuid) => "a UUID".into(),
            Type::Binary(None, BinaryKind::Bytes) => r#"text or {"$base64": "..."} (bytes)"#.into(),
            Type::Binary(Some(fixed), BinaryKind::Bytes) => format!("exactly {} bytes (fixed)", fixed.size),
            Type::Binary(_, BinaryKind::Decimal { precision, scale }) => {
                format!("a decimal of at most {precision} digits, {scale} of them after the point")
            }
            Type::Binary(_, BinaryKind::BigDecimal) => "a decimal".into(),
            Type::Binary(_, BinaryKind::InvalidDecimal) => concat!(
                r#"bytes as {"$base64": "..."} or as input.bytes says, since the schema's decimal is not valid "#,
                "(logicalType, precision and scale go inside the type, with the scale at most the precision)"
            )
            .into(),
            Type::Binary(_, BinaryKind::Duration) => r#"a duration: {"months": 0, "days": 0, "millis": 0}"#.into(),
            Type::Time(Clock::Date, _) => "a date such as 2026-08-25".into(),
            Type::Time(Clock::TimeOfDay, _) => "a time of day such as 12:29:30".into(),
            Type::Time(Clock::Timestamp, _) => "a timestamp such as 2026-08-25T12:29:30Z".into(),
            Type::Time(Clock::LocalTimestamp, _) => "a timestamp with no zone, such as 2026-08-25T12:29:30".into(),
            Type::Enum(symbols) => format!("one of {}", names::list(&symbols.symbols)),
            Type::Array(_) => "a list (array)".into(),
            Type::Map(_) => "an object (map)".into(),
            Type::Record(record) => format!("an object (record {})", record.name),
            Type::Union(branches) if branches.is_empty() => "nothing, as the union is empty".into(),
            Type::Union(branches) => branches.iter().map(|id| self.describe(*id)).collect::<Vec<_>>().join(" or "),
        }
    }
}

impl Type {
    /// The full name of a named type, else the name of the type that carries it. It is also the
    /// type's tag in a union.
    pub fn name(&self) -> &str {
        match self {
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Int | Type::Time(Clock::Date, _) | Type::Time(Clock::TimeOfDay, 1_000_000) => {
                "int"
            }
            Type::Long | Type::Time(..) => "long",
            Type::Float => "float",
            Type::Double => "double",
            Type::String | Type::UuidText => "string",
            Type::Binary(None, _) => "bytes",
            Type::Array(_) => "array",
            Type::Map(_) => "map",
            Type::Union(_) => "union",
            Type::Binary(Some(Fixed { name, .. }), _)
            | Type::Enum(Enum { name, .. })
            | Type::Record(Record { name, .. }) => name,
        }
    }
}
