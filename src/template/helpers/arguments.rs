//! Runs a call for one record: reads its arguments by their kinds, and lets null through.

use bumpalo::Bump;

use super::call::Call;
use super::gives::Gives;
use super::kind::Kind;
use crate::template::compare::is_true;
use crate::template::eval::absent_in_condition;
use crate::template::node::Node;
use crate::template::scope::Scope;
use crate::value::{Checked, Context, Number, Problem, Value, check_room};

impl Call {
    #[inline(never)]
    pub fn run<'a>(&'a self, scope: &Scope<'a, '_>) -> Checked<Value<'a>> {
        let mut arguments = Arguments {
            scope,
            call: self,
            values: &[],
        };
        if self.is_lazy() {
            return (self.function)(&arguments);
        }
        let arena = scope.context.arena;
        check_room(arena, 0)?;
        let values = arena.alloc_slice_fill_copy(self.arguments.len(), Value::Null);
        let mut result_of_missing = None;
        for (position, (parameter, node)) in self.parameters.iter().zip(&self.arguments).enumerate()
        {
            let kind = parameter.kind;
            if result_of_missing.is_some() && !kind.passes_null() {
                continue;
            }
            let value = match scope.eval(node) {
                Ok(Value::Number(digits)) if kind == Kind::Number => {
                    values[position] = Value::Number(digits);
                    continue;
                }
                Ok(Value::Text(text)) if kind.takes_text_as_it_is() => {
                    values[position] = Value::Text(text);
                    continue;
                }
                evaluated => read(kind, node, evaluated, scope)?,
            };
            if value.is_missing() && kind.passes_null() {
                result_of_missing = Some(self.result_of_missing(value)?);
            }
            values[position] = value;
        }
        if let Some(result) = result_of_missing {
            return Ok(result);
        }
        arguments.values = values;
        match (self.function)(&arguments)? {
            Value::Bytes(bytes) if self.is_read_as_text => match str::from_utf8(bytes) {
                Ok(text) => Ok(Value::Text(text)),
                Err(_) => Err(Problem::expected("UTF-8 text", Value::Bytes(bytes))),
            },
            result => Ok(result),
        }
    }

    /// What the call gives when an argument is absent, null or an empty cell.
    #[cold]
    fn result_of_missing<'a>(&self, missing: Value<'a>) -> Checked<Value<'a>> {
        match (missing, self.gives()) {
            (Value::Absent(path), Gives::Boolean) => Err(absent_in_condition(path)),
            (_, Gives::Boolean) => Ok(Value::bool(false)),
            (Value::Absent(path), _) if !self.may_be_absent => Err(Problem::new(format!(
                "the record has no key {path:?}, which {} needs; \
                 write (default {path} ...) if it may be absent",
                self.helper.name
            ))),
            // A string field would take an empty cell for the text "", which is not the result.
            (Value::Cell(_), Gives::Text | Gives::JoinedText | Gives::Digest | Gives::Uuid) => {
                Ok(Value::Null)
            }
            _ if self.may_be_absent => Ok(missing),
            _ => Ok(Value::Null),
        }
    }
}

/// An argument's value, which is of its kind unless it is missing and may be so.
#[inline(never)]
fn read<'a>(
    kind: Kind,
    node: &Node,
    evaluated: Checked<Value<'a>>,
    scope: &Scope<'a, '_>,
) -> Checked<Value<'a>> {
    let outcome = evaluated.and_then(|value| {
        let value = kind.view(value, scope);
        if value.is_missing() && kind.passes_null() {
            return Ok(value);
        }
        kind.read(value, scope.context)
    });
    outcome.map_err(|problem| match kind {
        Kind::Secret => bad_secret().read_from(node.source()),
        _ => problem.read_from(node.source()),
    })
}

/// It stands for any problem with a secret, whose own text might quote it.
#[cold]
pub(super) fn bad_secret() -> Problem {
    Problem::new("the secret key is missing, empty or malformed")
}

/// What a helper's function is given. There are as many arguments as its declaration allows.
pub(super) struct Arguments<'a, 's> {
    scope: &'s Scope<'a, 's>,
    call: &'a Call,
    /// None of them is missing. There are none if the helper evaluates its arguments itself.
    values: &'a [Value<'a>],
}

impl<'a> Arguments<'a, '_> {
    /// How many are given by position.
    pub fn count(&self) -> usize {
        self.call.count
    }

    pub fn context(&self) -> Context<'a> {
        self.scope.context
    }

    pub fn arena(&self) -> &'a Bump {
        self.scope.context.arena
    }

    /// The position of the argument for an optional parameter or an option, if it is given.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        let parameters = &self.call.parameters;
        parameters.iter().position(|one| one.name == name)
    }

    pub fn value(&self, position: usize) -> Value<'a> {
        self.values[position]
    }

    pub fn text(&self, position: usize) -> Checked<&'a str> {
        text_of(self.value(position), self.arena())
    }

    /// Raw bytes as they are, and text as UTF-8.
    pub fn bytes(&self, position: usize) -> Checked<&'a [u8]> {
        match self.value(position) {
            Value::Bytes(bytes) => Ok(bytes),
            _ => Ok(self.text(position)?.as_bytes()),
        }
    }

    #[inline]
    pub fn number(&self, position: usize) -> Checked<Number<'a>> {
        number_of(self.value(position), self.context())
    }

    #[inline]
    pub fn whole_number<T: TryFrom<i64>>(&self, position: usize) -> Checked<T> {
        match self
            .value(position)
            .integer(self.context())?
            .map(T::try_from)
        {
            Some(Ok(number)) => Ok(number),
            _ => Err(Problem::expected("a whole number", self.value(position))),
        }
    }

    pub fn list(&self, position: usize) -> Checked<&'a [Value<'a>]> {
        match self.value(position) {
            Value::List(items) => Ok(items),
            other => Err(Problem::expected("a list", other)),
        }
    }

    /// Evaluates an argument of a lazy kind. The value may be absent.
    pub fn evaluate(&self, position: usize) -> Checked<Value<'a>> {
        self.scope.eval(&self.call.arguments[position])
    }

    /// Evaluates an argument for a decision to rest on. It is an error if that is absent.
    pub fn present(&self, position: usize) -> Checked<Value<'a>> {
        self.scope.present(&self.call.arguments[position])
    }

    /// Evaluates an argument as a condition.
    pub fn holds(&self, position: usize) -> Checked<bool> {
        is_true(self.present(position)?)
    }

    /// The list or object that a cell holds. Any other value is returned as it is.
    pub fn unpacked(&self, value: Value<'a>) -> Value<'a> {
        self.scope.unpacked(value)
    }
}

pub(super) fn text_of<'a>(value: Value<'a>, arena: &'a Bump) -> Checked<&'a str> {
    value
        .text(arena)
        .ok_or_else(|| Problem::expected("text", value))
}

#[inline]
fn number_of<'a>(value: Value<'a>, context: Context<'a>) -> Checked<Number<'a>> {
    value
        .number(context)?
        .ok_or_else(|| Problem::expected("a number", value))
}
