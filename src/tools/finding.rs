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
    pub(crate) fn new(name: impl Into<String>, result: Result<(), impl ToString>) -> Finding {
        Finding {
            name: name.into(),
            problem: result.err().map(|cause| cause.to_string()),
            skipped: None,
            warning: None,
        }
    }

    pub(crate) fn skipped(name: impl Into<String>, why: impl ToString) -> Finding {
        Finding {
            name: name.into(),
            problem: None,
            skipped: Some(why.to_string()),
            warning: None,
        }
    }

    /// Something that works, with a line for each of its `warnings`.
    pub(crate) fn passed(name: impl Into<String>, warnings: &[String]) -> Finding {
        let warning = (!warnings.is_empty()).then(|| warnings.join("\n"));
        Finding {
            name: name.into(),
            problem: None,
            skipped: None,
            warning,
        }
    }
}
