//! What makes a queue take a message: its headers, or a pattern for its routing key.

use serde::{Deserialize, Serialize};

use crate::error::{Result, error};
use crate::model::message::{Header, Headers, Route};
use crate::support::names::excerpt;

/// The longest topic or queue name that AMQP can carry.
const NAME_BYTES: usize = 255;

/// In a binding, this name is not a header to look for. It says how the others are matched.
pub(crate) const MATCH_HEADER: &str = "x-match";

/// How many of a binding's headers a message must have. Those that start with `x-` count like any
/// other.
pub(crate) enum Matching {
    All,
    Any,
}

impl Matching {
    /// `None` if the binding's `x-match` is not one that RabbitMQ knows.
    pub fn of(wanted: &Headers) -> Option<Matching> {
        let Some(mode) = wanted.get(MATCH_HEADER) else {
            return Some(Matching::All);
        };
        match mode.as_str()? {
            "all" | "all-with-x" => Some(Matching::All),
            "any" | "any-with-x" => Some(Matching::Any),
            _ => None,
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
        let mut words = Vec::new();
        for word in pattern.split('.') {
            words.push(match word {
                "=" => "*",
                "+" => "#",
                word => word,
            });
        }
        let is_valid = |word: &&str| matches!(*word, "*" | "#") || is_plain_word(word);
        if pattern.len() > NAME_BYTES || !words.iter().all(is_valid) {
            return Err(error!(
                Config,
                "{:?} is not a topic pattern: {TOPIC_RULE}",
                excerpt(pattern)
            ));
        }
        Ok(Binding::Topic(words.join(".")))
    }

    /// Whether a queue with this binding gets the messages of a route.
    pub fn takes(&self, route: &Route) -> bool {
        match self {
            Binding::Headers(wanted) => headers_match(wanted, &route.headers),
            Binding::Topic(pattern) => topic_matches(pattern, &route.routing_key),
        }
    }
}

const TOPIC_RULE: &str = "expected words joined by dots, at most 255 bytes, with no spaces, and \
                          wildcards only as whole words of a pattern";

/// Whether it is a word of a topic, and not a wildcard.
fn is_plain_word(word: &str) -> bool {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || c == '*' || c == '#';
    !matches!(word, "" | "=" | "+") && !word.contains(is_forbidden)
}

/// Checks a topic that is to be published to, which cannot have wildcards.
pub(crate) fn check_topic(topic: &str) -> Result<()> {
    if topic.len() > NAME_BYTES || !topic.split('.').all(is_plain_word) {
        return Err(error!(
            Config,
            "{:?} is not a topic: {TOPIC_RULE}",
            excerpt(topic)
        ));
    }
    Ok(())
}

pub(crate) fn check_queue_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control) {
        return Err(error!(
            Config,
            "{:?} is not a queue's name: expected 1 to 255 bytes of text",
            excerpt(name)
        ));
    }
    Ok(())
}

fn headers_match(wanted: &Headers, headers: &Headers) -> bool {
    let mut conditions = wanted.iter().filter(|(name, _)| *name != MATCH_HEADER);
    let is_met = |(name, value): (&String, &Header)| headers.get(name) == Some(value);
    match Matching::of(wanted) {
        Some(Matching::Any) => conditions.any(is_met),
        Some(Matching::All) | None => conditions.all(is_met),
    }
}

/// Whether a topic fits a pattern. It does not backtrack, so many `#`s cost no more than one.
pub(crate) fn topic_matches(pattern: &str, topic: &str) -> bool {
    let words: Vec<&str> = if topic.is_empty() {
        Vec::new()
    } else {
        topic.split('.').collect()
    };
    // `covers[n]` says whether the parts read so far can match exactly the first `n` words.
    let mut covers = vec![false; words.len() + 1];
    covers[0] = true;
    for part in pattern.split('.') {
        if part == "#" {
            if let Some(fewest) = covers.iter().position(|covered| *covered) {
                covers[fewest..].fill(true);
            }
            continue;
        }
        // Any other part takes exactly one more word.
        for (index, word) in words.iter().enumerate().rev() {
            covers[index + 1] = covers[index] && (part == "*" || part == *word);
        }
        covers[0] = false;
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
