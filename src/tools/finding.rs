//! What `check`, `test`, `doctor` and the schema tools report.

/// The result of checking or testing one thing.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was looked at.
    pub name: String,
    /// What is wrong with it, if anything.
    pub problem: Option<String>,
    /// Why it was not looked at, if it was not.
    pub skipped: Option<String>,
    /// What deserves attention although it works, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Finding {
    /// It has passed or failed, as `result` says.
    pub(crate) fn new(name: impl Into<String>, result: Result<(), impl ToString>) -> Finding {
        match result {
            Ok(()) => Finding::passed(name),
            Err(problem) => Finding::failed(name, problem),
        }
    }

    pub(crate) fn passed(name: impl Into<String>) -> Finding {
        Finding {
            name: name.into(),
            problem: None,
            skipped: None,
            warning: None,
        }
    }

    pub(crate) fn failed(name: impl Into<String>, problem: impl ToString) -> Finding {
        Finding {
            problem: Some(problem.to_string()),
            ..Finding::passed(name)
        }
    }

    pub(crate) fn skipped(name: impl Into<String>, why: impl ToString) -> Finding {
        Finding {
            skipped: Some(why.to_string()),
            ..Finding::passed(name)
        }
    }

    /// Gives it a line for each of `warnings`, if there are any.
    pub(crate) fn with_warnings(mut self, warnings: impl IntoIterator<Item: ToString>) -> Finding {
        let lines: Vec<String> = warnings.into_iter().map(|line| line.to_string()).collect();
        if !lines.is_empty() {
            self.warning = Some(lines.join("\n"));
        }
        self
    }
}
