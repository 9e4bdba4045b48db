//! The checksums of stored rows, and the reading of columns that may be damaged.
//!
//! Checksums are stored, so the way they are computed never changes.

use rusqlite::types::ValueRef;
use rusqlite::{Row, RowIndex};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::support::message_id::MessageId;
use crate::support::sqlite::SqlResult;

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
pub(super) fn agrees(stored: ValueRef<'_>, computed: i64) -> bool {
    stored == ValueRef::Null || stored == ValueRef::Integer(computed)
}

/// A column of text or bytes. If damage has given it another type, it reads as empty and its
/// checksum fails.
pub(super) fn bytes<'a>(row: &'a Row<'_>, column: impl RowIndex) -> SqlResult<&'a [u8]> {
    Ok(row.get_ref(column)?.as_bytes().unwrap_or_default())
}

/// A column of text that may be null, with any damaged character replaced.
pub(super) fn text(row: &Row<'_>, column: impl RowIndex) -> SqlResult<Option<String>> {
    let bytes = row.get_ref(column)?.as_bytes().ok();
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

/// A column of integers. Anything else reads as 0.
pub(super) fn integer(row: &Row<'_>, column: impl RowIndex) -> SqlResult<i64> {
    Ok(row.get_ref(column)?.as_i64().unwrap_or_default())
}

/// A column of message ids. It is `None` if the value has the wrong length.
pub(super) fn message_id(row: &Row<'_>, column: impl RowIndex) -> SqlResult<Option<MessageId>> {
    Ok(bytes(row, column)?.try_into().ok().map(MessageId))
}
