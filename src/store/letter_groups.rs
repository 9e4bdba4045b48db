//! Counts the dead letters by what is wrong with them.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::letter_scan::{LetterScan, column};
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

#[derive(Default)]
struct Tally {
    first_id: i64,
    last_id: i64,
    count: u64,
    ids: Vec<i64>,
}

impl Store {
    /// Groups all the dead letters that fit the filter. The largest group is first.
    pub async fn dead_letter_groups(&self, filter: &Filter) -> Result<Vec<Group>> {
        let tallies = self.tally_groups(filter).await?;
        let mut by_first_id = HashMap::default();
        for (group, tally) in tallies {
            by_first_id.insert(tally.first_id, (group, tally));
        }
        let mut firsts = Filter {
            ids: by_first_id.keys().copied().collect(),
            ..Filter::default()
        };
        let mut groups = Vec::new();
        loop {
            let page = self.dead_letters_with_reach(&firsts, usize::MAX).await?;
            let Some(last) = page.last() else { break };
            firsts.after = last.letter.id;
            for letter in page.into_iter().map(|listed| listed.letter) {
                let Some((group, tally)) = by_first_id.remove(&letter.id) else {
                    continue;
                };
                groups.push(Group {
                    name: format!("{group:016x}"),
                    key: letter.key,
                    stage: letter.stage,
                    cause: letter.cause.kind,
                    field: letter.cause.field.as_deref().map(without_positions),
                    error: letter.error,
                    count: tally.count,
                    ids: tally.ids,
                    last_id: tally.last_id,
                });
            }
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        Ok(groups)
    }

    async fn tally_groups(&self, filter: &Filter) -> Result<HashMap<u64, Tally>> {
        let mut tallies: HashMap<u64, Tally> = HashMap::default();
        let mut scan = LetterScan::new(self, filter)?;
        let mut total = 0;
        loop {
            let fits = scan.next().await?;
            if fits.is_empty() {
                return Ok(tallies);
            }
            for fit in fits {
                let tally = tallies.entry(fit.group).or_default();
                if tally.count == 0 {
                    tally.first_id = fit.id;
                }
                if total < LISTED_IDS {
                    tally.ids.push(fit.id);
                }
                tally.last_id = fit.id;
                tally.count += 1;
                total += 1;
            }
        }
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
