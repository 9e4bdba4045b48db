//! Adds to the OpenAPI document what the routes have in common.

use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, HeaderBuilder, InfoBuilder, OpenApi, Ref, ResponseBuilder, Server};

use super::caller::permission_for;
use crate::config::Permission;

/// Joins the documents of the guarded routes and of the open ones.
pub fn complete(mut guarded: OpenApi, open: OpenApi) -> OpenApi {
    guarded.info = InfoBuilder::new()
        .title(env!("CARGO_PKG_NAME"))
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some(env!("CARGO_PKG_DESCRIPTION")))
        .build();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = guarded.components.get_or_insert_default();
    components.add_security_scheme("token", bearer);

    for (path, item) in &mut guarded.paths.paths {
        for operation in [&mut item.get, &mut item.post, &mut item.delete]
            .into_iter()
            .flatten()
        {
            describe_guard(operation, permission_for(path));
            if operation.request_body.is_some() {
                describe_body_limits(operation);
            }
        }
    }
    guarded.merge_from(open)
}

/// Says that the routes are beside the document, which is true under any prefix.
pub fn make_paths_relative(document: &mut OpenApi) {
    document.servers = Some(vec![Server::new(".")]);
}

fn describe_guard(operation: &mut Operation, needed: Option<Permission>) {
    // The empty requirement makes the token optional, because a service may have none.
    operation.security = Some(vec![
        SecurityRequirement::new("token", needed.map(Permission::name)),
        SecurityRequirement::default(),
    ]);
    let no_token = refusal("The service has a token, and the request does not give it.");
    add_response(operation, "401", no_token);
    let forbidden = refusal(
        "The token lacks the permission or the schema key, or the request comes from another \
         site's page or names another host.",
    );
    add_response(operation, "403", forbidden);
    let seconds = HeaderBuilder::new().description(Some("Seconds.")).build();
    let not_now = refusal("It cannot be done now. Send the same request again later.");
    add_response(operation, "503", not_now.header("Retry-After", seconds));
}

fn describe_body_limits(operation: &mut Operation) {
    for (status, description) in [
        ("400", "The request cannot be read. Nothing was done."),
        ("408", "The body did not arrive in time."),
        ("413", "The body is too large, or has too many records."),
        (
            "415",
            "The body's type, charset or encoding is not supported.",
        ),
    ] {
        add_response(operation, status, refusal(description));
    }
}

fn refusal(description: &str) -> ResponseBuilder {
    let content = Content::new(Some(Ref::from_schema_name("Refusal")));
    ResponseBuilder::new()
        .description(description)
        .content("application/json", content)
}

/// A route's own description of a status is kept.
fn add_response(operation: &mut Operation, status: &str, response: ResponseBuilder) {
    let responses = &mut operation.responses.responses;
    responses
        .entry(status.to_owned())
        .or_insert(response.into());
}
