//! The operators' page: one document, with its style and scripts inside it.

use std::sync::LazyLock;

use axum::response::{Html, IntoResponse};

use super::sha256;

const STYLE: &str = include_str!("page/page.css");
const SCRIPTS: [&str; 2] = [include_str!("page/chart.js"), include_str!("page/page.js")];

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let scripts = SCRIPTS
        .map(|script| format!(r#"<script type="module">{script}</script>"#))
        .concat();
    include_str!("page/page.html").replacen(
        "<!-- style and scripts -->",
        &format!("<style>{STYLE}</style>{scripts}"),
        1,
    )
});

/// Only our own style and scripts run, they reach only this service, and they cannot turn text into markup.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    // A browser hashes the text with its line ends made plain, whatever they were in the checkout.
    let source = |text: &str| format!("'sha256-{}'", sha256(text.replace("\r\n", "\n").as_bytes()));
    format!(
        "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
        SCRIPTS.map(source).join(" "),
        source(STYLE),
    )
});

pub async fn page() -> impl IntoResponse {
    (
        [("content-security-policy", POLICY.as_str())],
        Html(DOCUMENT.as_str()),
    )
}
