//! Refuses a template string that is too large or too deep, before Handlebars sees it.
//!
//! Handlebars parses by recursion, so deep nesting would overflow the stack.

use crate::error::{Result, error};
use crate::limits::{CONFIG_DEPTH, TEMPLATE_BACKSLASHES, TEMPLATE_BRACKETS, TEMPLATE_BYTES};

pub(super) fn check(text: &str) -> Result<()> {
    if text.len() > TEMPLATE_BYTES {
        let most = TEMPLATE_BYTES / 1024;
        return Err(error!(Config, "a template may be at most {most} KiB long"));
    }
    if text.split("{{").filter(|tag| opens_block(tag)).count() > CONFIG_DEPTH {
        return Err(error!(
            Config,
            "a template may have at most {CONFIG_DEPTH} blocks"
        ));
    }
    if opening_brackets(text) > TEMPLATE_BRACKETS {
        return Err(error!(
            Config,
            "a template may have at most {TEMPLATE_BRACKETS} opening brackets"
        ));
    }
    if text.contains(&"\\".repeat(TEMPLATE_BACKSLASHES + 1)) {
        return Err(error!(
            Config,
            "a template may have at most {TEMPLATE_BACKSLASHES} backslashes in a row"
        ));
    }
    Ok(())
}

/// `tag` is the text that follows a `{{`.
fn opens_block(tag: &str) -> bool {
    let tag = tag.trim_start_matches(|c: char| c.is_whitespace() || c == '~');
    tag.starts_with(['#', '^']) || tag.starts_with("else")
}

/// Brackets are counted and not matched, since one that seems to close another may be in quotes.
fn opening_brackets(text: &str) -> usize {
    let mut count = text.matches(['(', '[']).count();
    for braces in text.split(|c| c != '{') {
        // Two or three braces in a row open a tag, and do not count.
        count += match braces.len() {
            1 => 1,
            length => length.saturating_sub(3),
        };
    }
    count
}
