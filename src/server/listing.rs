//! Reads the parameters that the routes which list things have in common.

use super::refusal::Refusal;
use crate::error::Error;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;

pub fn page_size(limit: Option<usize>) -> Result<usize, Refusal> {
    match limit {
        None => Ok(DEFAULT_PAGE_SIZE),
        Some(limit @ 1..=MAX_PAGE_SIZE) => Ok(limit),
        Some(_) => Err(Refusal::bad_request(format!(
            "limit: expected 1 to {MAX_PAGE_SIZE}"
        ))),
    }
}

/// Parses a parameter if it is given. The refusal names it.
pub fn parse_parameter<T>(
    name: &str,
    text: Option<&str>,
    parse: fn(&str) -> Result<T, Error>,
) -> Result<Option<T>, Refusal> {
    let parsed = text.map(parse).transpose();
    parsed.map_err(|cause| Refusal::bad_request(format!("{name}: {cause}")))
}
