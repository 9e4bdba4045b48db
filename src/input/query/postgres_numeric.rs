//! The digits of PostgreSQL's binary `numeric`, however many it has.

/// The number is in base 10,000, so each of its groups is this many decimal digits.
const GROUP_DIGITS: usize = 4;

const POSITIVE: u16 = 0x0000;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;

/// The number as PostgreSQL prints it, or `None` if the bytes are malformed.
pub(super) fn digits(bytes: &[u8]) -> Option<String> {
    let (words, _) = bytes.as_chunks::<2>();
    let ([group_count, weight, sign, scale], groups) = words.split_first_chunk()?;
    if usize::from(u16::from_be_bytes(*group_count)) != groups.len() {
        return None;
    }
    // The power of 10,000 that the first group stands for. Groups that are left out are zero.
    let weight = isize::from(i16::from_be_bytes(*weight));
    let group_for = |power: isize| match usize::try_from(weight - power) {
        Ok(index) => groups.get(index).copied().map_or(0, u16::from_be_bytes),
        Err(_) => 0,
    };

    let mut text = String::with_capacity(24);
    match u16::from_be_bytes(*sign) {
        POSITIVE => {}
        NEGATIVE => text.push('-'),
        NAN => return Some("NaN".into()),
        INFINITY => return Some("Infinity".into()),
        NEGATIVE_INFINITY => return Some("-Infinity".into()),
        _ => return None,
    }
    let highest = weight.max(0);
    text.push_str(itoa::Buffer::new().format(group_for(highest)));
    for power in (0..highest).rev() {
        push_group(&mut text, group_for(power));
    }

    let scale = usize::from(u16::from_be_bytes(*scale));
    if scale > 0 {
        text.push('.');
        let end = text.len() + scale;
        let mut power = -1;
        while text.len() < end {
            push_group(&mut text, group_for(power));
            power -= 1;
        }
        text.truncate(end);
    }
    Some(text)
}

fn push_group(text: &mut String, group: u16) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(group);
    for _ in digits.len()..GROUP_DIGITS {
        text.push('0');
    }
    text.push_str(digits);
}
