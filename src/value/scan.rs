//! Finds the end of a short run of bytes, where a call to `memchr` would cost more than the search.

/// A word with a 1 in each of its eight bytes.
const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = ONES << 7;

/// The position from `at` on of the next byte that is one of `wanted` or less than `below`, or else
/// the end. `below` is at most 128.
#[inline(always)]
pub(crate) fn until<const N: usize>(bytes: &[u8], at: usize, wanted: [u8; N], below: u8) -> usize {
    until_marked(bytes, at, |word| {
        let mut marks = mark_below(word, below);
        for byte in wanted {
            marks |= mark_below(flipped(word, byte), 1);
        }
        marks
    })
}

/// The position from `at` on of the next byte that is `wanted`, if there is one.
#[inline(always)]
pub(crate) fn find(bytes: &[u8], at: usize, wanted: u8) -> Option<usize> {
    let position = until(bytes, at, [wanted], 0);
    (position < bytes.len()).then_some(position)
}

/// The position from `at` on of the next quote, backslash or control character, or else the end.
/// Those end the plain part of a JSON string.
#[inline(always)]
pub(crate) fn plain_end(bytes: &[u8], at: usize) -> usize {
    until_marked(bytes, at, |word| {
        // Flipping one bit turns a quote into 0x20, and leaves the control characters below that.
        let quotes_and_controls = flipped(word, 0x02).wrapping_sub(ONES * 0x21);
        let backslashes = flipped(word, b'\\').wrapping_sub(ONES);
        (quotes_and_controls | backslashes) & !word & HIGH_BITS
    })
}

/// Looks at eight bytes at a time. `mark` sets the high bit of the first byte that it looks for.
#[inline(always)]
fn until_marked(bytes: &[u8], mut at: usize, mark: impl Fn(u64) -> u64) -> usize {
    let first_marked = |marks: u64| marks.trailing_zeros() as usize / 8;
    while let Some(chunk) = bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        let marks = mark(u64::from_le_bytes(*chunk));
        if marks != 0 {
            return at + first_marked(marks);
        }
        at += 8;
    }
    if at >= bytes.len() {
        return at;
    }
    bytes
        .len()
        .min(at + first_marked(mark(last_word(bytes, at))))
}

/// The one to seven bytes from `at` on, and then zeros.
#[inline(always)]
fn last_word(bytes: &[u8], at: usize) -> u64 {
    match bytes.last_chunk() {
        Some(chunk) => u64::from_le_bytes(*chunk) >> (8 * (at + 8 - bytes.len())),
        None => bytes[at..]
            .iter()
            .rfold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

/// Flips these bits in each byte, so that a byte that equals them becomes zero.
#[inline(always)]
fn flipped(word: u64, bits: u8) -> u64 {
    word ^ (ONES * u64::from(bits))
}

/// Sets the high bit of the first byte of `word` that is less than `limit`. Later bytes may be
/// marked wrongly, but earlier ones never are.
#[inline(always)]
fn mark_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use crate::support::seeded_cases;

    #[test]
    fn a_plain_string_ends_at_just_the_bytes_that_json_escapes() {
        for byte in 0..=u8::MAX {
            let is_end = byte < 0x20 || byte == b'"' || byte == b'\\';
            for length in 1..20 {
                for at in 0..length {
                    let mut bytes = vec![b' '; length];
                    bytes[at] = byte;
                    let expected = if is_end { at } else { length };
                    assert_eq!(super::plain_end(&bytes, 0), expected);
                }
            }
        }
    }

    proptest! {
        #![proptest_config(seeded_cases(5000))]

        #[test]
        fn finds_what_a_plain_search_does(
            bytes in proptest::collection::vec(any::<u8>(), 0..40),
            start in any::<Index>(),
            wanted in any::<[u8; 2]>(),
            below in select(vec![0, 0x20]),
        ) {
            let start = start.index(bytes.len() + 1);
            let is_end = |at: &usize| bytes[*at] < below || wanted.contains(&bytes[*at]);
            let expected = (start..bytes.len()).find(is_end).unwrap_or(bytes.len());
            prop_assert_eq!(super::until(&bytes, start, wanted, below), expected);
        }
    }
}
