//! All that is known of a helper: its name, its arguments, its result and its function.

use std::sync::Arc;

use super::arguments::Arguments;
use super::call::Constants;
use super::gives::Gives;
use super::kind::Kind;
use crate::error::{Result, error};
use crate::support::names::{self, excerpt};
use crate::value::{Checked, Value};

/// What a call runs for each record.
pub(super) type Function =
    Arc<dyn for<'a> Fn(&Arguments<'a, '_>) -> Checked<Value<'a>> + Send + Sync>;

/// Makes a [`Function`] of a closure, whose lifetimes Rust infers only from a bound like this.
pub(super) fn function(
    run: impl for<'a> Fn(&Arguments<'a, '_>) -> Checked<Value<'a>> + Send + Sync + 'static,
) -> Function {
    Arc::new(run)
}

pub(crate) struct Declaration {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// How many of the parameters must be given.
    required: usize,
    /// Whether the last parameter may be given any number of times.
    repeats: bool,
    /// The parameters that are given by name, as in `scale=2`.
    options: Vec<Parameter>,
    pub gives: Gives,
    /// What the result is, for the manual and for errors.
    pub summary: &'static str,
    pub(super) body: Body,
}

#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
}

pub(super) enum Body {
    Ready(Function),
    /// The function is made at load from a call's constants, such as its regex.
    Prepared(fn(&Constants<'_>) -> Result<Function>),
}

impl Declaration {
    pub(super) fn new(
        name: &str,
        run: impl for<'a> Fn(&Arguments<'a, '_>) -> Checked<Value<'a>> + Send + Sync + 'static,
    ) -> Declaration {
        Declaration::with_body(name, Body::Ready(function(run)))
    }

    pub(super) fn prepared(
        name: &str,
        prepare: fn(&Constants<'_>) -> Result<Function>,
    ) -> Declaration {
        Declaration::with_body(name, Body::Prepared(prepare))
    }

    fn with_body(name: &str, body: Body) -> Declaration {
        Declaration {
            name: name.to_owned(),
            parameters: Vec::new(),
            required: 0,
            repeats: false,
            options: Vec::new(),
            gives: Gives::Anything,
            summary: "",
            body,
        }
    }

    pub(super) fn takes(mut self, name: &'static str, kind: Kind) -> Declaration {
        self.required += 1;
        self.may_take(name, kind)
    }

    pub(super) fn may_take(mut self, name: &'static str, kind: Kind) -> Declaration {
        self.parameters.push(Parameter { name, kind });
        self
    }

    /// Takes two arguments of one kind.
    pub(super) fn takes_two(self, kind: Kind) -> Declaration {
        self.takes("a", kind).takes("b", kind)
    }

    pub(super) fn takes_two_or_more(mut self, kind: Kind) -> Declaration {
        self.repeats = true;
        self.takes_two(kind)
    }

    pub(super) fn option(mut self, name: &'static str, kind: Kind) -> Declaration {
        self.options.push(Parameter { name, kind });
        self
    }

    pub(super) fn gives(mut self, gives: Gives, summary: &'static str) -> Declaration {
        self.gives = gives;
        self.summary = summary;
        self
    }

    /// The parameter of each argument in a call that has so many.
    pub fn parameters_for(&self, count: usize) -> Result<Vec<Parameter>> {
        if count < self.required || (count > self.parameters.len() && !self.repeats) {
            return Err(error!(
                Config,
                "{} takes {}, not {count}: `{}` gives {}",
                self.name,
                self.arity(),
                self.usage(),
                self.summary
            ));
        }
        let repeated = self.parameters.last().into_iter().cycle();
        let all = self.parameters.iter().chain(repeated);
        Ok(all.take(count).copied().collect())
    }

    pub fn option_named(&self, name: &str) -> Result<Parameter> {
        if let Some(option) = self.options.iter().find(|option| option.name == name) {
            return Ok(*option);
        }
        if self.options.is_empty() {
            return Err(error!(Config, "{} takes no options", self.name));
        }
        Err(error!(
            Config,
            "{} has no option {}; it has {}",
            self.name,
            excerpt(name),
            names::list(self.options.iter().map(|option| option.name))
        ))
    }

    fn arity(&self) -> String {
        let least = self.required;
        match self.parameters.len() {
            _ if self.repeats => format!("{least} or more arguments"),
            most if most > least => format!("{least} or {most} arguments"),
            1 => "1 argument".to_owned(),
            _ => format!("{least} arguments"),
        }
    }

    /// How it is called, as in `round x [places] [mode=]`.
    pub(super) fn usage(&self) -> String {
        let mut usage = self.name.clone();
        for (position, Parameter { name, .. }) in self.parameters.iter().enumerate() {
            if position < self.required {
                usage += &format!(" {name}");
            } else {
                usage += &format!(" [{name}]");
            }
        }
        if self.repeats {
            usage += " ...";
        }
        for Parameter { name, .. } in &self.options {
            usage += &format!(" [{name}=]");
        }
        usage
    }
}
