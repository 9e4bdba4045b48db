//! Which part of its record a dead letter stands for, and what its message would have been called.

use serde::{Deserialize, Serialize};

/// It is stored as JSON with a dead record, so that a retry sends that part and no other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Part {
    /// Set if only one item of the builder's `each` failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<Item>,
    /// The caller gave the id, so the subject's `message_id` does not apply.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_id_chosen: bool,
    /// What the subject's `message_id` gave before the record failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
}

impl Part {
    pub fn is_default(&self) -> bool {
        *self == Part::default()
    }
}

/// One item of a builder's `each`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Item {
    /// Its position in the list as that was first read, which is its `@index`.
    pub index: usize,
    /// How many items that list had.
    pub count: usize,
    /// The keys that lead to the list, if the stored record's list has only this item.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone_at: Option<Vec<String>>,
}
