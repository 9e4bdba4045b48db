//! What a cell's number format says about its value.

/// The parts of a format that change what a number means.
#[derive(Clone, Default)]
pub(super) struct Format {
    pub shows_date: bool,
    pub shows_time: bool,
    /// A format such as `00000` or `"LAB-"0000`, which makes an identifier of a whole number.
    pattern: Option<Vec<Piece>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    /// `0`: a digit that is shown even if it is a leading zero.
    Digit,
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
        let is_pattern = !has_codes && count_digits(&pieces) > 1;
        Format {
            shows_date: has_code("dDyY"),
            shows_time: has_code("hHsS"),
            pattern: is_pattern.then_some(pieces),
        }
    }

    /// A whole number as the format shows it, if the format makes an identifier of it.
    pub fn identifier(&self, number: u64) -> Option<String> {
        let pattern = self.pattern.as_ref()?;
        let width = count_digits(pattern);
        let padded = format!("{number:0width$}");
        let mut digits = padded.chars();
        // The first place takes the digits that the others have no room for.
        let mut due = padded.len() - width + 1;
        let mut text = String::new();
        for piece in pattern {
            match piece {
                Piece::Digit => text.extend(digits.by_ref().take(std::mem::replace(&mut due, 1))),
                Piece::Literal(c) | Piece::Code(c) => text.push(*c),
            }
        }
        Some(text)
    }
}

fn count_digits(pieces: &[Piece]) -> usize {
    let digits = pieces.iter().filter(|piece| **piece == Piece::Digit);
    digits.count()
}

/// The format's first section, which is the one for positive numbers.
fn pieces(code: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut chars = code.chars();
    while let Some(c) = chars.next() {
        match c {
            ';' => break,
            '0' => pieces.push(Piece::Digit),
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
