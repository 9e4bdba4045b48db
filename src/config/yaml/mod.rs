//! A YAML tree, with its merges resolved and its numbers as they were typed.

mod parser;
mod syntax_errors;

use std::collections::HashSet;

use super::tags::shown;
use crate::error::{Result, error};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Yaml {
    #[default]
    Null,
    Bool(bool),
    /// The digits of a number that is valid in JSON too. Others, such as `007`, are text.
    Number(String),
    Text(String),
    List(Vec<Yaml>),
    /// The keys and values, in the file's order. The keys are scalars.
    Map(Vec<(Yaml, Yaml)>),
}

impl Yaml {
    pub fn parse(text: &str) -> Result<Yaml> {
        parser::parse(text)?.merged()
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
            scalar => format!("{:?}", shown(scalar.text().unwrap_or_default())),
        }
    }

    /// Resolves every `<<`, also those inside merged maps.
    fn merged(self) -> Result<Yaml> {
        match self {
            Yaml::List(items) => {
                let items: Result<Vec<Yaml>> = items.into_iter().map(Yaml::merged).collect();
                Ok(Yaml::List(items?))
            }
            Yaml::Map(entries) => merge_map(entries),
            scalar => Ok(scalar),
        }
    }

    fn is_merge_key(&self) -> bool {
        self.text() == Some("<<")
    }
}

/// A map's own keys win over merged ones, and an earlier source wins over a later one.
fn merge_map(entries: Vec<(Yaml, Yaml)>) -> Result<Yaml> {
    let mut taken: HashSet<Yaml> = entries.iter().map(|(key, _)| key.clone()).collect();
    let mut merged = Vec::new();
    for (key, value) in entries {
        let value = value.merged()?;
        if !key.is_merge_key() {
            merged.push((key, value));
            continue;
        }
        let sources = match value {
            Yaml::List(sources) => sources,
            source => vec![source],
        };
        for source in sources {
            let Yaml::Map(source) = source else {
                return Err(error!(Config, "<< must name a map or a list of maps"));
            };
            for (key, value) in source {
                if taken.insert(key.clone()) {
                    merged.push((key, value));
                }
            }
        }
    }
    Ok(Yaml::Map(merged))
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
            ("a: 1\na: 2", "is given twice"),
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
