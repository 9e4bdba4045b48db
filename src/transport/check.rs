//! What a transport reports to `doctor`.

/// One thing that was checked on the broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Check {
    /// What was checked, such as `queue orders`.
    pub name: String,
    /// The error says what is wrong and how to fix it.
    pub result: Result<(), String>,
}

impl Check {
    pub(super) fn new(name: impl Into<String>, result: Result<(), String>) -> Check {
        Check {
            name: name.into(),
            result,
        }
    }
}
