//! Finds the end of a short run of bytes, where a call to `memchr` would cost more than the search.

/// The position from `at` on of the next byte that is one of `wanted` or less than `below`, or else
/// the end. It looks at 8 bytes at a time. `below` is at most 128.
#[inline(always)]
pub(crate) fn until<const N: usize>(
    bytes: &[u8],
    mut at: usize,
    wanted: [u8; N],
    below: u8,
) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let less = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    while let Some(chunk) = bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let equal = |found: u64, byte: &u8| found | less(word ^ (ONES * u64::from(*byte)), 1);
        let found = wanted.iter().fold(less(word, below), equal) & (ONES << 7);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..]
        .iter()
        .take_while(|byte| **byte >= below && !wanted.contains(byte))
        .count()
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_what_a_plain_search_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
            let (at, wanted, below) = (
                rng.usize(..=bytes.len()),
                [rng.u8(..), rng.u8(..)],
                rng.u8(..2) * 0x20,
            );
            let found =
                (at..bytes.len()).find(|at| bytes[*at] < below || wanted.contains(&bytes[*at]));
            assert_eq!(
                super::until(&bytes, at, wanted, below),
                found.unwrap_or(bytes.len())
            );
        }
    }
}
