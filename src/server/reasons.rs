//! `/v1/dead-letters/reasons`: the dead letters, grouped by what is wrong with them.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Extension, Query, State};
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::Caller;
use super::choice::Listing;
use super::listing::page_size;
use super::refusal::Refusal;
use super::service::Service;
use crate::store::Group;

#[derive(Default, Serialize, ToSchema)]
pub struct Reasons {
    /// The largest group first.
    reasons: Vec<Reason>,
    /// How many letters these groups have.
    grouped: u64,
    /// How many fit the filters. It is more only if `limit` leaves groups out.
    total: u64,
}

/// The dead letters of one key that failed at one stage for one reason, whatever their values.
#[derive(Serialize, ToSchema)]
struct Reason {
    /// Picks the whole group in a listing, a retry or a purge.
    group: String,
    key: String,
    stage: &'static str,
    /// The kind of failure.
    cause: &'static str,
    /// The first field at fault, without positions in lists, as in `wells[].volume`.
    field: Option<String>,
    /// The error of the oldest, as an example.
    reason: String,
    /// How many there are.
    count: u64,
    /// Their ids, as far as they are among the oldest 10,000 letters of all the groups.
    ids: Vec<i64>,
    /// The highest id.
    last_id: i64,
}

impl From<Group> for Reason {
    fn from(group: Group) -> Reason {
        Reason {
            group: group.name,
            key: group.key,
            stage: group.stage.name(),
            cause: group.cause.name(),
            field: group.field,
            reason: group.error,
            count: group.count,
            ids: group.ids,
            last_id: group.last_id,
        }
    }
}

/// Group dead letters by cause
#[utoipa::path(get, path = "/v1/dead-letters/reasons", tag = "dead letters", params(Listing),
    responses(
        (status = 200, description = "The groups.", body = Reasons),
        (status = 400, description = "The query cannot be read.", body = Refusal),
    ),
)]
pub async fn reasons(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<Reasons>, Refusal> {
    let Query(listing) = listing?;
    let limit = match listing.limit {
        Some(_) => page_size(listing.limit)?,
        None => usize::MAX,
    };
    let filter = listing.into_filter(&caller)?;
    let Some(store) = service.publisher.store() else {
        return Ok(Json(Reasons::default()));
    };
    let mut groups = store.dead_letter_groups(&filter).await?;
    let total = groups.iter().map(|group| group.count).sum();
    groups.truncate(limit);
    Ok(Json(Reasons {
        grouped: groups.iter().map(|group| group.count).sum(),
        reasons: groups.into_iter().map(Reason::from).collect(),
        total,
    }))
}
