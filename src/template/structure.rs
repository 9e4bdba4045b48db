//! Compiles the YAML of a template: nesting, and the maps whose keys start with `$`.

use super::node::{Each, Node, Rules, Selector};
use super::syntax;
use crate::config::{Section, Yaml};
use crate::error::Result;
use crate::value::Number;

const MATCH_KEYS: [&str; 3] = ["$match", "$cases", "$else"];
const EACH_KEYS: [&str; 5] = ["$each", "$where", "$item", "$unique", "$join"];
const RULE_KEYS: [&str; 3] = ["$min", "$max", "$max_length"];

/// The YAML as it stands, with nothing in it taken for a template.
pub(crate) fn literal(yaml: &Yaml) -> Node {
    match yaml {
        Yaml::Null => Node::Null,
        Yaml::Bool(value) => Node::Bool(*value),
        Yaml::Number(digits) => Node::Number(digits.clone()),
        Yaml::Text(text) => Node::Text(text.clone()),
        Yaml::List(items) => Node::List(items.iter().map(literal).collect()),
        Yaml::Map(_) => {
            let mut entries = Vec::new();
            for (key, value) in yaml.entries() {
                entries.push((key.to_owned(), literal(value)));
            }
            Node::Map(entries)
        }
    }
}

/// `depth` is the number of `$each`es around the section.
pub(super) fn compile(section: &Section<'_>, depth: usize) -> Result<Node> {
    match section.yaml {
        Yaml::Text(text) => compile_string(section, text, depth),
        Yaml::List(_) => {
            let mut items = Vec::new();
            for item in section.items() {
                items.push(compile(&item, depth)?);
            }
            Ok(Node::List(items))
        }
        Yaml::Map(_) if is_directive(section.yaml) => directive(section, depth),
        Yaml::Map(_) => {
            let mut entries = Vec::new();
            for (key, value) in section.entries()? {
                entries.push((key.to_owned(), compile(&value, depth)?));
            }
            Ok(Node::Map(entries))
        }
        scalar => Ok(literal(scalar)),
    }
}

fn compile_string(section: &Section<'_>, text: &str, depth: usize) -> Result<Node> {
    syntax::compile(text, depth).map_err(|cause| section.error(cause))
}

/// Whether a map has a `$` key. `$base64` does not count, as it is a way to write bytes.
fn is_directive(map: &Yaml) -> bool {
    map.entries()
        .any(|(key, _)| key.starts_with('$') && key != "$base64")
}

/// Text is refused, because it is true unless it is empty. A condition that had lost its braces
/// would always hold.
pub(super) fn condition(section: &Section<'_>, depth: usize) -> Result<Node> {
    let node = match section.yaml {
        Yaml::Text(text) => compile_string(section, text.trim(), depth)?,
        _ => compile(section, depth)?,
    };
    match node {
        Node::Null | Node::Text(_) | Node::Splice(_) => {
            Err(section.expected(r#"one expression, such as "{{gt volume 0}}""#))
        }
        node => Ok(node),
    }
}

/// Compiles a `$match`, a `$each` or a `$value`, with any rules beside it.
fn directive(section: &Section<'_>, depth: usize) -> Result<Node> {
    let allowing = |keys: &[&str]| section.clone().with_keys(&[keys, &RULE_KEYS].concat());
    let node = if has(section, "$match") {
        selection(&allowing(&MATCH_KEYS)?, depth)?
    } else if has(section, "$each") {
        each(&allowing(&EACH_KEYS)?, depth)?
    } else {
        // All three are allowed here, so that a typo for any of them gets a hint.
        let section = allowing(&["$value", "$match", "$each"])?;
        if !has(&section, "$value") {
            return Err(section.error("a rule needs $value, $match or $each beside it"));
        }
        compile(&section.at("$value"), depth)?
    };
    if !RULE_KEYS.iter().any(|key| has(section, key)) {
        return Ok(node);
    }
    let rules = Rules {
        min: bound(section.at("$min"))?,
        max: bound(section.at("$max"))?,
        max_length: section.at("$max_length").count(0..=u32::MAX.into())?,
        is_text: false,
    };
    Ok(Node::Ruled(Box::new(node), Box::new(rules)))
}

/// Whether the map has the key, even with null for its value.
fn has(section: &Section<'_>, key: &str) -> bool {
    section.yaml.get(key).is_some()
}

fn selection(section: &Section<'_>, depth: usize) -> Result<Node> {
    let table = section.at("$cases");
    let Yaml::Map(entries) = table.yaml else {
        return Err(table.expected("a map from each value to its result"));
    };
    let mut results = Vec::new();
    for (_, result) in table.entries()? {
        results.push(compile(&result, depth)?);
    }
    let has_else = has(section, "$else");
    if has_else {
        results.push(compile(&section.at("$else"), depth)?);
    }
    let selector = Selector {
        value: compile(&section.at("$match"), depth)?,
        cases: entries.iter().map(|(case, _)| literal(case)).collect(),
        has_else,
    };
    Ok(Node::Match(Box::new(selector), results))
}

fn each(section: &Section<'_>, depth: usize) -> Result<Node> {
    let list = compile(&section.at("$each"), depth)?;
    let mut filter = None;
    if has(section, "$where") {
        filter = Some(condition(&section.at("$where"), depth + 1)?);
    }
    let item = if has(section, "$item") {
        compile(&section.at("$item"), depth + 1)?
    } else {
        syntax::compile("{{this}}", depth + 1)?
    };
    let unique = section.at("$unique").flag()?.unwrap_or(false);
    let mut join = None;
    if has(section, "$join") {
        let separator = section.at("$join");
        let Some(text) = separator.yaml.text() else {
            return Err(separator.expected("text"));
        };
        join = Some(text.to_owned());
    }
    Ok(Node::Each(Box::new(Each {
        list,
        filter,
        item,
        unique,
        join,
    })))
}

/// A bound is a number, or a date or time that starts with its year.
fn bound(section: Section<'_>) -> Result<Option<Node>> {
    section.read("a number, or a date such as 2026-08-25", |text| {
        if let Ok(Some(_)) = Number::parse(text) {
            Some(Node::Number(text.to_owned()))
        } else if starts_with_date(text) {
            Some(Node::Text(text.to_owned()))
        } else {
            None
        }
    })
}

fn starts_with_date(text: &str) -> bool {
    let date = text.get(.."YYYY-MM-DD".len());
    date.is_some_and(|date| date.parse::<jiff::civil::Date>().is_ok())
}
