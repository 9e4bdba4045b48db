//! Compiles one template string from Handlebars' own syntax tree.

use std::collections::BTreeMap;

use handlebars::template::{HelperTemplate, Parameter, Template, TemplateElement};
use handlebars::{PathSeg, TemplateError};

use super::helpers::{self, Call, Kind};
use super::literals::{Literals, keep_backslashes};
use super::node::{Builtin, If, Node};
use super::numbers::read_as_text;
use super::path::{Key, Path};
use super::size;
use crate::config::{Helpers, KEYED_HELPER};
use crate::error::{Error, Result, error};
use crate::support::names::excerpt;

/// `depth` is the number of `$each`es around the string.
pub(super) fn compile(text: &str, depth: usize, helpers: &Helpers) -> Result<Node> {
    if !text.contains("{{") {
        return Ok(Node::Text(text.to_owned()));
    }
    size::check(text)?;
    let template =
        Template::compile(&keep_backslashes(text)).map_err(|cause| syntax_error(text, &cause))?;
    let compiler = Compiler {
        literals: &Literals::of(text),
        helpers,
        depth,
        is_optional: false,
    };
    match &template.elements[..] {
        // One expression alone keeps the type of its value.
        [TemplateElement::Expression(only) | TemplateElement::HtmlExpression(only)] => {
            compiler.expression(only)
        }
        elements => compiler.text(elements),
    }
}

fn syntax_error(text: &str, cause: &TemplateError) -> Error {
    let (_, column) = cause.pos().unwrap_or((1, 1));
    if text.contains(KEYED_HELPER) {
        return error!(
            Config,
            "it is not a template, at column {column}; it is not shown, as it may hold a secret key"
        );
    }
    let reason = excerpt(&cause.reason().to_string());
    let hint = if text.contains("else") {
        "; a key that starts with `else` is written {{[elsewhere]}}"
    } else {
        ""
    };
    let shown = excerpt(text);
    error!(
        Config,
        "{shown:?} is not a template, at column {column}: {reason}{hint}"
    )
}

#[derive(Clone, Copy)]
struct Compiler<'a> {
    literals: &'a Literals<'a>,
    helpers: &'a Helpers,
    depth: usize,
    /// Whether this is inside an argument that `default` has a replacement for.
    is_optional: bool,
}

impl Compiler<'_> {
    fn text(self, elements: &[TemplateElement]) -> Result<Node> {
        let mut parts = Vec::new();
        for element in elements {
            match element {
                TemplateElement::RawString(text) => parts.push(Node::Text(text.clone())),
                TemplateElement::Expression(tag) | TemplateElement::HtmlExpression(tag) => {
                    parts.push(self.expression(tag)?);
                }
                TemplateElement::HelperBlock(block) => parts.push(self.block(block)?),
                TemplateElement::Comment(_) => {}
                _ => return Err(error!(Config, "partials and decorators are not supported")),
            }
        }
        parts.iter_mut().for_each(read_as_text);
        Ok(Node::Splice(parts))
    }

    fn block(self, block: &HelperTemplate) -> Result<Node> {
        let name = block.name.as_name().unwrap_or_default();
        if name != "if" && name != "unless" {
            return Err(error!(
                Config,
                "the only blocks are #if and #unless, not #{}; a list is read with $each",
                excerpt(name)
            ));
        }
        if block.params.len() != 1 || !block.hash.is_empty() || block.block_param.is_some() {
            return Err(error!(
                Config,
                "#{name} takes one condition; put a helper in brackets, as in #{name} (eq a b)"
            ));
        }
        let mut compiled = If {
            condition: self.parameter(&block.params[0])?,
            if_true: self.text(elements(block.template.as_ref()))?,
            if_false: self.text(elements(block.inverse.as_ref()))?,
        };
        if name == "unless" {
            std::mem::swap(&mut compiled.if_true, &mut compiled.if_false);
        }
        Ok(Node::If(Box::new(compiled)))
    }

    /// A name with no arguments is always a key, even if a helper has that name.
    fn expression(self, tag: &HelperTemplate) -> Result<Node> {
        if tag.params.is_empty() && tag.hash.is_empty() {
            return self.parameter(&tag.name);
        }
        let name = tag.name.as_name().unwrap_or_default();
        let helper = helpers::find(name, self.helpers)?;
        let declared = helper.parameters_for(tag.params.len())?;
        let mut arguments = Vec::new();
        for (position, parameter) in tag.params.iter().enumerate() {
            let mut compiler = self;
            let kind = declared[position].kind;
            if kind == Kind::Fallback && position + 1 < declared.len() {
                compiler.is_optional = true;
            }
            arguments.push(compiler.parameter(parameter).map_err(|cause| match kind {
                Kind::Secret => error!(Config, "{name}'s secret key is not a valid expression"),
                _ => cause,
            })?);
        }
        let mut options = Vec::new();
        for (option, parameter) in tag.hash.iter().collect::<BTreeMap<_, _>>() {
            options.push((option.as_str(), self.parameter(parameter)?));
        }
        let call = Call::new(helper, arguments, options, self.is_optional)?;
        Ok(Node::Call(Box::new(call)))
    }

    fn parameter(self, parameter: &Parameter) -> Result<Node> {
        match parameter {
            Parameter::Literal(json) => self.literals.compile(json),
            Parameter::Path(handlebars::Path::Relative((segments, raw))) => {
                self.path(segments, raw)
            }
            Parameter::Path(handlebars::Path::Local((_, _, raw))) => self.builtin(raw),
            Parameter::Subexpression(inner) => match inner.as_element() {
                TemplateElement::Expression(tag) => self.expression(tag),
                _ => Err(error!(Config, "expected an expression in the brackets")),
            },
            bare_name => {
                let name = bare_name.as_name().unwrap_or_default();
                self.path(&[PathSeg::Named(name.to_owned())], "")
            }
        }
    }

    fn builtin(self, raw: &str) -> Result<Node> {
        match raw {
            "@now" => Ok(Node::Builtin(Builtin::Now)),
            "@message_id" => Ok(Node::Builtin(Builtin::MessageId)),
            "@uuid" => Ok(Node::Builtin(Builtin::Uuid)),
            "@index" if self.depth > 0 => Ok(Node::Builtin(Builtin::Index)),
            "@rows" => Ok(Node::Builtin(Builtin::Rows)),
            "@root" => self.path(&[], raw),
            _ => Err(error!(
                Config,
                "there is no built-in {}; \
                 there are @now, @message_id, @uuid, @root, @rows and, inside $each, @index",
                excerpt(raw)
            )),
        }
    }

    /// `raw` is the path as the template writes it.
    fn path(self, segments: &[PathSeg], raw: &str) -> Result<Node> {
        let mut names = Vec::new();
        let mut levels_up = 0;
        for segment in segments {
            match segment {
                PathSeg::Named(name) => names.push(name.as_str()),
                // This is `..` or `@root`. Handlebars keeps the type that says which to itself.
                _ => levels_up += 1,
            }
        }
        let after_this = raw
            .trim_start_matches("this")
            .trim_start_matches(['.', '/']);
        if after_this.starts_with("@root") {
            levels_up = self.depth;
        }
        if levels_up > self.depth {
            let shown = excerpt(raw);
            return Err(error!(
                Config,
                "{shown} reads a parent, and there are too few $each around it"
            ));
        }
        Ok(Node::Path(Path {
            levels_up,
            keys: names.iter().map(|name| Key::new(name)).collect(),
            text: names.join("."),
            is_optional: self.is_optional,
        }))
    }
}

/// The elements of a block's branch, of which there are none if the branch is left out.
fn elements(branch: Option<&Template>) -> &[TemplateElement] {
    match branch {
        Some(template) => &template.elements,
        None => &[],
    }
}
