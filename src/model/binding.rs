//! What makes a queue take a message: its headers, or a pattern for its routing key.

use serde::{Deserialize, Serialize};

use crate::error::{Result, error};
use crate::model::message::{Header, Headers, Route};
use crate::support::names::excerpt;

/// Among a binding's headers this is no header, but says how the others are matched.
pub(crate) const MATCH_HEADER: &str = "x-match";

/// How many of a binding's headers a message must have. Those that start with `x-` count like any other.
pub(crate) enum Matching {
    All,
    Any,
}

impl Matching {
    /// `None` if the binding's `x-match` is not one that RabbitMQ knows.
    pub fn of(wanted: &Headers) -> Option<Matching> {
        match wanted.get(MATCH_HEADER).map(Header::as_str) {
            None | Some(Some("all" | "all-with-x")) => Some(Matching::All),
            Some(Some("any" | "any-with-x")) => Some(Matching::Any),
            Some(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Binding {
    /// These headers must be there with these values. See [`Matching`].
    Headers(Headers),
    /// Words joined by dots, where `*` stands for one word and `#` for any number.
    Topic(String),
}

impl Binding {
    /// `=` is another way to write `*`, and `+` to write `#`.
    pub fn topic(pattern: &str) -> Result<Binding> {
        let words: Vec<&str> = (pattern.split('.'))
            .map(|word| match word {
                "=" => "*",
                "+" => "#",
                word => word,
            })
            .collect();
        let plain: Vec<&str> = words
            .iter()
            .map(|word| {
                if matches!(*word, "*" | "#") {
                    "x"
                } else {
                    word
                }
            })
            .collect();
        check_topic(&plain.join(".")).map_err(|_| {
            error!(
                Config,
                "{:?} is not a topic pattern: {TOPIC_RULE}",
                excerpt(pattern)
            )
        })?;
        Ok(Binding::Topic(words.join(".")))
    }

    pub fn takes(&self, route: &Route) -> bool {
        match self {
            Binding::Headers(wanted) => {
                let mut headers = wanted.iter().filter(|(name, _)| *name != MATCH_HEADER);
                let is_there =
                    |(name, value): (&String, &Header)| route.headers.get(name) == Some(value);
                match Matching::of(wanted) {
                    Some(Matching::Any) => headers.any(is_there),
                    _ => headers.all(is_there),
                }
            }
            Binding::Topic(pattern) => matches(pattern, &route.routing_key),
        }
    }
}

const TOPIC_RULE: &str = "expected words joined by dots, at most 255 bytes, with no spaces, and wildcards only as whole words of a pattern";

/// A topic that can be published to has no wildcards.
pub(crate) fn check_topic(topic: &str) -> Result<()> {
    let is_word = |word: &str| {
        !matches!(word, "" | "=" | "+")
            && !word
                .contains(|c: char| c.is_whitespace() || c.is_control() || matches!(c, '*' | '#'))
    };
    if topic.len() > 255 || !topic.split('.').all(is_word) {
        return Err(error!(
            Config,
            "{:?} is not a topic: {TOPIC_RULE}",
            excerpt(topic)
        ));
    }
    Ok(())
}

pub(crate) fn check_queue_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 255 || name.contains(char::is_control) {
        return Err(error!(
            Config,
            "{:?} is not a queue's name: expected 1 to 255 bytes of text",
            excerpt(name)
        ));
    }
    Ok(())
}

/// Follows every way through the pattern at once, so many `#`s cost no more than one.
pub(crate) fn matches(pattern: &str, topic: &str) -> bool {
    let words: Vec<&str> = if topic.is_empty() {
        Vec::new()
    } else {
        topic.split('.').collect()
    };
    // Whether the pattern so far can cover exactly the first so many words.
    let mut covers = vec![false; words.len() + 1];
    covers[0] = true;
    for part in pattern.split('.') {
        if part == "#" {
            let first = covers
                .iter()
                .position(|covered| *covered)
                .unwrap_or(covers.len());
            covers[first..].fill(true);
        } else {
            for count in (0..covers.len()).rev() {
                covers[count] =
                    count > 0 && covers[count - 1] && (part == "*" || part == words[count - 1]);
            }
        }
    }
    covers[words.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_one_word_or_any_number() {
        for (pattern, topic, expected) in [
            ("a.*", "a.b", true),
            ("a.=", "a.b.c", false),
            ("a.+", "a", true),
            ("#.c.#", "a.b.c", true),
            ("#", "", true),
            ("*", "", false),
            ("a.#.b", "a.b.c", false),
        ] {
            let route = Route {
                routing_key: topic.into(),
                ..Route::default()
            };
            assert_eq!(
                Binding::topic(pattern).unwrap().takes(&route),
                expected,
                "{pattern} {topic}"
            );
        }
        for pattern in ["", "a..b", "a*", "a b", "a.#b"] {
            assert!(Binding::topic(pattern).is_err(), "{pattern}");
        }
    }
}
