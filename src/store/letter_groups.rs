//! Counts the dead letters by what is wrong with them.

use std::cmp::Reverse;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::letter_scan::{Fit, LetterScan, column};
use super::sql::{Cell, Row, SqlResult};
use super::{Filter, Store};
use crate::error::Result;
use crate::model::dead_letter::{CauseKind, Stage};

/// How many of the oldest letters have their numbers listed with their groups.
const LISTED_IDS: u64 = 10_000;

/// The dead letters of one key that failed at one stage for one reason, whatever their values.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// As [`Filter::group`], it picks them all.
    pub name: String,
    /// The schema key, or for received messages the queue.
    pub key: String,
    /// Where they failed.
    pub stage: Stage,
    /// The kind of failure.
    pub cause: CauseKind,
    /// The first field at fault, without positions in lists, as in `wells[].volume`.
    pub field: Option<String>,
    /// The error of the oldest, as an example.
    pub error: String,
    /// How many there are.
    pub count: u64,
    /// Their numbers, as far as they are among the oldest 10,000 letters of all the groups.
    pub ids: Vec<i64>,
    /// The highest number. As [`Filter::through`], it leaves out those that come later.
    pub last_id: i64,
}

impl Group {
    /// A group with no letters yet, of the kind that `oldest` belongs to.
    fn like(oldest: &Fit) -> Group {
        let fault = &oldest.fault;
        Group {
            name: format!("{:016x}", oldest.group),
            key: fault.key.clone(),
            stage: fault.stage,
            cause: fault.cause,
            field: fault.field.as_deref().map(without_positions),
            error: fault.error.clone(),
            count: 0,
            ids: Vec::new(),
            last_id: 0,
        }
    }
}

/// What is wrong with one letter.
pub(super) struct Fault {
    key: String,
    stage: Stage,
    cause: CauseKind,
    field: Option<String>,
    error: String,
}

impl Fault {
    pub fn read(row: &Row<'_>) -> SqlResult<Fault> {
        Ok(Fault {
            key: row.text(column::KEY)?,
            stage: row.text(column::STAGE)?.parse().unwrap_or(Stage::Read),
            cause: CauseKind::named(&row.text(column::CAUSE)?).unwrap_or(CauseKind::Unknown),
            field: row.optional_text(column::FIELD)?,
            error: row.text(column::ERROR)?,
        })
    }
}

impl Store {
    /// Groups all the dead letters that fit the filter. The largest group is first.
    pub async fn dead_letter_groups(&self, filter: &Filter) -> Result<Vec<Group>> {
        let mut groups: Vec<Group> = Vec::new();
        let mut positions: HashMap<u64, usize> = HashMap::default();
        let mut total = 0;
        // A group is described in the same pass, since a retry may soon remove its oldest letter.
        let mut scan = LetterScan::new(self, filter)?;
        loop {
            let fits = scan.next().await?;
            if fits.is_empty() {
                break;
            }
            for fit in fits {
                let position = *positions.entry(fit.group).or_insert(groups.len());
                if position == groups.len() {
                    groups.push(Group::like(&fit));
                }
                let group = &mut groups[position];
                if total < LISTED_IDS {
                    group.ids.push(fit.id);
                }
                group.last_id = fit.id;
                group.count += 1;
                total += 1;
            }
        }
        groups.sort_by_key(|group| Reverse(group.count));
        Ok(groups)
    }
}

/// A hash of what the letters of one group have in common.
pub(super) fn group_id(row: &Row<'_>) -> SqlResult<u64> {
    let mut hash = 0;
    for common in [column::KEY, column::STAGE, column::CAUSE] {
        hash = xxh3_64_with_seed(row.bytes(common)?, hash);
    }
    // A letter from before format 3 has no summary, but may have a field.
    Ok(match row.cell(column::SUMMARY)? {
        Cell::Bytes(summary) => xxh3_64_with_seed(summary, hash),
        _ => xxh3_64_with_seed(
            without_positions(&row.text(column::FIELD)?).as_bytes(),
            hash,
        ),
    })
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
