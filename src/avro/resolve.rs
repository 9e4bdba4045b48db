//! Avro's schema resolution, which rewrites a datum of one schema as a datum of another.
//!
//! Throughout, `from` is a type of the writer's schema and `to` is a type of the reader's.

use super::binary::{Cursor, write_bytes, write_long};
use super::schema::{BinaryKind, Enum, Field, Record, Schema, Type, TypeId};
use crate::limits;
use crate::value::{Checked, Problem};

#[derive(Clone, Copy)]
pub(crate) struct Resolution<'a> {
    pub writer: &'a Schema,
    pub reader: &'a Schema,
}

/// One branch of the reader's type. A type that is not a union is its own only branch.
pub(super) struct Branch {
    pub position: usize,
    pub ty: TypeId,
}

/// Whether the entries of a container have keys.
#[derive(Clone, Copy, PartialEq)]
enum Container {
    Array,
    Map,
}

impl Resolution<'_> {
    /// `datum` must have been decoded with the writer's schema, which bounds its depth and length.
    pub fn rewrite(self, datum: &[u8]) -> Checked<Vec<u8>> {
        let mut out = Vec::with_capacity(datum.len());
        let mut cursor = Cursor::new(datum);
        self.value(self.writer.root, self.reader.root, &mut cursor, &mut out)?;
        Ok(out)
    }

    /// The branch of `to` that reads `from`, which is not a union. A branch of the same type is
    /// preferred to one that needs a promotion.
    pub(super) fn reader_branch(self, from: TypeId, to: TypeId) -> Option<Branch> {
        let mut promoted = None;
        for (position, ty) in self.reader.branches(to).into_iter().enumerate() {
            if self.writer[from].name() == self.reader[ty].name() && self.can_read(from, ty) {
                return Some(Branch { position, ty });
            }
            if promoted.is_none() && self.can_read(from, ty) {
                promoted = Some(Branch { position, ty });
            }
        }
        promoted
    }

    /// Whether `to` can read `from`, leaving aside their fields and entries. Neither is a union.
    fn can_read(self, from: TypeId, to: TypeId) -> bool {
        let written = &self.writer[from];
        let read = &self.reader[to];
        if changes_meaning(written, read) {
            return false;
        }
        match (written, read) {
            (Type::Record(_), Type::Record(_)) | (Type::Enum(_), Type::Enum(_)) => {
                self.names_match(from, to)
            }
            (Type::Binary(Some(written), _), Type::Binary(Some(read), _)) => {
                written.size == read.size && self.names_match(from, to)
            }
            _ if written.is_named() || read.is_named() => false,
            _ => written.name() == read.name() || is_promotion(written.name(), read.name()),
        }
    }

    /// Whether the reader's type has the writer's name, or an alias for it, in any namespace.
    fn names_match(self, from: TypeId, to: TypeId) -> bool {
        let name = self.writer[from].short_name();
        if name == self.reader[to].short_name() {
            return true;
        }
        match self.reader.aliases.get(&to) {
            Some(aliases) => aliases.iter().any(|alias| alias == name),
            None => false,
        }
    }

    fn value(
        self,
        mut from: TypeId,
        to: TypeId,
        cursor: &mut Cursor<'_>,
        out: &mut Vec<u8>,
    ) -> Checked<()> {
        if let Type::Union(branches) = &self.writer[from] {
            from = branches[cursor.position(branches.len(), "union branch")?];
        }
        let Some(branch) = self.reader_branch(from, to) else {
            return Err(Problem::new(format!(
                "it was written as {}, and the reader expects {}",
                self.writer.describe(from),
                self.reader.describe(to)
            )));
        };
        if let Type::Union(_) = self.reader[to] {
            write_long(out, branch.position as i64);
        }
        match (&self.writer[from], &self.reader[branch.ty]) {
            (Type::Null, _) => {}
            (Type::Boolean, _) => out.extend(cursor.take(1)?),
            (Type::Float, Type::Double) => out.extend(f64::from(cursor.float()?).to_le_bytes()),
            (Type::Float, _) => out.extend(cursor.take(size_of::<f32>())?),
            (Type::Double, _) => out.extend(cursor.take(size_of::<f64>())?),
            (_, Type::Float) => out.extend((cursor.long()? as f32).to_le_bytes()),
            (_, Type::Double) => out.extend((cursor.long()? as f64).to_le_bytes()),
            (Type::Int | Type::Long | Type::Time(..), _) => write_long(out, cursor.long()?),
            (Type::Binary(Some(fixed), _), _) => out.extend(cursor.take(fixed.size)?),
            (Type::Enum(written), Type::Enum(read)) => symbol(written, read, cursor, out)?,
            (Type::Array(from), Type::Array(to)) => {
                self.entries(Container::Array, *from, *to, cursor, out)?;
            }
            (Type::Map(from), Type::Map(to)) => {
                self.entries(Container::Map, *from, *to, cursor, out)?;
            }
            (Type::Record(written), Type::Record(read)) => {
                self.record(written, read, cursor, out)?
            }
            // Only `string` and `bytes` are left, and they are stored alike.
            _ => write_bytes(out, cursor.bytes()?),
        }
        if out.len() > limits::MESSAGE_BYTES {
            return Err(Problem::new("with the reader's defaults it is too large"));
        }
        Ok(())
    }

    fn entries(
        self,
        container: Container,
        from: TypeId,
        to: TypeId,
        cursor: &mut Cursor<'_>,
        out: &mut Vec<u8>,
    ) -> Checked<()> {
        loop {
            let count = cursor.block_length()?;
            write_long(out, count as i64);
            if count == 0 {
                return Ok(());
            }
            for _ in 0..count {
                if container == Container::Map {
                    write_bytes(out, cursor.bytes()?);
                }
                self.value(from, to, cursor, out)?;
            }
        }
    }

    /// The fields arrive in the writer's order, and are kept until they can go out in the reader's.
    fn record(
        self,
        written: &Record,
        read: &Record,
        cursor: &mut Cursor<'_>,
        out: &mut Vec<u8>,
    ) -> Checked<()> {
        let mut values: Vec<Option<Vec<u8>>> = vec![None; read.fields.len()];
        for (field, target) in written.fields.iter().zip(target_fields(written, read)) {
            let result = match target {
                Some(position) => {
                    let value = values[position].insert(Vec::new());
                    self.value(field.ty, read.fields[position].ty, cursor, value)
                }
                None => self.skip(field.ty, cursor),
            };
            result.map_err(|problem| problem.in_field(&field.name))?;
        }
        for (field, value) in read.fields.iter().zip(&values) {
            let Some(bytes) = value.as_ref().or(field.default.as_ref()) else {
                let text = "it was not written, and the reader has no default for it";
                return Err(Problem::new(text).in_field(&field.name));
            };
            out.extend(bytes);
        }
        Ok(())
    }

    /// Reads past a value, by rewriting it for its own schema and dropping the result.
    fn skip(self, from: TypeId, cursor: &mut Cursor<'_>) -> Checked<()> {
        let unchanged = Resolution {
            writer: self.writer,
            reader: self.writer,
        };
        unchanged.value(from, from, cursor, &mut Vec::new())
    }
}

/// Whether the same stored count or bytes would be another value to the reader.
fn changes_meaning(written: &Type, read: &Type) -> bool {
    match (written, read) {
        (Type::Time(written_kind, written_unit), Type::Time(read_kind, read_unit)) => {
            written_kind != read_kind || written_unit != read_unit
        }
        (Type::Binary(_, BinaryKind::Bytes), Type::Binary(..))
        | (Type::Binary(..), Type::Binary(_, BinaryKind::Bytes)) => false,
        (Type::Binary(_, written_kind), Type::Binary(_, read_kind)) => written_kind != read_kind,
        // Text that is promoted to bytes is not the bytes of a decimal.
        (Type::String | Type::UuidText, Type::Binary(_, read_kind)) => read_kind.is_decimal(),
        _ => false,
    }
}

/// Whether the specification lets one primitive be read as another.
fn is_promotion(written: &str, read: &str) -> bool {
    match written {
        "int" => matches!(read, "long" | "float" | "double"),
        "long" => matches!(read, "float" | "double"),
        "float" => read == "double",
        "string" => read == "bytes",
        "bytes" => read == "string",
        _ => false,
    }
}

fn symbol(written: &Enum, read: &Enum, cursor: &mut Cursor<'_>, out: &mut Vec<u8>) -> Checked<()> {
    let symbol = &written.symbols[cursor.position(written.symbols.len(), "symbol")?];
    let Some(position) = read.index.exact(symbol).or(read.default) else {
        return Err(Problem::new(format!(
            "the reader has no symbol {symbol}, and no default"
        )));
    };
    write_long(out, position as i64);
    Ok(())
}

/// The position of the writer's field that gives a reader's field its value.
pub(super) fn source_field(written: &Record, field: &Field) -> Option<usize> {
    if let Some(position) = written.index.exact(&field.name) {
        return Some(position);
    }
    field
        .aliases
        .iter()
        .find_map(|alias| written.index.exact(alias))
}

/// For each of the writer's fields, the position of the reader's field that takes its value. If two
/// want the same value, the one with that name wins over one with an alias.
fn target_fields(written: &Record, read: &Record) -> Vec<Option<usize>> {
    let mut targets = vec![None; written.fields.len()];
    for (position, field) in read.fields.iter().enumerate() {
        let Some(source) = source_field(written, field) else {
            continue;
        };
        if targets[source].is_none() || written.fields[source].name == field.name {
            targets[source] = Some(position);
        }
    }
    targets
}
