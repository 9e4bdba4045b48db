//! Secrets, and taking them out of URLs.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Result, error};

/// Text that no formatting shows.
#[derive(Clone, PartialEq)]
pub(crate) struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A URL with its user and password taken out of it. No error quotes the URL.
pub(super) fn split_credentials(text: &str) -> Result<(Url, Option<String>, Option<Secret>)> {
    const ESCAPE: &str = "write / ? # and @ in a password as %2F %3F %23 and %40";
    let mut url =
        Url::parse(text.trim()).map_err(|cause| error!(Config, "not a URL ({cause}); {ESCAPE}"))?;
    if url[url::Position::BeforePath..].contains('@') || url.fragment().is_some() {
        return Err(error!(Config, "not a URL; {ESCAPE}"));
    }
    let username = Some(decode(url.username())).filter(|name| !name.is_empty());
    let password = url.password().map(decode).map(Secret);
    let _ = (url.set_username(""), url.set_password(None));
    Ok((url, username, password))
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
