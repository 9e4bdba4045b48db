//! `/v1/dead-letters/reasons`: the dead letters, grouped by what is wrong with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use avropub::Filter;
use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use super::Service;
use super::refusal::Refusal;

/// The page asks often, so the work is bounded: this many pages of the store, of this length.
const PAGES: usize = 10;
const PAGE: usize = 1000;

#[derive(Default, Serialize, ToSchema)]
pub struct Reasons {
    /// The largest group first.
    reasons: Vec<Reason>,
    /// How many were grouped: the oldest, up to 10,000 or about 10 MiB.
    grouped: usize,
    /// How many there are in all.
    total: u64,
}

/// Dead letters that failed in the same way.
#[derive(Serialize, ToSchema)]
struct Reason {
    key: String,
    stage: &'static str,
    /// Their error, without the value or place that differs from one to the next.
    reason: String,
    /// Oldest first.
    ids: Vec<i64>,
}

/// Group dead letters by reason
#[utoipa::path(get, path = "/v1/dead-letters/reasons", tag = "dead letters", responses(
    (status = 200, description = "The groups.", body = Reasons),
))]
pub async fn reasons(State(service): State<Arc<Service>>) -> Result<Json<Reasons>, Refusal> {
    let Some(store) = service.publisher.store() else { return Ok(Json(Reasons::default())) };
    let (mut groups, mut filter) = (BTreeMap::<_, Vec<i64>>::new(), Filter::default());
    for _ in 0..PAGES {
        let letters = store.dead_letters(&filter, PAGE).await?;
        let Some(last) = letters.last() else { break };
        filter.after = last.id;
        for letter in letters {
            let group = (letter.key, letter.stage.name(), reason(&letter.error));
            groups.entry(group).or_default().push(letter.id);
        }
    }
    let mut reasons: Vec<_> =
        groups.into_iter().map(|((key, stage, reason), ids)| Reason { key, stage, reason, ids }).collect();
    reasons.sort_by_key(|group| std::cmp::Reverse(group.ids.len()));
    let grouped = reasons.iter().map(|group| group.ids.len()).sum();
    Ok(Json(Reasons { reasons, grouped, total: store.count_dead_letters(&Filter::default()).await? }))
}

/// The error without the offending value, and without the numbers that say where in a record it is.
fn reason(error: &str) -> String {
    let end = [", got ", ", found "].iter().filter_map(|before_value| error.find(before_value)).min();
    let (mut rest, mut reason) = (&error[..end.unwrap_or(error.len())], String::new());
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (before, after) = (&rest[..start], rest[start..].trim_start_matches(|c: char| c.is_ascii_digit()));
        reason += match before.strip_suffix(" at column ") {
            Some(what) => what,
            None if before.ends_with('[') => before,
            None => &rest[..rest.len() - after.len()],
        };
        rest = after;
    }
    reason + rest
}

#[cfg(test)]
mod tests {
    use super::reason;

    #[test]
    fn values_and_places_are_left_out_and_rules_are_kept() {
        for (error, expected) in [
            ("field v2: expected at least 0, got -3", "field v2: expected at least 0"),
            ("field wells[12].é: expected text, got \"a, found b\"", "field wells[].é: expected text"),
            ("broken JSON at column 17: expected `:`, found the end", "broken JSON: expected `:`"),
            ("unroutable: 312 NO_ROUTE", "unroutable: 312 NO_ROUTE"),
        ] {
            assert_eq!(reason(error), expected);
        }
    }
}
