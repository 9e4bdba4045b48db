//! Finds the end of a short run of bytes, where a call to `memchr` would cost more than the search.

/// A word with a 1 in each of its eight bytes.
const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = ONES << 7;

/// The position from `at` on of the next byte that is one of `wanted` or less than `below`, or else
/// the end. It looks at eight bytes at a time. `below` is at most 128.
#[inline(always)]
pub(crate) fn until<const N: usize>(
    bytes: &[u8],
    mut at: usize,
    wanted: [u8; N],
    below: u8,
) -> usize {
    while let Some(chunk) = bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let mut marks = mark_below(word, below);
        for byte in wanted {
            // The bytes that equal it become zero.
            marks |= mark_below(word ^ (ONES * u64::from(byte)), 1);
        }
        if marks != 0 {
            return at + marks.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes
        .get(at)
        .is_some_and(|byte| *byte >= below && !wanted.contains(byte))
    {
        at += 1;
    }
    at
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
