//! The table of routes, and the OpenAPI document that is made from the same table.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, HeaderBuilder, InfoBuilder, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::refusal::Refusal;
use super::telemetry::Timing;
use super::{Service, dead_letters, guard, page, publish, reasons, status, telemetry};

/// The refusals that any guarded route can give.
const GUARDED: [(&str, &str); 3] = [
    (
        "401",
        "The service has a token, and the request does not give it.",
    ),
    (
        "403",
        "The request comes from another site's page, or names another host.",
    ),
    (
        "503",
        "It cannot be done now. Send the same request again later.",
    ),
];
/// And those of any route that takes a body.
const WITH_BODY: [(&str, &str); 4] = [
    ("400", "The request cannot be read. Nothing was done."),
    ("408", "The body did not arrive in time."),
    ("413", "The body is too large, or has too many records."),
    (
        "415",
        "The body's type, charset or encoding is not one that is taken.",
    ),
];

/// No answer is to be cached, run as a script, or loaded into another site's page.
static PRIVATE: [(HeaderName, HeaderValue); 3] = [
    (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        HeaderValue::from_static("same-origin"),
    ),
];

pub struct Routes {
    pub usual: Router,
    /// For connections past the limit. A busy service is still healthy.
    pub when_full: Router,
}

pub fn all(service: &Arc<Service>) -> Routes {
    let (open, open_document) = OpenApiRouter::new()
        .routes(routes!(status::healthz))
        .routes(routes!(status::readyz))
        .split_for_parts();
    let (guarded, document) = OpenApiRouter::new()
        .routes(routes!(publish::publish))
        .routes(routes!(dead_letters::list))
        .routes(routes!(reasons::reasons))
        .routes(routes!(dead_letters::retry))
        .routes(routes!(dead_letters::purge))
        .routes(routes!(status::status))
        .routes(routes!(telemetry::metrics))
        .split_for_parts();
    let document = Json(describe(document).merge_from(open_document));
    let usual = guarded
        .route("/", get(page::page))
        .route("/openapi.json", get(async move || document))
        .fallback(async || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                "there is no such route; /openapi.json lists them",
            )
        })
        .method_not_allowed_fallback(async |method: Method| {
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("this route does not take {method}"),
            )
        })
        .layer(from_fn_with_state(Arc::clone(service), guard::check))
        .merge(open.clone());
    let when_full = open
        .fallback(async || Refusal::unavailable("too many connections (server.max_connections)"));
    let finish = |router: Router<Arc<Service>>| {
        router
            .layer(from_fn(around))
            .with_state(Arc::clone(service))
    };
    Routes {
        usual: finish(usual),
        when_full: finish(when_full),
    }
}

/// What is done for every request. It is one layer, as each costs several allocations a request.
async fn around(request: Request, next: Next) -> Response {
    let timing = Timing::begin(&request);
    let mut response = next.run(request).await;
    timing.end(response.status());
    response.headers_mut().extend(PRIVATE.clone());
    response
}

/// Adds what the guarded routes have in common.
fn describe(mut document: OpenApi) -> OpenApi {
    let (name, version) = (env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    document.info = InfoBuilder::new()
        .title(name)
        .version(version)
        .description(Some(env!("CARGO_PKG_DESCRIPTION")))
        .build();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", token);
    for operation in document
        .paths
        .paths
        .values_mut()
        .flat_map(|path| path.get.iter_mut().chain(&mut path.post))
    {
        operation.security = Some(vec![
            SecurityRequirement::new("token", [""; 0]),
            SecurityRequirement::default(),
        ]);
        for (status, meaning) in GUARDED.iter().chain(
            WITH_BODY
                .iter()
                .filter(|_| operation.request_body.is_some()),
        ) {
            let content = Content::new(Some(Ref::from_schema_name("Refusal")));
            let mut response = ResponseBuilder::new()
                .description(*meaning)
                .content("application/json", content);
            if *status == "503" {
                response = response.header(
                    "Retry-After",
                    HeaderBuilder::new().description(Some("Seconds.")).build(),
                );
            }
            operation
                .responses
                .responses
                .entry((*status).to_owned())
                .or_insert(response.into());
        }
    }
    document
}
