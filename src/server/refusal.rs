//! An answer that says why a request was not carried out.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Error, ErrorKind};
use crate::input::packed::TooLarge;

/// Why a request was not carried out.
#[derive(Debug, Serialize, ToSchema)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// What is wrong.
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

    pub fn unreadable_body(cause: impl Display) -> Refusal {
        Refusal::bad_request(format!("cannot read the body: {cause}"))
    }

    /// The same request may succeed later.
    pub fn unavailable(error: impl Into<String>) -> Refusal {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Adds a clause to the message.
    pub fn and(self, more: impl Display) -> Refusal {
        Refusal {
            error: format!("{}; {more}", self.error),
            ..self
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = self.status;
        let mut response = (status, Json(self)).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("2"));
        } else if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Error> for Refusal {
    fn from(cause: Error) -> Refusal {
        if std::error::Error::source(&cause).is_some_and(|source| source.is::<TooLarge>()) {
            return Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause.to_string())
                .and("send it in parts");
        }
        let status = match cause.kind() {
            ErrorKind::Input => StatusCode::BAD_REQUEST,
            ErrorKind::MissingConfig => StatusCode::NOT_FOUND,
            // This does not pass by itself, so the caller is not told to try again soon.
            ErrorKind::Login => StatusCode::BAD_GATEWAY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Refusal::new(status, cause.to_string())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(cause: QueryRejection) -> Refusal {
        let reason = match std::error::Error::source(&cause) {
            Some(source) => source.to_string(),
            None => cause.body_text(),
        };
        Refusal::bad_request(format!("cannot read the query: {reason}"))
    }
}

impl From<PathRejection> for Refusal {
    fn from(_: PathRejection) -> Refusal {
        Refusal::bad_request("the path is not UTF-8")
    }
}

/// A fault of the service's own, such as a task that has died.
pub fn internal(cause: impl Display) -> Refusal {
    tracing::error!("a request failed: {cause}");
    Refusal::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "the service failed; its log says why",
    )
}
