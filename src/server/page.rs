//! The operators' page: one document with its style inside it, and the modules of its script.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use axum::routing::get;

use super::sha256;

const HTML: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// The page may be under any prefix, with or without a final slash, so no relative URL would do.
const LOADER: &str =
    r#"import(location.origin + location.pathname.replace(/\/?$/, "/page/main.js"));"#;

struct Module {
    path: &'static str,
    text: &'static str,
}

macro_rules! modules {
    ($($name:literal),+) => {
        &[$(Module {
            path: concat!("/page/", $name, ".js"),
            text: include_str!(concat!("page/", $name, ".js")),
        }),+]
    };
}

const MODULES: &[Module] = modules![
    "actions", "api", "changes", "chart", "dom", "editor", "fields", "group", "history", "inputs",
    "json", "keys", "letter", "letters", "main", "notices", "preview", "rows", "sign-in",
    "silence", "tiles", "try", "words"
];

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let inline = format!(r#"<style>{STYLE}</style><script type="module">{LOADER}</script>"#);
    HTML.replacen("<!-- style and script -->", &inline, 1)
});

/// Only this site's scripts and our own style run. They reach only this site, and cannot make markup
/// of text.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let loader = hash_source(LOADER);
    let style = hash_source(STYLE);
    format!(
        "default-src 'none'; script-src 'self' {loader}; style-src {style}; connect-src 'self'; \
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

/// A route for each module. They hold no data and need no token, which a browser could not send.
pub fn modules<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for module in MODULES {
        let answer = (
            [(CONTENT_TYPE, "text/javascript; charset=utf-8")],
            module.text,
        );
        router = router.route(module.path, get(answer));
    }
    router
}
