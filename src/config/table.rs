//! Values that the config hands on to AMQP: short names, and tables of headers or arguments.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Unexpected, Visitor};

use crate::model::message::{Header, Headers};

/// Reads the name of an exchange, which AMQP limits to 255 bytes.
pub(super) fn exchange_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let name = String::deserialize(deserializer)?;
    if name.len() > 255 {
        let found = Unexpected::Str(&name);
        return Err(de::Error::invalid_value(found, &"at most 255 bytes"));
    }
    Ok(Some(name))
}

/// Reads a binding's headers, or the arguments of a queue or an exchange.
pub(super) fn table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Headers, D::Error> {
    let table = BTreeMap::<String, Scalar>::deserialize(deserializer)?;
    Ok(table
        .into_iter()
        .map(|(name, Scalar(value))| (name, value))
        .collect())
}

/// A table's value. It keeps the type that YAML gave it, since to RabbitMQ `1` is not `"1"`.
struct Scalar(Header);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor).map(Scalar)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Header;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, true or false")
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Header, E> {
        Ok(Header::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Header, E> {
        Ok(Header::Int(number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Header, E> {
        Ok(Header::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Header, E> {
        Ok(Header::Text(text.to_owned()))
    }
}
