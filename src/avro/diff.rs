//! Lists what differs between two schemas.

use serde::Serialize;

use super::compatibility::incompatibilities;
use super::schema::{Enum, Record, Schema, Type, TypeId};
use super::type_pairs::{Place, TypePair, label, walk};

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
    /// Enum symbols whose index moved. A reader that uses the wrong version silently takes each of
    /// them for another symbol.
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
        let difference = Difference {
            name,
            breaks_backward: incompatibilities(old, new),
            breaks_forward: incompatibilities(new, old),
            ..Difference::default()
        };
        let mut comparison = Comparison {
            old,
            new,
            difference,
        };
        walk(old, new, |pair| comparison.types(pair));
        comparison.difference
    }
}

struct Comparison<'a> {
    old: &'a Schema,
    new: &'a Schema,
    difference: Difference,
}

impl Comparison<'_> {
    /// Compares the types at one place, and returns the places inside it.
    fn types(&mut self, pair: &TypePair) -> Vec<TypePair> {
        let before = label(self.old, pair.from);
        let after = label(self.new, pair.to);
        if before != after {
            self.note_change(&pair.place, &format!("{before} to {after}"));
        }

        // The branches of unions are paired by their names. Two single types are compared even if
        // one has been renamed.
        let old_branches = self.old.branches(pair.from);
        let new_branches = self.new.branches(pair.to);
        let are_single = old_branches.len() == 1 && new_branches.len() == 1;
        let mut inner_pairs = Vec::new();
        for &old in &old_branches {
            for &new in &new_branches {
                if are_single || self.old[old].name() == self.new[new].name() {
                    inner_pairs.extend(self.contents(&pair.place, old, new));
                }
            }
        }
        inner_pairs
    }

    /// Compares what two types hold, and returns the places inside them. Neither is a union.
    fn contents(&mut self, place: &Place, old: TypeId, new: TypeId) -> Vec<TypePair> {
        match (&self.old[old], &self.new[new]) {
            (Type::Record(old), Type::Record(new)) => self.fields(place, old, new),
            (&Type::Array(from), &Type::Array(to)) | (&Type::Map(from), &Type::Map(to)) => {
                vec![TypePair {
                    place: place.entries(),
                    from,
                    to,
                }]
            }
            (Type::Enum(old), Type::Enum(new)) => {
                self.symbols(place, old, new);
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn symbols(&mut self, place: &Place, old: &Enum, new: &Enum) {
        let difference = &mut self.difference;
        for symbol in &new.symbols {
            if old.index.exact(symbol).is_none() {
                difference
                    .added
                    .push(format!("{place}: the symbol {symbol}"));
            }
        }
        for (from, symbol) in old.symbols.iter().enumerate() {
            match new.index.exact(symbol) {
                None => difference
                    .removed
                    .push(format!("{place}: the symbol {symbol}")),
                Some(to) if to == from => {}
                Some(to) => difference.moved_symbols.push(format!(
                    "{place}: the symbol {symbol} moved from index {from} to {to}"
                )),
            }
        }
        let old_default = old.default.map(|position| &old.symbols[position]);
        let new_default = new.default.map(|position| &new.symbols[position]);
        if old_default != new_default {
            self.note_change(place, "the enum's default");
        }
    }

    /// Compares two records' fields, and returns those that both have.
    fn fields(&mut self, record_place: &Place, old: &Record, new: &Record) -> Vec<TypePair> {
        let mut shared = Vec::new();
        let mut old_positions = Vec::new();
        for field in &new.fields {
            let place = record_place.field(&field.name);
            let Some(old_position) = old.index.exact(&field.name) else {
                let ty = label(self.new, field.ty);
                self.difference.added.push(match field.default {
                    Some(_) => format!("{place} ({ty}, with a default)"),
                    None => format!("{place} ({ty})"),
                });
                continue;
            };
            let old_field = &old.fields[old_position];
            match (&old_field.default, &field.default) {
                (None, Some(_)) => self.note_change(&place, "it now has a default"),
                (Some(_), None) => self.note_change(&place, "it no longer has a default"),
                (before, after) if before != after => self.note_change(&place, "its default"),
                _ => {}
            }
            old_positions.push(old_position);
            shared.push(TypePair {
                place,
                from: old_field.ty,
                to: field.ty,
            });
        }
        for field in &old.fields {
            if new.index.exact(&field.name).is_none() {
                let place = record_place.field(&field.name);
                let ty = label(self.old, field.ty);
                self.difference.removed.push(format!("{place} ({ty})"));
            }
        }
        if !old_positions.is_sorted() {
            self.note_change(record_place, "the order of its fields");
        }
        shared
    }

    fn note_change(&mut self, place: &Place, change: &str) {
        self.difference.changed.push(format!("{place}: {change}"));
    }
}
