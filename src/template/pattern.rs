//! Regular expressions, which are compiled at load and take time in proportion to their text.

use std::sync::{Arc, OnceLock};

use regex::{Captures, Regex, RegexBuilder};
use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};

use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::names::excerpt;
use crate::value::{Checked, Problem};

/// Text of up to this many bytes is searched with no [`Meter`], as no regex can take long on it.
const SHORT_TEXT: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub regex: Regex,
    /// It is built when a long text first needs a [`Meter`].
    automaton: Arc<OnceLock<Option<DFA>>>,
}

impl Pattern {
    /// A pattern that may match anywhere in a text.
    pub fn new(source: &str) -> Result<Pattern> {
        let regex = RegexBuilder::new(source)
            .size_limit(limits::REGEX_BYTES)
            .build()
            .map_err(|cause| not_a_regex(source, cause))?;
        Ok(Pattern {
            regex,
            automaton: Arc::default(),
        })
    }

    /// A pattern that must match the whole of a text.
    pub fn whole(source: &str) -> Result<Pattern> {
        // It is first compiled alone, because `a)|(b` would be valid inside the brackets.
        Pattern::new(source)?;
        Pattern::new(&format!(r"\A(?:{source})\z"))
    }

    /// Calls `visit` with each match, from left to right.
    pub fn for_each_match<'t>(
        &self,
        text: &'t str,
        mut visit: impl FnMut(Captures<'t>) -> Checked<()>,
    ) -> Checked<()> {
        let mut meter = (text.len() > SHORT_TEXT).then(|| Meter::new(self, text));
        for captures in self.regex.captures_iter(text) {
            if let Some(meter) = &mut meter {
                // After an empty match, the search starts again one byte further on.
                let end = captures.get_match().end();
                meter.charge_for_search(end)?;
                meter.charge_for_search(end + 1)?;
            }
            visit(captures)?;
        }
        Ok(())
    }

    fn automaton(&self) -> Option<&DFA> {
        let build = || {
            let config = DFA::config()
                .unicode_word_boundary(true)
                .skip_cache_capacity_check(true);
            let built = DFA::builder().configure(config).build(self.regex.as_str());
            built.ok()
        };
        self.automaton.get_or_init(build).as_ref()
    }
}

fn not_a_regex(source: &str, cause: regex::Error) -> Error {
    let shown = excerpt(source);
    let error = match &cause {
        regex::Error::CompiledTooBig(_) => {
            let most = limits::REGEX_BYTES / limits::MIB;
            error!(
                Config,
                "the regex {shown} takes more than {most} MiB once it is compiled"
            )
        }
        _ => {
            // The lines before the last repeat the regex.
            let reason = cause.to_string();
            let reason = reason.lines().next_back().unwrap_or_default();
            error!(Config, "{shown} is not a regex ({reason})")
        }
    };
    error.caused_by(cause)
}

/// Counts the bytes that a run of searches reads.
///
/// One search takes linear time. But a regex such as `.*x|a` reads to the end of the text before it
/// settles for a short match, so finding all its matches takes quadratic time.
struct Meter<'a> {
    text: &'a [u8],
    automaton: Option<(&'a DFA, Cache)>,
    bytes_left: usize,
}

impl<'a> Meter<'a> {
    fn new(pattern: &'a Pattern, text: &'a str) -> Meter<'a> {
        Meter {
            text: text.as_bytes(),
            automaton: pattern.automaton().map(|dfa| (dfa, dfa.create_cache())),
            bytes_left: SHORT_TEXT * SHORT_TEXT + limits::REGEX_PASSES * text.len(),
        }
    }

    fn charge_for_search(&mut self, start: usize) -> Checked<()> {
        if start >= self.text.len() {
            return Ok(());
        }
        let read = self.bytes_read(start).unwrap_or(self.text.len() - start);
        let Some(bytes_left) = self.bytes_left.checked_sub(read) else {
            return Err(Problem::too_large(format!(
                "the regex would read this text more than {} times over",
                limits::REGEX_PASSES
            )));
        };
        self.bytes_left = bytes_left;
        Ok(())
    }

    /// How far a search from `start` reads. It gives `None` if that may be to the end of the text.
    fn bytes_read(&mut self, start: usize) -> Option<usize> {
        let (dfa, cache) = self.automaton.as_mut()?;
        let input = Input::new(self.text).range(start..);
        let mut state = dfa.start_state_forward(cache, &input).ok()?;
        for (count, byte) in self.text[start..].iter().enumerate() {
            state = dfa.next_state(cache, state, *byte).ok()?;
            if state.is_dead() {
                return Some(count);
            }
            if state.is_quit() {
                return None;
            }
        }
        None
    }
}
