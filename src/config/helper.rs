//! A template helper that the application supplies.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Config;
use crate::error::{Result, error};
use crate::value::{Checked, Problem, to_json};

/// The helpers that have been added to a config, by name.
pub(crate) type Helpers = BTreeMap<String, Helper>;

/// It takes its arguments as JSON, and gives its result so.
type JsonFunction = Arc<dyn Fn(&str) -> Checked<String> + Send + Sync>;

/// A function that templates can call, once it is given to [`Config::add_helper`].
#[derive(Clone)]
pub struct Helper {
    pub(crate) name: String,
    pub(crate) takes: Vec<HelperKind>,
    pub(crate) gives: HelperKind,
    pub(crate) function: JsonFunction,
}

/// The kind of a [`Helper`]'s argument or result. Templates are checked against it at load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HelperKind {
    /// Any JSON value.
    Any,
    /// A string. A number arrives as its digits.
    Text,
    /// A number, even if the input has it as text with a decimal comma. It arrives with all its
    /// digits, which `Box<serde_json::value::RawValue>` keeps and `f64` does not. A result may also
    /// be a string of digits.
    Number,
    /// True or false.
    Boolean,
    /// A date or a time, as a string in the form of RFC 3339.
    Time,
    /// A list.
    List,
}

impl Helper {
    /// Declares a helper with the kinds of its arguments and of its result.
    ///
    /// `function` gets its only argument, or a tuple of several. It is not called if one is null.
    /// Its error or panic makes the record a dead letter. It may be called more than once for a
    /// record, for several records at once, and at load if all its arguments are constant. So it
    /// must give the same result each time, and must not block.
    pub fn new<A: DeserializeOwned, R: Serialize>(
        name: &str,
        takes: &[HelperKind],
        gives: HelperKind,
        function: impl Fn(A) -> Result<R, Box<dyn std::error::Error>> + Send + Sync + 'static,
    ) -> Helper {
        let on_json = move |json: &str| {
            let arguments = serde_json::from_str(json)
                .map_err(|cause| Problem::new(format!("it cannot take this value: {cause}")))?;
            let result = function(arguments).map_err(|cause| Problem::new(cause.to_string()))?;
            let mut json = Vec::new();
            to_json(&result, &mut json)?;
            String::from_utf8(json).map_err(|cause| Problem::new(cause.to_string()))
        };
        Helper {
            name: name.to_owned(),
            takes: takes.to_vec(),
            gives,
            function: Arc::new(on_json),
        }
    }
}

impl fmt::Debug for Helper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Helper")
            .field("name", &self.name)
            .field("takes", &self.takes)
            .field("gives", &self.gives)
            .finish_non_exhaustive()
    }
}

impl Config {
    /// Lets this config's templates call `helper`. It takes the place of any other of its name.
    ///
    /// It fails if no template could call it: a helper needs at least one argument, and a name of
    /// ASCII letters, digits and `_` that starts with a letter.
    pub fn add_helper(&mut self, helper: Helper) -> Result<()> {
        let name = &helper.name;
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // Handlebars takes any name that starts with `else` for that keyword.
        if !is_word || name.starts_with("else") {
            return Err(error!(
                Config,
                "a helper's name has ASCII letters, digits and _, and starts with a letter but not \
                 with `else`; got {name:?}"
            ));
        }
        if helper.takes.is_empty() {
            return Err(error!(
                Config,
                "the helper {name} needs an argument, because a name alone is a record's key"
            ));
        }
        self.helpers.insert(name.clone(), helper);
        Ok(())
    }
}
