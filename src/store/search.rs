//! Looks for plain text, whatever its letter case.

use regex::bytes::{Regex, RegexBuilder};

use crate::error::{Result, error};

/// The longest text that can be searched for, in bytes.
const LONGEST: usize = 1000;

/// Text to look for. No character in it has a special meaning.
#[derive(Clone, Debug)]
pub(crate) struct Search {
    text: Regex,
}

impl Search {
    pub fn new(text: &str) -> Result<Search> {
        if text.is_empty() || text.len() > LONGEST {
            return Err(error!(
                Input,
                "search: expected text of 1 to {LONGEST} bytes"
            ));
        }
        let text = RegexBuilder::new(&regex::escape(text))
            .case_insensitive(true)
            .build()
            .map_err(|cause| error!(Input, "search: {cause}").caused_by(cause))?;
        Ok(Search { text })
    }

    #[inline]
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.text.is_match(bytes)
    }

    /// Looks in JSON as it is written, and in its strings as they read: `é` is in `"\u00e9"`.
    pub fn is_in_json(&self, json: &[u8]) -> bool {
        self.is_in(json) || self.is_in_escaped_string(json)
    }

    fn is_in_escaped_string(&self, json: &[u8]) -> bool {
        if memchr::memchr(b'\\', json).is_none() {
            return false;
        }
        let mut rest = json;
        while let Some(start) = memchr::memchr(b'"', rest) {
            let mut strings = serde_json::Deserializer::from_slice(&rest[start..]).into_iter();
            let Some(Ok::<String, _>(string)) = strings.next() else {
                return false;
            };
            if self.is_in(string.as_bytes()) {
                return true;
            }
            rest = &rest[start + strings.byte_offset()..];
        }
        false
    }
}
