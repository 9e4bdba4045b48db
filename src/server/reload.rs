//! `POST /v1/reload`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::Caller;
use super::clock::date_text;
use super::refusal::Refusal;
use super::service::Service;
use crate::publisher::ReloadStatus;

/// How the config and templates in force stand to the files.
#[derive(Serialize, ToSchema)]
pub struct Reload {
    #[schema(format = DateTime)]
    loaded_at: String,
    /// How many reloads have succeeded.
    reloads: u64,
    /// Set if the last reload changed nothing because of an error.
    failure: Option<ReloadFailure>,
    /// The files that have been changed, added or removed since they were loaded.
    changed_files: Vec<String>,
    /// The settings that a reload found changed and could not apply.
    needs_restart: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct ReloadFailure {
    reason: String,
    #[schema(format = DateTime)]
    time: String,
}

impl Reload {
    /// For a caller that is limited to some keys, as a file's name or error may be about others.
    pub fn hide_details(&mut self) {
        self.changed_files.clear();
        if let Some(failure) = &mut self.failure {
            failure.reason = "the config or a template is wrong; the log says how".into();
        }
    }
}

impl From<ReloadStatus> for Reload {
    fn from(status: ReloadStatus) -> Reload {
        let paths = status.changed_files.iter();
        Reload {
            loaded_at: date_text(status.loaded_at),
            reloads: status.reloads,
            failure: status.failure.map(|failure| ReloadFailure {
                reason: failure.error.to_string(),
                time: date_text(failure.time),
            }),
            changed_files: paths.map(|path| path.display().to_string()).collect(),
            needs_restart: status.needs_restart,
        }
    }
}

/// Load the config and templates again
///
/// Calls go on meanwhile. SIGHUP does the same.
#[utoipa::path(post, path = "/v1/reload", tag = "status", responses(
    (status = 200, body = Reload, description = "The new ones are in force."),
    (status = 422, body = Refusal,
        description = "The config or a template is wrong, and nothing has changed."),
))]
pub async fn reload(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Reload>, Refusal> {
    if caller.keys().is_some() {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "a reload changes every schema key, so it needs a token with no `keys` (server.tokens)",
        ));
    }
    let publisher = service.publisher.clone();
    let call = async move {
        publisher.reload().await.map_err(|cause| {
            let reason = format!("nothing was reloaded: {cause}");
            Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, reason)
        })
    };
    Ok(Json(service.calls.run(call).await?.into()))
}
