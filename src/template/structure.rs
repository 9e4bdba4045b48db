//! Compiles the YAML of a template: nesting, and the maps whose keys start with `$`.

use super::node::{Each, Node, Rules, Selector};
use super::syntax;
use crate::config::{Section, Yaml};
use crate::error::Result;
use crate::value::Number;

const MATCH: [&str; 3] = ["$match", "$cases", "$else"];
const EACH: [&str; 5] = ["$each", "$where", "$item", "$unique", "$join"];
const RULES: [&str; 3] = ["$min", "$max", "$max_length"];

impl Node {
    pub fn compile(section: &Section<'_>) -> Result<Node> {
        compile(section, 0)
    }

    /// Compiles a template that is asked only whether it holds.
    pub fn condition(section: &Section<'_>) -> Result<Node> {
        condition(section, 0)
    }
}

/// The YAML as it stands, with nothing in it taken for a template.
pub(crate) fn literal(yaml: &Yaml) -> Node {
    match yaml {
        Yaml::Null => Node::Null,
        Yaml::Bool(value) => Node::Bool(*value),
        Yaml::Number(digits) => Node::Number(digits.clone()),
        Yaml::Text(text) => Node::Text(text.clone()),
        Yaml::List(items) => Node::List(items.iter().map(literal).collect()),
        Yaml::Map(_) => Node::Map(
            yaml.entries()
                .map(|(key, value)| (key.to_owned(), literal(value)))
                .collect(),
        ),
    }
}

fn compile(section: &Section<'_>, depth: usize) -> Result<Node> {
    match section.yaml {
        Yaml::Text(text) => syntax::compile(text, depth).map_err(|cause| section.error(cause)),
        Yaml::List(_) => section
            .items()
            .iter()
            .map(|item| compile(item, depth))
            .collect::<Result<_>>()
            .map(Node::List),
        Yaml::Map(_)
            if section
                .yaml
                .entries()
                .any(|(key, _)| key.starts_with('$') && key != "$base64") =>
        {
            directive(section, depth)
        }
        Yaml::Map(_) => {
            let entry =
                |(key, value): (&str, Section<'_>)| Ok((key.to_owned(), compile(&value, depth)?));
            section
                .entries()?
                .into_iter()
                .map(entry)
                .collect::<Result<_>>()
                .map(Node::Map)
        }
        scalar => Ok(literal(scalar)),
    }
}

/// Text is true unless it is empty, so a condition that forgot its braces would always hold.
fn condition(section: &Section<'_>, depth: usize) -> Result<Node> {
    let source = section.yaml.text().map(str::trim);
    let node = match (section.yaml, source) {
        (Yaml::Text(_), Some(text)) => {
            syntax::compile(text, depth).map_err(|cause| section.error(cause))?
        }
        _ => compile(section, depth)?,
    };
    match node {
        Node::Null | Node::Text(_) | Node::Splice(_) => {
            Err(section.expected(r#"one expression, such as "{{gt volume 0}}""#))
        }
        node => Ok(node),
    }
}

fn directive(section: &Section<'_>, depth: usize) -> Result<Node> {
    let has = |key| section.yaml.get(key).is_some();
    let own: &[&str] = if has("$match") {
        &MATCH
    } else if has("$each") {
        &EACH
    } else {
        &["$value", "$match", "$each"]
    };
    let section = section.clone().with_keys(&[own, &RULES].concat())?;
    let node = if has("$match") {
        selection(&section, depth)?
    } else if has("$each") {
        each(&section, depth)?
    } else if has("$value") {
        compile(&section.at("$value"), depth)?
    } else {
        return Err(section.error("a rule needs $value, $match or $each beside it"));
    };
    let rules = Rules {
        min: bound(section.at("$min"))?,
        max: bound(section.at("$max"))?,
        max_length: section.at("$max_length").count(0..=u32::MAX.into())?,
        is_text: false,
    };
    Ok(if RULES.into_iter().any(has) {
        Node::Ruled(Box::new(node), Box::new(rules))
    } else {
        node
    })
}

fn selection(section: &Section<'_>, depth: usize) -> Result<Node> {
    let table = section.at("$cases");
    let Yaml::Map(entries) = table.yaml else {
        return Err(table.expected("a map from each value to its result"));
    };
    let mut results: Vec<Node> = table
        .entries()?
        .iter()
        .map(|(_, result)| compile(result, depth))
        .collect::<Result<_>>()?;
    let has_else = section.yaml.get("$else").is_some();
    if has_else {
        results.push(compile(&section.at("$else"), depth)?);
    }
    let cases = entries.iter().map(|(case, _)| literal(case)).collect();
    Ok(Node::Match(
        Box::new(Selector {
            value: compile(&section.at("$match"), depth)?,
            cases,
            has_else,
        }),
        results,
    ))
}

fn each(section: &Section<'_>, depth: usize) -> Result<Node> {
    let given = |key| section.yaml.get(key).map(|_| section.at(key));
    Ok(Node::Each(Box::new(Each {
        list: compile(&section.at("$each"), depth)?,
        filter: given("$where")
            .map(|filter| condition(&filter, depth + 1))
            .transpose()?,
        item: given("$item").map_or_else(
            || syntax::compile("{{this}}", depth + 1),
            |item| compile(&item, depth + 1),
        )?,
        unique: section.at("$unique").flag()?.unwrap_or(false),
        join: given("$join")
            .map(|join| {
                join.yaml
                    .text()
                    .map(str::to_owned)
                    .ok_or_else(|| join.expected("text"))
            })
            .transpose()?,
    })))
}

/// A number, or a date or time that starts with its year.
fn bound(section: Section<'_>) -> Result<Option<Node>> {
    section.read(
        "a number, or a date such as 2026-08-25",
        |text| match Number::parse(text) {
            Ok(Some(_)) => Some(Node::Number(text.to_owned())),
            _ => text
                .get(..10)?
                .parse::<jiff::civil::Date>()
                .ok()
                .map(|_| Node::Text(text.to_owned())),
        },
    )
}
