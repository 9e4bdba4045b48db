//! Rewrites the schemas that Java reads, and that registries serve, in the strict form that
//! apache-avro parses.
//!
//! apache-avro can be made lenient about names only for the whole process, which a library must not
//! do. So each name is resolved here by Java's rules and handed over in a spelling that passes.
//! Defaults and aliases, which apache-avro also checks more strictly than Java, stay behind in
//! [`Definition`].

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::json::Json;
use super::type_names::{ESCAPED, escape, full_name, type_name, without_namespace};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::names::{excerpt, suggestion};

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];
/// The precision that marks a decimal that is not validly declared. apache-avro would take such a
/// type for plain `bytes`, and keeps no other attribute that could carry the mark.
pub(super) const INVALID_PRECISION: usize = u32::MAX as usize;

/// A named type. In its `shape` every named type, also one defined there, is `{"ref": full name}`.
#[derive(PartialEq)]
pub(super) struct Definition {
    pub shape: Value,
    pub aliases: Vec<String>,
    /// A record's defaults, by the position of their field.
    pub defaults: Vec<Option<Json>>,
}

/// The named types of a schema and of those that it refers to.
#[derive(Default)]
pub(super) struct Dialect {
    pub definitions: HashMap<String, Definition>,
    /// The full names that have been met, those of records that are still being read included.
    declared: HashSet<String>,
    /// The outermost type of each text, in order.
    pub roots: Vec<Value>,
}

/// Which text is being read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Two references may bring different versions of one type. As in Confluent's registry, the
    /// first one is used.
    Reference,
    Schema,
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    role: Role,
    namespace: &'a str,
    /// Whether the field or the wrapper around this type has a decimal's attributes, which have no
    /// effect there.
    has_stray_decimal: bool,
}

impl Dialect {
    pub fn add(&mut self, text: &str, role: Role) -> Result<()> {
        let scope = Scope {
            role,
            namespace: "",
            has_stray_decimal: false,
        };
        let root = self.read(&Json::parse(text)?, scope)?;
        self.roots.push(root);
        Ok(())
    }

    /// One record with a field for each text, so that the texts see each other's names. The last
    /// field is the schema.
    pub fn strict(&self) -> Result<Value> {
        let mut written = HashSet::new();
        let mut fields = Vec::new();
        for (position, root) in self.roots.iter().enumerate() {
            let ty = self.inline(root, &mut written, 0)?;
            fields.push(json!({"name": format!("part{position}"), "type": ty}));
        }
        // No escaped name looks like this one, so it is never taken.
        Ok(json!({"type": "record", "name": format!("{ESCAPED}parts"), "fields": fields}))
    }

    /// Defines each named type where it is first used, because Java lets a name be used before its
    /// definition.
    fn inline<'a>(
        &'a self,
        shape: &'a Value,
        written: &mut HashSet<&'a str>,
        depth: usize,
    ) -> Result<Value> {
        if depth > limits::DEPTH {
            return Err(error!(
                Schema,
                "the schema's JSON has {} levels or more",
                limits::DEPTH
            ));
        }
        if let Some(name) = shape["ref"].as_str() {
            let definition = self
                .definitions
                .get(name)
                .ok_or_else(|| undefined(name, self.definitions.keys().map(String::as_str)))?;
            let is_first_use = written.insert(name);
            return if is_first_use {
                self.inline(&definition.shape, written, depth)
            } else {
                Ok(type_name(name))
            };
        }
        match shape {
            Value::Array(items) => items
                .iter()
                .map(|item| self.inline(item, written, depth + 1))
                .collect(),
            Value::Object(members) => {
                let mut inlined = serde_json::Map::new();
                for (key, value) in members {
                    inlined.insert(key.clone(), self.inline(value, written, depth + 1)?);
                }
                Ok(inlined.into())
            }
            scalar => Ok(scalar.clone()),
        }
    }

    fn read(&mut self, schema: &Json, scope: Scope<'_>) -> Result<Value> {
        let kind = match schema {
            Json::List(branches) => {
                return branches
                    .iter()
                    .map(|branch| self.read(branch, scope))
                    .collect();
            }
            Json::Text(name) => return Ok(self.read_name(name, schema, scope)),
            Json::Object(_) => required(schema, "type", "a type")?,
            other => return Err(invalid(format!("expected a type, got {other}"))),
        };
        match kind.as_text() {
            Some("record" | "error" | "enum" | "fixed") => self.define(schema, scope),
            Some(container @ ("array" | "map")) => {
                let key = if container == "array" {
                    "items"
                } else {
                    "values"
                };
                let inner = self.read(required(schema, key, container)?, scope)?;
                Ok(json!({"type": container, key: inner}))
            }
            Some(name) => Ok(self.read_name(name, schema, scope)),
            // Java refuses a type that is wrapped in another, but other implementations serve it.
            None => {
                let mut scope = scope;
                scope.has_stray_decimal |= means_decimal(schema);
                self.read(kind, scope)
            }
        }
    }

    /// Reads a primitive, or the use of a named type. A short name is in the enclosing namespace,
    /// or else in none.
    fn read_name(&self, name: &str, schema: &Json, scope: Scope<'_>) -> Value {
        if PRIMITIVES.contains(&name) {
            return with_logical_type(json!({"type": name}), schema, scope);
        }
        let enclosed = full_name(name, scope.namespace);
        let has_no_namespace = !self.declared.contains(&enclosed) && self.declared.contains(name);
        json!({"ref": if has_no_namespace { name } else { &enclosed }})
    }

    fn define(&mut self, schema: &Json, scope: Scope<'_>) -> Result<Value> {
        let own_name = schema
            .text_at("name")
            .ok_or_else(|| invalid("a record, enum or fixed needs a \"name\""))?;
        let name = full_name(
            own_name,
            schema.text_at("namespace").unwrap_or(scope.namespace),
        );
        if PRIMITIVES.contains(&name.as_str()) {
            return Err(invalid(format!("a type cannot be named {name:?}")));
        }
        self.declared.insert(name.clone());
        let place = excerpt(&name);
        let mut defaults = Vec::new();
        let mut shape = match schema.text_at("type") {
            Some("enum") => enum_shape(schema, &place)?,
            Some("fixed") => fixed_shape(schema, &place, scope)?,
            _ => {
                let (namespace, _) = name.rsplit_once('.').unwrap_or_default();
                let mut fields = Vec::new();
                for field in list(required(schema, "fields", &place)?, "fields", &place)? {
                    fields.push(self.read_field(field, &place, Scope { namespace, ..scope })?);
                    defaults.push(field.get("default").cloned());
                }
                json!({"type": "record", "fields": fields})
            }
        };
        shape["name"] = type_name(&name);
        let definition = Definition {
            shape,
            aliases: aliases(schema, &place)?,
            defaults,
        };
        match self.definitions.get(&name) {
            None => {
                self.definitions.insert(name.clone(), definition);
            }
            Some(first) if *first == definition || scope.role == Role::Reference => {}
            Some(_) => {
                return Err(invalid(format!(
                    "the type {place} is defined twice, in different ways"
                )));
            }
        }
        Ok(json!({"ref": name}))
    }

    fn read_field(&mut self, field: &Json, record: &str, scope: Scope<'_>) -> Result<Value> {
        let name = field
            .text_at("name")
            .ok_or_else(|| invalid(format!("a field of {record} needs a \"name\"")))?;
        let place = format!("the field {} of {record}", excerpt(name));
        let scope = Scope {
            has_stray_decimal: means_decimal(field),
            ..scope
        };
        let ty = self.read(required(field, "type", &place)?, scope)?;
        Ok(json!({"name": escape(name), "type": ty, "aliases": aliases(field, &place)?}))
    }
}

/// The error for a name that is none of the `known` ones. A misspelt primitive has been given the
/// enclosing namespace, so primitives are compared with the name alone.
pub(super) fn undefined<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let mut nearest = suggestion(without_namespace(name), PRIMITIVES);
    if nearest.is_empty() {
        nearest = suggestion(name, known);
    }
    invalid(format!(
        "the type {:?} is not defined{nearest}",
        excerpt(name)
    ))
}

fn enum_shape(schema: &Json, place: &str) -> Result<Value> {
    let symbols = texts(required(schema, "symbols", place)?, "symbols", place)?;
    let escaped: Vec<String> = symbols.iter().map(|symbol| escape(symbol)).collect();
    let mut shape = json!({"type": "enum", "symbols": escaped});
    if let Some(default) = schema.text_at("default") {
        if !symbols.iter().any(|symbol| symbol == default) {
            return Err(invalid(format!(
                "the default {:?} of {place} is not one of its symbols",
                excerpt(default)
            )));
        }
        shape["default"] = escape(default).into();
    }
    Ok(shape)
}

fn fixed_shape(schema: &Json, place: &str, scope: Scope<'_>) -> Result<Value> {
    let size = required(schema, "size", place)?;
    let size = size
        .as_count()
        .ok_or_else(|| invalid(format!("the size of {place} is {size}, not a whole number")))?;
    Ok(with_logical_type(
        json!({"type": "fixed", "size": size}),
        schema,
        scope,
    ))
}

/// Adds the logical type of `schema` to a primitive or a fixed. apache-avro decides whether it
/// applies.
fn with_logical_type(mut shape: Value, schema: &Json, scope: Scope<'_>) -> Value {
    let logical_type = schema.text_at("logicalType");
    let is_binary = shape["type"] == "bytes" || shape["type"] == "fixed";
    let has_other_meaning = matches!(logical_type, Some("big-decimal" | "uuid" | "duration"));
    if is_binary && !has_other_meaning && (scope.has_stray_decimal || means_decimal(schema)) {
        let Decimal { precision, scale } = valid_decimal(schema).unwrap_or(Decimal::INVALID);
        shape["logicalType"] = "decimal".into();
        shape["precision"] = precision.into();
        shape["scale"] = scale.into();
    } else if let Some(logical_type) = logical_type {
        shape["logicalType"] = logical_type.into();
    }
    shape
}

struct Decimal {
    precision: usize,
    scale: usize,
}

impl Decimal {
    const INVALID: Decimal = Decimal {
        precision: INVALID_PRECISION,
        scale: 0,
    };
}

/// It gives `None` unless Java would take the type for a decimal.
fn valid_decimal(schema: &Json) -> Option<Decimal> {
    if schema.text_at("logicalType") != Some("decimal") {
        return None;
    }
    let precision = schema.get("precision")?.as_count()? as usize;
    let scale = match schema.get("scale") {
        Some(scale) => scale.as_count()? as usize,
        None => 0,
    };
    if precision == 0 || scale > precision {
        return None;
    }
    Some(Decimal { precision, scale })
}

/// Whether a type or a field has any of a decimal's attributes, valid there or not.
fn means_decimal(schema: &Json) -> bool {
    let names_decimal = |key| {
        schema
            .text_at(key)
            .is_some_and(|name| name.to_ascii_lowercase().ends_with("decimal"))
    };
    let has_count = |key| schema.get(key).and_then(Json::as_count).is_some();
    names_decimal("logicalType")
        || names_decimal("connect.name")
        || has_count("precision")
        || has_count("scale")
}

fn aliases(schema: &Json, place: &str) -> Result<Vec<String>> {
    match schema.get("aliases") {
        None | Some(Json::Null) => Ok(Vec::new()),
        Some(aliases) => texts(aliases, "aliases", place),
    }
}

fn texts(value: &Json, key: &str, place: &str) -> Result<Vec<String>> {
    let text = |item: &Json| match item {
        Json::Text(text) => Ok(text.clone()),
        other => Err(invalid(format!(
            "the {key} of {place} must be text, and one is {other}"
        ))),
    };
    list(value, key, place)?.iter().map(text).collect()
}

fn list<'a>(value: &'a Json, key: &str, place: &str) -> Result<&'a [Json]> {
    match value {
        Json::List(items) => Ok(items),
        other => Err(invalid(format!(
            "the {key} of {place} must be a list, not {other}"
        ))),
    }
}

fn required<'a>(schema: &'a Json, key: &str, place: &str) -> Result<&'a Json> {
    schema
        .get(key)
        .ok_or_else(|| invalid(format!("{place} has no {key:?}")))
}

pub(super) fn invalid(why: impl std::fmt::Display) -> Error {
    error!(Schema, "the schema is not valid Avro: {why}")
}
