//! What differs between two schemas, and whether each can read the other's messages.

use std::collections::HashSet;

use serde::Serialize;

use crate::avro::{Record, Resolution, Schema, Type, TypeId};

/// How a newer schema differs from an older one. Doc strings and layout do not count.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// What was compared.
    pub name: String,
    /// Fields and enum symbols that only the newer has.
    pub added: Vec<String>,
    /// Fields and enum symbols that only the older has.
    pub removed: Vec<String>,
    /// Types, defaults and the order of fields.
    pub changed: Vec<String>,
    /// Enum symbols whose index moved. Read with the wrong version, each silently becomes another.
    pub moved_symbols: Vec<String>,
    /// Why the newer cannot read all that the older wrote. Empty if it is backward compatible.
    pub breaks_backward: Vec<String>,
    /// Why the older cannot read all that the newer writes. Empty if it is forward compatible.
    pub breaks_forward: Vec<String>,
}

impl Difference {
    /// Whether the two are the same schema.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty()
            && self.removed.is_empty()
            && self.changed.is_empty()
            && self.moved_symbols.is_empty()
    }

    pub(crate) fn between(name: String, old: &Schema, new: &Schema) -> Difference {
        let (breaks_backward, breaks_forward) = (
            unreadable(Resolution {
                writer: old,
                reader: new,
            }),
            unreadable(Resolution {
                writer: new,
                reader: old,
            }),
        );
        let mut difference = Difference {
            name,
            breaks_backward,
            breaks_forward,
            ..Difference::default()
        };
        walk(old.root, new.root, |place, a, b, next| {
            difference.compare((old, a), (new, b), place, next)
        });
        difference
    }

    fn compare(
        &mut self,
        (old, a): (&Schema, TypeId),
        (new, b): (&Schema, TypeId),
        place: &str,
        next: &mut Next,
    ) {
        let (before, after) = (label(old, a), label(new, b));
        if before != after {
            self.changed
                .push(format!("{}: {before} to {after}", shown(place)));
        }
        let (olds, news) = (old.branches(a), new.branches(b));
        let pairs = olds
            .iter()
            .flat_map(|a| news.iter().map(move |b| (&old[*a], &new[*b])));
        for pair in
            pairs.filter(|(a, b)| a.name() == b.name() || (olds.len(), news.len()) == (1, 1))
        {
            match pair {
                (Type::Record(a), Type::Record(b)) => {
                    self.compare_fields((old, a), (new, b), place, next)
                }
                (Type::Array(a), Type::Array(b)) | (Type::Map(a), Type::Map(b)) => {
                    next.push((format!("{place}[]"), *a, *b))
                }
                (Type::Enum(a), Type::Enum(b)) => {
                    let symbol = |symbol: &String| format!("{}: the symbol {symbol}", shown(place));
                    self.added.extend(
                        b.symbols
                            .iter()
                            .filter(|name| a.index.exact(name).is_none())
                            .map(symbol),
                    );
                    for (from, name) in a.symbols.iter().enumerate() {
                        match b.index.exact(name) {
                            None => self.removed.push(symbol(name)),
                            Some(to) if to != from => self
                                .moved_symbols
                                .push(format!("{} moved from index {from} to {to}", symbol(name))),
                            Some(_) => {}
                        }
                    }
                    if a.default.map(|at| &a.symbols[at]) != b.default.map(|at| &b.symbols[at]) {
                        self.changed
                            .push(format!("{}: the enum's default", shown(place)));
                    }
                }
                _ => {}
            }
        }
    }

    fn compare_fields(
        &mut self,
        (old, a): (&Schema, &Record),
        (new, b): (&Schema, &Record),
        place: &str,
        next: &mut Next,
    ) {
        let mut positions = Vec::new();
        for field in &b.fields {
            let path = inside(place, &field.name);
            let Some(position) = a.index.exact(&field.name) else {
                self.added.push(format!(
                    "{path} ({}{})",
                    label(new, field.ty),
                    if field.default.is_some() {
                        ", with a default"
                    } else {
                        ""
                    }
                ));
                continue;
            };
            let former = &a.fields[position];
            match (&former.default, &field.default) {
                (None, Some(_)) => self.changed.push(format!("{path}: it now has a default")),
                (Some(_), None) => self
                    .changed
                    .push(format!("{path}: it no longer has a default")),
                (before, after) if before != after => {
                    self.changed.push(format!("{path}: its default"))
                }
                _ => {}
            }
            positions.push(position);
            next.push((path, former.ty, field.ty));
        }
        let gone = a
            .fields
            .iter()
            .filter(|field| b.index.exact(&field.name).is_none());
        self.removed.extend(
            gone.map(|field| format!("{} ({})", inside(place, &field.name), label(old, field.ty))),
        );
        if !positions.is_sorted() {
            self.changed
                .push(format!("{}: the order of its fields", shown(place)));
        }
    }
}

/// The pairs of types that are still to be visited, each with its place.
type Next = Vec<(String, TypeId, TypeId)>;

/// Visits each pair once, so a recursive type ends.
fn walk(a: TypeId, b: TypeId, mut visit: impl FnMut(&str, TypeId, TypeId, &mut Next)) {
    let (mut stack, mut seen) = (vec![(String::new(), a, b)], HashSet::new());
    while let Some((place, a, b)) = stack.pop() {
        let mut next = Vec::new();
        if seen.insert((a, b)) {
            visit(&place, a, b, &mut next);
        }
        stack.extend(next.into_iter().rev());
    }
}

/// Why the reader could fail on something that the writer may write.
fn unreadable(resolution: Resolution<'_>) -> Vec<String> {
    let (Resolution { writer, reader }, mut reasons) = (resolution, Vec::new());
    walk(writer.root, reader.root, |place, written, read, next| {
        for from in writer.branches(written) {
            match (
                &writer[from],
                resolution.branch(from, read).map(|(_, to)| &reader[to]),
            ) {
                (_, None) => reasons.push(format!(
                    "{}: {} cannot be read as {}",
                    shown(place),
                    label(writer, from),
                    label(reader, read)
                )),
                (Type::Array(a), Some(Type::Array(b))) | (Type::Map(a), Some(Type::Map(b))) => {
                    next.push((format!("{place}[]"), *a, *b))
                }
                (Type::Enum(a), Some(Type::Enum(b))) if b.default.is_none() => {
                    let unknown = a
                        .symbols
                        .iter()
                        .filter(|symbol| b.index.exact(symbol).is_none());
                    reasons.extend(unknown.map(|symbol| {
                        format!("{}: the reader lacks the symbol {symbol}", shown(place))
                    }));
                }
                (Type::Record(a), Some(Type::Record(b))) => {
                    for field in &b.fields {
                        match Resolution::source(a, field) {
                            Some(source) => next.push((
                                inside(place, &field.name),
                                a.fields[source].ty,
                                field.ty,
                            )),
                            None if field.default.is_none() => reasons.push(format!(
                                "{}: it is not written, and has no default",
                                inside(place, &field.name)
                            )),
                            None => {}
                        }
                    }
                }
                _ => {}
            }
        }
    });
    reasons
}

fn inside(place: &str, field: &str) -> String {
    if place.is_empty() {
        field.to_owned()
    } else {
        format!("{place}.{field}")
    }
}

fn shown(place: &str) -> &str {
    if place.is_empty() {
        "the schema"
    } else {
        place
    }
}

/// A type in a few words, which differ if it does, leaving aside what it holds.
fn label(schema: &Schema, id: TypeId) -> String {
    match &schema[id] {
        Type::Union(branches) => {
            format!(
                "[{}]",
                branches
                    .iter()
                    .map(|branch| label(schema, *branch))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        ty @ Type::Time(clock, unit) => {
            format!(
                "{} ({clock:?}, in units of {:?})",
                ty.name(),
                std::time::Duration::from_nanos(unit.unsigned_abs())
            )
        }
        ty @ Type::Binary(fixed, holds) => format!(
            "{} ({holds:?}{})",
            ty.name(),
            fixed
                .as_ref()
                .map(|fixed| format!(", size {}", fixed.size))
                .unwrap_or_default()
        ),
        Type::UuidText => "string (Uuid)".into(),
        ty => ty.name().to_owned(),
    }
}
