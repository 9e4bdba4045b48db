//! The helpers that take a regular expression.

use super::arguments::Arguments;
use super::call::Constants;
use super::declaration::{Declaration, Function, function};
use super::gives::Gives;
use super::kind::Kind;
use super::text::{NewText, edit_text};
use crate::error::{Result, error};
use crate::support::names::excerpt;
use crate::template::pattern::Pattern;
use crate::value::{Checked, Value};

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::prepared("matches", prepare_matches)
            .takes("s", Kind::Text)
            .takes("regex", Kind::Constant)
            .gives(Gives::Boolean, "whether the regex matches anywhere in `s`"),
        Declaration::prepared("capture", prepare_capture)
            .takes("s", Kind::Text)
            .takes("regex", Kind::Constant)
            .gives(
                Gives::EditedText,
                "the first group of the first match, or null",
            ),
        Declaration::prepared("regex_replace", prepare_replace)
            .takes("s", Kind::Text)
            .takes("regex", Kind::Constant)
            .takes("new", Kind::Word)
            .gives(Gives::EditedText, "`s` with `new` for each match"),
    ]
}

fn pattern(constants: &Constants<'_>) -> Result<Pattern> {
    // Handlebars reads `\b` in quotes as a backspace, but in a regex it means a word's edge.
    let source = constants.text("regex").unwrap_or_default();
    Pattern::new(&source.replace('\u{8}', r"\b"))
}

fn prepare_matches(constants: &Constants<'_>) -> Result<Function> {
    let pattern = pattern(constants)?;
    Ok(function(move |arguments| {
        Ok(Value::bool(pattern.regex.is_match(arguments.text(0)?)))
    }))
}

fn prepare_capture(constants: &Constants<'_>) -> Result<Function> {
    let pattern = pattern(constants)?;
    if pattern.regex.captures_len() < 2 {
        return Err(error!(
            Config,
            "capture's regex needs a group: put brackets around the part to give"
        ));
    }
    Ok(function(move |arguments| {
        let captures = pattern.regex.captures(arguments.text(0)?);
        match captures.and_then(|captures| captures.get(1)) {
            Some(group) => edit_text(
                arguments.value(0),
                arguments.arena(),
                |_| Ok(group.as_str()),
            ),
            None => Ok(Value::Null),
        }
    }))
}

/// One piece of what replaces a match.
enum Piece {
    Text(String),
    Group(usize),
    /// The text of an argument that is not in quotes. Data never names a group.
    Argument,
}

fn prepare_replace(constants: &Constants<'_>) -> Result<Function> {
    let pattern = pattern(constants)?;
    let pieces = match constants.text("new") {
        Some(new) => pieces(new, &pattern)?,
        None => vec![Piece::Argument],
    };
    Ok(function(move |arguments| {
        edit_text(arguments.value(0), arguments.arena(), |text| {
            replace_all(text, &pattern, &pieces, arguments)
        })
    }))
}

fn replace_all<'a>(
    text: &str,
    pattern: &Pattern,
    pieces: &[Piece],
    arguments: &Arguments<'a, '_>,
) -> Checked<&'a str> {
    let new = arguments.text(2)?;
    let mut result = NewText::with_room(text.len(), arguments.arena())?;
    let mut copied_to = 0;
    pattern.for_each_match(text, |captures| {
        let found = captures.get_match();
        result.push(&text[copied_to..found.start()])?;
        copied_to = found.end();
        for piece in pieces {
            result.push(match piece {
                Piece::Text(text) => text,
                Piece::Group(number) => captures.get(*number).map_or("", |group| group.as_str()),
                Piece::Argument => new,
            })?;
        }
        Ok(())
    })?;
    result.push(&text[copied_to..])?;
    Ok(result.finish())
}

/// Reads `$1`, `$name`, `${name}` and `$$`. The regex crate would read `$1_x` as a group named
/// `1_x`, and put nothing for a group that does not exist.
fn pieces(new: &str, pattern: &Pattern) -> Result<Vec<Piece>> {
    let mut after_backslashes = new.split('\\').skip(1);
    if after_backslashes.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        return Err(error!(
            Config,
            r"regex_replace writes a group as $1, not as \1"
        ));
    }
    let mut pieces = Vec::new();
    let mut rest = new;
    while let Some((before, after)) = rest.split_once('$') {
        pieces.push(Piece::Text(before.to_owned()));
        let (name, after_name) = split_group_name(after);
        if name.is_empty() {
            pieces.push(Piece::Text("$".to_owned()));
            rest = after.strip_prefix('$').unwrap_or(after);
        } else {
            pieces.push(Piece::Group(group_number(name, pattern)?));
            rest = after_name;
        }
    }
    pieces.push(Piece::Text(rest.to_owned()));
    Ok(pieces)
}

/// Splits what follows a `$` into a group's name or number, which may be empty, and the rest.
fn split_group_name(text: &str) -> (&str, &str) {
    if let Some(in_braces) = text.strip_prefix('{')
        && let Some(name_and_rest) = in_braces.split_once('}')
    {
        return name_and_rest;
    }
    let rest = if text.starts_with(|c: char| c.is_ascii_digit()) {
        text.trim_start_matches(|c: char| c.is_ascii_digit())
    } else {
        text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_')
    };
    text.split_at(text.len() - rest.len())
}

fn group_number(name: &str, pattern: &Pattern) -> Result<usize> {
    let regex = &pattern.regex;
    let number = match name.parse::<usize>() {
        Ok(number) => (number < regex.captures_len()).then_some(number),
        Err(_) => regex.capture_names().position(|known| known == Some(name)),
    };
    number.ok_or_else(|| {
        error!(
            Config,
            "regex_replace's regex has no group {}; a plain $ is written $$",
            excerpt(name)
        )
    })
}
