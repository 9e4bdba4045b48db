//! Adds the likely cause to the YAML parser's errors.

use crate::error::{Error, error};

const NO_BREAK_SPACE: char = '\u{a0}';

/// The line itself is never shown, since it may hold a secret.
pub(super) fn explain(text: &str, cause: &serde_yaml::Error) -> Error {
    let line = cause
        .location()
        .and_then(|at| text.lines().nth(at.line().saturating_sub(1)))
        .unwrap_or_default();
    let cause = cause.to_string();
    let hint = if line.trim_start_matches(' ').starts_with('\t') {
        "YAML is indented with spaces, not tabs".to_owned()
    } else if text.lines().any(|line| line.starts_with("```")) {
        "remove the ``` lines, which are Markdown and not YAML".to_owned()
    } else if has_unquoted_template(line) {
        r#"a value that starts with {{ must be in quotes, as in "{{volume}}""#.to_owned()
    } else if cause.contains("repetition limit") {
        // yaml_serde keeps the kind of its errors private, so only its words tell this one apart.
        return error!(Config, "its aliases expand to too many values");
    } else if let Some(index) = text.lines().position(has_misplaced_no_break_space) {
        let number = index + 1;
        format!("line {number} has a no-break space where YAML needs a plain one")
    } else {
        return error!(Config, "{cause}");
    };
    error!(Config, "{cause}; {hint}")
}

/// Whether `{{` stands where a value starts.
fn has_unquoted_template(line: &str) -> bool {
    line.match_indices("{{").any(|(start, _)| {
        let before = line[..start].trim_end();
        before.is_empty() || before.ends_with([':', '-', '[', ','])
    })
}

/// Whether a no-break space indents the line or follows a colon, as in text from a web page.
fn has_misplaced_no_break_space(line: &str) -> bool {
    line.starts_with(NO_BREAK_SPACE) || line.contains(&format!(":{NO_BREAK_SPACE}"))
}
