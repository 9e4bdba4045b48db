//! The middleware under schema_registry_converter's client, which sees each request and reply.
//!
//! The converter gives an HTTP status only in prose, drops the members of a reply that it does not
//! know, and has no way to add a query. So each call runs with a [`Call`] in a task-local. The
//! middleware takes from it what to change in the request, and leaves in it what really came back.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::BoxFuture;
use reqwest::header::{ACCEPT, HeaderValue, LOCATION, RETRY_AFTER};
use reqwest::{Request, Response};
use reqwest_middleware::Next;
use url::Url;

use crate::error::root_cause;
use crate::limits;
use crate::support::tls::is_tls_refusal;

const MEDIA_TYPES: &str = "application/vnd.schemaregistry.v1+json, application/json";
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(2);

tokio::task_local! {
    static CALL: RefCell<Call>;
}

/// What to change in the request that the converter makes.
#[derive(Clone, Default)]
pub(super) struct Changes {
    /// A path below the registry's URL, for a call that the converter lacks.
    pub path: Option<String>,
    /// An escaped `name=value` to add to the query.
    pub query: Option<String>,
    pub body: Option<String>,
}

/// Why one URL gave no usable reply.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{}", .0.reason)]
    Outage(Outage),
    #[error("failed the TLS handshake: {0}")]
    Tls(String),
    #[error("sent more than {} MiB", limits::SCHEMA_BYTES / limits::MIB)]
    TooLarge,
    /// The registry's own answer, which its other URLs would repeat.
    #[error("answered HTTP {}", .0.status)]
    Refused(Refusal),
}

/// A failure that is worth a retry.
#[derive(Clone, Debug)]
pub(super) struct Outage {
    pub reason: String,
    pub retry_after: Duration,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("HTTP {status}")]
pub(super) struct Refusal {
    pub status: u16,
    pub error_code: Option<u64>,
    pub message: Option<String>,
    /// The scheme, host and port that a redirect leads to.
    pub redirect: Option<String>,
}

/// The body that one URL answered with, or why it gave none.
pub(super) type Reply = Result<Vec<u8>, Failure>;

/// One call of the converter, which tries the registry's URLs in turn.
pub(super) struct Call {
    urls: Vec<Url>,
    changes: Changes,
    /// The reply of each URL that was tried, in order.
    replies: Vec<Reply>,
}

/// What the converter returned, and the reply of each URL that it tried.
pub(super) struct Observed<T> {
    pub result: T,
    pub replies: Vec<Reply>,
}

impl Call {
    /// Runs a call of the converter, whose settings have these `urls`.
    pub async fn run<T>(
        urls: Vec<Url>,
        changes: Changes,
        converter_call: impl Future<Output = T>,
    ) -> Observed<T> {
        let call = RefCell::new(Call {
            urls,
            changes,
            replies: Vec::new(),
        });
        let observed = async {
            let result = converter_call.await;
            let replies = CALL.with(|call| std::mem::take(&mut call.borrow_mut().replies));
            Observed { result, replies }
        };
        CALL.scope(call, observed).await
    }

    /// Applies the changes to a request. It fails if an earlier URL has refused the call, because
    /// the converter would go on to the next URL and report only that one's failure.
    fn prepare(&self, request: &mut Request) -> Result<(), Failure> {
        if let Some(Err(refused @ Failure::Refused(_))) = self.replies.last() {
            return Err(refused.clone());
        }
        let url = request.url_mut();
        if let Some(path) = &self.changes.path
            && let Some(base) = self.urls.get(self.replies.len())
        {
            url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
            url.set_query(None);
        }
        if let Some(pair) = &self.changes.query {
            let query = match url.query() {
                Some(query) => format!("{query}&{pair}"),
                None => pair.clone(),
            };
            url.set_query(Some(&query));
        }
        if let Some(body) = &self.changes.body {
            *request.body_mut() = Some(body.clone().into());
        }
        request
            .headers_mut()
            .insert(ACCEPT, HeaderValue::from_static(MEDIA_TYPES));
        Ok(())
    }
}

/// The middleware. It may run only inside [`Call::run`].
pub(super) fn layer<'a>(
    mut request: Request,
    extensions: &'a mut http::Extensions,
    next: Next<'a>,
) -> BoxFuture<'a, reqwest_middleware::Result<Response>> {
    Box::pin(async move {
        let prepared = CALL.with(|call| call.borrow().prepare(&mut request));
        prepared.map_err(reqwest_middleware::Error::middleware)?;
        let reply = match next.run(request, extensions).await {
            Ok(response) => read(response).await,
            Err(reqwest_middleware::Error::Reqwest(cause)) => Err(unreachable_registry(cause)),
            Err(other) => return Err(other),
        };
        CALL.with(|call| call.borrow_mut().replies.push(reply.clone()));
        let body = reply.map_err(reqwest_middleware::Error::middleware)?;
        Ok(http::Response::new(body).into())
    })
}

async fn read(mut response: Response) -> Reply {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable_registry)? {
        body.extend(chunk);
        if body.len() > limits::SCHEMA_BYTES {
            return Err(Failure::TooLarge);
        }
    }
    let header = |name| {
        response
            .headers()
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    match response.status().as_u16() {
        200..=299 => Ok(body),
        status @ (408 | 429 | 500 | 502 | 503 | 504) => {
            let seconds = header(RETRY_AFTER)
                .and_then(|seconds| seconds.parse().ok())
                .unwrap_or(0);
            let retry_after = Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER);
            Err(Failure::Outage(Outage {
                reason: format!("HTTP {status}"),
                retry_after,
            }))
        }
        status => {
            // An error's body may be empty, a bare string, or lack its code.
            let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            let redirect = header(LOCATION).and_then(|location| Url::parse(location).ok());
            Err(Failure::Refused(Refusal {
                status,
                error_code: body["error_code"].as_u64(),
                message: body["message"].as_str().map(printable),
                redirect: redirect.map(|url| url.origin().ascii_serialization()),
            }))
        }
    }
}

/// The start of a registry's own words, fit for one line of an error.
pub(super) fn printable(message: &str) -> String {
    message
        .chars()
        .filter(|c| !c.is_control())
        .take(500)
        .collect()
}

fn unreachable_registry(cause: reqwest::Error) -> Failure {
    if is_tls_refusal(&cause) {
        return Failure::Tls(root_cause(&cause));
    }
    Failure::Outage(Outage {
        reason: root_cause(&cause.without_url()),
        retry_after: Duration::ZERO,
    })
}
