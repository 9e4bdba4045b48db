//! Follows a template's text into its `{{...}}` tags, and into the quotes inside them.

use crate::support::names::excerpt;

/// The helper whose first argument is a secret. No error quotes a template that names it.
pub(crate) const KEYED_HELPER: &str = "hmac_sha256";

/// The start of a key or a value for an error, unless it may hold a secret key.
pub(super) fn shown(text: &str) -> String {
    if text.contains(KEYED_HELPER) && text.contains("{{") {
        return format!("{{{{{KEYED_HELPER} ...}}}}");
    }
    excerpt(text)
}

pub(crate) fn looks_like_template(text: &str) -> bool {
    text.split_once("{{")
        .is_some_and(|(_, rest)| rest.contains("}}"))
}

/// Where the next character of a template stands.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Place {
    #[default]
    Text,
    Tag,
    Comment,
    /// Inside a tag, in text that this quote mark has opened.
    Quoted(char),
    /// The same, just after a backslash.
    Escaped(char),
}

#[derive(Default)]
pub(crate) struct TagScanner {
    pub place: Place,
    /// The last three characters, the latest first.
    recent: [char; 3],
}

impl TagScanner {
    pub fn pass(&mut self, c: char) {
        self.place = match (self.place, c, self.recent) {
            // `\{{` is text, and `\\{{` is a backslash before a tag.
            (Place::Text, '{', ['{', '\\', before]) if before != '\\' => Place::Text,
            (Place::Text, '{', ['{', ..]) => Place::Tag,
            (Place::Tag, '!', ['{', ..]) => Place::Comment,
            (Place::Tag | Place::Comment, '}', ['}', ..]) => Place::Text,
            // Elsewhere the mark is part of a key, as in `[5' end]`.
            (Place::Tag, '\'' | '"', [last, ..])
                if last.is_whitespace() || "=[,".contains(last) =>
            {
                Place::Quoted(c)
            }
            (Place::Quoted(mark), _, _) if c == mark => Place::Tag,
            (Place::Quoted(mark), '\\', _) => Place::Escaped(mark),
            (Place::Escaped(mark), _, _) => Place::Quoted(mark),
            (unchanged, _, _) => unchanged,
        };
        self.recent = [c, self.recent[0], self.recent[1]];
    }
}

/// Writes text so that it means itself between either kind of quote marks in a tag.
pub(super) fn escape_for_quotes(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if matches!(c, '\\' | '\'' | '"') || c.is_ascii_control() {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
