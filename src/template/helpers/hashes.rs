//! The helpers that hash text or bytes.

use bumpalo::Bump;
use ring::{digest, hmac};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::arguments::Arguments;
use super::call::Constants;
use super::declaration::{Declaration, Function, function};
use super::gives::Gives;
use super::kind::Kind;
use crate::config::KEYED_HELPER;
use crate::error::{Result, error};
use crate::value::{Checked, Problem, Value};

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::new("sha256", sha256)
            .takes("s", Kind::TextOrBytes)
            .gives(Gives::Digest, "its SHA-256, in lower case"),
        Declaration::new(KEYED_HELPER, hmac_sha256)
            .takes("key", Kind::Secret)
            .takes("s", Kind::TextOrBytes)
            .gives(Gives::Digest, "the HMAC-SHA-256 of `s`, in lower case"),
        Declaration::prepared("uuid5", prepare_uuid5)
            .takes("s", Kind::TextOrBytes)
            .option("namespace", Kind::Word)
            .gives(
                Gives::Uuid,
                "its version 5 UUID. The namespace is `url` (the default), `dns`, `oid`, \
                 `x500` or a UUID",
            ),
    ]
}

fn sha256<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let hash = digest::digest(&digest::SHA256, arguments.bytes(0)?);
    hex_text(hash.as_ref(), arguments.arena())
}

fn hmac_sha256<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, arguments.bytes(0)?);
    let tag = hmac::sign(&key, arguments.bytes(1)?);
    hex_text(tag.as_ref(), arguments.arena())
}

/// Writes straight into the arena, where `hex::encode` would allocate.
fn hex_text<'a>(bytes: &[u8], arena: &'a Bump) -> Checked<Value<'a>> {
    let digits = arena.alloc_slice_fill_copy(2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, digits).map_err(|cause| Problem::new(cause.to_string()))?;
    let text = str::from_utf8(digits).map_err(|cause| Problem::new(cause.to_string()))?;
    Ok(Value::Text(text))
}

fn prepare_uuid5(constants: &Constants<'_>) -> Result<Function> {
    if let Some(name) = constants.text("namespace") {
        namespace(name).map_err(|problem| error!(Config, "uuid5's namespace: {problem}"))?;
    }
    Ok(function(uuid5))
}

fn uuid5<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let namespace = match arguments.position_of("namespace") {
        Some(position) => namespace(arguments.text(position)?)?,
        None => Uuid::NAMESPACE_URL,
    };
    let uuid = Uuid::new_v5(&namespace, arguments.bytes(0)?);
    let buffer = arguments.arena().alloc([0; Hyphenated::LENGTH]);
    Ok(Value::Text(uuid.hyphenated().encode_lower(buffer)))
}

fn namespace(name: &str) -> Checked<Uuid> {
    match name {
        "url" | "URL" => Ok(Uuid::NAMESPACE_URL),
        "dns" | "DNS" => Ok(Uuid::NAMESPACE_DNS),
        "oid" | "OID" => Ok(Uuid::NAMESPACE_OID),
        "x500" | "X500" => Ok(Uuid::NAMESPACE_X500),
        _ => Uuid::try_parse(name)
            .map_err(|_| Problem::expected("url, dns, oid, x500 or a UUID", Value::Text(name))),
    }
}
