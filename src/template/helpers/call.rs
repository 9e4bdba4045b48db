//! One call of a helper, whose arguments are checked at load against the helper's declaration.

use std::fmt;
use std::sync::Arc;

use bumpalo::Bump;

use super::arguments::bad_secret;
use super::declaration::{Body, Declaration, Function, Parameter};
use super::gives::Gives;
use super::kind::Kind;
use crate::error::{Result, error};
use crate::template::node::Node;
use crate::template::numbers::{is_decimal, mark_amount, read_as_text};
use crate::value::{Checked, Context, Conventions, InputSettings, Number, Problem, Value};

#[derive(Clone)]
pub(crate) struct Call {
    pub helper: Arc<Declaration>,
    /// The arguments that are given by position, and then the options.
    pub arguments: Vec<Node>,
    /// The parameter of each of `arguments`.
    pub(super) parameters: Vec<Parameter>,
    /// How many arguments are given by position.
    pub(super) count: usize,
    pub(super) function: Function,
    /// Whether an absent argument makes the result absent, so that a default replaces it. That is
    /// an error if another argument comes from the record too: a total with no discount must not
    /// become the field's default.
    pub(super) may_be_absent: bool,
    /// Whether the bytes that it gives are to be read as UTF-8.
    pub is_read_as_text: bool,
}

/// An argument may be a secret key, so none is shown.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.helper.name)
    }
}

/// The arguments of a call as they are known at load.
pub(crate) struct Constants<'a> {
    /// Each of `arguments` is for the parameter at the same position.
    pub parameters: &'a [Parameter],
    pub arguments: &'a [Node],
}

impl Constants<'_> {
    /// The text of the argument for a parameter, if it is given as text in quotes.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let position = self.parameters.iter().position(|one| one.name == name)?;
        match &self.arguments[position] {
            Node::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl Call {
    /// `is_optional` says that `default` has a replacement for the result.
    pub fn new(
        helper: Arc<Declaration>,
        mut arguments: Vec<Node>,
        options: Vec<(&str, Node)>,
        is_optional: bool,
    ) -> Result<Call> {
        let count = arguments.len();
        let mut parameters = helper.parameters_for(count)?;
        for (name, argument) in options {
            parameters.push(helper.option_named(name)?);
            arguments.push(argument);
        }
        adapt(&parameters, &mut arguments);

        let conventions = Conventions::alone(&InputSettings::default())?;
        let mut from_record = 0;
        for (Parameter { name, kind }, argument) in parameters.iter().zip(&arguments) {
            check(*kind, argument, &conventions)
                .map_err(|problem| error!(Config, "{}'s {name}: {problem}", helper.name))?;
            if kind.passes_null() && !argument.is_constant() {
                from_record += 1;
            }
        }
        let function = match &helper.body {
            Body::Ready(function) => Arc::clone(function),
            Body::Prepared(prepare) => prepare(&Constants {
                parameters: &parameters,
                arguments: &arguments,
            })?,
        };
        Ok(Call {
            helper,
            arguments,
            parameters,
            count,
            function,
            may_be_absent: is_optional || from_record <= 1,
            is_read_as_text: false,
        })
    }

    pub fn gives(&self) -> Gives {
        if self.is_read_as_text {
            Gives::Text
        } else {
            self.helper.gives
        }
    }

    /// The path in the record that its value comes from, if it has one such path.
    pub fn source(&self) -> Option<&str> {
        if self.is_lazy() {
            return self.arguments.first()?.source();
        }
        let mut from_record = self.arguments.iter().filter(|node| !node.is_constant());
        let only = from_record.next()?;
        match from_record.next() {
            Some(_) => None,
            None => only.source(),
        }
    }

    /// Whether the helper evaluates its arguments itself.
    #[inline]
    pub(super) fn is_lazy(&self) -> bool {
        self.parameters
            .first()
            .is_some_and(|one| one.kind.is_lazy())
    }
}

/// Marks the arguments that are read as numbers, since the template's own decimals do not follow
/// the input's decimal mark, and those that are read as text.
fn adapt(parameters: &[Parameter], arguments: &mut [Node]) {
    let has_number = arguments.iter().any(|node| matches!(node, Node::Number(_)));
    let has_text = arguments.iter().any(|node| matches!(node, Node::Text(_)));
    let has_unit = parameters.iter().any(|parameter| parameter.name == "unit");
    for (Parameter { kind, .. }, argument) in parameters.iter().zip(arguments) {
        if let Node::Text(text) = argument {
            let is_number = match kind {
                Kind::Ordered | Kind::Fallback => is_decimal(text),
                _ => kind.is_number() && matches!(Number::parse(text), Ok(Some(_))),
            };
            if is_number {
                *argument = Node::Number(std::mem::take(text));
            }
        }
        if kind.is_text() || (*kind == Kind::Compared && has_text) {
            read_as_text(argument);
        }
        let is_amount = match kind {
            Kind::Ordered => true,
            Kind::Compared => has_number,
            Kind::Time => has_unit,
            _ => kind.is_number(),
        };
        if is_amount {
            mark_amount(argument);
        }
    }
}

/// Refuses an argument that no record could make right.
fn check(kind: Kind, argument: &Node, conventions: &Conventions) -> Checked<()> {
    let arena = &Bump::new();
    let context = Context { arena, conventions };
    let read_now = || {
        let value = argument.constant(context)?;
        if !(value.is_missing() && kind.passes_null()) {
            kind.read(value, context)?;
        }
        Ok(())
    };
    let wanted = kind.describe();
    match argument {
        _ if kind == Kind::Secret && argument.is_constant() => {
            read_now().map_err(|_: Problem| bad_secret())
        }
        // It would be read by the input's decimal mark, as `1,500` can be.
        Node::Text(text) if kind.is_number() => Err(Problem::expected(wanted, Value::Text(text))),
        Node::Null | Node::Bool(_) | Node::Number(_) | Node::Text(_) | Node::Map(_) => read_now(),
        _ if kind == Kind::Constant => Err(Problem::new(format!("it must be {wanted}"))),
        _ => kind.check_template(argument),
    }
}
