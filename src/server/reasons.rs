//! `/v1/dead-letters/reasons`: the dead letters, grouped by what is wrong with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use super::refusal::Refusal;
use super::service::Service;
use crate::model::dead_letter::{CauseKind, DeadLetter};
use crate::store::Filter;

/// The operators' page calls this route often, so it reads only this many pages of the store.
const MAX_PAGES: usize = 10;
const PAGE_SIZE: usize = 1000;

#[derive(Default, Serialize, ToSchema)]
pub struct Reasons {
    /// The largest group first.
    reasons: Vec<Reason>,
    /// How many were grouped: the oldest, up to 10,000 or about 10 MiB.
    grouped: usize,
    /// How many there are in all.
    total: u64,
}

/// Dead letters with the same key, stage, cause and field.
#[derive(Serialize, ToSchema)]
struct Reason {
    key: String,
    stage: &'static str,
    /// The kind of failure.
    cause: &'static str,
    /// The field at fault, without positions in lists, as in `wells[].volume`.
    field: Option<String>,
    /// The error of the oldest, as an example.
    reason: String,
    /// Oldest first.
    ids: Vec<i64>,
}

/// What the letters of one group have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    key: String,
    stage: &'static str,
    cause: CauseKind,
    field: Option<String>,
    /// Letters of unknown cause are known to be alike only if their errors are equal.
    error: Option<String>,
}

impl Group {
    fn of(letter: &DeadLetter) -> Group {
        let error = match letter.cause.kind {
            CauseKind::Unknown => Some(letter.error.clone()),
            _ => None,
        };
        Group {
            key: letter.key.clone(),
            stage: letter.stage.name(),
            cause: letter.cause.kind,
            field: letter.cause.field.as_deref().map(without_positions),
            error,
        }
    }
}

/// Group dead letters by cause
#[utoipa::path(get, path = "/v1/dead-letters/reasons", tag = "dead letters", responses(
    (status = 200, description = "The groups.", body = Reasons),
))]
pub async fn reasons(State(service): State<Arc<Service>>) -> Result<Json<Reasons>, Refusal> {
    let Some(store) = service.publisher.store() else {
        return Ok(Json(Reasons::default()));
    };
    let mut groups = BTreeMap::new();
    let mut rest = Filter::default();
    for _ in 0..MAX_PAGES {
        let letters = store.dead_letters(&rest, PAGE_SIZE).await?;
        let Some(last) = letters.last() else { break };
        rest.after = last.id;
        for letter in letters {
            let reason = groups
                .entry(Group::of(&letter))
                .or_insert_with_key(|group| Reason {
                    key: letter.key,
                    stage: group.stage,
                    cause: group.cause.name(),
                    field: group.field.clone(),
                    reason: letter.error,
                    ids: Vec::new(),
                });
            reason.ids.push(letter.id);
        }
    }
    let mut reasons: Vec<Reason> = groups.into_values().collect();
    reasons.sort_by_key(|reason| std::cmp::Reverse(reason.ids.len()));
    let grouped = reasons.iter().map(|reason| reason.ids.len()).sum();
    Ok(Json(Reasons {
        reasons,
        grouped,
        total: store.count_dead_letters(&Filter::default()).await?,
    }))
}

/// Turns the path `wells[3].volume` into `wells[].volume`.
fn without_positions(field: &str) -> String {
    let mut path = String::new();
    for character in field.chars() {
        let is_position = character.is_ascii_digit() && path.ends_with('[');
        if !is_position {
            path.push(character);
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::without_positions;

    #[test]
    fn positions_in_lists_are_left_out_and_digits_in_names_are_kept() {
        assert_eq!(
            without_positions("wells[12].v2[0][3].é"),
            "wells[].v2[][].é"
        );
    }
}
