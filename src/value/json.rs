//! Parses JSON into borrowed values.
//!
//! serde_json cannot hand over a number's own digits in one pass, and keeps one of two equal keys
//! without a word. The tests hold this parser to serde_json in everything else.

use bumpalo::Bump;
use foldhash::{HashSet, HashSetExt};

use super::{Member, Problem, Value};
use crate::limits;
use crate::support::names::excerpt;

/// Most objects have no more members than this.
const USUAL_MEMBERS: usize = 24;

#[derive(Debug)]
pub(crate) struct JsonError {
    /// The byte at which the text went wrong.
    pub offset: usize,
    /// False for well-formed JSON that is refused: too deep, with a key twice, or not Unicode.
    pub is_syntax: bool,
    /// What was expected, or else why the JSON is refused.
    pub text: String,
}

impl JsonError {
    /// The error as a problem of the record `json`.
    pub fn into_problem(self, json: &str) -> Problem {
        if !self.is_syntax {
            return Problem::new(self.text);
        }
        let (before, after) = json.split_at(json.floor_char_boundary(self.offset));
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let found = match after.lines().next().unwrap_or_default() {
            "" => "the end".to_owned(),
            rest => format!("`{}`", excerpt(&rest[..rest.floor_char_boundary(20)])),
        };
        Problem::new(format!(
            "broken JSON at column {column}: expected {}, found {found}",
            self.text
        ))
    }
}

type Parsed<T> = Result<T, Box<JsonError>>;

/// Parses exactly one value.
pub(crate) fn parse<'a>(text: &'a str, arena: &'a Bump) -> Parsed<Value<'a>> {
    let mut parser = Parser {
        text,
        at: 0,
        arena,
        members: Vec::with_capacity(USUAL_MEMBERS),
        items: Vec::new(),
    };
    let value = parser.value(0)?;
    match parser.peek() {
        None => Ok(value),
        Some(_) => Err(parser.expected("the end of the record")),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    arena: &'a Bump,
    /// The members and items read so far of every object and list that is still open.
    members: Vec<Member<'a>>,
    items: Vec<Value<'a>>,
}

impl<'a> Parser<'a> {
    #[cold]
    fn expected(&self, what: &str) -> Box<JsonError> {
        Box::new(JsonError {
            offset: self.at,
            is_syntax: true,
            text: what.to_owned(),
        })
    }

    #[cold]
    fn refuse(&self, text: String) -> Box<JsonError> {
        Box::new(JsonError {
            offset: self.at,
            is_syntax: false,
            text,
        })
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte() {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                other => return other,
            }
        }
    }

    /// Passes `wanted` if it comes next, and returns whether it did.
    #[inline(always)]
    fn eat(&mut self, wanted: u8) -> bool {
        // Most JSON has no white space, so the very next byte is tried first.
        let is_next = self.byte() == Some(wanted) || self.peek() == Some(wanted);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    /// Passes what follows an item or a member. Returns whether another one comes.
    #[inline(always)]
    fn has_more(&mut self, closing: u8, expected: &str) -> Parsed<bool> {
        if self.eat(b',') {
            Ok(true)
        } else if self.eat(closing) {
            Ok(false)
        } else {
            Err(self.expected(expected))
        }
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Parsed<Value<'a>> {
        match self.peek() {
            Some(b'"') => {
                self.at += 1;
                self.string().map(Value::Text)
            }
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b'{' | b'[') if depth == limits::DEPTH => Err(self.refuse(format!(
                "it is nested more than {} levels deep",
                limits::DEPTH
            ))),
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.list(depth + 1),
            Some(b't') => self.word("true", Value::bool(true)),
            Some(b'f') => self.word("false", Value::bool(false)),
            _ => self.word("null", Value::Null),
        }
    }

    #[inline(always)]
    fn word(&mut self, word: &str, value: Value<'a>) -> Parsed<Value<'a>> {
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(value)
    }

    fn list(&mut self, depth: usize) -> Parsed<Value<'a>> {
        self.at += 1;
        let first = self.items.len();
        let mut is_open = !self.eat(b']');
        while is_open {
            let item = self.value(depth)?;
            self.items.push(item);
            is_open = self.has_more(b']', "`,` or `]`")?;
        }
        let items = self.arena.alloc_slice_copy(&self.items[first..]);
        self.items.truncate(first);
        Ok(Value::List(items))
    }

    fn object(&mut self, depth: usize) -> Parsed<Value<'a>> {
        self.at += 1;
        let first = self.members.len();
        let mut is_open = !self.eat(b'}');
        while is_open {
            if !self.eat(b'"') {
                return Err(self.expected("a key in double quotes"));
            }
            let key = self.string()?;
            if !self.eat(b':') {
                return Err(self.expected("`:`"));
            }
            let value = self.value(depth)?;
            self.members.push((key, value));
            is_open = self.has_more(b'}', "`,` or `}`")?;
        }
        let members = self.arena.alloc_slice_copy(&self.members[first..]);
        self.members.truncate(first);
        match repeated_key(members) {
            Some(key) => Err(self.refuse(format!(
                "the key {:?} appears twice in one object",
                excerpt(key)
            ))),
            None => Ok(Value::Object(members)),
        }
    }

    #[inline]
    fn digits(&mut self) -> Parsed<()> {
        let start = self.at;
        while matches!(self.byte(), Some(b'0'..=b'9')) {
            self.at += 1;
        }
        if self.at == start {
            Err(self.expected("a digit"))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn number(&mut self) -> Parsed<Value<'a>> {
        let start = self.at;
        if self.byte() == Some(b'-') {
            self.at += 1;
        }
        match self.byte() {
            Some(b'0') => self.at += 1,
            _ => self.digits()?,
        }
        if self.byte() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), Some(b'e' | b'E')) {
            self.at += 1;
            if matches!(self.byte(), Some(b'+' | b'-')) {
                self.at += 1;
            }
            self.digits()?;
        }
        Ok(Value::Number(&self.text[start..self.at]))
    }

    /// Reads a string whose opening quote has been passed.
    #[inline(always)]
    fn string(&mut self) -> Parsed<&'a str> {
        let start = self.at;
        self.at = plain_end(self.text.as_bytes(), start);
        if self.byte() != Some(b'"') {
            return self.escaped_string(start);
        }
        self.at += 1;
        Ok(&self.text[start..self.at - 1])
    }

    fn escaped_string(&mut self, start: usize) -> Parsed<&'a str> {
        while self.byte() == Some(b'\\') {
            let after_escape = self.text.len().min(self.at + 2);
            self.at = plain_end(self.text.as_bytes(), after_escape);
        }
        if self.byte() != Some(b'"') {
            return Err(self.expected("a closing `\"`"));
        }
        self.at += 1;
        let quoted = &self.text[start - 1..self.at];
        if let Ok(text) = serde_json::from_str::<String>(quoted) {
            return Ok(self.arena.alloc_str(&text));
        }
        let is_well_formed = serde_json::from_str::<serde::de::IgnoredAny>(quoted).is_ok();
        if is_well_formed {
            let shown = excerpt(quoted);
            return Err(self.refuse(format!("the string {shown} holds half of a surrogate pair")));
        }
        self.at = start - 1;
        Err(self.expected("a string with valid escapes"))
    }
}

/// The position of the next quote, backslash or control character.
#[inline(always)]
pub(crate) fn plain_end(bytes: &[u8], at: usize) -> usize {
    super::scan::until(bytes, at, [b'"', b'\\'], 0x20)
}

fn repeated_key<'a>(members: &[Member<'a>]) -> Option<&'a str> {
    if members.len() > USUAL_MEMBERS {
        let mut seen = HashSet::with_capacity(members.len());
        return members
            .iter()
            .map(|(key, _)| *key)
            .find(|key| !seen.insert(*key));
    }
    // Each key sets one bit, and is compared with the earlier ones only if that bit was set
    // already.
    let mut seen_bits = 0;
    for (index, (key, _)) in members.iter().enumerate() {
        let bit = key_bit(key);
        if seen_bits & bit != 0 && members[..index].iter().any(|(earlier, _)| earlier == key) {
            return Some(key);
        }
        seen_bits |= bit;
    }
    None
}

/// One of 64 bits, chosen by the key's length and its first and last bytes.
#[inline(always)]
fn key_bit(key: &str) -> u64 {
    let first = usize::from(key.bytes().next().unwrap_or(0));
    let last = usize::from(key.bytes().next_back().unwrap_or(0));
    1 << ((key.len() * 37 + first * 11 + last) % 64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::support::seeded_cases;

    /// A document with every kind of value, in which up to two characters are changed.
    fn damaged_json() -> impl Strategy<Value = String> {
        let sample = r#"{"a": [1, -0.5e3, true, null, {"bé": "x\n\u00e9\ud83d\ude00\"y"}],
            "long key here": "", "c": {}}"#;
        let alphabet: Vec<char> = "{}[]\",:\\-+.0123e utrn\té".chars().collect();
        let edit = (
            any::<Index>(),
            0..2_usize,
            proptest::option::of(select(alphabet)),
        );
        proptest::collection::vec(edit, 0..3).prop_map(move |edits| {
            let mut chars: Vec<char> = sample.chars().collect();
            for (place, removed, inserted) in edits {
                let at = place.index(chars.len());
                chars.splice(at..at + removed, inserted);
            }
            chars.into_iter().collect()
        })
    }

    proptest! {
        #![proptest_config(seeded_cases(10_000))]

        #[test]
        fn accepts_and_reads_what_serde_json_does(text in damaged_json()) {
            let arena = Bump::new();
            let read = |json: &str| serde_json::from_str::<serde_json::Value>(json);
            match (parse(&text, &arena), read(&text)) {
                (Ok(ours), Ok(theirs)) => prop_assert_eq!(read(&ours.to_json()).unwrap(), theirs),
                (Err(ours), Err(_)) => {
                    prop_assert!(!ours.into_problem(&text).to_string().is_empty());
                }
                (Err(ours), Ok(_)) => prop_assert!(ours.text.contains("twice")),
                (Ok(_), Err(theirs)) => prop_assert!(theirs.to_string().contains("out of range")),
            }
        }
    }

    #[test]
    fn refuses_a_repeated_key_in_narrow_and_wide_objects() {
        for width in [2, 24, 200] {
            let members: Vec<String> = (0..width)
                .map(|n| format!("\"k{}\":1", n % (width - 1)))
                .collect();
            let error = parse(&format!("{{{}}}", members.join(",")), &Bump::new())
                .map(|_| ())
                .unwrap_err();
            assert_eq!(error.text, "the key \"k0\" appears twice in one object");
        }
    }
}
