//! A schema as a table of types, in which a named or recursive type is just an index.

use std::sync::OnceLock;

use foldhash::HashMap;

use super::shortcuts::Shortcuts;
use super::type_names::without_namespace;
use crate::support::names::{self, Index, excerpt, suggestion};
use crate::value::Problem;

/// The position of a type in its schema's table.
pub(crate) type TypeId = usize;

// The units that a time type can count in, as numbers of nanoseconds.
pub(super) const NANOSECOND: i64 = 1;
pub(super) const MICROSECOND: i64 = 1000;
pub(super) const MILLISECOND: i64 = 1_000_000;

#[derive(Debug)]
pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    /// The other names of named types, without their namespaces.
    pub(super) aliases: HashMap<TypeId, Vec<String>>,
    /// Those of each type that is a union, once they have been needed.
    pub(super) shortcuts: Vec<OnceLock<Box<Shortcuts>>>,
    pub root: TypeId,
    /// The CRC-64-AVRO of the Parsing Canonical Form.
    pub fingerprint: u64,
}

/// It has a plain tag, which is quicker to match than one that is packed into its fields.
#[derive(Debug)]
#[repr(u8)]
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
    /// A date or a time, stored as a count of some unit. The number is that unit in nanoseconds.
    Time(TimeKind, i64),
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
    /// A type that is plainly meant as a decimal, but is not validly declared as one. Readers
    /// disagree on what its bytes mean.
    InvalidDecimal,
    Uuid,
    Duration,
}

impl BinaryKind {
    /// Almost any bytes would pass for a decimal or a duration, so those take none that are raw.
    pub fn takes_raw_bytes(self) -> bool {
        matches!(
            self,
            BinaryKind::Bytes | BinaryKind::InvalidDecimal | BinaryKind::Uuid
        )
    }

    pub fn is_decimal(self) -> bool {
        matches!(
            self,
            BinaryKind::Decimal { .. } | BinaryKind::BigDecimal | BinaryKind::InvalidDecimal
        )
    }
}

/// What a date or time type stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TimeKind {
    Date,
    TimeOfDay,
    Timestamp,
    LocalTimestamp,
}

#[derive(Debug)]
pub(crate) struct Enum {
    pub name: String,
    pub symbols: Vec<String>,
    /// The position of the symbol that a reader takes an unknown one for. Encoding never uses it.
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
    /// The problem of a key that names none of its fields. `hint` follows it, and may be empty.
    pub fn unknown_field(&self, key: &str, hint: &str) -> Problem {
        let name = &self.name;
        Problem::new(format!(
            "the schema's {name} has no field {:?}{hint}",
            excerpt(key)
        ))
    }

    /// A hint that names the field nearest to `key`, if one is near. It looks at every field.
    pub fn suggest_field(&self, key: &str) -> String {
        suggestion(key, self.fields.iter().map(|field| field.name.as_str()))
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

    /// The one type other than null that a value can have, if there is just one.
    pub fn only_branch(&self, id: TypeId) -> Option<TypeId> {
        let mut branches = self.branches(id);
        branches.retain(|branch| !matches!(self[*branch], Type::Null));
        match branches[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// The position of the branch that a tag names. The tag is the branch's full name, or its name
    /// without the namespace if no other branch has that.
    pub fn tagged(&self, branches: &[TypeId], tag: &str) -> Option<usize> {
        if let Some(position) = branches.iter().position(|id| self[*id].name() == tag) {
            return Some(position);
        }
        let mut found = None;
        for (position, branch) in branches.iter().enumerate() {
            if self[*branch].short_name() != tag {
                continue;
            }
            if found.is_some() {
                return None;
            }
            found = Some(position);
        }
        found
    }

    /// What a value of the type looks like, in words that follow "expected".
    pub fn describe(&self, id: TypeId) -> String {
        match &self[id] {
            Type::Null => "null".into(),
            Type::Boolean => "true or false".into(),
            Type::Int => format!("a whole number from {} to {} (int)", i32::MIN, i32::MAX),
            Type::Long => "a whole number of at most 64 bits (long)".into(),
            Type::Float => "a number within ±3.4e38 (float)".into(),
            Type::Double => "a number within ±1.7e308 (double)".into(),
            Type::String => "text (string)".into(),
            Type::UuidText => "a UUID".into(),
            Type::Binary(fixed, kind) => describe_binary(fixed.as_ref(), *kind),
            Type::Time(kind, _) => describe_time(*kind).into(),
            Type::Enum(enumeration) => format!("one of {}", names::list(&enumeration.symbols)),
            Type::Array(_) => "a list (array)".into(),
            Type::Map(_) => "an object (map)".into(),
            Type::Record(record) => format!("an object (record {})", record.name),
            Type::Union(branches) if branches.is_empty() => "nothing, as the union is empty".into(),
            Type::Union(branches) => {
                let each: Vec<String> = branches.iter().map(|id| self.describe(*id)).collect();
                each.join(" or ")
            }
        }
    }
}

fn describe_binary(fixed: Option<&Fixed>, kind: BinaryKind) -> String {
    match kind {
        BinaryKind::Bytes => match fixed {
            Some(fixed) => format!("exactly {} bytes (fixed)", fixed.size),
            None => r#"text or {"$base64": "..."} (bytes)"#.into(),
        },
        BinaryKind::Decimal { precision, scale } => {
            format!("a decimal of at most {precision} digits, {scale} of them after the point")
        }
        BinaryKind::BigDecimal => "a decimal".into(),
        BinaryKind::InvalidDecimal => concat!(
            r#"bytes as {"$base64": "..."} or as input.bytes says, "#,
            "since the schema's decimal is not valid (logicalType, precision and scale go inside ",
            "the type, with the scale at most the precision)"
        )
        .into(),
        BinaryKind::Uuid => "a UUID".into(),
        BinaryKind::Duration => r#"a duration: {"months": 0, "days": 0, "millis": 0}"#.into(),
    }
}

fn describe_time(kind: TimeKind) -> &'static str {
    match kind {
        TimeKind::Date => "a date such as 2026-08-25",
        TimeKind::TimeOfDay => "a time of day such as 12:29:30",
        TimeKind::Timestamp => "a timestamp such as 2026-08-25T12:29:30Z",
        TimeKind::LocalTimestamp => "a timestamp with no zone, such as 2026-08-25T12:29:30",
    }
}

impl Type {
    /// The full name of a named type, or else the name of the type that it is stored as. This is
    /// also the type's tag in a union.
    pub fn name(&self) -> &str {
        match self {
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Int => "int",
            Type::Time(..) if self.is_stored_as_int() => "int",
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

    /// Its [name](Type::name) without the namespace.
    pub(super) fn short_name(&self) -> &str {
        without_namespace(self.name())
    }

    /// Whether it is a record, an enum or a fixed.
    pub(super) fn is_named(&self) -> bool {
        matches!(
            self,
            Type::Record(_) | Type::Enum(_) | Type::Binary(Some(_), _)
        )
    }

    #[inline]
    pub(super) fn is_container(&self) -> bool {
        matches!(self, Type::Record(_) | Type::Array(_) | Type::Map(_))
    }

    /// Whether it is an integer, a float or a valid decimal.
    pub fn is_numeric(&self) -> bool {
        matches!(
            self,
            Type::Int
                | Type::Long
                | Type::Float
                | Type::Double
                | Type::Binary(_, BinaryKind::Decimal { .. } | BinaryKind::BigDecimal)
        )
    }

    pub fn is_record_or_map(&self) -> bool {
        matches!(self, Type::Record(_) | Type::Map(_))
    }

    #[inline]
    pub(super) fn is_stored_as_int(&self) -> bool {
        matches!(
            self,
            Type::Int
                | Type::Time(TimeKind::Date, _)
                | Type::Time(TimeKind::TimeOfDay, MILLISECOND)
        )
    }

    /// Whether a type that is stored as an `int` or a `long` has the bits for this integer.
    #[inline]
    pub(super) fn has_room_for(&self, integer: i64) -> bool {
        !self.is_stored_as_int() || i32::try_from(integer).is_ok()
    }
}
