//! Compiles the YAML of a template: nesting, and the maps whose keys start with `$`.

use super::helpers::Kind;
use super::node::{Each, Entry, Node, Rules, Selector, Total, WholePattern};
use super::numbers::{mark_amount, read_as_text};
use super::pattern::Pattern;
use super::syntax;
use crate::config::{Helpers, Section, Yaml, looks_like_template};
use crate::error::Result;
use crate::value::Number;

const MATCH_KEYS: [&str; 3] = ["$match", "$cases", "$else"];
const EACH_KEYS: [&str; 6] = ["$each", "$where", "$item", "$unique", "$join", "$sum"];
const RULE_KEYS: [&str; 5] = ["$min", "$max", "$min_length", "$max_length", "$pattern"];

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

#[derive(Clone, Copy)]
pub(super) struct Compiler<'a> {
    /// The number of `$each`es around the section.
    pub depth: usize,
    pub helpers: &'a Helpers,
}

impl Compiler<'_> {
    pub fn compile(self, section: &Section<'_>) -> Result<Node> {
        match section.yaml {
            Yaml::Text(text) => self.string(section, text),
            Yaml::List(_) => {
                let mut items = Vec::new();
                for item in section.items() {
                    items.push(self.compile(&item)?);
                }
                Ok(Node::List(items))
            }
            Yaml::Map(_) if is_directive(section.yaml) => self.directive(section),
            Yaml::Map(_) if has_templated_key(section.yaml) => self.keyed_map(section),
            Yaml::Map(_) => {
                let mut entries = Vec::new();
                for (key, value) in section.entries()? {
                    entries.push((key.to_owned(), self.compile(&value)?));
                }
                Ok(Node::Map(entries))
            }
            scalar => Ok(literal(scalar)),
        }
    }

    fn string(self, section: &Section<'_>, text: &str) -> Result<Node> {
        syntax::compile(text, self.depth, self.helpers).map_err(|cause| section.error(cause))
    }

    /// Text is refused, because it is true unless it is empty. A condition that had lost its braces
    /// would always hold.
    pub fn condition(self, section: &Section<'_>) -> Result<Node> {
        let node = match section.yaml {
            Yaml::Text(text) => self.string(section, text.trim())?,
            _ => self.compile(section)?,
        };
        match node {
            Node::Null | Node::Text(_) | Node::Splice(_) => {
                Err(section.expected(r#"one expression, such as "{{gt volume 0}}""#))
            }
            node => Ok(node),
        }
    }

    fn keyed_map(self, section: &Section<'_>) -> Result<Node> {
        let mut entries = Vec::new();
        for (text, value) in section.entries()? {
            let mut key = Node::Text(text.to_owned());
            if looks_like_template(text) {
                key = self.string(&value, text)?;
                read_as_text(&mut key);
            }
            check_kind(&value, &key, Kind::Text)?;
            let value = self.compile(&value)?;
            entries.push(Entry { key, value });
        }
        Ok(Node::KeyedMap(entries))
    }

    /// Compiles a `$match`, a `$each` or a `$value`, with any rules beside it.
    fn directive(self, section: &Section<'_>) -> Result<Node> {
        let allowing = |keys: &[&str]| section.clone().with_keys(&[keys, &RULE_KEYS].concat());
        let node = if has(section, "$match") {
            self.selection(&allowing(&MATCH_KEYS)?)?
        } else if has(section, "$each") {
            self.each(&allowing(&EACH_KEYS)?)?
        } else {
            // All three are allowed here, so that a typo for any of them gets a hint.
            let section = allowing(&["$value", "$match", "$each"])?;
            if !has(&section, "$value") {
                return Err(section.error("a rule needs $value, $match or $each beside it"));
            }
            self.compile(&section.at("$value"))?
        };
        if !RULE_KEYS.iter().any(|key| has(section, key)) {
            return Ok(node);
        }
        let rules = rules(section)?;
        if rules.pattern.is_some() {
            check_kind(&section.at("$pattern"), &node, Kind::Text)?;
        }
        Ok(Node::Ruled(Box::new(node), Box::new(rules)))
    }

    fn selection(self, section: &Section<'_>) -> Result<Node> {
        let table = section.at("$cases");
        let Yaml::Map(entries) = table.yaml else {
            return Err(table.expected("a map from each value to its result"));
        };
        let mut results = Vec::new();
        for (case, result) in table.entries()? {
            if looks_like_template(case) {
                return Err(result.error("a key cannot be a template in $cases"));
            }
            results.push(self.compile(&result)?);
        }
        let has_else = has(section, "$else");
        if has_else {
            results.push(self.compile(&section.at("$else"))?);
        }
        let mut value = self.compile(&section.at("$match"))?;
        read_as_text(&mut value);
        let selector = Selector {
            value,
            cases: entries.iter().map(|(case, _)| literal(case)).collect(),
            has_else,
        };
        Ok(Node::Match(Box::new(selector), results))
    }

    fn each(self, section: &Section<'_>) -> Result<Node> {
        let mut list = self.compile(&section.at("$each"))?;
        check_kind(&section.at("$each"), &list, Kind::List)?;
        let inside = Compiler {
            depth: self.depth + 1,
            ..self
        };
        let mut filter = None;
        if has(section, "$where") {
            filter = Some(inside.condition(&section.at("$where"))?);
        }
        let mut item = if has(section, "$item") {
            inside.compile(&section.at("$item"))?
        } else {
            inside.string(section, "{{this}}")?
        };
        let total = total(section)?;
        match total {
            None => {}
            Some(Total::Join(_)) => read_as_text(&mut item),
            Some(Total::Sum) => {
                check_kind(&section.at("$item"), &item, Kind::Number)?;
                mark_amount(&mut item);
                if let Node::List(terms) = &mut list
                    && !has(section, "$item")
                {
                    terms.iter_mut().for_each(mark_amount);
                }
            }
        }
        Ok(Node::Each(Box::new(Each {
            list,
            filter,
            item,
            unique: section.at("$unique").flag()?.unwrap_or(false),
            total,
        })))
    }
}

/// Whether a map has a `$` key. `$base64` does not count, as it is a way to write bytes.
fn is_directive(map: &Yaml) -> bool {
    map.entries()
        .any(|(key, _)| key.starts_with('$') && key != "$base64")
}

fn has_templated_key(map: &Yaml) -> bool {
    map.entries().any(|(key, _)| looks_like_template(key))
}

/// Whether the map has the key, even with null for its value.
fn has(section: &Section<'_>, key: &str) -> bool {
    section.yaml.get(key).is_some()
}

fn check_kind(section: &Section<'_>, node: &Node, kind: Kind) -> Result<()> {
    kind.check_template(node)
        .map_err(|problem| section.error(problem))
}

fn total(each: &Section<'_>) -> Result<Option<Total>> {
    let is_sum = each.at("$sum").flag()?.unwrap_or(false);
    if !has(each, "$join") {
        return Ok(is_sum.then_some(Total::Sum));
    }
    if is_sum {
        return Err(each.error("a $each takes $join or $sum, not both"));
    }
    let separator = text_of(&each.at("$join"))?;
    Ok(Some(Total::Join(separator)))
}

/// Unlike a setting's text, it may be empty.
fn text_of(section: &Section<'_>) -> Result<String> {
    match section.yaml.text() {
        Some(text) => Ok(text.to_owned()),
        None => Err(section.expected("text")),
    }
}

fn rules(section: &Section<'_>) -> Result<Rules> {
    let length = |key| section.at(key).count::<usize>(0..=u32::MAX.into());
    let min_length = length("$min_length")?;
    let max_length = length("$max_length")?;
    if max_length.is_some() && min_length > max_length {
        return Err(section.error("$min_length is more than $max_length"));
    }
    let mut pattern = None;
    if has(section, "$pattern") {
        let section = section.at("$pattern");
        let written = text_of(&section)?;
        let compiled = Pattern::whole(&written).map_err(|cause| section.error(cause))?;
        pattern = Some(WholePattern { written, compiled });
    }
    Ok(Rules {
        min: bound(section.at("$min"))?,
        max: bound(section.at("$max"))?,
        min_length,
        max_length,
        pattern,
        is_text: false,
        empty_cell_is_missing: false,
    })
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
