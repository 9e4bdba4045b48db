//! Avro's full names, and how a name that apache-avro would refuse is spelled for it.

use serde_json::Value;

/// The start of a name that is spelled in hexadecimal.
pub(super) const ESCAPED: &str = "_hex_";

pub(super) fn without_namespace(full_name: &str) -> &str {
    match full_name.rsplit_once('.') {
        Some((_, short_name)) => short_name,
        None => full_name,
    }
}

/// A name with a dot is full already, and one that starts with its only dot has no namespace.
pub(super) fn full_name(name: &str, namespace: &str) -> String {
    match name.rsplit_once('.') {
        Some(("", short)) => short.to_owned(),
        None if !namespace.is_empty() => format!("{namespace}.{name}"),
        _ => name.to_owned(),
    }
}

/// A full name as apache-avro takes it. A leading dot keeps it out of the enclosing namespace.
pub(super) fn type_name(full_name: &str) -> Value {
    let parts: Vec<String> = full_name.split('.').map(escape).collect();
    let dot = if parts.len() == 1 { "." } else { "" };
    format!("{dot}{}", parts.join(".")).into()
}

/// Gives a name as it is if the specification allows it, and otherwise in hexadecimal.
pub(super) fn escape(name: &str) -> String {
    let is_allowed = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_allowed && !name.starts_with(ESCAPED) {
        return name.to_owned();
    }
    let digits: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("{ESCAPED}{digits}")
}

/// The schema's own spelling of a name, a full name or a symbol that apache-avro gives back.
pub(super) fn unescape(name: &str) -> String {
    let parts: Vec<String> = name.split('.').map(unescape_part).collect();
    parts.join(".")
}

fn unescape_part(part: &str) -> String {
    let Some(digits) = part.strip_prefix(ESCAPED) else {
        return part.to_owned();
    };
    let byte_at = |start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
    let bytes: Vec<u8> = (0..digits.len()).step_by(2).filter_map(byte_at).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
