//! Cells that are more than their text: quoted nulls, a spreadsheet's damage and PostgreSQL's
//! arrays.

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};

use super::{Problem, Value, json};
use crate::support::names::excerpt;

/// A cell that looks like a missing value, but that its table marks as text, such as `""` or
/// `"NA"`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quoted<'a> {
    pub text: &'a str,
    /// Its value where no text can stand.
    pub otherwise: Value<'a>,
}

/// Empty text in a table that has another way to write null.
pub(crate) const EMPTY_TEXT: Value<'static> = Value::Quoted(&Quoted {
    text: "",
    otherwise: Value::Cell(""),
});

/// What Excel, LibreOffice and Google Sheets save for a formula that failed, less its `#`.
const FORMULA_ERRORS: &str = "N/A VALUE! REF! DIV/0! NUM! NAME? NULL! ERROR! SPILL! CALC! FIELD! BLOCKED! BUSY! \
    CONNECT! UNKNOWN! EXTERNAL! PYTHON! GETTING_DATA \
    NV WERT! BEZUG! ZAHL! VALEUR! NOMBRE! NOM? NUL! N/D ¡VALOR! ¡REF! ¡DIV/0! ¡NUM! ¡NULO! ¿NOMBRE? VALOR! NÚM! \
    NOME? NULO! VALORE! RIF! N/B WAARDE! VERW! DEEL/0! GETAL! NAAM? LEEG! SAKNAS! VÄRDEFEL! Н/Д ЗНАЧ! ССЫЛКА! ДЕЛ/0! \
    ARG! JMÉNO? I/T PUUTTUU! YOK";

/// A quick test that rules out damage for most cells.
#[inline(always)]
pub(crate) fn may_be_damaged(cell: &str) -> bool {
    matches!(
        cell.as_bytes(),
        [b'#' | b'E' | ..=b' ', ..] | [.., ..=b' '] | [.., b'+', _, _] | [.., b'+', _, _, _]
    )
}

/// Whether a spreadsheet wrote this in place of the cell's value.
pub(crate) fn is_damaged(cell: &str) -> bool {
    match cell.as_bytes().trim_ascii() {
        [b'#', ..] | [b'E', b'r', b'r', b':', b'5', _, _] => is_error(cell),
        [.., b'E' | b'e', b'+', _, _] | [.., b'E' | b'e', b'+', _, _, _] => is_rounded(cell),
        _ => false,
    }
}

/// A formula's error, or the `###` of a column that is too narrow for its number.
fn is_error(cell: &str) -> bool {
    let cell = cell.trim_ascii();
    if let Some(code) = cell.strip_prefix("Err:") {
        return code.parse::<u16>().is_ok();
    }
    let Some(name) = cell.strip_prefix('#') else {
        return false;
    };
    let is_only_hashes = name.len() >= 2 && name.bytes().all(|byte| byte == b'#');
    is_only_hashes || FORMULA_ERRORS.split(' ').any(|error| error == name)
}

/// Scientific notation whose exponent stands for digits that are not written, as in `9.91214E+15`.
fn is_rounded(cell: &str) -> bool {
    let unsigned = cell.trim_ascii().trim_start_matches(['-', '+']);
    let Some((mantissa, exponent)) = unsigned.split_once(['E', 'e']) else {
        return false;
    };
    let Ok(exponent) = exponent.parse::<usize>() else {
        return false;
    };
    let fraction = match mantissa.as_bytes() {
        [b'1'..=b'9'] => &[][..],
        [b'1'..=b'9', b'.' | b',', fraction @ ..] if fraction.iter().all(u8::is_ascii_digit) => {
            fraction
        }
        _ => return false,
    };
    // R writes round numbers such as 1e+05 exactly. `%g` rounds to 6 digits, and R itself to 15.
    let is_round_number = unsigned.contains('e') && fraction.len() < 5 && exponent < 15;
    exponent > fraction.len() && !is_round_number
}

/// Whether a damaged cell is a number that has lost digits.
pub(super) fn is_number(damaged: &str) -> bool {
    matches!(
        damaged.as_bytes().trim_ascii(),
        [b'0'..=b'9' | b'-' | b'+', ..]
    )
}

/// Why a damaged cell is refused.
#[cold]
pub(super) fn damage(cell: &str) -> Problem {
    let is_reason = cell.starts_with(|c: char| c.is_ascii_lowercase());
    if is_reason {
        return Problem::new(cell);
    }
    let shown = excerpt(cell);
    Problem::new(if !is_number(cell) {
        format!(
            "{shown} is a spreadsheet's error, not a value; mend the cell, or list it in input.null_values"
        )
    } else {
        format!(
            "{shown} was rounded by a spreadsheet and has lost digits; format the column as text at its source"
        )
    })
}

/// PostgreSQL allows no more.
const ARRAY_DIMENSIONS: usize = 6;

/// The list that PostgreSQL writes as `{a,"b c",NULL}`, if the cell is one.
pub(super) fn postgres_array<'a>(cell: &'a str, arena: &'a Bump) -> Option<Value<'a>> {
    let mut parser = ArrayParser { rest: cell, arena };
    let list = parser.list(1)?;
    parser.rest.is_empty().then_some(list)
}

struct ArrayParser<'a> {
    rest: &'a str,
    arena: &'a Bump,
}

impl<'a> ArrayParser<'a> {
    fn eat(&mut self, wanted: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(wanted) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn list(&mut self, dimension: usize) -> Option<Value<'a>> {
        if dimension > ARRAY_DIMENSIONS || !self.eat('{') {
            return None;
        }
        let mut items = ArenaVec::new_in(self.arena);
        while !self.eat('}') {
            if !items.is_empty() && !self.eat(',') {
                return None;
            }
            let item = match self.rest.chars().next()? {
                '{' => self.list(dimension + 1)?,
                '"' => self.quoted_item()?,
                _ => self.bare_item()?,
            };
            items.push(item);
        }
        Some(Value::List(items.into_bump_slice()))
    }

    /// PostgreSQL quotes every item that is empty or has a space, a brace, a quote or a backslash.
    fn bare_item(&mut self) -> Option<Value<'a>> {
        let (item, rest) = self
            .rest
            .split_at(self.rest.find([',', '{', '}', '"', '\\', ' '])?);
        self.rest = rest;
        match item {
            "" => None,
            "NULL" => Some(Value::Null),
            // The comma parts the items, so a number's point is a point whatever the table's mark
            // is.
            _ => match json::parse(item, self.arena) {
                Ok(number @ Value::Number(_)) if item.contains('.') => Some(number),
                _ => Some(Value::Cell(item)),
            },
        }
    }

    fn quoted_item(&mut self) -> Option<Value<'a>> {
        let mut chars = self.rest.strip_prefix('"')?.chars();
        let mut item = ArenaString::new_in(self.arena);
        loop {
            match chars.next()? {
                '"' => break,
                '\\' => item.push(chars.next()?),
                other => item.push(other),
            }
        }
        self.rest = chars.as_str();
        Some(if item.is_empty() {
            EMPTY_TEXT
        } else {
            Value::Cell(item.into_bump_str())
        })
    }
}
