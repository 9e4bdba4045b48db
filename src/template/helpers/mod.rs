//! The helpers that templates can call.
//!
//! Each has one [`Declaration`], beside its function in the file for its subject. How its arguments
//! are read, what `check` finds, and its row in `docs/templates.md` all follow from that. To add a
//! helper, declare it, and copy its row from the test below.

mod arguments;
mod arithmetic;
mod call;
mod declaration;
mod encodings;
mod format_time;
mod gives;
mod hashes;
mod kind;
mod lists;
mod logic;
mod patterns;
mod registered;
mod text;
mod time;

use std::sync::{Arc, LazyLock};

pub(super) use call::Call;
pub(super) use gives::Gives;
pub(super) use kind::Kind;
pub(super) use lists::{count_value, length};
pub(super) use text::replacement_of_points;

use self::declaration::Declaration;
use crate::config::Helpers;
use crate::error::{Result, error};
use crate::support::names::{excerpt, suggestion};

/// In the order of the manual's table.
static BUILT_IN: LazyLock<Vec<Arc<Declaration>>> = LazyLock::new(|| {
    let subjects = [
        logic::declarations(),
        arithmetic::declarations(),
        text::declarations(),
        patterns::declarations(),
        lists::declarations(),
        time::declarations(),
        format_time::declarations(),
        hashes::declarations(),
        encodings::declarations(),
    ];
    subjects.into_iter().flatten().map(Arc::new).collect()
});

/// Helpers of other languages for which the nearest name would be the wrong advice.
const KNOWN_ELSEWHERE: [(&str, &str); 4] = [
    ("sum", "`add`, or for a list `$each` with `$sum: true`"),
    ("join", "`concat`, or for a list `$each` with `$join`"),
    ("substr", "`slice`"),
    ("substring", "`slice`"),
];

/// A registered helper comes first, so that a later built-in one never changes a program's meaning.
pub(super) fn find(name: &str, registered: &Helpers) -> Result<Arc<Declaration>> {
    if let Some(helper) = registered.get(name) {
        return Ok(Arc::new(registered::declare(helper)));
    }
    if let Some(declaration) = BUILT_IN.iter().find(|known| known.name == name) {
        return Ok(Arc::clone(declaration));
    }
    if let Some((_, advice)) = KNOWN_ELSEWHERE.iter().find(|(known, _)| *known == name) {
        return Err(error!(Config, "there is no helper {name:?}; use {advice}"));
    }
    let built_in = BUILT_IN.iter().map(|known| known.name.as_str());
    let nearest = suggestion(name, built_in.chain(registered.keys().map(String::as_str)));
    Err(error!(
        Config,
        "there is no helper {:?}{nearest}; a key with spaces is written {{{{[a b]}}}}",
        excerpt(name)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_table_is_that_of_the_declarations() {
        let mut table = String::from("| Helper | Takes | Gives | Which is |\n|---|---|---|---|\n");
        for helper in BUILT_IN.iter() {
            let parameters = helper.parameters.iter();
            let mut kinds: Vec<_> = parameters.map(|one| one.kind.describe()).collect();
            if kinds.iter().all(|kind| *kind == kinds[0]) {
                kinds.truncate(1);
            }
            table += &format!(
                "| `{}` | {} | {} | {} |\n",
                helper.usage(),
                kinds.join(", "),
                helper.gives.describe(),
                helper.summary
            );
        }
        let manual = include_str!("../../../docs/templates.md");
        assert!(
            manual.contains(&format!("{table}\n")),
            "docs/templates.md should have this table:\n{table}"
        );
    }
}
