//! Declares a helper that the application has registered. Its arguments and result pass as JSON.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::arguments::{Arguments, text_of};
use super::declaration::Declaration;
use super::encodings::{json_of, parse_json};
use super::gives::Gives;
use super::kind::Kind;
use crate::config::{Helper, HelperKind};
use crate::template::decimal::Decimal;
use crate::value::{Checked, Context, Number, Problem, Value, check_room};

pub(super) fn declare(helper: &Helper) -> Declaration {
    let own = helper.clone();
    let mut declaration = Declaration::new(&helper.name, move |arguments| {
        run(&own, arguments).map_err(|problem| Problem::prefixed(&own.name, problem))
    });
    for kind in &helper.takes {
        declaration = match kind {
            HelperKind::Any => declaration.takes("value", Kind::Any),
            HelperKind::Text => declaration.takes("text", Kind::Text),
            HelperKind::Number => declaration.takes("number", Kind::Number),
            HelperKind::Boolean => declaration.takes("boolean", Kind::Boolean),
            HelperKind::Time => declaration.takes("time", Kind::Time),
            HelperKind::List => declaration.takes("list", Kind::List),
        };
    }
    let gives = match helper.gives {
        HelperKind::Any => Gives::Anything,
        HelperKind::Text => Gives::Text,
        HelperKind::Number => Gives::Number,
        HelperKind::Boolean => Gives::Boolean,
        HelperKind::Time => Gives::Time,
        HelperKind::List => Gives::List,
    };
    declaration.gives(gives, gives.describe())
}

fn run<'a>(helper: &Helper, arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let context = arguments.context();
    let mut values = Vec::new();
    for (position, kind) in helper.takes.iter().enumerate() {
        values.push(as_kind(*kind, arguments.value(position), context)?);
    }
    let json = match values[..] {
        [only] => json_of(only)?,
        _ => json_of(Value::List(&values))?,
    };
    let result = catch_unwind(AssertUnwindSafe(|| (helper.function)(&json)))
        .map_err(|_| Problem::new("it panicked"))??;
    check_room(context.arena, result.len())?;
    match parse_json(context.arena.alloc_str(&result), context.arena)? {
        Value::Null => Ok(Value::Null),
        value => as_kind(helper.gives, value, context),
    }
}

/// The value in the one form that its kind has in JSON.
fn as_kind<'a>(kind: HelperKind, value: Value<'a>, context: Context<'a>) -> Checked<Value<'a>> {
    let arena = context.arena;
    match kind {
        HelperKind::Any => Ok(value),
        HelperKind::Text => Ok(Value::Text(text_of(value, arena)?)),
        HelperKind::Boolean => Kind::Boolean.read(value, context),
        HelperKind::List => Kind::List.read(value, context),
        // An argument has been read by the input's decimal mark already, and a result has a point.
        HelperKind::Number => match Number::parse(value.text(arena).unwrap_or_default())? {
            Some(number) => Decimal::from(number).into_value(arena),
            None => Err(Problem::expected("a number", value)),
        },
        HelperKind::Time => match value.moment(context)? {
            Some(moment) => Ok(Value::Time(arena.alloc(moment))),
            None => Err(Problem::expected("a time", value)),
        },
    }
}
