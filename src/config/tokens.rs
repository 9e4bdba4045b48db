//! `server.token` and `server.tokens`: who may call the service, and what each may do.

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};

use super::deserialize;
use super::section::Section;
use crate::error::Result;
use crate::support::secret::Secret;

const MAX_NAME_LENGTH: usize = 64;

/// One kind of thing that a token may do. None of them implies another.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Permission {
    Publish,
    /// The status and the metrics, which show no record.
    Read,
    /// Records, retries, purges and reloads.
    Operate,
}

impl Permission {
    pub const ALL: [Permission; 3] = [Permission::Publish, Permission::Read, Permission::Operate];

    #[cfg(feature = "server")]
    pub fn name(self) -> &'static str {
        match self {
            Permission::Publish => "publish",
            Permission::Read => "read",
            Permission::Operate => "operate",
        }
    }
}

/// A bearer token with what it allows.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub(crate) struct Token {
    /// `server.token` has none. Two tokens with one name are one caller, as during a rotation.
    pub name: Option<String>,
    /// It is empty only in a config that is not enabled, and the service then does not start.
    pub secret: Secret,
    pub may: Vec<Permission>,
    /// The schema keys that it is limited to, if it is.
    pub keys: Option<Vec<String>>,
}

impl Token {
    fn for_everything(secret: Secret) -> Token {
        Token {
            name: None,
            secret,
            may: Permission::ALL.to_vec(),
            keys: None,
        }
    }
}

/// The keys of the `server` section that [`read`] reads.
pub(super) const KEYS: [&str; 2] = ["token", "tokens"];

/// Reads the tokens of the `server` section.
///
/// Other empty keys take their default. Here that would let an empty variable switch
/// authentication off or widen a token, so it is an error.
pub(super) fn read(server: &Section<'_>, enabled: bool) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    if server.yaml.get("token").is_some() {
        let advice = "give a token, or remove the key to serve without one";
        let secret = read_secret(&server.at("token"), enabled, advice)?;
        tokens.push(Token::for_everything(secret));
    }
    if server.yaml.get("tokens").is_none() {
        return Ok(tokens);
    }
    let list = server.at("tokens");
    if !list.is_given() || list.items().is_empty() {
        return Err(list.error("it is empty; list some tokens, or remove the key"));
    }
    for entry in list.items() {
        let token = read_entry(&entry, enabled)?;
        let is_repeated = tokens.iter().any(|other| other.secret == token.secret);
        if is_repeated && !token.secret.expose().is_empty() {
            return Err(entry
                .at("token")
                .error("it is the same as an earlier token"));
        }
        tokens.push(token);
    }
    Ok(tokens)
}

fn read_entry(entry: &Section<'_>, enabled: bool) -> Result<Token> {
    let [name, secret, may, keys] = entry.split(["name", "token", "may", "keys"])?;
    let is_limited = entry.yaml.get("keys").is_some();
    Ok(Token {
        name: Some(read_name(&name)?),
        secret: read_secret(&secret, enabled, "give a token")?,
        may: read_permissions(&may)?,
        keys: is_limited.then(|| read_keys(&keys)).transpose()?,
    })
}

fn read_name(name: &Section<'_>) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._@".contains(c);
    match name.text()? {
        Some(text) if text.len() <= MAX_NAME_LENGTH && text.chars().all(is_allowed) => Ok(text),
        _ => Err(name.error(format!(
            "expected the caller's name: 1 to {MAX_NAME_LENGTH} letters, digits and - . _ @"
        ))),
    }
}

fn read_secret(secret: &Section<'_>, enabled: bool, advice: &str) -> Result<Secret> {
    if secret.is_given() {
        let BearerToken(secret) = deserialize::read(secret)?;
        return Ok(secret);
    }
    if enabled {
        return Err(secret.error(format!("it is empty; {advice}")));
    }
    // A config that is switched off must load where its secrets are not set.
    Ok(Secret::new(""))
}

fn read_permissions(may: &Section<'_>) -> Result<Vec<Permission>> {
    let permissions: Vec<Permission> = deserialize::read(may)?;
    if permissions.is_empty() {
        return Err(may.error("list what the token may do: publish, read or operate"));
    }
    Ok(permissions)
}

fn read_keys(keys: &Section<'_>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for item in keys.items() {
        names.extend(item.text()?);
    }
    if names.is_empty() {
        return Err(keys.error("it is empty; list some schema keys, or remove it to allow all"));
    }
    Ok(names)
}

/// Text that can stand in an `Authorization` header.
struct BearerToken(Secret);

impl<'de> Deserialize<'de> for BearerToken {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let token = Secret::deserialize(deserializer)?;
        if token.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Ok(BearerToken(token));
        }
        // `invalid_value` would quote the token.
        Err(de::Error::custom(
            "expected ASCII letters, digits and punctuation, with no space",
        ))
    }
}
