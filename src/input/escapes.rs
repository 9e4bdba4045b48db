//! The backslash escapes of PostgreSQL's text format and of `mysql --batch`.

/// The character that a backslash and `letter` stand for.
fn escaped(letter: char) -> Option<char> {
    match letter {
        't' => Some('\t'),
        'n' => Some('\n'),
        'r' => Some('\r'),
        'b' => Some('\x08'),
        'f' => Some('\x0c'),
        'v' => Some('\x0b'),
        '0' => Some('\0'),
        '\\' => Some('\\'),
        _ => None,
    }
}

/// The text that a cell stands for, or `None` if a backslash in it starts no escape.
pub(super) fn unescape(cell: &str) -> Option<String> {
    let mut plain = String::with_capacity(cell.len());
    let mut chars = cell.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => plain.push(escaped(chars.next()?)?),
            _ => plain.push(c),
        }
    }
    Some(plain)
}

/// Whether a cell that has a backslash could have come from a database.
pub(super) fn may_be_escaped(cell: &str) -> bool {
    // `INTO OUTFILE` also puts a backslash before a quote, a separator and a line break.
    unescape(cell).is_some() || cell.ends_with('\\') || cell.contains("\\\"")
}

/// Whether text that [`unescape`] gave came from an escape that only PostgreSQL writes.
pub(super) fn is_only_postgres(plain: &str) -> bool {
    plain.contains(['\x08', '\x0c', '\x0b'])
}
