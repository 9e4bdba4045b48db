//! The table of routes, and what is done for every request.

use std::sync::Arc;

use axum::extract::{NestedPath, Request, State};
use axum::http::header::{CACHE_CONTROL, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use percent_encoding::percent_decode_str;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::guard::Target;
use super::refusal::Refusal;
use super::service::Service;
use super::telemetry::Timing;
use super::{dead_letters, messages, openapi, page, probes, publish, reasons, reload, status};

/// No answer may be cached, run as a script, or loaded into another site's page.
static PRIVACY_HEADERS: [(HeaderName, HeaderValue); 3] = [
    (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        HeaderValue::from_static("same-origin"),
    ),
];

/// Every route of the service.
pub fn all<S>(service: &Arc<Service>) -> Router<S> {
    let guarded = operating(service)
        .routes(routes!(publish::publish))
        .routes(routes!(dead_letters::list))
        .routes(routes!(reasons::reasons))
        .routes(routes!(dead_letters::retry))
        .routes(routes!(dead_letters::purge));
    let guarded = if service.publisher.config().is_sandbox() {
        guarded.routes(routes!(messages::search, messages::clear))
    } else {
        guarded.routes(routes!(messages::search))
    };
    let (guarded, guarded_document) = guarded.split_for_parts();
    let (health, health_document) = health_checks().split_for_parts();
    let document = Arc::new(openapi::complete(guarded_document, health_document));
    let get_document = get(async move |request: Request| show_document(&document, &request));

    guarded
        .route("/", get(page::page))
        .route("/openapi.json", get_document)
        .fallback(no_such_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::clone(service), admit))
        .layer(from_fn_with_state(Arc::clone(service), count_refused))
        .merge(health)
        .merge(page::modules())
        .layer(from_fn(around_every_request))
        .with_state(Arc::clone(service))
}

/// The routes of a process that takes no records by HTTP.
pub fn for_monitor(service: &Arc<Service>) -> Router {
    const ROUTES: &str =
        "this port has only /healthz, /readyz, /metrics, /v1/status and /v1/reload";
    Router::from(operating(service))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, ROUTES))
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::clone(service), admit))
        .merge(Router::from(health_checks()))
        .layer(from_fn(around_every_request))
        .with_state(Arc::clone(service))
}

/// The guarded routes that are about the process, and not about records.
fn operating(service: &Service) -> OpenApiRouter<Arc<Service>> {
    let routes = OpenApiRouter::new()
        .routes(routes!(status::status))
        .routes(routes!(reload::reload));
    match service.render_metrics {
        Some(_) => routes.routes(routes!(probes::metrics)),
        None => routes,
    }
}

/// The routes for connections past the limit. Health checks pass, as a busy service is healthy.
pub fn when_full(service: &Arc<Service>) -> Router {
    Router::from(health_checks())
        .fallback(async || Refusal::unavailable("too many connections (server.max_connections)"))
        .layer(from_fn_with_state(Arc::clone(service), count_refused))
        .layer(from_fn(around_every_request))
        .with_state(Arc::clone(service))
}

/// These need no token.
fn health_checks() -> OpenApiRouter<Arc<Service>> {
    OpenApiRouter::new()
        .routes(routes!(probes::healthz))
        .routes(routes!(probes::readyz))
}

fn show_document(document: &OpenApi, request: &Request) -> Json<OpenApi> {
    let mut document = document.clone();
    if request.extensions().get::<NestedPath>().is_some() {
        openapi::make_paths_relative(&mut document);
    }
    Json(document)
}

async fn no_such_route() -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        "there is no such route; /openapi.json lists them",
    )
}

async fn wrong_method(method: Method) -> Refusal {
    Refusal::new(
        StatusCode::METHOD_NOT_ALLOWED,
        format!("this route does not take {method}"),
    )
}

/// Passes a request on if the guard admits it and the server is still running.
async fn admit(State(service): State<Arc<Service>>, mut request: Request, next: Next) -> Response {
    let target = Target::of(&request);
    let caller = match service.loaded().guard.admit(&request, target) {
        Ok(caller) => caller,
        // A browser cannot send a token from its address bar, so it gets the page all the same.
        // The page holds no data, and asks for the token.
        Err(refusal) if target == Target::Page && refusal.status() == StatusCode::UNAUTHORIZED => {
            let challenge = [(WWW_AUTHENTICATE, "Bearer")];
            return (refusal.status(), challenge, page::page().await).into_response();
        }
        Err(refusal) => return refusal.into_response(),
    };
    request.extensions_mut().insert(caller);
    if let Err(refusal) = service.calls.check_open() {
        return refusal.into_response();
    }
    next.run(request).await
}

/// Counts a publish that is answered with an error. With 422 its records are accepted, as dead.
async fn count_refused(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Response {
    let is_post = request.method() == Method::POST;
    let uri = request.uri().clone();
    let response = next.run(request).await;
    let status = response.status();
    let is_refusal = status.as_u16() >= 400 && status != StatusCode::UNPROCESSABLE_ENTITY;
    if is_post
        && is_refusal
        && let Some(key) = uri.path().strip_prefix("/v1/publish/")
    {
        let mut parameters = uri.query().unwrap_or_default().split('&');
        if !parameters.any(|parameter| parameter == "dry_run=true") {
            service.count_refused_call(&percent_decode_str(key).decode_utf8_lossy());
        }
    }
    response
}

/// Measures the request, and adds the privacy headers to its answer.
async fn around_every_request(request: Request, next: Next) -> Response {
    let timing = Timing::begin(&request);
    let mut response = next.run(request).await;
    timing.end(response.status());
    response.headers_mut().extend(PRIVACY_HEADERS.clone());
    response
}
