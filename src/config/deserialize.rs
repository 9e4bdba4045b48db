//! Reads a section of the config into a struct that derives `Deserialize`.
//!
//! These rules hold for every key, so no struct has to repeat them:
//!
//! - An error starts with the key's whole path, and never shows a list or a map.
//! - An unknown key is an error that suggests the nearest field.
//! - A key that is null or empty text, as an empty variable leaves it, counts as not given.
//! - Text, which is what `${VAR}` gives, fits a number or a flag.
//! - A number that is read as text keeps its digits.
//! - A single value fits a list.
//!
//! `#[serde(flatten)]` would bypass them. Structs that share a section use [`read_part`] instead.

use std::fmt::Display;

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, IntoDeserializer, Unexpected,
    Visitor,
};
use serde::forward_to_deserialize_any;

use super::section::Section;
use super::yaml::Yaml;
use crate::error::{Error, Result};
use crate::model::message::Header;
use crate::support::names::alike;

/// Reads a section that holds no keys but the fields of `T`.
pub(super) fn read<T: DeserializeOwned>(section: &Section<'_>) -> Result<T> {
    T::deserialize(Reader(section)).map_err(|failure| failure.at(section))
}

/// Reads the fields of `T` from a section, with `overrides` in place of the file's values. Other
/// keys are ignored, so the caller checks for unknown ones with the help of [`keys_of`].
pub(super) fn read_part<T: DeserializeOwned>(
    section: &Section<'_>,
    overrides: &[Override],
) -> Result<T> {
    let fields = Entries::of_fields(section, keys_of::<T>(), overrides);
    T::deserialize(MapAccessDeserializer::new(fields)).map_err(|failure| failure.at(section))
}

/// The value of an environment variable that takes the place of a key.
pub(super) struct Override {
    pub key: &'static str,
    /// The variable's name, which errors give in place of the key's path.
    pub variable: String,
    pub value: Yaml,
}

/// The value that counts for a key: that of its override, or else the file's.
pub(super) fn value_of<'a>(
    section: &Section<'a>,
    key: &str,
    overrides: &'a [Override],
) -> Section<'a> {
    match overrides.iter().find(|known| known.key == key) {
        Some(found) => Section {
            yaml: &found.value,
            path: found.variable.clone(),
        },
        None => section.at(key),
    }
}

/// The keys of a struct that derives `Deserialize`.
pub(super) fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut keys: &[&str] = &[];
    // The probe always fails, once it has been told the keys.
    let _ = T::deserialize(KeyProbe(&mut keys));
    keys
}

struct KeyProbe<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for KeyProbe<'_> {
    type Error = de::value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("the probe holds no value"))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// An error on its way up from a value. Serde makes errors where the value's path is not known, so
/// the path is added by the nearest caller that knows it.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Message(String),
    /// The value is not what this text describes.
    #[error("expected {0}")]
    Expected(String),
    #[error(transparent)]
    WithPath(#[from] Error),
}

impl Failure {
    fn at(self, value: &Section<'_>) -> Error {
        match self {
            Failure::Message(message) => value.error(message),
            Failure::Expected(what) => value.expected(&what),
            Failure::WithPath(error) => error,
        }
    }

    fn expected(what: &dyn Expected) -> Failure {
        Failure::Expected(what.to_string())
    }
}

impl de::Error for Failure {
    fn custom<T: Display>(message: T) -> Self {
        Failure::Message(message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, what: &dyn Expected) -> Self {
        match found {
            // This is `bind: topic`, where the variant needs a value.
            Unexpected::UnitVariant => Failure::Expected("keys and values".into()),
            _ => Failure::expected(what),
        }
    }

    fn invalid_value(_: Unexpected<'_>, what: &dyn Expected) -> Self {
        Failure::expected(what)
    }
}

/// The deserializer of one value.
struct Reader<'a>(&'a Section<'a>);

fn read_seed<'de, S: DeserializeSeed<'de>>(
    seed: S,
    value: &Section<'_>,
) -> Result<S::Value, Failure> {
    seed.deserialize(Reader(value))
        .map_err(|failure| Failure::WithPath(failure.at(value)))
}

/// Implements some methods of `Deserializer` by calling another.
macro_rules! forward {
    ($($method:ident)+ => $target:ident) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
            self.$target(visitor)
        })+
    };
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Failure;

    /// Gives the value as the type that YAML gave it. A number whose digits no integer or double
    /// would keep is given as text.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.0.yaml {
            Yaml::Null => visitor.visit_unit(),
            Yaml::Bool(flag) => visitor.visit_bool(*flag),
            Yaml::Number(digits) => match Header::number(digits) {
                Header::Int(number) => visitor.visit_i64(number),
                Header::Float(number) => visitor.visit_f64(number),
                _ => visitor.visit_str(digits),
            },
            Yaml::Text(text) => visitor.visit_str(text),
            Yaml::List(_) => self.deserialize_seq(visitor),
            Yaml::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        if self.0.is_given() {
            visitor.visit_some(self)
        } else {
            visitor.visit_none()
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.0.flag()? {
            Some(flag) => visitor.visit_bool(flag),
            None => Err(Failure::expected(&"true or false")),
        }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.0.whole_number() {
            Some(number) => visitor.visit_u64(number),
            None => Err(Failure::expected(&visitor)),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.0.yaml.text().map(|text| text.trim().parse()) {
            Some(Ok(number)) => visitor.visit_f64(number),
            _ => Err(Failure::expected(&visitor)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.0.yaml.text() {
            Some(text) => visitor.visit_str(text),
            None if *self.0.yaml == Yaml::Null => Err(de::Error::custom(
                "expected text, got nothing; put it in quotes, as in \"NULL\" or \"#\", \
                 which YAML otherwise reads as null or as a comment",
            )),
            None => Err(Failure::expected(&"text")),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_seq(Items(self.0.items().into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_map(Entries::new(self.0.entries()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.0.check_keys(fields)?;
        visitor.visit_map(Entries::of_fields(self.0, fields, &[]))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        visitor.visit_newtype_struct(self)
    }

    /// Takes a variant's name in any letter case, or a map from one variant's name to its value.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        if let Yaml::Map(entries) = self.0.yaml {
            self.0.check_keys(variants)?;
            if entries.len() != 1 {
                let message = format!("expected either {}", one_of(variants));
                return Err(Failure::Message(message));
            }
            let entry = Entries::new(self.0.entries()?);
            return visitor.visit_enum(MapAccessDeserializer::new(entry));
        }
        let text = self.0.yaml.text().unwrap_or_default();
        match variants.iter().find(|name| alike(text, name)) {
            Some(name) => visitor.visit_enum(name.into_deserializer()),
            None => Err(Failure::Expected(one_of(variants))),
        }
    }

    forward!(deserialize_u8 deserialize_u16 deserialize_u32 => deserialize_u64);
    forward!(deserialize_f32 => deserialize_f64);
    forward!(deserialize_string deserialize_char deserialize_identifier => deserialize_str);
    forward_to_deserialize_any! {
        i8 i16 i32 i64 bytes byte_buf unit unit_struct tuple tuple_struct ignored_any
    }
}

/// Joins names as in `classic, quorum or stream`.
fn one_of(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}

struct Items<'a>(std::vec::IntoIter<Section<'a>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Failure;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        match self.0.next() {
            Some(item) => read_seed(seed, &item).map(Some),
            None => Ok(None),
        }
    }
}

struct Entries<'a> {
    remaining: std::vec::IntoIter<(&'a str, Section<'a>)>,
    /// The value of the key that was handed out last.
    value: Option<Section<'a>>,
}

impl<'a> Entries<'a> {
    fn new(entries: Vec<(&'a str, Section<'a>)>) -> Self {
        Entries {
            remaining: entries.into_iter(),
            value: None,
        }
    }

    /// The fields that have a value. The others are left out, so that they take their defaults.
    fn of_fields(section: &Section<'a>, fields: &[&'a str], overrides: &'a [Override]) -> Self {
        let mut entries = Vec::new();
        for &key in fields {
            let value = value_of(section, key, overrides);
            if value.is_given() {
                entries.push((key, value));
            }
        }
        Entries::new(entries)
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Failure;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        let Some((key, value)) = self.remaining.next() else {
            return Ok(None);
        };
        self.value = Some(value);
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        match self.value.take() {
            Some(value) => read_seed(seed, &value),
            None => Err(de::Error::custom("a value was asked for before its key")),
        }
    }
}
