//! What a cell's number format says about its value.

/// The parts of a format that change what a number means.
#[derive(Clone, Default)]
pub(super) struct Format {
    pub shows_date: bool,
    pub shows_time: bool,
    /// A format such as `00000` or `"LAB-"0`, which makes an identifier of a whole number.
    pattern: Option<Vec<Piece>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    /// `0`: a digit that is shown even if it is a leading zero.
    Digit,
    /// `#` or `General`: a digit that is shown only if the number has it.
    OptionalDigit,
    Literal(char),
    /// Any other character that has a meaning.
    Code(char),
}

impl Format {
    pub fn parse(code: &str) -> Format {
        let pieces = pieces(code);
        let has_code = |letters: &str| {
            let is_one = |piece: &Piece| matches!(piece, Piece::Code(c) if letters.contains(*c));
            pieces.iter().any(is_one)
        };
        let has_codes = pieces.iter().any(|piece| matches!(piece, Piece::Code(_)));
        let is_pattern = !has_codes && (has_leading_zeros(&pieces) || has_prefix(&pieces));
        Format {
            shows_date: has_code("dDyY"),
            shows_time: has_code("hHsS"),
            pattern: is_pattern.then_some(pieces),
        }
    }

    /// A whole number as the format shows it, if the format makes an identifier of it.
    pub fn identifier(&self, number: u64) -> Option<String> {
        let pattern = self.pattern.as_ref()?;
        let digits = number.to_string();
        let mut places_left = pattern.iter().filter(|piece| piece.is_place()).count();
        let mut rest = digits.as_str();
        let mut text = String::new();
        for piece in pattern {
            if let Piece::Literal(c) | Piece::Code(c) = piece {
                text.push(*c);
                continue;
            }
            places_left -= 1;
            // A place takes the digits that those after it have no room for.
            let (own, later) = rest.split_at(rest.len().saturating_sub(places_left));
            if own.is_empty() && *piece == Piece::Digit {
                text.push('0');
            }
            text.push_str(own);
            rest = later;
        }
        Some(text)
    }
}

impl Piece {
    fn is_place(self) -> bool {
        matches!(self, Piece::Digit | Piece::OptionalDigit)
    }
}

fn has_leading_zeros(pieces: &[Piece]) -> bool {
    let zeros = pieces.iter().filter(|piece| **piece == Piece::Digit);
    zeros.count() > 1
}

/// Whether a word is joined to the front of the digits, as in `P7` and `LAB-7`. A word that a space
/// sets apart may be a currency.
fn has_prefix(pieces: &[Piece]) -> bool {
    let Some(first_place) = pieces.iter().position(|piece| piece.is_place()) else {
        return false;
    };
    let is_letter = |piece: &Piece| matches!(piece, Piece::Literal(c) if c.is_alphabetic());
    match &pieces[..first_place] {
        [.., Piece::Literal(last)] if last.is_whitespace() => false,
        prefix => prefix.iter().any(is_letter),
    }
}

/// The format's first section, which is the one for positive numbers.
fn pieces(code: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut chars = code.chars();
    while let Some(c) = chars.next() {
        match c {
            ';' => break,
            '0' => pieces.push(Piece::Digit),
            '#' => pieces.push(Piece::OptionalDigit),
            'G' if chars.as_str().starts_with("eneral") => {
                chars = chars.as_str()["eneral".len()..].chars();
                pieces.push(Piece::OptionalDigit);
            }
            '"' => pieces.extend(chars.by_ref().take_while(|c| *c != '"').map(Piece::Literal)),
            '\\' => pieces.extend(chars.next().map(Piece::Literal)),
            '-' | '+' | ' ' | '(' | ')' => pieces.push(Piece::Literal(c)),
            // These pad the cell with the width of the next character, or fill it with it.
            '_' | '*' => {
                chars.next();
            }
            // A colour or a locale changes nothing, but under a condition another section may hold.
            '[' => {
                let inside: String = chars.by_ref().take_while(|c| *c != ']').collect();
                if inside.starts_with(['<', '>', '=']) {
                    pieces.push(Piece::Code(c));
                }
            }
            _ => pieces.push(Piece::Code(c)),
        }
    }
    pieces
}
