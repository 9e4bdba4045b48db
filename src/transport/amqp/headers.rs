//! Headers, to and from AMQP's tables.
//!
//! A [`Header`] has four types and AMQP has many more. A received header is shown as the nearest of
//! the four, and its own encoding is kept beside it, so that it is sent again exactly as it came.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lapin::types::generation::gen_value;
use lapin::types::parsing::parse_value;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use serde_json::{Value as Json, json};

use super::mend;
use super::names::{readable, remember_if_binary, short, short_as_received};
use crate::model::message::{Header, Headers};
use crate::model::properties::Received;

/// The error is why AMQP cannot carry them.
pub(super) fn table(headers: &Headers) -> Result<FieldTable, String> {
    let mut table = FieldTable::default();
    for (name, header) in headers {
        table.insert(short(name)?, plain_value(header));
    }
    Ok(table)
}

/// The headers of a received message. Those that have not been changed or removed since have their
/// own types again.
pub(super) fn table_as_received(
    headers: &Headers,
    received: &Received,
) -> Result<FieldTable, String> {
    let mut table = FieldTable::default();
    for (name, header) in headers {
        table.insert(short_as_received(name, received)?, plain_value(header));
    }
    for (name, encoded) in &received.encoded_headers {
        let value =
            decode(encoded).ok_or_else(|| format!("its stored header {name:?} is damaged"))?;
        let is_unchanged = match (headers.get(name), shown_as(&value)) {
            // Reading a float from stored JSON can move its last digit, and nothing here changes
            // one on purpose.
            (Some(Header::Float(_)), Some(Header::Float(_))) => true,
            (now, at_first) => now == at_first.as_ref(),
        };
        if is_unchanged {
            table.insert(short_as_received(name, received)?, value);
        }
    }
    Ok(table)
}

/// Reads a received table, and notes in `received` what the result does not tell.
pub(super) fn read(table: &FieldTable, received: &mut Received) -> Headers {
    let mut headers = Headers::new();
    for (name, value) in table {
        let name = remember_if_binary(name, received);
        if !is_plain(value)
            && let Some(encoded) = encode(value)
        {
            received.encoded_headers.insert(name.clone(), encoded);
        }
        if let Some(header) = shown_as(value) {
            headers.insert(name, header);
        }
    }
    headers
}

fn plain_value(header: &Header) -> AMQPValue {
    match header {
        Header::Bool(value) => AMQPValue::Boolean(*value),
        Header::Int(value) => AMQPValue::LongLongInt(*value),
        Header::Float(value) => AMQPValue::Double(*value),
        Header::Text(text) => AMQPValue::LongString(text.as_str().into()),
    }
}

/// Whether a value comes back the same from its [`Header`], also by way of JSON.
fn is_plain(value: &AMQPValue) -> bool {
    match value {
        AMQPValue::Boolean(_) | AMQPValue::LongLongInt(_) => true,
        AMQPValue::LongString(text) => str::from_utf8(text.as_bytes()).is_ok(),
        _ => false,
    }
}

/// Whatever lapin has parsed, it can write.
fn encode(value: &AMQPValue) -> Option<String> {
    let written = gen_value(value)(Vec::new().into()).ok()?;
    Some(BASE64_STANDARD.encode(written.write))
}

fn decode(encoded: &str) -> Option<AMQPValue> {
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    parse_value(&bytes[..]).ok().map(|(_, value)| value)
}

/// A list or a table is shown as its JSON text, and a header with no value is not shown.
fn shown_as(value: &AMQPValue) -> Option<Header> {
    match to_json(value) {
        Json::Null => None,
        json => {
            Some(Header::from_json(json).unwrap_or_else(|nested| Header::Text(nested.to_string())))
        }
    }
}

fn to_json(value: &AMQPValue) -> Json {
    match value {
        AMQPValue::Void => Json::Null,
        AMQPValue::Boolean(value) => json!(value),
        AMQPValue::ShortShortInt(value) => json!(value),
        AMQPValue::ShortShortUInt(value) => json!(value),
        AMQPValue::ShortInt(value) => json!(value),
        AMQPValue::ShortUInt(value) => json!(value),
        AMQPValue::LongInt(value) => json!(value),
        AMQPValue::LongUInt(value) => json!(value),
        AMQPValue::LongLongInt(value) => json!(value),
        AMQPValue::Timestamp(seconds) if i64::try_from(*seconds).is_ok() => json!(seconds),
        AMQPValue::Timestamp(seconds) => json!(seconds.to_string()),
        // By way of its shortest text, a single's 0.1 stays 0.1.
        AMQPValue::Float(value) => float(value.to_string().parse().unwrap_or(f64::from(*value))),
        AMQPValue::Double(value) => float(*value),
        AMQPValue::DecimalValue(decimal) => json!(decimal_text(*decimal)),
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(text) => text_or_hex(text.as_bytes()),
        AMQPValue::ByteArray(bytes) => text_or_hex(bytes.as_slice()),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => table
            .inner()
            .iter()
            .map(|(name, value)| (readable(name), to_json(value)))
            .collect(),
    }
}

/// JSON has no NaN or infinity, so those are text.
fn float(value: f64) -> Json {
    if value.is_finite() {
        json!(value)
    } else {
        json!(value.to_string())
    }
}

fn text_or_hex(bytes: &[u8]) -> Json {
    match str::from_utf8(bytes) {
        Ok(text) => json!(text),
        Err(_) => json!(mend::hex(bytes)),
    }
}

/// The mantissa is signed, though lapin gives it as unsigned.
fn decimal_text(decimal: DecimalValue) -> String {
    let mantissa = decimal.value.cast_signed();
    let scale = usize::from(decimal.scale);
    let sign = if mantissa < 0 { "-" } else { "" };
    let digits = format!("{:0width$}", mantissa.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    if fraction.is_empty() {
        format!("{sign}{whole}")
    } else {
        format!("{sign}{whole}.{fraction}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(mantissa: i32, scale: u8) -> AMQPValue {
        AMQPValue::DecimalValue(DecimalValue {
            scale,
            value: mantissa.cast_unsigned(),
        })
    }

    #[test]
    fn every_type_is_shown_truly_and_sent_again_as_it_came_after_being_stored() {
        let cases = [
            (AMQPValue::Void, Json::Null),
            (AMQPValue::Boolean(true), json!(true)),
            (AMQPValue::ShortShortInt(-1), json!(-1)),
            (AMQPValue::ShortShortUInt(255), json!(255)),
            (AMQPValue::ShortInt(-2), json!(-2)),
            (AMQPValue::ShortUInt(2), json!(2)),
            (AMQPValue::LongInt(-3), json!(-3)),
            (AMQPValue::LongUInt(u32::MAX), json!(u32::MAX)),
            (AMQPValue::LongLongInt(i64::MIN), json!(i64::MIN)),
            (AMQPValue::Timestamp(7), json!(7)),
            (
                AMQPValue::Timestamp(u64::MAX),
                json!("18446744073709551615"),
            ),
            (AMQPValue::Float(0.1), json!(0.1)),
            (
                AMQPValue::Double(1.0715660391465826e-75),
                json!(1.0715660391465826e-75),
            ),
            (AMQPValue::Double(f64::INFINITY), json!("inf")),
            (decimal(-15, 1), json!("-1.5")),
            (decimal(5, 3), json!("0.005")),
            (decimal(i32::MIN, 0), json!("-2147483648")),
            (AMQPValue::LongString("é".into()), json!("é")),
            (AMQPValue::LongString(vec![0xff, 0].into()), json!("ff00")),
            (AMQPValue::ByteArray(b"text"[..].into()), json!("text")),
            (
                AMQPValue::FieldArray(vec![decimal(-1, 2), AMQPValue::Void].into()),
                json!(r#"["-0.01",null]"#),
            ),
        ];
        for (value, shown) in cases {
            let mut sent = FieldTable::default();
            sent.insert("a".into(), value);
            let mut received = Received::default();
            let headers = read(&sent, &mut received);
            assert_eq!(json!(headers)["a"], shown);

            let stored = json!([headers, received]).to_string();
            let (headers, received): (Headers, Received) = serde_json::from_str(&stored).unwrap();
            assert_eq!(table_as_received(&headers, &received).unwrap(), sent);
        }
    }

    #[test]
    fn a_header_that_was_changed_or_removed_does_not_come_back() {
        let mut sent = FieldTable::default();
        sent.insert("changed".into(), AMQPValue::LongInt(1))
            .insert("removed".into(), AMQPValue::LongInt(1));
        let mut received = Received::default();
        read(&sent, &mut received);
        let headers = Headers::from([("changed".into(), Header::Int(2))]);
        assert_eq!(table_as_received(&headers, &received), table(&headers));
    }
}
