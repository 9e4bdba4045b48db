//! Avro's schema resolution: rewrites a datum of one schema as a datum of another.

use super::binary::{Bytes, write_bytes, write_long};
use super::schema::{BinaryKind, Field, Record, Schema, Type, TypeId};
use crate::limits;
use crate::value::{Checked, Problem};

#[derive(Clone, Copy)]
pub(crate) struct Resolution<'a> {
    pub writer: &'a Schema,
    pub reader: &'a Schema,
}

impl Resolution<'_> {
    /// `datum` must have been decoded with the writer's schema, which bounds its depth and length.
    pub fn rewrite(self, datum: &[u8]) -> Checked<Vec<u8>> {
        let mut out = Vec::with_capacity(datum.len());
        self.value(
            self.writer.root,
            self.reader.root,
            &mut Bytes(datum),
            &mut out,
        )
        .map(|()| out)
    }

    /// The reader's branch for a writer's type that is not a union: the same type, else one it is promoted to.
    pub fn branch(self, from: TypeId, to: TypeId) -> Option<(usize, TypeId)> {
        let branches = self.reader.branches(to);
        let find = |fits: &dyn Fn(TypeId) -> bool| {
            branches
                .iter()
                .copied()
                .enumerate()
                .find(|(_, branch)| fits(*branch))
        };
        find(&|to| self.writer[from].name() == self.reader[to].name() && self.matches(from, to))
            .or_else(|| find(&|to| self.matches(from, to)))
    }

    /// Whether two types that are not unions match, leaving aside what they hold.
    fn matches(self, from: TypeId, to: TypeId) -> bool {
        let short = |ty: &'_ Type| ty.name().rsplit('.').next().unwrap_or_default().to_owned();
        let (written, read) = (&self.writer[from], &self.reader[to]);
        let is_named_alike = || {
            short(written) == short(read)
                || self
                    .reader
                    .aliases
                    .get(&to)
                    .is_some_and(|aliases| aliases.contains(&short(written)))
        };
        match (written, read) {
            (Type::Record(_), Type::Record(_)) | (Type::Enum(_), Type::Enum(_)) => is_named_alike(),
            // The same count or digits in another unit or scale would be another value.
            (Type::Time(a, x), Type::Time(b, y)) => (a, x) == (b, y),
            (Type::Binary(_, a), Type::Binary(_, b))
                if a != b && *a != BinaryKind::Bytes && *b != BinaryKind::Bytes =>
            {
                false
            }
            // Text that is promoted to bytes is not the bytes of a decimal.
            (Type::String | Type::UuidText, Type::Binary(_, holds)) if holds.is_decimal() => false,
            (Type::Binary(Some(a), _), Type::Binary(Some(b), _)) => {
                a.size == b.size && is_named_alike()
            }
            (Type::Record(_) | Type::Enum(_) | Type::Binary(Some(_), _), _)
            | (_, Type::Record(_) | Type::Enum(_) | Type::Binary(Some(_), _)) => false,
            _ => {
                let names = (written.name(), read.name());
                names.0 == names.1
                    || matches!(
                        names,
                        ("int", "long")
                            | ("int" | "long", "float")
                            | ("int" | "long" | "float", "double")
                            | ("string", "bytes")
                            | ("bytes", "string")
                    )
            }
        }
    }

    /// The writer's field that a reader's field takes its value from.
    pub fn source(written: &Record, field: &Field) -> Option<usize> {
        [&field.name]
            .into_iter()
            .chain(&field.aliases)
            .find_map(|name| written.index.exact(name))
    }

    fn value(
        self,
        from: TypeId,
        to: TypeId,
        bytes: &mut Bytes<'_>,
        out: &mut Vec<u8>,
    ) -> Checked<()> {
        let broken = || Problem::new("the datum does not fit its schema");
        let from = match &self.writer[from] {
            Type::Union(branches) => *branches.get(bytes.long()? as usize).ok_or_else(broken)?,
            _ => from,
        };
        let Some((position, branch)) = self.branch(from, to) else {
            return Err(Problem::new(format!(
                "it was written as {}, and the reader expects {}",
                self.writer.describe(from),
                self.reader.describe(to)
            )));
        };
        if branch != to {
            write_long(out, position as i64);
        }
        match (&self.writer[from], &self.reader[branch]) {
            (Type::Null, _) => {}
            (Type::Boolean, _) => out.extend(bytes.take(1)?),
            (Type::Float, Type::Double) => {
                out.extend(f64::from(f32::from_le_bytes(bytes.array()?)).to_le_bytes())
            }
            (Type::Float, _) => out.extend(bytes.take(4)?),
            (Type::Double, _) => out.extend(bytes.take(8)?),
            (_, Type::Float) => out.extend((bytes.long()? as f32).to_le_bytes()),
            (_, Type::Double) => out.extend((bytes.long()? as f64).to_le_bytes()),
            (Type::Int | Type::Long | Type::Time(..), _) => write_long(out, bytes.long()?),
            (Type::Binary(Some(fixed), _), _) => out.extend(bytes.take(fixed.size)?),
            (Type::Enum(written), Type::Enum(read)) => {
                let symbol = written
                    .symbols
                    .get(bytes.long()? as usize)
                    .ok_or_else(broken)?;
                let position = read.index.exact(symbol).or(read.default);
                write_long(
                    out,
                    position.ok_or_else(|| {
                        Problem::new(format!("the reader has no symbol {symbol}, and no default"))
                    })? as i64,
                );
            }
            (Type::Array(from), Type::Array(to)) => self.blocks(*from, *to, false, bytes, out)?,
            (Type::Map(from), Type::Map(to)) => self.blocks(*from, *to, true, bytes, out)?,
            (Type::Record(written), Type::Record(read)) => {
                self.record(written, read, bytes, out)?
            }
            _ => write_bytes(out, bytes.sized()?),
        }
        if out.len() > limits::MESSAGE_BYTES {
            return Err(Problem::new("with the reader's defaults it is too large"));
        }
        Ok(())
    }

    fn blocks(
        self,
        from: TypeId,
        to: TypeId,
        has_keys: bool,
        bytes: &mut Bytes<'_>,
        out: &mut Vec<u8>,
    ) -> Checked<()> {
        loop {
            let count = bytes.long()?;
            write_long(out, count.saturating_abs());
            match count {
                0 => return Ok(()),
                ..0 => drop(bytes.long()?),
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                if has_keys {
                    write_bytes(out, bytes.sized()?);
                }
                self.value(from, to, bytes, out)?;
            }
        }
    }

    fn record(
        self,
        written: &Record,
        read: &Record,
        bytes: &mut Bytes<'_>,
        out: &mut Vec<u8>,
    ) -> Checked<()> {
        let mut targets = vec![None; written.fields.len()];
        for (position, field) in read.fields.iter().enumerate() {
            if let Some(source) = Resolution::source(written, field).filter(|source| {
                targets[*source].is_none() || written.fields[*source].name == field.name
            }) {
                targets[source] = Some(position);
            }
        }
        let mut values: Vec<Option<Vec<u8>>> = vec![None; read.fields.len()];
        for (field, target) in written.fields.iter().zip(targets) {
            let rewritten = match target {
                Some(position) => self.value(
                    field.ty,
                    read.fields[position].ty,
                    bytes,
                    values[position].insert(Vec::new()),
                ),
                None => Resolution {
                    reader: self.writer,
                    ..self
                }
                .value(field.ty, field.ty, bytes, &mut Vec::new()),
            };
            rewritten.map_err(|problem| problem.in_field(&field.name))?;
        }
        for (field, value) in read.fields.iter().zip(&values) {
            let missing = || {
                Problem::new("it was not written, and the reader has no default for it")
                    .in_field(&field.name)
            };
            out.extend(
                value
                    .as_ref()
                    .or(field.default.as_ref())
                    .ok_or_else(missing)?,
            );
        }
        Ok(())
    }
}
