//! Some consecutive records of a file, which can be encoded on any thread.
//!
//! A piece is a small input of its own, and is read by the same code as a whole one. It may be
//! encoded ahead of its turn. Those results stand only if nothing that they depend on has changed
//! when its turn comes. Otherwise it starts over, on the thread that reads the file.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::filling::{BATCH_BYTES, BATCH_RECORDS, Filled, Filler};
use super::groups::SeenGroups;
use super::open_input::OpenInput;
use super::scratch::Scratch;
use super::target::Target;
use crate::input::SplitOff;
use crate::limits;
use crate::value::{Conventions, Evidence};

/// Once a piece's results take this much, the rest of it waits for its turn. A piece with one
/// record whose parts take this much starts over in its turn.
pub(super) const AHEAD_BYTES: usize = limits::MIB;

pub(super) struct Piece {
    input: OpenInput,
    first_position: u64,
    /// Its results hold only for this target, and only if the records before it have proved this.
    target: Target,
    evidence: Evidence,
    /// The batches that were encoded ahead of its turn.
    ready: VecDeque<Filled>,
    /// Whether those must be thrown away in any case.
    is_spoiled: bool,
    has_ended: bool,
    pub text_bytes: usize,
    /// About how much memory its results take.
    result_bytes: usize,
    /// The most working memory that one of its records was seen to take.
    working_bytes: usize,
}

impl Piece {
    /// Moves `file` on past the records.
    pub fn new(file: &mut OpenInput, records: SplitOff, target: &Target) -> Piece {
        let input = file.with_reader(records.reader);
        file.position += records.records as u64;
        Piece {
            first_position: input.position,
            target: target.clone(),
            evidence: input.conventions.evidence(),
            input,
            ready: VecDeque::new(),
            is_spoiled: false,
            has_ended: false,
            text_bytes: records.text_bytes,
            result_bytes: 0,
            working_bytes: 0,
        }
    }

    /// A panic only spoils the piece. If it comes again in the piece's turn, it ends the run as it
    /// would on one thread, after the records before it.
    pub fn encode_ahead(&mut self) {
        self.input.scratch = Scratch::ahead_of_turn(AHEAD_BYTES);
        let encoded = catch_unwind(AssertUnwindSafe(|| {
            while !self.has_ended && self.result_bytes < AHEAD_BYTES {
                let filled = self.encode_batch(AHEAD_BYTES - self.result_bytes);
                self.ready.push_back(filled);
            }
        }));
        let scratch = std::mem::take(&mut self.input.scratch);
        self.is_spoiled = encoded.is_err() || scratch.has_run_out();
    }

    /// `conventions` are the file's, as all the records before this piece have left them.
    pub fn begin_turn(&mut self, target: &Target, conventions: &Conventions) {
        let still_holds = self.target.is_same(target) && self.evidence == conventions.evidence();
        if still_holds && !self.is_spoiled {
            return;
        }
        self.target = target.clone();
        self.input.conventions = conventions.clone();
        self.input.position = self.first_position;
        self.input.reader.start_over();
        self.ready.clear();
        self.has_ended = false;
        self.result_bytes = 0;
    }

    /// Its next batch, in its turn.
    pub fn next_batch(&mut self) -> Option<Filled> {
        match self.ready.pop_front() {
            Some(filled) => Some(filled),
            None if self.has_ended => None,
            None => Some(self.encode_batch(BATCH_BYTES)),
        }
    }

    /// Tells the file's conventions what this piece's records have proved.
    pub fn end_turn(&self, conventions: &Conventions) {
        conventions.restore(self.input.conventions.evidence());
        if self.input.conventions.zone_was_applied() {
            conventions.apply_zone();
        }
    }

    /// About how much memory it has taken in all.
    pub fn memory(&self) -> usize {
        self.text_bytes + self.result_bytes + self.working_bytes
    }

    fn encode_batch(&mut self, most_bytes: usize) -> Filled {
        let filler = Filler {
            input: &mut self.input,
            target: &self.target,
            seen_groups: &mut SeenGroups::default(),
            most_records: BATCH_RECORDS,
            most_bytes,
            wrong_file_for: None,
        };
        let mut filled = filler.read_batch();
        let batch = &mut filled.batch;
        self.has_ended = batch.ends_input || filled.error.is_some();
        // The end of a piece is not the end of its file.
        batch.ends_input = false;
        self.result_bytes += batch.size + batch.records.len() * Scratch::PART_OVERHEAD;
        let arena_bytes = self.input.scratch.arena.allocated_bytes();
        self.working_bytes = self.working_bytes.max(arena_bytes);
        filled
    }
}
