//! The schema that wrote a message, as history keeps it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The exact schema that wrote a message. A registry can be reset and a schema file edited, so
/// history cannot rely on a subject, a version or an id to find it again.
///
/// A stored route has only the digest. History stores the text once, under that digest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct WriterSchema {
    pub digest: i64,
    /// The schema with all that it refers to, as JSON. A route that was read from a store has none.
    #[serde(skip)]
    pub text: Option<Arc<str>>,
}

impl WriterSchema {
    pub fn new(text: &str) -> WriterSchema {
        WriterSchema {
            digest: xxhash_rust::xxh3::xxh3_64(text.as_bytes()).cast_signed(),
            text: Some(text.into()),
        }
    }
}

impl PartialEq for WriterSchema {
    fn eq(&self, other: &WriterSchema) -> bool {
        self.digest == other.digest
    }
}
