//! An answer that says why a request was not carried out.

use avropub::ErrorKind;
use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

/// Why a request was not carried out.
#[derive(Debug, Serialize, ToSchema)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// What is wrong, in words.
    error: String,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Refusal {
        Refusal {
            status,
            error: error.into(),
        }
    }

    pub fn bad_request(error: impl Into<String>) -> Refusal {
        Refusal::new(StatusCode::BAD_REQUEST, error)
    }

    /// The same request may succeed later.
    pub fn unavailable(error: impl Into<String>) -> Refusal {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Adds to its words.
    pub fn and(self, more: impl std::fmt::Display) -> Refusal {
        Refusal {
            error: format!("{}; {more}", self.error),
            ..self
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, HeaderValue::from_static("2"))]),
            StatusCode::UNAUTHORIZED => {
                Some([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))])
            }
            _ => None,
        };
        (self.status, advice, Json(self)).into_response()
    }
}

impl From<avropub::Error> for Refusal {
    fn from(cause: avropub::Error) -> Refusal {
        let status = match cause.kind() {
            ErrorKind::Input => StatusCode::BAD_REQUEST,
            ErrorKind::MissingConfig => StatusCode::NOT_FOUND,
            // Unlike an outage this does not pass, so the caller is not told to try again soon.
            ErrorKind::Login => StatusCode::BAD_GATEWAY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Refusal::new(status, cause.to_string())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(cause: QueryRejection) -> Refusal {
        let words = std::error::Error::source(&cause)
            .map_or_else(|| cause.body_text(), ToString::to_string);
        Refusal::bad_request(format!("cannot read the query: {words}"))
    }
}

impl From<PathRejection> for Refusal {
    fn from(_: PathRejection) -> Refusal {
        Refusal::bad_request("the path is not UTF-8")
    }
}

/// A fault of the service's own, such as a task that has died.
pub fn internal(cause: impl std::fmt::Display) -> Refusal {
    tracing::error!("a request failed: {cause}");
    Refusal::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "the service failed; its log says how",
    )
}
