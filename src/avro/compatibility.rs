//! Finds out whether one schema can read everything that another can write.

use super::resolve::{Resolution, source_field};
use super::schema::{Record, Schema, Type};
use super::type_pairs::{Place, TypePair, label, walk};

/// The reasons why `reader` could fail on a message of `writer`, if there are any.
pub(super) fn incompatibilities(writer: &Schema, reader: &Schema) -> Vec<String> {
    let mut reasons = Vec::new();
    walk(writer, reader, |pair| {
        check_pair(Resolution { writer, reader }, pair, &mut reasons)
    });
    reasons
}

/// Checks one place, and returns the places inside it.
fn check_pair(
    resolution: Resolution<'_>,
    pair: &TypePair,
    reasons: &mut Vec<String>,
) -> Vec<TypePair> {
    let Resolution { writer, reader } = resolution;
    let place = &pair.place;
    let mut inner_pairs = Vec::new();
    for written_type in writer.branches(pair.from) {
        let Some(branch) = resolution.reader_branch(written_type, pair.to) else {
            let written = label(writer, written_type);
            let read = label(reader, pair.to);
            reasons.push(format!("{place}: {written} cannot be read as {read}"));
            continue;
        };
        match (&writer[written_type], &reader[branch.ty]) {
            (&Type::Array(from), &Type::Array(to)) | (&Type::Map(from), &Type::Map(to)) => {
                inner_pairs.push(TypePair {
                    place: place.entries(),
                    from,
                    to,
                });
            }
            (Type::Enum(written), Type::Enum(read)) if read.default.is_none() => {
                for symbol in &written.symbols {
                    if read.index.exact(symbol).is_none() {
                        reasons.push(format!("{place}: the reader lacks the symbol {symbol}"));
                    }
                }
            }
            (Type::Record(written), Type::Record(read)) => {
                inner_pairs.extend(check_fields(written, read, place, reasons));
            }
            _ => {}
        }
    }
    inner_pairs
}

/// Checks that each of the reader's fields gets a value, and returns those that the writer writes.
fn check_fields(
    written: &Record,
    read: &Record,
    record_place: &Place,
    reasons: &mut Vec<String>,
) -> Vec<TypePair> {
    let mut pairs = Vec::new();
    for field in &read.fields {
        let place = record_place.field(&field.name);
        if let Some(source) = source_field(written, field) {
            pairs.push(TypePair {
                place,
                from: written.fields[source].ty,
                to: field.ty,
            });
        } else if field.default.is_none() {
            reasons.push(format!("{place}: it is not written, and has no default"));
        }
    }
    pairs
}
