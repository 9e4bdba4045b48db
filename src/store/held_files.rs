//! Finds the files that have messages in the outbox.
//!
//! A held message does not say which file it came from, but its id was drawn from the seed of that
//! file's checkpoint.

use std::collections::HashSet;
use std::ops::ControlFlow;

use uuid::Uuid;

use super::sql::{Sql, SqlResult, params};
use crate::support::message_id::MessageId;

/// Whether the outbox has any message from the time of a row of `checkpoints`, as a condition.
pub(super) const MAY_HAVE_HELD: &str = "(SELECT id FROM outbox
     WHERE id > outbox_after AND id <= outbox_through ORDER BY id DESC LIMIT 1) IS NOT NULL";

/// The seeds of all the checkpoints that have held messages.
pub(super) fn all(sql: Sql<'_>) -> SqlResult<HashSet<MessageId>> {
    let query = format!("SELECT seed FROM checkpoints WHERE {MAY_HAVE_HELD}");
    let mut seeds = HashSet::new();
    for seed in sql.all(&query, &[], |row| row.message_id(0))? {
        if let Some(seed) = seed
            && has_held(sql, seed)?
        {
            seeds.insert(seed);
        }
    }
    Ok(seeds)
}

/// Whether the outbox has a message of the checkpoint with this seed.
pub(super) fn has_held(sql: Sql<'_>, seed: MessageId) -> SqlResult<bool> {
    // The outbox drains from its oldest end, so a search from the newest ends soonest.
    let query = "SELECT message_id FROM outbox
               WHERE id > (SELECT outbox_after FROM checkpoints WHERE seed = ?1)
                 AND id <= (SELECT outbox_through FROM checkpoints WHERE seed = ?1)
               ORDER BY id DESC";
    let mut is_found = false;
    sql.scan(query, params![&seed], |row| {
        is_found = row.message_id(0)?.is_some_and(|id| is_drawn_from(id, seed));
        if is_found {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(is_found)
}

/// Marks those files that had held messages before a purge and have none left.
pub(super) fn mark_purged(sql: Sql<'_>, held_before: &HashSet<MessageId>) -> SqlResult<()> {
    for &seed in held_before {
        if !has_held(sql, seed)? {
            let mark = "UPDATE checkpoints SET purged = 1 WHERE seed = ?1";
            sql.execute(mark, params![&seed])?;
        }
    }
    Ok(())
}

/// Whether `id` is `seed.nth(index)` for some index, or the id of a part of that record.
///
/// Each half of a drawn id is SplitMix64 of that half of the seed, which can be undone. The low
/// half gives the index, and the high half confirms it. A part keeps little of the high half, so
/// there the index must also be one that a file can have.
fn is_drawn_from(id: MessageId, seed: MessageId) -> bool {
    /// The inverse of SplitMix64's increment, modulo 2^64.
    const INCREMENT_INVERSE: u64 = 0xf1de_83e1_9937_733d;
    const MOST_RECORDS: u64 = 1 << 36;
    let (_, id_low) = Uuid::from_bytes(id.0).as_u64_pair();
    let (_, seed_low) = Uuid::from_bytes(seed.0).as_u64_pair();
    // The UUID's variant has replaced the top two bits of the low half, so each of their values is
    // tried.
    (0..4_u64).any(|top_bits| {
        let mixed = (top_bits << 62) | (id_low & (u64::MAX >> 2));
        let index = unmix(mixed)
            .wrapping_sub(seed_low)
            .wrapping_mul(INCREMENT_INVERSE)
            .wrapping_sub(1);
        let record = seed.nth(index);
        record == id || (index < MOST_RECORDS && id.may_be_part_of(record))
    })
}

/// The inverse of SplitMix64's mixing function.
fn unmix(mixed: u64) -> u64 {
    let z = (mixed ^ (mixed >> 31) ^ (mixed >> 62)).wrapping_mul(0x3196_42b2_d24d_8ec3);
    let z = (z ^ (z >> 27) ^ (z >> 54)).wrapping_mul(0x96de_1b17_3f11_9089);
    z ^ (z >> 30) ^ (z >> 60)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_id_is_traced_to_its_own_seed_alone(seed: [u8; 16], other: [u8; 16], index: u64) {
            let id = MessageId(seed).nth(index);
            prop_assert!(is_drawn_from(id, MessageId(seed)));
            prop_assert_eq!(is_drawn_from(id, MessageId(other)), seed == other);
        }
    }
}
