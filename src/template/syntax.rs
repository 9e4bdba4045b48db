//! Compiles one template string from Handlebars' own syntax tree.

use std::collections::HashMap;

use handlebars::template::{HelperTemplate, Parameter, Template, TemplateElement};
use handlebars::{JsonValue, PathSeg};

use super::helpers::Helper;
use super::node::{Builtin, Node};
use super::numbers::{is_decimal, mark_amount};
use super::path::{Key, Path};
use super::time::TimeReading;
use crate::error::{Result, error};
use crate::limits;
use crate::support::names::{excerpt, suggestion};

/// `depth` is the number of `$each`es around the string.
pub(super) fn compile(text: &str, depth: usize) -> Result<Node> {
    if !text.contains("{{") {
        return Ok(Node::Text(text.to_owned()));
    }
    check_size(text)?;
    let template = Template::compile(text).map_err(|cause| {
        let keyword = if text.contains("else") {
            "; a key that starts with `else` is written {{[elsewhere]}}"
        } else {
            ""
        };
        let (reason, column) = (
            cause.reason().to_string(),
            cause.pos().map_or(1, |(_, column)| column),
        );
        error!(
            Config,
            "{:?} is not a template, at column {column}: {}{keyword}",
            excerpt(text),
            excerpt(&reason)
        )
    })?;
    let compiler = Compiler {
        spellings: &spellings(text),
        depth,
        optional: false,
    };
    match &template.elements[..] {
        [TemplateElement::Expression(only) | TemplateElement::HtmlExpression(only)] => {
            compiler.expression(only)
        }
        _ => compiler.text(Some(&template)),
    }
}

/// Handlebars parses by recursion, so nesting is refused before it sees the text. Brackets are
/// counted and not matched, since one that seems to close may stand in quotes.
fn check_size(text: &str) -> Result<()> {
    let braces = text.split(|c| c != '{').map(|run| {
        if run.len() == 1 {
            1
        } else {
            run.len().saturating_sub(3)
        }
    });
    let brackets = text.matches(['(', '[']).count() + braces.sum::<usize>();
    let opens_block = |tag: &&str| {
        let tag = tag.trim_start_matches(|c: char| c.is_whitespace() || c == '~');
        tag.starts_with(['#', '^']) || tag.starts_with("else")
    };
    if text.len() > limits::TEMPLATE_BYTES {
        Err(error!(
            Config,
            "a template may be at most {} KiB long",
            limits::TEMPLATE_BYTES / 1024
        ))
    } else if text.split("{{").filter(opens_block).count() > limits::CONFIG_DEPTH {
        Err(error!(
            Config,
            "a template may have at most {} blocks",
            limits::CONFIG_DEPTH
        ))
    } else if brackets > limits::TEMPLATE_BRACKETS {
        Err(error!(
            Config,
            "a template may have at most {} opening brackets",
            limits::TEMPLATE_BRACKETS
        ))
    } else if text.contains(&"\\".repeat(limits::TEMPLATE_BACKSLASHES + 1)) {
        Err(error!(
            Config,
            "a template may have at most {} backslashes in a row",
            limits::TEMPLATE_BACKSLASHES
        ))
    } else {
        Ok(())
    }
}

/// How a template writes each double, by its bits. `None` for one that it writes in two ways.
type Spellings<'a> = HashMap<u64, Option<&'a str>>;

fn spellings(text: &str) -> Spellings<'_> {
    let mut spellings = Spellings::new();
    for word in text
        .split(|c: char| !c.is_ascii_digit() && !matches!(c, '-' | '.' | 'E'))
        .filter(|word| !word.is_empty())
    {
        if let Some(double) = word
            .parse()
            .ok()
            .filter(serde_json::Number::is_f64)
            .and_then(|number| number.as_f64())
        {
            spellings
                .entry(double.to_bits())
                .or_insert(Some(word))
                .take_if(|known| *known != word);
        }
    }
    spellings
}

#[derive(Clone, Copy)]
struct Compiler<'a> {
    spellings: &'a Spellings<'a>,
    depth: usize,
    optional: bool,
}

impl Compiler<'_> {
    fn text(self, template: Option<&Template>) -> Result<Node> {
        let mut parts = Vec::new();
        for element in template.iter().flat_map(|template| &template.elements) {
            parts.push(match element {
                TemplateElement::RawString(text) => Node::Text(text.clone()),
                TemplateElement::Expression(tag) | TemplateElement::HtmlExpression(tag) => {
                    self.expression(tag)?
                }
                TemplateElement::HelperBlock(block) => self.block(block)?,
                TemplateElement::Comment(_) => continue,
                _ => {
                    return Err(error!(
                        Config,
                        "partials and decorators are not part of these templates"
                    ));
                }
            });
        }
        Ok(Node::Splice(parts))
    }

    fn block(self, block: &HelperTemplate) -> Result<Node> {
        let name = block.name.as_name().unwrap_or_default();
        let (body, otherwise) = match name {
            "if" => (&block.template, &block.inverse),
            "unless" => (&block.inverse, &block.template),
            _ => {
                return Err(error!(
                    Config,
                    "the only blocks are #if and #unless, not #{}; a list is read with $each",
                    excerpt(name)
                ));
            }
        };
        let ([condition], true, None) =
            (&block.params[..], block.hash.is_empty(), &block.block_param)
        else {
            return Err(error!(
                Config,
                "#{name} takes one condition; put a helper in brackets, as in #{name} (eq a b)"
            ));
        };
        Ok(Node::If(Box::new([
            self.parameter(condition)?,
            self.text(body.as_ref())?,
            self.text(otherwise.as_ref())?,
        ])))
    }

    fn expression(self, tag: &HelperTemplate) -> Result<Node> {
        if tag.params.is_empty() && tag.hash.is_empty() {
            return self.parameter(&tag.name);
        }
        let name = tag.name.as_name().unwrap_or_default();
        if name == "time" {
            return self.time(tag);
        }
        let Some(&(_, helper, least, most)) = Helper::ALL.iter().find(|(known, ..)| *known == name)
        else {
            let nearest = suggestion(
                name,
                Helper::ALL.iter().map(|(name, ..)| *name).chain(["time"]),
            );
            return Err(error!(
                Config,
                "there is no helper {:?}{nearest}; a key with spaces is written {{{{[a b]}}}}",
                excerpt(name)
            ));
        };
        if !(least..=most).contains(&tag.params.len()) || !tag.hash.is_empty() {
            let more = if most > least { " or more" } else { "" };
            return Err(error!(
                Config,
                "{name} takes {least}{more} argument(s) and no options"
            ));
        }
        let compares_numbers = match helper {
            Helper::Eq | Helper::Ne => tag
                .params
                .iter()
                .any(|given| matches!(given, Parameter::Literal(JsonValue::Number(_)))),
            _ => helper.takes_numbers() && helper != Helper::Default,
        };
        let argument = |(index, parameter)| {
            let optional =
                self.optional || (helper == Helper::Default && index + 1 < tag.params.len());
            Ok(
                match (Compiler { optional, ..self }).parameter(parameter)? {
                    // A quoted decimal is the template's own, and does not follow the input's decimal mark.
                    Node::Text(text) if helper.takes_numbers() && is_decimal(&text) => {
                        Node::Number(text)
                    }
                    mut node if compares_numbers => {
                        mark_amount(&mut node);
                        node
                    }
                    node => node,
                },
            )
        };
        Ok(Node::Call(
            helper,
            tag.params
                .iter()
                .enumerate()
                .map(argument)
                .collect::<Result<_>>()?,
        ))
    }

    fn time(self, tag: &HelperTemplate) -> Result<Node> {
        let [value] = &tag.params[..] else {
            return Err(error!(
                Config,
                "time takes one value, then format=, zone= or unit="
            ));
        };
        let mut reading = TimeReading::default();
        for (option, given) in &tag.hash {
            let Parameter::Literal(JsonValue::String(text)) = given else {
                return Err(error!(
                    Config,
                    "time's option {} must be text in quotes",
                    excerpt(option)
                ));
            };
            reading.set(option, text)?;
        }
        let mut value = self.parameter(value)?;
        if tag.hash.contains_key("unit") {
            mark_amount(&mut value);
        }
        Ok(Node::Time(Box::new(value), Box::new(reading)))
    }

    fn parameter(self, parameter: &Parameter) -> Result<Node> {
        match parameter {
            Parameter::Literal(json) => self.literal(json),
            Parameter::Path(handlebars::Path::Relative((segments, raw))) => {
                self.path(segments, raw)
            }
            Parameter::Path(handlebars::Path::Local((_, _, raw))) => self.builtin(raw),
            Parameter::Subexpression(inner) => match inner.as_element() {
                TemplateElement::Expression(tag) => self.expression(tag),
                _ => Err(error!(Config, "expected an expression in the brackets")),
            },
            other => self.path(
                &[PathSeg::Named(
                    other.as_name().unwrap_or_default().to_owned(),
                )],
                "",
            ),
        }
    }

    fn builtin(self, raw: &str) -> Result<Node> {
        Ok(Node::Builtin(match raw {
            "@now" => Builtin::Now,
            "@message_id" => Builtin::MessageId,
            "@uuid" => Builtin::Uuid,
            "@index" if self.depth > 0 => Builtin::Index,
            "@root" => return self.path(&[], raw),
            _ => {
                let known = "@now, @message_id, @uuid, @root and, inside $each, @index";
                return Err(error!(
                    Config,
                    "there is no built-in {}; there are {known}",
                    excerpt(raw)
                ));
            }
        }))
    }

    fn path(self, segments: &[PathSeg], raw: &str) -> Result<Node> {
        let keys: Vec<Key> = (segments.iter())
            .filter_map(|segment| {
                if let PathSeg::Named(name) = segment {
                    Some(Key::new(name))
                } else {
                    None
                }
            })
            .collect();
        // The segments that are not names are `..` and `@root`.
        let from_root = raw
            .trim_start_matches("this")
            .trim_start_matches(['.', '/'])
            .starts_with("@root");
        let up = if from_root {
            self.depth
        } else {
            segments.len() - keys.len()
        };
        if up > self.depth {
            return Err(error!(
                Config,
                "{} reads a parent, and there are too few $each around it",
                excerpt(raw)
            ));
        }
        let text = keys
            .iter()
            .map(|key| key.name.as_str())
            .collect::<Vec<_>>()
            .join(".");
        Ok(Node::Path(Path {
            up,
            keys,
            text,
            optional: self.optional,
        }))
    }

    fn literal(self, json: &JsonValue) -> Result<Node> {
        Ok(match json {
            JsonValue::Null => Node::Null,
            JsonValue::Bool(value) => Node::Bool(*value),
            JsonValue::Number(number) => Node::Number(self.spelling(number)?),
            JsonValue::String(text) => Node::Text(text.clone()),
            JsonValue::Array(items) => Node::List(
                items
                    .iter()
                    .map(|item| self.literal(item))
                    .collect::<Result<_>>()?,
            ),
            JsonValue::Object(members) => Node::Map(
                members
                    .iter()
                    .map(|(key, value)| Ok((key.clone(), self.literal(value)?)))
                    .collect::<Result<_>>()?,
            ),
        })
    }

    /// Handlebars reads a number as a double, so its digits are looked up in the source.
    fn spelling(self, number: &serde_json::Number) -> Result<String> {
        if !number.is_f64() {
            return Ok(number.to_string());
        }
        match number
            .as_f64()
            .and_then(|double| *self.spellings.get(&double.to_bits())?)
        {
            Some(spelling) => Ok(spelling.to_owned()),
            _ => Err(error!(
                Config,
                "put the number {number} in quotes, so that it keeps its digits"
            )),
        }
    }
}
