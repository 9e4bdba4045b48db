//! Parses JSON into borrowed values.
//!
//! serde_json cannot hand over a number's own digits in one pass, and keeps one of two equal keys
//! without a word. The tests hold this parser to serde_json in everything else.

use bumpalo::Bump;
use foldhash::{HashSet, HashSetExt};

use super::scan::plain_end;
use super::{Member, Problem, Value};
use crate::limits;
use crate::support::names::{excerpt, same};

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
        arena,
        members: Vec::with_capacity(USUAL_MEMBERS),
        items: Vec::new(),
    };
    let mut rest = Unread(text);
    let value = parser.value(&mut rest, 0)?;
    rest.skip_spaces();
    match rest.next_byte() {
        None => Ok(value),
        Some(_) => Err(parser.expected(rest, "the end of the record")),
    }
}

struct Parser<'a> {
    text: &'a str,
    arena: &'a Bump,
    /// The members and items read so far of every object and list that is still open.
    members: Vec<Member<'a>>,
    items: Vec<Value<'a>>,
}

/// What has been read, and the text that follows it.
struct Read<'a, T> {
    value: T,
    rest: Unread<'a>,
}

impl<'a> Parser<'a> {
    fn offset(&self, rest: Unread<'a>) -> usize {
        self.text.len() - rest.0.len()
    }

    #[cold]
    fn expected(&self, rest: Unread<'a>, what: &str) -> Box<JsonError> {
        Box::new(JsonError {
            offset: self.offset(rest),
            is_syntax: true,
            text: what.to_owned(),
        })
    }

    #[cold]
    fn refuse(&self, rest: Unread<'a>, text: String) -> Box<JsonError> {
        Box::new(JsonError {
            offset: self.offset(rest),
            is_syntax: false,
            text,
        })
    }

    /// Passes what follows an item or a member. Returns whether another one comes.
    #[inline(always)]
    fn has_more(&self, rest: &mut Unread<'a>, closing: &str, expected: &str) -> Parsed<bool> {
        if rest.eat_after_spaces(",") {
            Ok(true)
        } else if rest.eat(closing) {
            Ok(false)
        } else {
            Err(self.expected(*rest, expected))
        }
    }

    #[inline(always)]
    fn value(&mut self, rest: &mut Unread<'a>, depth: usize) -> Parsed<Value<'a>> {
        if rest.eat_after_spaces("\"") {
            return self.string(rest).map(Value::Text);
        }
        Ok(match rest.next_byte() {
            Some(b'-' | b'0'..=b'9') => match rest.number() {
                Some(digits) => Value::Number(digits),
                None => return Err(self.expected(*rest, "a digit")),
            },
            Some(b'{' | b'[') if depth == limits::DEPTH => {
                let reason = format!("it is nested more than {} levels deep", limits::DEPTH);
                return Err(self.refuse(*rest, reason));
            }
            _ if rest.eat("{") => Value::Object(rest.pass(self.object(*rest, depth + 1)?)),
            _ if rest.eat("[") => Value::List(rest.pass(self.list(*rest, depth + 1)?)),
            _ if rest.eat("null") => Value::Null,
            _ if rest.eat("true") => Value::bool(true),
            _ if rest.eat("false") => Value::bool(false),
            _ => return Err(self.expected(*rest, "a value")),
        })
    }

    /// Reads a list whose opening bracket has been passed.
    fn list(&mut self, mut rest: Unread<'a>, depth: usize) -> Parsed<Read<'a, &'a [Value<'a>]>> {
        let first = self.items.len();
        self.items.reserve(USUAL_MEMBERS);
        let mut is_open = !rest.eat_after_spaces("]");
        while is_open {
            let item = self.value(&mut rest, depth)?;
            self.items.push(item);
            is_open = self.has_more(&mut rest, "]", "`,` or `]`")?;
        }
        let value = self.arena.alloc_slice_copy(&self.items[first..]);
        self.items.truncate(first);
        Ok(Read { value, rest })
    }

    /// Reads an object whose opening brace has been passed.
    fn object(&mut self, mut rest: Unread<'a>, depth: usize) -> Parsed<Read<'a, &'a [Member<'a>]>> {
        let first = self.members.len();
        let mut is_open = !rest.eat_after_spaces("}");
        while is_open {
            if !rest.eat_after_spaces("\"") {
                return Err(self.expected(rest, "a key in double quotes"));
            }
            let key = self.string(&mut rest)?;
            if !rest.eat_after_spaces(":") {
                return Err(self.expected(rest, "`:`"));
            }
            let value = self.value(&mut rest, depth)?;
            self.members.push((key, value));
            is_open = self.has_more(&mut rest, "}", "`,` or `}`")?;
        }
        let value = self.arena.alloc_slice_copy(&self.members[first..]);
        self.members.truncate(first);
        match repeated_key(value) {
            Some(key) => {
                let reason = format!("the key {:?} appears twice in one object", excerpt(key));
                Err(self.refuse(rest, reason))
            }
            None => Ok(Read { value, rest }),
        }
    }

    /// Reads a string whose opening quote has been passed.
    #[inline(always)]
    fn string(&self, rest: &mut Unread<'a>) -> Parsed<&'a str> {
        let bytes = rest.0.as_bytes();
        let length = plain_end(bytes, 0);
        if bytes.get(length) != Some(&b'"') {
            return Ok(rest.pass(self.escaped_string(*rest, length)?));
        }
        let text = rest.take(length);
        rest.eat("\"");
        Ok(text)
    }

    /// The same for a string of which only the first `plain_length` bytes are plain.
    fn escaped_string(
        &self,
        mut rest: Unread<'a>,
        plain_length: usize,
    ) -> Parsed<Read<'a, &'a str>> {
        let opening = self.offset(rest) - 1;
        let bytes = rest.0.as_bytes();
        let mut length = plain_length;
        while bytes.get(length) == Some(&b'\\') {
            length = plain_end(bytes, bytes.len().min(length + 2));
        }
        rest.take(length);
        if !rest.eat("\"") {
            return Err(self.expected(rest, "a closing `\"`"));
        }
        let quoted = &self.text[opening..self.offset(rest)];
        if let Ok(text) = serde_json::from_str::<String>(quoted) {
            let value = self.arena.alloc_str(&text);
            return Ok(Read { value, rest });
        }
        let is_well_formed = serde_json::from_str::<serde::de::IgnoredAny>(quoted).is_ok();
        if is_well_formed {
            let reason = format!(
                "the string {} holds half of a surrogate pair",
                excerpt(quoted)
            );
            return Err(self.refuse(rest, reason));
        }
        Err(self.expected(Unread(&self.text[opening..]), "a string with valid escapes"))
    }
}

/// The text that is still to be read. A function that is not inlined is given a copy, so that this
/// can stay in registers.
#[derive(Clone, Copy)]
struct Unread<'a>(&'a str);

impl<'a> Unread<'a> {
    /// Goes on after what was read from a copy.
    #[inline(always)]
    fn pass<T>(&mut self, read: Read<'a, T>) -> T {
        *self = read.rest;
        read.value
    }

    #[inline(always)]
    fn next_byte(self) -> Option<u8> {
        self.0.bytes().next()
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    #[inline(always)]
    fn skip_spaces(&mut self) {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.next_byte() {
            self.take(1);
        }
    }

    /// Passes `wanted` if it comes next, and returns whether it did.
    #[inline(always)]
    fn eat(&mut self, wanted: &str) -> bool {
        let Some(rest) = self.0.strip_prefix(wanted) else {
            return false;
        };
        self.0 = rest;
        true
    }

    /// The same, but white space is passed first.
    #[inline(always)]
    fn eat_after_spaces(&mut self, wanted: &str) -> bool {
        // Most JSON has no white space, so the very next byte is tried first.
        if self.eat(wanted) {
            return true;
        }
        self.skip_spaces();
        self.eat(wanted)
    }

    /// Passes one digit or more.
    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let count = self.0.bytes().take_while(u8::is_ascii_digit).count();
        self.take(count);
        (count > 0).then_some(())
    }

    /// It gives `None`, and stops there, if a digit is missing.
    #[inline(always)]
    fn number(&mut self) -> Option<&'a str> {
        let start = self.0;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            if !self.eat("+") {
                self.eat("-");
            }
            self.digits()?;
        }
        Some(&start[..start.len() - self.0.len()])
    }
}

#[inline(always)]
fn repeated_key<'a>(members: &[Member<'a>]) -> Option<&'a str> {
    match members {
        [] | [_] => return None,
        [(first, _), (second, _)] => return same(first, second).then_some(second),
        _ if members.len() > USUAL_MEMBERS => return repeated_among_many(members),
        _ => {}
    }
    // Each key sets one bit, and is compared with the earlier ones only if that bit was set
    // already.
    let mut seen_bits = 0;
    for (index, (key, _)) in members.iter().enumerate() {
        let bit = key_bit(key);
        if seen_bits & bit != 0
            && members[..index]
                .iter()
                .any(|(earlier, _)| same(earlier, key))
        {
            return Some(key);
        }
        seen_bits |= bit;
    }
    None
}

#[inline(never)]
fn repeated_among_many<'a>(members: &[Member<'a>]) -> Option<&'a str> {
    let mut seen = HashSet::with_capacity(members.len());
    let mut keys = members.iter().map(|(key, _)| *key);
    keys.find(|key| !seen.insert(*key))
}

/// One of 64 bits, chosen by the key's length and its first and last bytes.
#[inline(always)]
fn key_bit(key: &str) -> u64 {
    let [first, .., last] = *key.as_bytes() else {
        return 1;
    };
    1 << ((key.len() * 9 + usize::from(first) * 5 + usize::from(last)) % 64)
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
        for width in [2, 3, 24, 200] {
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
