//! Reads YAML into a tree, with merges resolved, numbers as they were typed and its size bounded.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer};

use crate::error::{Result, error};
use crate::limits;
use crate::support::names::excerpt;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Yaml {
    Null,
    Bool(bool),
    /// A number that JSON would write the same way.
    Number(String),
    Text(String),
    List(Vec<Yaml>),
    /// The keys are scalars.
    Map(Vec<(Yaml, Yaml)>),
}

impl Yaml {
    pub fn parse(text: &str) -> Result<Yaml> {
        let text = text.trim_start_matches('\u{feff}');
        if text.len() > limits::CONFIG_BYTES {
            return Err(error!(
                Config,
                "it is larger than {} MiB",
                limits::CONFIG_BYTES / limits::MIB
            ));
        }
        // The YAML scanner takes quadratic time on open brackets, before any limit below applies.
        if bracket_depth(text) > 4 * limits::CONFIG_DEPTH {
            return Err(error!(
                Config,
                "it is nested more than {} levels deep",
                limits::CONFIG_DEPTH
            ));
        }
        let pass = |shape| {
            let budget = Cell::new(limits::CONFIG_VALUES);
            Seed {
                shape,
                depth: 0,
                budget: &budget,
            }
            .deserialize(serde_yaml::Deserializer::from_str(text))
        };
        // The parser gives a number as a double. Once it is known where the numbers are, a second
        // pass asks for their text instead, so that 17.60 and long decimals keep their digits.
        let shape = pass(None).map_err(|cause| syntax_error(text, &cause))?;
        pass(Some(&shape))
            .map_err(|cause| syntax_error(text, &cause))?
            .merged()
    }

    /// The text of a scalar other than null.
    pub fn text(&self) -> Option<&str> {
        match self {
            Yaml::Bool(true) => Some("true"),
            Yaml::Bool(false) => Some("false"),
            Yaml::Number(text) | Yaml::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The entries of a map by the text of their keys. Other values have none.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Yaml)> {
        let entries = if let Yaml::Map(entries) = self {
            entries.as_slice()
        } else {
            &[]
        };
        entries
            .iter()
            .map(|(key, value)| (key.text().unwrap_or("null"), value))
    }

    pub fn get(&self, key: &str) -> Option<&Yaml> {
        self.entries()
            .find(|(known, _)| *known == key)
            .map(|(_, value)| value)
    }

    /// What it is, for an error. A list or a map is not shown, as it may hold a secret.
    pub fn describe(&self) -> String {
        match self {
            Yaml::Null => "nothing".into(),
            Yaml::List(_) => "a list".into(),
            Yaml::Map(_) => "a map".into(),
            scalar => format!("{:?}", excerpt(scalar.text().unwrap_or_default())),
        }
    }

    /// Resolves every `<<`, also those inside merged maps.
    fn merged(self) -> Result<Yaml> {
        let entries = match self {
            Yaml::List(items) => {
                return items
                    .into_iter()
                    .map(Yaml::merged)
                    .collect::<Result<_>>()
                    .map(Yaml::List);
            }
            Yaml::Map(entries) => entries,
            scalar => return Ok(scalar),
        };
        let mut taken: HashSet<Yaml> = entries.iter().map(|(key, _)| key.clone()).collect();
        let mut merged = Vec::new();
        for (key, value) in entries {
            let sources = match value.merged()? {
                value if key.text() != Some("<<") => {
                    merged.push((key, value));
                    continue;
                }
                Yaml::List(sources) => sources,
                source => vec![source],
            };
            for source in sources {
                let Yaml::Map(source) = source else {
                    return Err(error!(Config, "<< must name a map or a list of maps"));
                };
                merged.extend(
                    source
                        .into_iter()
                        .filter(|(key, _)| taken.insert(key.clone())),
                );
            }
        }
        Ok(Yaml::Map(merged))
    }
}

/// How deep the text's brackets go. One in quotes or in a comment closes none from before them.
fn bracket_depth(text: &str) -> usize {
    let (mut depth, mut deepest) = (0, 0);
    for line in text.lines() {
        let (mut quote, mut floor, mut previous) = (None, 0, b' ');
        for byte in line.bytes() {
            match (byte, quote) {
                (b'[' | b'{', _) => depth += 1,
                (b']' | b'}', _) if depth > floor => depth -= 1,
                (b'"' | b'\'' | b'#', None) if b" \t[{,:".contains(&previous) => {
                    (quote, floor) = (Some(byte), depth)
                }
                (b'"' | b'\'', Some(open)) if open == byte && previous != b'\\' => {
                    (quote, floor) = (None, 0)
                }
                _ => {}
            }
            (deepest, previous) = (deepest.max(depth), byte);
        }
    }
    deepest
}

const QUOTE_TEMPLATES: &str =
    r#"a value that starts with {{ must be in quotes, as in "{{volume}}""#;

/// The parser's message, with the likely cause. The line itself is not shown: it may hold a secret.
fn syntax_error(text: &str, cause: &serde_yaml::Error) -> crate::Error {
    let line = cause
        .location()
        .and_then(|at| text.lines().nth(at.line().saturating_sub(1)))
        .unwrap_or_default();
    let cause = cause.to_string();
    if line.trim_start_matches(' ').starts_with('\t') {
        error!(Config, "{cause}; YAML is indented with spaces, not tabs")
    } else if text.lines().any(|line| line.starts_with("```")) {
        error!(
            Config,
            "{cause}; remove the ``` lines, which are Markdown and not YAML"
        )
    } else if has_unquoted_template(line) {
        error!(Config, "{cause}; {QUOTE_TEMPLATES}")
    } else if cause.contains("repetition limit") {
        // yaml_serde keeps the kind of its errors private, so only its words tell this one apart.
        error!(Config, "its aliases expand to too many values")
    } else if let Some(index) = text
        .lines()
        .position(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}'))
    {
        error!(
            Config,
            "{cause}; line {} has a no-break space where YAML needs a plain one",
            index + 1
        )
    } else {
        error!(Config, "{cause}")
    }
}

/// Whether `{{` stands where a value starts.
fn has_unquoted_template(line: &str) -> bool {
    line.match_indices("{{").any(|(start, _)| {
        let before = line[..start].trim_end();
        before.is_empty() || before.ends_with([':', '-', '[', ','])
    })
}

#[derive(Clone, Copy)]
struct Seed<'a> {
    /// This value as the first pass read it.
    shape: Option<&'a Yaml>,
    depth: usize,
    budget: &'a Cell<usize>,
}

impl<'a> Seed<'a> {
    fn inner(self, shape: Option<&'a Yaml>) -> Self {
        Seed {
            shape,
            depth: self.depth + 1,
            budget: self.budget,
        }
    }

    fn spend<E: de::Error>(self, values: usize) -> Result<(), E> {
        let left = self.budget.get().checked_sub(values);
        let refusal = || {
            E::custom(format!(
                "the file holds more than {} values once its aliases are expanded",
                limits::CONFIG_VALUES
            ))
        };
        left.map(|left| self.budget.set(left)).ok_or_else(refusal)
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Yaml;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Yaml, D::Error> {
        self.spend(1)?;
        match self.shape {
            _ if self.depth > limits::CONFIG_DEPTH => Err(de::Error::custom(format!(
                "it is nested more than {} levels deep",
                limits::CONFIG_DEPTH
            ))),
            Some(Yaml::Number(_)) => deserializer.deserialize_str(self),
            _ => deserializer.deserialize_any(self),
        }
    }
}

macro_rules! numbers {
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

    numbers! { visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128) visit_f64(f64) }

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
        self.spend(text.len() / 64)?;
        let is_number = matches!(self.shape, Some(Yaml::Number(_)))
            && serde_json::from_str::<de::IgnoredAny>(text).is_ok();
        Ok(if is_number {
            Yaml::Number(text.to_owned())
        } else {
            Yaml::Text(text.to_owned())
        })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Yaml, A::Error> {
        let shapes = if let Some(Yaml::List(shapes)) = self.shape {
            shapes.as_slice()
        } else {
            &[]
        };
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.inner(shapes.get(items.len())))? {
            items.push(item);
        }
        Ok(Yaml::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Yaml, A::Error> {
        let shapes = if let Some(Yaml::Map(shapes)) = self.shape {
            shapes.as_slice()
        } else {
            &[]
        };
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        while let Some(key) =
            map.next_key_seed(self.inner(shapes.get(entries.len()).map(|(key, _)| key)))?
        {
            if matches!(key, Yaml::Map(_) | Yaml::List(_)) {
                return Err(de::Error::custom("a map or a list cannot be a key"));
            }
            if self.shape.is_some() && key.text() != Some("<<") && !seen.insert(key.clone()) {
                return Err(de::Error::custom(format!(
                    "the key {} stands twice",
                    key.describe()
                )));
            }
            let value =
                map.next_value_seed(self.inner(shapes.get(entries.len()).map(|(_, value)| value)))?;
            entries.push((key, value));
        }
        Ok(Yaml::Map(entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits() {
        let yaml = Yaml::parse(
            "a: 17.60\nb: 12345678901234567890.0123456789\nc: 007\nd: 0x1F\n1.0: x\n2.0: y",
        )
        .unwrap();
        assert_eq!(yaml.get("a"), Some(&Yaml::Number("17.60".into())));
        assert_eq!(
            yaml.get("b"),
            Some(&Yaml::Number("12345678901234567890.0123456789".into()))
        );
        assert_eq!(yaml.get("c"), Some(&Yaml::Text("007".into())));
        assert_eq!(yaml.get("d"), Some(&Yaml::Text("0x1F".into())));
        assert_eq!(yaml.get("2.0"), Some(&Yaml::Text("y".into())));
    }

    #[test]
    fn merges_nest_and_own_keys_win() {
        let yaml = Yaml::parse(
            "a: &a {x: 1, y: 1}\nb: &b {y: 2, <<: *a}\nc: {<<: [*b, {x: 9, z: 9}], z: 3}",
        )
        .unwrap();
        let merged: Vec<_> = yaml
            .get("c")
            .unwrap()
            .entries()
            .map(|(key, value)| (key, value.text().unwrap()))
            .collect();
        assert_eq!(merged, [("y", "2"), ("x", "1"), ("z", "3")]);
    }

    #[test]
    fn mistakes_and_excess_are_named() {
        let wide_aliases = format!("a: &a [{}]\nb: [{}]", "1,".repeat(5000), "*a,".repeat(5000));
        let long_aliases = format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(5000));
        for (text, expected) in [
            ("a: {{volume}}", "must be in quotes"),
            ("a: {{x}}:{{y}}", "must be in quotes"),
            ("```yaml\na: 1\n```", "Markdown"),
            ("a: [{{x}}]", "must be in quotes"),
            ("a:\n  {{x}}: 1", "must be in quotes"),
            ("a:\n\tb: 1", "not tabs"),
            ("a: 1\na: 2", "stands twice"),
            (&wide_aliases, "aliases"),
            (&long_aliases, "aliases"),
            (&"[".repeat(500_000), "levels deep"),
            (&"- ".repeat(200), "levels deep"),
            (&r#"["]","#.repeat(200_000), "levels deep"),
            ("a:\u{a0}1\nb: 2", "line 1 has a no-break space"),
            ("a: &a [*a]", "levels deep"),
        ] {
            let error = Yaml::parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
