//! Encodes the later half of the records at hand on another thread, while the first does the rest.
//!
//! The first thread still visits every record in order, and takes a result from here only if it is
//! the one that it would have reached itself. So failures, and records that teach the input's
//! conventions something, are left for it to do again.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::Encoded;
use super::compiled::{Compiled, Scratch};
use crate::input::{Layout, Reader};
use crate::limits;
use crate::support::message_id::MessageId;
use crate::template::Stamp;
use crate::value::{Conventions, Evidence};

/// The most that a share's messages take before the rest of it is left undone.
const SHARE_BYTES: usize = 2 * limits::MIB;

pub(super) struct SecondCore {
    shares: Sender<Share>,
    done: Receiver<Share>,
    given: Option<Given>,
}

/// Records that go to the thread, and come back with their results.
struct Share {
    compiled: Arc<Compiled>,
    conventions: Conventions,
    layout: Layout,
    seed: MessageId,
    now: i64,
    /// The first record's position in the input.
    first: u64,
    text: Vec<u8>,
    ends: Vec<usize>,
    results: Vec<Option<Encoded>>,
}

struct Given {
    first: u64,
    evidence: Evidence,
    back: Option<Share>,
}

impl SecondCore {
    /// `None` if there is no second core, or no thread to be had.
    pub fn start() -> Option<SecondCore> {
        std::thread::available_parallelism()
            .ok()
            .filter(|cores| cores.get() > 1)?;
        let ((shares, waiting), (finished, done)) = (channel::<Share>(), channel());
        let work = move || {
            waiting
                .into_iter()
                .try_for_each(|share| finished.send(share.encoded()).ok())
        };
        std::thread::Builder::new()
            .name("avropub-encode".into())
            .spawn(work)
            .ok()?;
        Some(SecondCore {
            shares,
            done,
            given: None,
        })
    }

    /// Shares out the records that `reader` has just read, of which the first is at `position`.
    pub fn share(
        &mut self,
        reader: &mut Reader,
        position: u64,
        compiled: &Arc<Compiled>,
        conventions: &Conventions,
        (seed, now): (MessageId, i64),
    ) {
        // A share that was never asked for must not be taken for this one.
        if self.given.take().is_some_and(|given| given.back.is_none()) {
            drop(self.done.recv());
        }
        let layout = reader.layout().clone();
        let records = reader.at_hand();
        let kept = records.len() / 2;
        let (mut text, mut ends) = (
            Vec::with_capacity(limits::MIB / 2 + limits::MIB / 8),
            Vec::with_capacity(kept + 1),
        );
        for record in records.skip(kept).map_while(|record| record) {
            text.extend_from_slice(record);
            ends.push(text.len());
        }
        let (first, evidence) = (position + kept as u64, conventions.evidence());
        let (compiled, conventions) = (Arc::clone(compiled), conventions.clone());
        let share = Share {
            compiled,
            conventions,
            layout,
            seed,
            now,
            first,
            text,
            ends,
            results: Vec::new(),
        };
        let is_sent = !share.ends.is_empty() && self.shares.send(share).is_ok();
        self.given = is_sent.then_some(Given {
            first,
            evidence,
            back: None,
        });
    }

    /// The result for the record at `position`, if it has one.
    #[inline]
    pub fn take(
        &mut self,
        position: u64,
        compiled: &Arc<Compiled>,
        conventions: &Conventions,
    ) -> Option<Encoded> {
        let given = self
            .given
            .as_mut()
            .filter(|given| position >= given.first)?;
        if given.back.is_none() {
            given.back = self.done.recv().ok();
        }
        let share = given.back.as_mut()?;
        let encoded = share
            .results
            .get_mut((position - given.first) as usize)?
            .take()?;
        let is_true =
            Arc::ptr_eq(&share.compiled, compiled) && given.evidence == conventions.evidence();
        if is_true && share.conventions.zone_was_applied() {
            conventions.apply_zone();
        }
        is_true.then_some(encoded)
    }
}

impl Share {
    fn encoded(mut self) -> Share {
        let (mut scratch, evidence) = (
            Scratch::with_own_route(&self.compiled),
            self.conventions.evidence(),
        );
        let (mut start, mut size) = (0, 0);
        self.results.reserve(self.ends.len());
        for (position, &end) in (self.first..).zip(&self.ends) {
            let (record, stamp) = (
                (&self.text[start..end], &self.layout),
                Stamp::new(self.seed.nth(position), self.now),
            );
            let encoded = self
                .compiled
                .encode(record, &stamp, &self.conventions, &mut scratch)
                .ok();
            (start, size) = (end, size + encoded.as_ref().map_or(0, Encoded::size));
            if size > SHARE_BYTES || self.conventions.evidence() != evidence {
                break;
            }
            self.results.push(encoded);
        }
        self
    }
}
