//! Spreads the records of a file over several threads, and gives their batches back in order.
//!
//! The reading thread only finds where each record ends. It splits the file into [`Piece`]s, which
//! the [`Crew`] parses and encodes ahead of their turns. Memory stays flat: the pieces that wait
//! have one budget, and each is sized by how much memory the last one took for each byte of text.

use std::collections::VecDeque;
use std::num::NonZero;
use std::thread;

use super::crew::{Crew, Ticket};
use super::filling::{BATCH_RECORDS, Filled};
use super::open_input::OpenInput;
use super::piece::{AHEAD_BYTES, Piece};
use super::target::Target;
use crate::error::Result;
use crate::input::{Split, SplitOff};
use crate::limits;

/// The memory that a piece should take. Encoding it then takes far longer than handing it over.
const PIECE_BYTES: usize = 640 * 1024;
const PIECE_RECORDS: usize = 3 * BATCH_RECORDS;
/// So many pieces wait for each thread, so that none is idle while the reading thread is busy.
const PIECES_FOR_A_THREAD: usize = 4;
/// The limits on all the pieces that wait, however many threads there are.
const MOST_WAITING: usize = 16;
const WAITING_BYTES: usize = 10 * limits::MIB;
/// A high first guess at the memory for each byte of text keeps the first piece small.
const FIRST_GROWTH: f64 = 16.0;

/// The threads to encode on, unless a setting gives their number.
pub(super) fn default_threads() -> usize {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min(limits::ENCODING_THREADS)
}

pub(super) struct Spread {
    crew: Crew,
    /// The piece whose turn it is.
    current: Option<Box<Piece>>,
    /// The pieces after it, in order.
    waiting: VecDeque<Waiting>,
    /// How many may wait now. It starts at one, and grows to `widest` as pieces end.
    width: usize,
    widest: usize,
    /// The memory that the last piece took for each byte of its text.
    growth: f64,
}

struct Waiting {
    place: Place,
    expected_bytes: usize,
}

enum Place {
    WithCrew(Ticket),
    /// It takes too much memory to be encoded beside others.
    Here(Box<Piece>),
}

impl Spread {
    pub fn start(threads: usize) -> Spread {
        Spread {
            crew: Crew::start(threads),
            current: None,
            waiting: VecDeque::new(),
            width: 1,
            widest: MOST_WAITING.min(threads * PIECES_FOR_A_THREAD),
            growth: FIRST_GROWTH,
        }
    }

    /// The file's next batch. `None` means that every piece has had its turn, and that the file
    /// itself must be read to learn why there are no more: its end, an error or a stop.
    pub fn next_batch(&mut self, file: &mut OpenInput, target: &Target) -> Result<Option<Filled>> {
        loop {
            if let Some(piece) = &mut self.current
                && let Some(mut filled) = piece.next_batch()
            {
                filled.batch.zone_applied |= file.conventions.zone_was_applied();
                return Ok(Some(filled));
            }
            if let Some(piece) = self.current.take() {
                piece.end_turn(&file.conventions);
                self.growth = piece.memory() as f64 / piece.text_bytes as f64;
                self.width = self.widest.min(self.width * 2);
            }
            self.split_while_there_is_room(file, target);
            let Some(next) = self.waiting.pop_front() else {
                return Ok(None);
            };
            let mut piece = match next.place {
                Place::WithCrew(ticket) => self.crew.collect(ticket)?,
                Place::Here(piece) => piece,
            };
            piece.begin_turn(target, &file.conventions);
            self.current = Some(piece);
        }
    }

    fn split_while_there_is_room(&mut self, file: &mut OpenInput, target: &Target) {
        let most_text = (PIECE_BYTES as f64 / self.growth).ceil() as usize;
        while self.has_room_beside(0) {
            match file.reader.split_off(PIECE_RECORDS, most_text) {
                Split::Records(records) => self.add(file, *records, target),
                Split::Hungry if file.stopper.is_stopped() => break,
                Split::Hungry if !self.has_room_beside(file.reader.partial_bytes()) => break,
                Split::Hungry => file.reader.fill_ahead(),
                Split::End => break,
            }
        }
    }

    /// Whether more may be read, given so many bytes of text that are in no piece yet.
    fn has_room_beside(&self, text_bytes: usize) -> bool {
        let waiting = self.waiting.iter().map(|piece| piece.expected_bytes);
        let bytes = waiting.sum::<usize>() + self.expected_bytes(text_bytes);
        self.waiting.is_empty() || (self.waiting.len() < self.width && bytes < WAITING_BYTES)
    }

    fn expected_bytes(&self, text_bytes: usize) -> usize {
        (text_bytes as f64 * self.growth) as usize
    }

    fn add(&mut self, file: &mut OpenInput, records: SplitOff, target: &Target) {
        let expected_bytes = self.expected_bytes(records.text_bytes);
        // The time is taken here, so that it never goes back from one piece to the next.
        file.begin_batch();
        let piece = Box::new(Piece::new(file, records, target));
        let place = if expected_bytes > PIECE_BYTES + AHEAD_BYTES {
            Place::Here(piece)
        } else {
            Place::WithCrew(self.crew.hand_over(piece))
        };
        self.waiting.push_back(Waiting {
            place,
            expected_bytes,
        });
    }
}
