//! What kind of value a template gives, as far as that is known with no record.

use crate::avro::{BinaryKind, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Gives {
    Anything,
    OneOfArguments,
    Boolean,
    Number,
    /// A length.
    Count,
    Text,
    /// Text that is put together from that of its arguments.
    JoinedText,
    /// The text of its first argument, changed. A cell stays a cell, which may spell any kind.
    EditedText,
    /// A hash, in hex.
    Digest,
    Uuid,
    Time,
    List,
    /// Bytes, which are read as UTF-8 where only text can stand.
    Bytes,
}

impl Gives {
    /// Whether the result's characters are those of its arguments.
    pub fn reuses_text(self) -> bool {
        matches!(self, Gives::JoinedText | Gives::EditedText)
    }

    /// Whether some such value, other than null, could be written as the type.
    pub fn may_fit(self, ty: &Type) -> bool {
        let is_container = matches!(ty, Type::Array(_) | Type::Map(_) | Type::Record(_));
        match (self, ty) {
            (Gives::Anything | Gives::OneOfArguments | Gives::EditedText, _) => true,
            (Gives::List, _) => matches!(ty, Type::Array(_)),
            (Gives::Text | Gives::JoinedText, _) => !is_container && !matches!(ty, Type::Null),
            (_, Type::String) => true,
            (Gives::Boolean | Gives::Count, Type::Boolean) => true,
            (Gives::Number | Gives::Count, _) => ty.is_numeric() || matches!(ty, Type::Time(..)),
            (Gives::Uuid, Type::UuidText | Type::Binary(_, BinaryKind::Uuid)) => true,
            (Gives::Time, Type::Time(..) | Type::Binary(_, BinaryKind::Bytes)) => true,
            (Gives::Bytes, Type::Binary(_, kind)) => kind.takes_raw_bytes(),
            _ => false,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Gives::Anything | Gives::OneOfArguments => "any value",
            Gives::Boolean => "true or false",
            Gives::Number | Gives::Count => "a number",
            Gives::Text | Gives::JoinedText | Gives::EditedText => "text",
            Gives::Digest => "hex text",
            Gives::Uuid => "a UUID",
            Gives::Time => "a time",
            Gives::List => "a list",
            Gives::Bytes => "bytes",
        }
    }
}
