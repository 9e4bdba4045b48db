//! Parses JSON into borrowed values.
//!
//! serde_json cannot hand over a number's own digits in one pass, and keeps one of two equal keys
//! without a word. The tests hold this parser to serde_json in everything else.

use bumpalo::Bump;
use foldhash::{HashSet, HashSetExt};

use super::{Member, Problem, Value};
use crate::limits;
use crate::support::names::excerpt;

#[derive(Debug)]
pub(crate) struct JsonError {
    /// The byte at which the text went wrong.
    pub offset: usize,
    /// False for well-formed JSON that is refused: too deep, with a key twice, or not Unicode.
    pub is_syntax: bool,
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
        members: Vec::with_capacity(24),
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

    #[inline(always)]
    fn eat(&mut self, wanted: u8) -> bool {
        let found = self.byte() == Some(wanted) || self.peek() == Some(wanted);
        self.at += usize::from(found);
        found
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
        let mut open = !self.eat(b']');
        while open {
            let item = self.value(depth)?;
            self.items.push(item);
            open = self.eat(b',');
            if !open && !self.eat(b']') {
                return Err(self.expected("`,` or `]`"));
            }
        }
        let items = self.arena.alloc_slice_copy(&self.items[first..]);
        self.items.truncate(first);
        Ok(Value::List(items))
    }

    fn object(&mut self, depth: usize) -> Parsed<Value<'a>> {
        self.at += 1;
        let first = self.members.len();
        let mut open = !self.eat(b'}');
        while open {
            if !self.eat(b'"') {
                return Err(self.expected("a key in double quotes"));
            }
            let key = self.string()?;
            if !self.eat(b':') {
                return Err(self.expected("`:`"));
            }
            let value = self.value(depth)?;
            self.members.push((key, value));
            open = self.eat(b',');
            if !open && !self.eat(b'}') {
                return Err(self.expected("`,` or `}`"));
            }
        }
        let members = self.arena.alloc_slice_copy(&self.members[first..]);
        self.members.truncate(first);
        match repeated_key(members) {
            Some(key) => Err(self.refuse(format!(
                "the key {:?} stands twice in one object",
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
        self.at += usize::from(self.byte() == Some(b'-'));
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
            self.at += usize::from(matches!(self.byte(), Some(b'+' | b'-')));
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
            self.at = plain_end(self.text.as_bytes(), (self.at + 2).min(self.text.len()));
        }
        if self.byte() != Some(b'"') {
            return Err(self.expected("a closing `\"`"));
        }
        self.at += 1;
        let quoted = &self.text[start - 1..self.at];
        match serde_json::from_str::<String>(quoted) {
            Ok(text) => Ok(self.arena.alloc_str(&text)),
            Err(_) if serde_json::from_str::<serde::de::IgnoredAny>(quoted).is_ok() => Err(self
                .refuse(format!(
                    "the string {} holds half of a surrogate pair",
                    excerpt(quoted)
                ))),
            Err(_) => {
                self.at = start - 1;
                Err(self.expected("a string with valid escapes"))
            }
        }
    }
}

/// The position of the next quote, backslash or control character.
#[inline(always)]
pub(crate) fn plain_end(bytes: &[u8], at: usize) -> usize {
    super::scan::until(bytes, at, [b'"', b'\\'], 0x20)
}

fn repeated_key<'a>(members: &[Member<'a>]) -> Option<&'a str> {
    let mut keys = members.iter().map(|(key, _)| *key);
    if members.len() > 24 {
        let mut seen = HashSet::with_capacity(members.len());
        return keys.find(|key| !seen.insert(*key));
    }
    // One bit for each key seen; keys are compared only when two share a bit.
    let mut seen = 0u64;
    let (_, key) = keys.enumerate().find(|(index, key)| {
        let ends = key
            .bytes()
            .next()
            .zip(key.bytes().next_back())
            .unwrap_or_default();
        let bit = 1 << ((key.len() * 37 + usize::from(ends.0) * 11 + usize::from(ends.1)) % 64);
        let shared = seen & bit != 0;
        seen |= bit;
        shared && members[..*index].iter().any(|(earlier, _)| earlier == key)
    })?;
    Some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_and_reads_what_serde_json_does() {
        let sample = r#"{"a": [1, -0.5e3, true, null, {"bé": "x\n\u00e9\ud83d\ude00\"y"}], "long key here": "", "c": {}}"#;
        let alphabet: Vec<char> = "{}[]\",:\\-+.0123e utrn\té".chars().collect();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut chars: Vec<char> = sample.chars().collect();
            for _ in 0..rng.usize(..3) {
                let at = rng.usize(..chars.len());
                chars.splice(
                    at..at + rng.usize(..2),
                    rng.choice(&alphabet).copied().filter(|_| rng.bool()),
                );
            }
            let text: String = chars.into_iter().collect();
            let arena = Bump::new();
            match (
                parse(&text, &arena),
                serde_json::from_str::<serde_json::Value>(&text),
            ) {
                (Ok(ours), Ok(theirs)) => {
                    assert_eq!(
                        serde_json::from_str::<serde_json::Value>(&ours.to_json()).unwrap(),
                        theirs
                    );
                    accepted += 1;
                }
                (Err(ours), Err(_)) => assert!(!ours.into_problem(&text).to_string().is_empty()),
                (Err(ours), Ok(_)) => assert!(ours.text.contains("twice"), "{text}"),
                (Ok(_), Err(theirs)) => {
                    assert!(theirs.to_string().contains("out of range"), "{text}")
                }
            }
        }
        assert!(accepted > 5000);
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
            assert_eq!(error.text, "the key \"k0\" stands twice in one object");
        }
    }
}
