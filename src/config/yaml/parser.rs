//! Parses YAML text into a tree, within limits on its size and depth.
//!
//! The YAML library gives a number as a double, which turns `17.60` into `17.6`. So the text is
//! parsed twice: the first pass finds where the numbers are, and the second asks for their text.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer};

use super::{Yaml, syntax_errors};
use crate::error::{Result, error};
use crate::limits;

/// So many bytes of text count as one more value, as aliases can repeat long text too.
const BYTES_PER_VALUE: usize = 64;

pub(super) fn parse(text: &str) -> Result<Yaml> {
    let text = text.trim_start_matches('\u{feff}');
    if text.len() > limits::CONFIG_BYTES {
        let limit = limits::CONFIG_BYTES / limits::MIB;
        return Err(error!(Config, "it is larger than {limit} MiB"));
    }
    // The YAML scanner takes quadratic time on open brackets, before any other limit applies. The
    // count is rough, so it gets a wide margin.
    if bracket_depth(text) > 4 * limits::CONFIG_DEPTH {
        return Err(error!(Config, "{}", too_deep()));
    }
    let shape = run_pass(text, None)?;
    run_pass(text, Some(&shape))
}

fn run_pass(text: &str, shape: Option<&Yaml>) -> Result<Yaml> {
    let seed = Seed {
        shape,
        depth: 0,
        budget: &Cell::new(limits::CONFIG_VALUES),
    };
    seed.deserialize(serde_yaml::Deserializer::from_str(text))
        .map_err(|cause| syntax_errors::explain(text, &cause))
}

fn too_deep() -> String {
    format!(
        "it is nested more than {} levels deep",
        limits::CONFIG_DEPTH
    )
}

/// A quoted text or a comment that [`bracket_depth`] is inside.
#[derive(Clone, Copy)]
struct Quoted {
    /// The quote or the `#` that opened it.
    opener: u8,
    /// The depth at which it was opened.
    depth: usize,
}

/// How deep the text's brackets go, at most. A bracket in quotes or in a comment cannot close one
/// that was opened outside.
fn bracket_depth(text: &str) -> usize {
    let mut depth = 0;
    let mut deepest = 0;
    for line in text.lines() {
        let mut quoted: Option<Quoted> = None;
        let mut previous = b' ';
        for byte in line.bytes() {
            let floor = quoted.map_or(0, |quoted| quoted.depth);
            let starts_value = b" \t[{,:".contains(&previous);
            match (byte, quoted) {
                (b'[' | b'{', _) => depth += 1,
                (b']' | b'}', _) if depth > floor => depth -= 1,
                (b'"' | b'\'' | b'#', None) if starts_value => {
                    quoted = Some(Quoted {
                        opener: byte,
                        depth,
                    });
                }
                (b'"' | b'\'', Some(open)) if open.opener == byte && previous != b'\\' => {
                    quoted = None;
                }
                _ => {}
            }
            deepest = deepest.max(depth);
            previous = byte;
        }
    }
    deepest
}

/// Reads one value.
#[derive(Clone, Copy)]
struct Seed<'a> {
    /// This value as the first pass read it. It is `None` during that pass.
    shape: Option<&'a Yaml>,
    depth: usize,
    /// How many more values the file may have. Each use of an alias counts again.
    budget: &'a Cell<usize>,
}

impl<'a> Seed<'a> {
    fn child(self, shape: Option<&'a Yaml>) -> Self {
        Seed {
            shape,
            depth: self.depth + 1,
            budget: self.budget,
        }
    }

    fn spend<E: de::Error>(self, values: usize) -> Result<(), E> {
        let Some(left) = self.budget.get().checked_sub(values) else {
            return Err(E::custom(format!(
                "the file holds more than {} values once its aliases are expanded",
                limits::CONFIG_VALUES
            )));
        };
        self.budget.set(left);
        Ok(())
    }

    fn is_number(self) -> bool {
        matches!(self.shape, Some(Yaml::Number(_)))
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Yaml;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Yaml, D::Error> {
        self.spend(1)?;
        if self.depth > limits::CONFIG_DEPTH {
            return Err(de::Error::custom(too_deep()));
        }
        if self.is_number() {
            deserializer.deserialize_str(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

/// Implements the visits of numbers. They occur only in the first pass, which needs no digits.
macro_rules! mark_numbers {
    ($($method:ident($ty:ty))+) => {
        $(fn $method<E>(self, _: $ty) -> Result<Yaml, E> {
            Ok(Yaml::Number(String::new()))
        })+
    };
}

impl<'de> de::Visitor<'de> for Seed<'_> {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain YAML with no !tag (put a value that starts with ! in quotes)")
    }

    mark_numbers! { visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128) visit_f64(f64) }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_none<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Yaml, E> {
        Ok(Yaml::Bool(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Yaml, E> {
        self.spend(text.len() / BYTES_PER_VALUE)?;
        if self.is_number() && serde_json::from_str::<de::IgnoredAny>(text).is_ok() {
            Ok(Yaml::Number(text.to_owned()))
        } else {
            Ok(Yaml::Text(text.to_owned()))
        }
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Yaml, A::Error> {
        let mut shapes = match self.shape {
            Some(Yaml::List(shapes)) => shapes.iter(),
            _ => [].iter(),
        };
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.child(shapes.next()))? {
            items.push(item);
        }
        Ok(Yaml::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Yaml, A::Error> {
        let mut shapes = match self.shape {
            Some(Yaml::Map(shapes)) => shapes.iter(),
            _ => [].iter(),
        };
        let mut entries = Vec::new();
        let mut seen = HashSet::new();
        loop {
            let (key_shape, value_shape) = shapes.next().map(|(key, value)| (key, value)).unzip();
            let Some(key) = map.next_key_seed(self.child(key_shape))? else {
                return Ok(Yaml::Map(entries));
            };
            if matches!(key, Yaml::Map(_) | Yaml::List(_)) {
                return Err(de::Error::custom("a map or a list cannot be a key"));
            }
            // In the first pass all numbers look the same, so only the second finds duplicates.
            let is_second_pass = self.shape.is_some();
            if is_second_pass && !key.is_merge_key() && !seen.insert(key.clone()) {
                let message = format!("the key {} is given twice", key.describe());
                return Err(de::Error::custom(message));
            }
            let value = map.next_value_seed(self.child(value_shape))?;
            entries.push((key, value));
        }
    }
}
