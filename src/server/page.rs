//! The operators' page: one document, with its style and scripts inside it.

use std::sync::LazyLock;

use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse};

use super::sha256;

const HTML: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPTS: [&str; 2] = [include_str!("page/chart.js"), include_str!("page/page.js")];

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let mut inline = format!("<style>{STYLE}</style>");
    for script in SCRIPTS {
        inline += &format!(r#"<script type="module">{script}</script>"#);
    }
    HTML.replacen("<!-- style and scripts -->", &inline, 1)
});

/// Only our own style and scripts run. They reach only this site, and cannot make markup of text.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let scripts = SCRIPTS.map(hash_source).join(" ");
    let style = hash_source(STYLE);
    format!(
        "default-src 'none'; script-src {scripts}; style-src {style}; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    )
});

/// How a content security policy names an inline script or style.
fn hash_source(text: &str) -> String {
    // A browser turns CRLF into LF before it hashes, and a checkout may have either.
    format!("'sha256-{}'", sha256(text.replace("\r\n", "\n").as_bytes()))
}

pub async fn page() -> impl IntoResponse {
    (
        [(CONTENT_SECURITY_POLICY, POLICY.as_str())],
        Html(DOCUMENT.as_str()),
    )
}
