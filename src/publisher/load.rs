//! How much one caller has handed to the sender without hearing back, which bounds the memory that
//! it takes.

use super::sender::WINDOW_BYTES;
use crate::config::ProducerSettings;

const MOST_BYTES: usize = WINDOW_BYTES + WINDOW_BYTES / 4;

/// The size of one batch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BatchSize {
    pub records: usize,
    pub bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Load {
    records: usize,
    bytes: usize,
    most_records: usize,
}

impl Load {
    /// It allows a little more than the window, so that the next messages are ready when the window
    /// has room.
    pub fn new(settings: &ProducerSettings) -> Load {
        let in_a_second = settings
            .rate
            .map_or(usize::MAX, |rate| rate.ceil() as usize);
        let window = settings.max_in_flight.min(in_a_second);
        Load {
            records: 0,
            bytes: 0,
            most_records: window.saturating_add(window.div_ceil(4)),
        }
    }

    pub fn has_room(&self) -> bool {
        self.has_room_among(1)
    }

    /// The same for one of several callers that share the memory equally.
    pub fn has_room_among(&self, callers: usize) -> bool {
        self.records < self.most_records.div_ceil(callers)
            && self.bytes < MOST_BYTES.div_ceil(callers)
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    pub fn add(&mut self, size: BatchSize) {
        self.records += size.records;
        self.bytes += size.bytes;
    }

    pub fn remove(&mut self, size: BatchSize) {
        self.records -= size.records;
        self.bytes -= size.bytes;
    }
}
