//! The checksums of stored rows.
//!
//! Checksums are stored, so the way they are computed never changes.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::sql::Cell;

/// Each part is hashed by itself, so moving a byte from one part to the next changes the result.
pub(super) fn of(parts: &[&[u8]]) -> i64 {
    let mut hash = 0;
    for part in parts {
        hash = xxh3_64_with_seed(part, hash);
    }
    hash.cast_signed()
}

/// A route's share of its row's checksum, which is joined to the rest by XOR. That way it is
/// computed once for all the messages that have the route, and a route can be replaced without
/// hiding damage to the rest of the row.
pub(super) fn of_route(json: &[u8]) -> i64 {
    of(&[json])
}

/// Whether a row's `checksum` column agrees with its content. A row from format version 1 has none.
pub(super) fn agrees(stored: Cell<'_>, computed: i64) -> bool {
    stored == Cell::Null || stored == Cell::Integer(computed)
}
