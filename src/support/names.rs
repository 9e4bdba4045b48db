//! Compares names as people type them: in another case, with other spacing, or with a slip.

use foldhash::{HashMap, HashSet};

fn is_spacing(c: char) -> bool {
    c.is_whitespace() || matches!(c, '_' | '-')
}

/// The form that names share if they differ only in case, spaces, `_` and `-`.
///
/// It is the name in lower case with no spacing, except that spacing between two digits becomes one
/// `_`. Digits are never joined, since `well_1_12` and `well_11_2` are two wells. A minus sign
/// stays too, since `temp -20` is not `TEMP_20`.
pub(crate) fn fold(name: &str) -> String {
    let mut folded = String::with_capacity(name.len());
    let mut is_after_digit = false;
    let mut is_after_spacing = true;
    for (at, c) in name.char_indices() {
        if c.is_ascii_alphabetic() {
            folded.push(c.to_ascii_lowercase());
            is_after_digit = false;
            is_after_spacing = false;
            continue;
        }
        let is_minus = c == '-' && is_after_spacing && name[at + 1..].starts_with(char::is_numeric);
        if is_spacing(c) && !is_minus {
            is_after_spacing = true;
            continue;
        }
        if is_after_digit && is_after_spacing && c.is_numeric() {
            folded.push('_');
        }
        folded.extend(c.to_lowercase());
        is_after_digit = c.is_numeric();
        is_after_spacing = false;
    }
    folded
}

/// The same as `a == b`, but names of the usual lengths are compared without a call to `memcmp`.
/// Encoding a flat record takes 8% longer without it.
#[inline(always)]
pub(crate) fn same(a: &str, b: &str) -> bool {
    /// Between them, the first and the last `N` bytes cover a name of up to twice that length.
    #[inline(always)]
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    if a.len() != b.len() {
        return false;
    }
    match a.len() {
        8..=16 => have_same_ends::<8>(a.as_bytes(), b.as_bytes()),
        4..8 => have_same_ends::<4>(a.as_bytes(), b.as_bytes()),
        2..4 => have_same_ends::<2>(a.as_bytes(), b.as_bytes()),
        _ => a == b,
    }
}

/// Whether two names fold to the same text.
pub(crate) fn alike(a: &str, b: &str) -> bool {
    // Most names that differ do so in their first letter.
    if let (Some(a_start), Some(b_start)) = (a.as_bytes().first(), b.as_bytes().first())
        && a_start.is_ascii_alphabetic()
        && b_start.is_ascii_alphabetic()
        && !a_start.eq_ignore_ascii_case(b_start)
    {
        return false;
    }
    if a.is_ascii() && b.is_ascii() && letter_set(a) != letter_set(b) {
        return false;
    }
    fold(a) == fold(b)
}

/// A bit for each ASCII letter and digit that the name uses, in either case.
pub(crate) fn letter_set(name: &str) -> u64 {
    static BITS: [u64; 256] = {
        let mut bits = [0; 256];
        let mut byte = 0_u8;
        while byte.is_ascii() {
            if let Some(position) = (byte as char).to_digit(36) {
                bits[byte as usize] = 1 << position;
            }
            byte += 1;
        }
        bits
    };
    name.bytes()
        .fold(0, |set, byte| set | BITS[usize::from(byte)])
}

/// An [`Index`] of at most this many names is searched in order.
const FEW_NAMES: usize = 8;

/// Finds the position of a field, a symbol or a key by its name.
#[derive(Debug, Default)]
pub(crate) struct Index {
    /// The names in their order, if there are so few that comparing them is quicker than hashing.
    few: Option<Vec<String>>,
    exact: HashMap<String, usize>,
    /// `None` where two names fold to the same text.
    folded: HashMap<String, Option<usize>>,
    /// The [`letter_set`] of each name.
    letter_sets: HashSet<u64>,
    /// Every letter that any of the names uses.
    letters: u64,
}

impl Index {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Index {
        let names: Vec<&str> = names.collect();
        let mut index = Index::default();
        if names.len() <= FEW_NAMES {
            index.few = Some(names.iter().map(|name| (*name).to_owned()).collect());
        }
        for (position, name) in names.into_iter().enumerate() {
            index.exact.insert(name.to_owned(), position);
            let folded = fold(name);
            index.letter_sets.insert(letter_set(&folded));
            index
                .folded
                .entry(folded)
                .and_modify(|found| *found = None)
                .or_insert(Some(position));
        }
        index.letters = index.letter_sets.iter().fold(0, |all, set| all | set);
        index
    }

    /// False if some of these letters are in no name, so that a name with them cannot be found.
    pub fn uses(&self, letters: u64) -> bool {
        letters & !self.letters == 0
    }

    #[inline(always)]
    pub fn exact(&self, name: &str) -> Option<usize> {
        match &self.few {
            Some(names) => names.iter().position(|known| same(known, name)),
            None => self.among_many(name),
        }
    }

    #[inline(never)]
    fn among_many(&self, name: &str) -> Option<usize> {
        self.exact.get(name).copied()
    }

    /// The exact name, or else the only one that differs just in case and spacing.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact(name).or_else(|| self.alike(name).flatten())
    }

    pub fn has_alike(&self, name: &str) -> bool {
        self.alike(name).is_some()
    }

    /// `Some(None)` if several names are alike.
    fn alike(&self, name: &str) -> Option<Option<usize>> {
        // A union asks each of its records about keys that it lacks, so most misses are found
        // without folding.
        if name.is_ascii() && !self.letter_sets.contains(&letter_set(name)) {
            return None;
        }
        self.folded.get(&fold(name)).copied()
    }
}

/// Whether one name could be a slip of the finger for the other. Names that differ only in their
/// digits, such as `plate1` and `plate2`, are two names.
pub(crate) fn is_typo(a: &str, b: &str) -> bool {
    // Two slips change at most four of the letters in use, which rules out most pairs with no
    // allocation.
    if (letter_set(a) ^ letter_set(b)).count_ones() > 4 {
        return false;
    }
    let a = fold(a);
    let b = fold(b);
    let allowed_slips = match a.len().max(b.len()) {
        0..4 => 0,
        4..9 => 1,
        _ => 2,
    };
    if a.len().abs_diff(b.len()) > allowed_slips || differ_only_in_digits(&a, &b) {
        return false;
    }
    strsim::osa_distance(&a, &b) <= allowed_slips
}

fn differ_only_in_digits(a: &str, b: &str) -> bool {
    let has_digit = |name: &str| name.contains(|c: char| c.is_ascii_digit());
    let stem = |name: &str| name.replace(|c: char| c.is_ascii_digit() || c == '_', "");
    has_digit(a) && has_digit(b) && stem(a) == stem(b)
}

/// How alike two names must be, from 0 to 1, for one to be suggested for the other.
const NEAR: f64 = 0.8;

/// ` (did you mean "x"?)` for the nearest of `known`, or nothing when none is near.
pub(crate) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let folded_start = |name: &str| fold(name).chars().take(100).collect::<String>();
    let name = folded_start(name);
    let mut nearest = None;
    let mut best_likeness = NEAR;
    for candidate in known {
        let likeness = likeness(&name, &folded_start(candidate));
        if likeness >= best_likeness {
            nearest = Some(candidate);
            best_likeness = likeness;
        }
    }
    match nearest {
        Some(nearest) => format!(" (did you mean {nearest:?}?)"),
        None => String::new(),
    }
}

/// A name that is part of the other counts as near, unless it is very short.
fn likeness(a: &str, b: &str) -> f64 {
    let likeness = strsim::jaro_winkler(a, b);
    let is_part = a.len() > 3 && b.len() > 3 && (a.contains(b) || b.contains(a));
    if is_part {
        likeness.max(NEAR)
    } else {
        likeness
    }
}

/// The most names, or mistakes, that one error shows.
pub(crate) const LISTED: usize = 20;

/// The names joined by commas, cut short so that an error stays readable.
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<String> = names
        .by_ref()
        .take(LISTED)
        .map(|name| excerpt(name.as_ref()))
        .collect();
    match names.count() {
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown.join(", ")
}

/// A user's text made fit for one line of a log: short, and with no control characters.
pub(crate) fn excerpt(text: &str) -> String {
    let mut chars = text.chars();
    let mut shown = String::new();
    for c in chars.by_ref().take(80) {
        if c.is_control() {
            shown.extend(c.escape_debug());
        } else {
            shown.push(c);
        }
    }
    if chars.next().is_some() {
        shown.push('…');
    }
    shown
}

/// A sheet may be named in any case, as no two sheets of a workbook differ only in that.
pub(crate) fn plain_sheet_name(name: &str) -> String {
    name.trim().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_other_byte_anywhere_tells_names_apart() {
        for length in 0..20 {
            let name = "a".repeat(length);
            assert!(same(&name, &name));
            assert!(!same(&name, &format!("{name}a")));
            for at in 0..length {
                assert!(!same(
                    &name,
                    &format!("{}b{}", &name[..at], &name[at + 1..])
                ));
            }
        }
    }

    #[test]
    fn case_and_spacing_do_not_tell_names_apart() {
        assert!(alike("Sample Name", "sample_name"));
        assert!(alike("\u{a0}sampleName", "SAMPLE-NAME"));
        assert!(!alike("sample", "samples"));
    }

    #[test]
    fn spacing_between_digits_tells_names_apart() {
        assert!(alike("V1_1", "v 1 - 1") && alike("plate_1", "Plate1") && alike("1_a", "1A"));
        assert!(!alike("V11", "V1_1") && !alike("well_1_12", "well_11_2"));
        assert!(!alike("temp -20", "TEMP_20") && alike("temp-20", "TEMP_20"));
        assert!(!is_typo("well_1_12", "well_112"));
    }

    #[test]
    fn a_slip_is_a_typo_and_another_name_is_not() {
        assert!(is_typo("concentration", "Concentraton"));
        assert!(is_typo("volume", "volmue"));
        assert!(!is_typo("id", "ip"));
        assert!(!is_typo("plate1", "plate2"));
        assert!(!is_typo("volume", "value"));
    }
}
