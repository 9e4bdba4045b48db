//! The kinds of argument that helpers take, and how a value is read as each.

use super::gives::Gives;
use crate::limits;
use crate::template::node::Node;
use crate::template::scope::Scope;
use crate::value::{Checked, Context, Number, Problem, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Any value but null.
    Any,
    /// Any value that has text, such as a number.
    Text,
    TextOrBytes,
    TextOrList,
    Number,
    /// A whole number from 0.
    Count,
    /// A number of decimal places, which is negative for tens and hundreds.
    Places,
    Boolean,
    Time,
    List,

    // Null is an error in these.
    /// Text that says how to do the job, such as a separator. An empty cell is empty text.
    Word,
    /// Text in quotes, which is read once, at load.
    Constant,
    /// Text or bytes that no error may show.
    Secret,

    // The helper evaluates these itself, when it needs them, and sees null as it is.
    Condition,
    /// One side of an equality.
    Compared,
    /// One side of an order.
    Ordered,
    /// A value that the next argument replaces if it is missing.
    Fallback,
    /// Something whose length is asked.
    Measured,
}

impl Kind {
    /// Whether the helper evaluates the argument itself.
    #[inline]
    pub(super) fn is_lazy(self) -> bool {
        matches!(
            self,
            Kind::Condition | Kind::Compared | Kind::Ordered | Kind::Fallback | Kind::Measured
        )
    }

    /// Whether a missing value here is the helper's result.
    #[inline]
    pub(super) fn passes_null(self) -> bool {
        !matches!(self, Kind::Word | Kind::Constant | Kind::Secret) && !self.is_lazy()
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Kind::Number | Kind::Count | Kind::Places)
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Kind::Text | Kind::TextOrList | Kind::Word)
    }

    #[inline]
    pub(super) fn takes_text_as_it_is(self) -> bool {
        matches!(self, Kind::Constant | Kind::Text | Kind::TextOrBytes)
    }

    /// What a cell stands for where this kind is wanted. Any other value is returned as it is.
    #[inline(always)]
    pub(super) fn view<'a>(self, value: Value<'a>, scope: &Scope<'a, '_>) -> Value<'a> {
        match self {
            Kind::Number | Kind::Count | Kind::Places | Kind::Boolean | Kind::Time => {
                value.unquoted()
            }
            Kind::List => scope.unpacked(value.for_list()),
            Kind::Any => scope.unpacked(value),
            Kind::TextOrList => match scope.unpacked(value) {
                list @ Value::List(_) => list,
                _ => value,
            },
            _ => value,
        }
    }

    /// Refuses a value of another kind. A number in text is read here, by the input's decimal mark.
    #[inline]
    pub(super) fn read<'a>(self, value: Value<'a>, context: Context<'a>) -> Checked<Value<'a>> {
        match self.convert(value, context)? {
            Some(converted) => Ok(converted),
            None if self == Kind::Places => {
                let wanted = format!("a whole number within ±{}", limits::DIGITS);
                Err(Problem::expected(wanted, value))
            }
            None => Err(Problem::expected(self.describe(), value)),
        }
    }

    fn convert<'a>(self, value: Value<'a>, context: Context<'a>) -> Checked<Option<Value<'a>>> {
        let fits = match (self, value) {
            (Kind::Number | Kind::Count | Kind::Places, _) => {
                let number = value.number(context)?;
                let fitting = number.filter(|number| self.has_in_range(*number));
                return Ok(fitting.map(|number| Value::Number(number.text)));
            }
            (Kind::Boolean, _) => return Ok(value.boolean().map(Value::bool)),
            (Kind::List, _) => matches!(value, Value::List(_)),
            (Kind::Constant, _) => matches!(value, Value::Text(_)),
            (Kind::Secret, Value::Bytes(bytes)) => !bytes.is_empty(),
            (Kind::Secret, _) => value.text(context.arena).is_some_and(|key| !key.is_empty()),
            (Kind::TextOrBytes, Value::Bytes(_)) | (Kind::TextOrList, Value::List(_)) => true,
            // A damaged cell is refused when its text is asked for.
            (Kind::Text | Kind::TextOrBytes | Kind::TextOrList | Kind::Word | Kind::Time, _) => {
                matches!(value, Value::Damaged(_) | Value::Time(_))
                    || value.text(context.arena).is_some()
            }
            _ => true,
        };
        Ok(fits.then_some(value))
    }

    fn has_in_range(self, number: Number<'_>) -> bool {
        match (self, number.to_i64()) {
            (Kind::Count, Some(count)) => count >= 0,
            (Kind::Places, Some(places)) => places.unsigned_abs() <= limits::DIGITS as u64,
            _ => self == Kind::Number,
        }
    }

    /// Refuses a template that can give no value of this kind.
    pub fn check_template(self, template: &Node) -> Checked<()> {
        let gives = template.gives();
        if self.may_take(gives) {
            return Ok(());
        }
        Err(Problem::new(format!(
            "expected {}, but the template gives {}",
            self.describe(),
            gives.describe()
        )))
    }

    fn may_take(self, gives: Gives) -> bool {
        match (self, gives) {
            (_, Gives::Anything | Gives::OneOfArguments | Gives::EditedText) => true,
            (Kind::List, _) => gives == Gives::List,
            (Kind::Any | Kind::TextOrList, _) => true,
            _ if self.is_lazy() => true,
            (_, Gives::List) => false,
            (Kind::Number | Kind::Count | Kind::Places | Kind::Time | Kind::Boolean, _) => {
                match gives {
                    Gives::Number | Gives::Count | Gives::Text | Gives::JoinedText => true,
                    Gives::Time => self == Kind::Time,
                    Gives::Boolean => self == Kind::Boolean,
                    _ => false,
                }
            }
            _ => true,
        }
    }

    /// What it is, in words that follow "expected".
    pub(super) fn describe(self) -> &'static str {
        match self {
            Kind::Any | Kind::Compared | Kind::Ordered | Kind::Fallback | Kind::Measured => {
                "any value"
            }
            Kind::Text | Kind::Word => "text",
            Kind::TextOrBytes | Kind::Secret => "text or bytes",
            Kind::TextOrList => "text or a list",
            Kind::Number => "a number",
            Kind::Count => "a whole number from 0",
            Kind::Places => "a whole number",
            Kind::Boolean => "true or false",
            Kind::Time => "a time",
            Kind::List => "a list",
            Kind::Constant => "text in quotes",
            Kind::Condition => "a condition",
        }
    }
}
