//! Secrets, and the parsing of URLs that may hold them.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use crate::error::{Result, error};

/// Text that no formatting shows.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    /// The text itself, which must not reach a log or an error.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// The credentials that a URL held.
#[derive(Default, PartialEq)]
pub(crate) struct Login {
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl Login {
    pub fn is_empty(&self) -> bool {
        self.username.is_none() && self.password.is_none()
    }
}

/// Parses a URL and takes its credentials out of it. No error quotes the URL.
pub(crate) fn split_credentials(text: &str) -> Result<(Url, Login)> {
    const ESCAPE: &str = "write / ? # and @ in a password as %2F %3F %23 and %40";
    let mut url =
        Url::parse(text.trim()).map_err(|cause| error!(Config, "not a URL ({cause}); {ESCAPE}"))?;
    // An unescaped `/`, `?` or `#` ends the host early, and leaves the password's rest behind it.
    if url[url::Position::BeforePath..].contains('@') || url.fragment().is_some() {
        return Err(error!(Config, "not a URL; {ESCAPE}"));
    }
    let login = Login {
        username: Some(percent_decode(url.username())).filter(|name| !name.is_empty()),
        password: url.password().map(percent_decode).map(Secret),
    };
    // These fail only for a URL with no host, which has no credentials either.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    Ok((url, login))
}

/// Splits a list of URLs at its commas. A password may hold a comma too, so only one that is
/// followed by one of `schemes`, or by nothing, counts.
pub(crate) fn split_urls<'a>(text: &'a str, schemes: &[&str]) -> Vec<&'a str> {
    let mut urls = Vec::new();
    let mut start = 0;
    for (comma, _) in text.match_indices(',') {
        let rest = text[comma + 1..].trim_start();
        let starts_url = schemes.iter().any(|scheme| has_scheme(rest, scheme));
        if starts_url || rest.is_empty() {
            urls.push(text[start..comma].trim());
            start = comma + 1;
        }
    }
    urls.push(text[start..].trim());
    urls.retain(|url| !url.is_empty());
    urls
}

fn has_scheme(text: &str, scheme: &str) -> bool {
    match text.split_at_checked(scheme.len()) {
        Some((start, rest)) => start.eq_ignore_ascii_case(scheme) && rest.starts_with("://"),
        None => false,
    }
}

pub(crate) fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
