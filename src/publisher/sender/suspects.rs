//! The search for a message over which the broker closes the channel without saying which one it
//! was.
//!
//! A message is known to be at fault only if it was the one message in flight, so suspects are sent
//! alone.

use crate::transport::FaultKind;

#[derive(Default)]
pub(super) struct Suspects {
    /// Bodies of at least this size go alone. The largest is the first suspect, as size is the
    /// usual cause.
    size: Option<usize>,
    /// The channel has closed once, and the message at fault is not known yet.
    is_searching: bool,
    /// This many of the next messages go alone, whatever their size.
    one_by_one: usize,
}

impl Suspects {
    pub fn includes(&self, body_size: usize) -> bool {
        self.one_by_one > 0 || self.size.is_some_and(|size| body_size >= size)
    }

    /// A message has been confirmed, so its size is not the problem.
    pub fn clear(&mut self, body_size: usize) {
        if self.size.is_some_and(|size| body_size >= size) {
            self.size = None;
        }
        self.one_by_one = self.one_by_one.saturating_sub(1);
    }

    /// The channel closed while bodies of these sizes were unconfirmed. Returns whether the one at
    /// fault is known.
    pub fn narrow_down(&mut self, fault: FaultKind, body_sizes: &[usize]) -> bool {
        let is_about_content = fault == FaultKind::BadMessage;
        if is_about_content && let Some(&largest) = body_sizes.iter().max() {
            self.size = Some(self.size.map_or(largest, |size| size.min(largest)));
        }
        let is_known = body_sizes.len() == 1;
        let is_size_worth_trying = is_about_content && !self.is_searching;
        self.one_by_one = if is_known || is_size_worth_trying {
            0
        } else {
            body_sizes.len()
        };
        self.is_searching = !is_known;
        is_known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_is_suspected_first_and_then_all() {
        let mut suspects = Suspects::default();
        assert!(!suspects.narrow_down(FaultKind::BadMessage, &[1, 9, 5]));
        assert_eq!(
            [1, 5, 9].map(|size| suspects.includes(size)),
            [false, false, true]
        );
        assert!(!suspects.narrow_down(FaultKind::BadMessage, &[1, 5]));
        assert!(suspects.includes(1));
        assert!(suspects.narrow_down(FaultKind::BadMessage, &[5]));
        assert_eq!([4, 5].map(|size| suspects.includes(size)), [false, true]);
    }
}
