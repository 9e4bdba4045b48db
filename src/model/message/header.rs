//! A message's headers.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::value::write_text;

/// The longest text of a float that surely has at most 15 digits, which a double always holds.
const SHORT_FLOAT_BYTES: usize = 16;

/// A message's headers by name.
pub type Headers = BTreeMap<String, Header>;

/// Writes the JSON that serde_json would, which looks at text one byte at a time.
pub(crate) fn write_headers(headers: &Headers, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"{")?;
    for (index, (name, header)) in headers.iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        write_text(name, out)?;
        out.write_all(b":")?;
        match header {
            Header::Text(text) => write_text(text, out)?,
            other => serde_json::to_writer(&mut *out, other)?,
        }
    }
    out.write_all(b"}")
}

/// The value of a header.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Header {
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A finite float.
    Float(f64),
    /// Text.
    Text(String),
}

impl Header {
    /// The header for a number. One that neither an integer nor a float holds exactly stays text.
    pub(crate) fn number(digits: &str) -> Header {
        if let Ok(integer) = digits.parse() {
            return Header::Int(integer);
        }
        match digits.parse() {
            Ok(float) if keeps_digits(float, digits) => Header::Float(float),
            _ => Header::Text(digits.to_owned()),
        }
    }

    /// A null, a list or an object is given back as the error.
    pub(crate) fn from_json(json: Json) -> Result<Header, Json> {
        if let Some(integer) = json.as_i64() {
            return Ok(Header::Int(integer));
        }
        if let Some(float) = json.as_f64() {
            return Ok(Header::Float(float));
        }
        match json {
            Json::Bool(value) => Ok(Header::Bool(value)),
            Json::String(text) => Ok(Header::Text(text)),
            other => Err(other),
        }
    }

    /// Its text, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Header::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// Whether `float`, which was parsed from `digits`, is still that number.
fn keeps_digits(float: f64, digits: &str) -> bool {
    if float == 0.0 {
        // A number that is too small for a float also parses as zero.
        let mantissa = digits.split(['e', 'E']).next().unwrap_or_default();
        return !mantissa.contains(|digit| matches!(digit, '1'..='9'));
    }
    if !float.is_normal() {
        return false;
    }
    if digits.len() <= SHORT_FLOAT_BYTES {
        return true;
    }
    digits.contains('.') && float.to_string() == digits
}

/// This is not derived, because the derived error would not say which types a header can have.
impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Header, D::Error> {
        Header::from_json(Json::deserialize(deserializer)?)
            .map_err(|_| serde::de::Error::custom("expected text, a number or a boolean"))
    }
}

impl From<&str> for Header {
    fn from(text: &str) -> Header {
        Header::Text(text.to_owned())
    }
}

impl From<String> for Header {
    fn from(text: String) -> Header {
        Header::Text(text)
    }
}

impl From<bool> for Header {
    fn from(value: bool) -> Header {
        Header::Bool(value)
    }
}

impl From<i32> for Header {
    fn from(integer: i32) -> Header {
        Header::Int(integer.into())
    }
}

impl From<i64> for Header {
    fn from(integer: i64) -> Header {
        Header::Int(integer)
    }
}

/// NaN and the infinities become the text `NaN`, `inf` and `-inf`, as they do in a received header.
impl From<f64> for Header {
    fn from(float: f64) -> Header {
        if float.is_finite() {
            Header::Float(float)
        } else {
            Header::Text(float.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_a_float_would_change_stays_text() {
        assert_eq!(Header::number("-7"), Header::Int(-7));
        assert_eq!(Header::number("1.50"), Header::Float(1.5));
        assert_eq!(Header::number("0.0e5"), Header::Float(0.0));
        for digits in ["1e400", "1e-400", "1.23456e-322", "0.12345678901234567890"] {
            assert_eq!(Header::number(digits), Header::from(digits));
        }
    }

    #[test]
    fn a_float_that_json_cannot_store_becomes_text() {
        assert_eq!(Header::from(0.5), Header::Float(0.5));
        assert_eq!(Header::from(f64::NAN), Header::from("NaN"));
    }
}
