//! Writes publish frames, each with one sub-entry batch. RabbitMQ's codec has no sub-entries.
//!
//! All integers are big-endian. A frame starts with these fields, and its messages follow:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | the size of the rest of the frame |
//! | 2 + 2 | the command and its version |
//! | 1 | the publisher's id |
//! | 4 | the number of entries, which is 1 |
//! | 8 | the publishing id, which the confirm names |
//! | 1 | the entry's type |
//! | 2 | the number of messages |
//! | 4 + 4 | their size before and after compression |

use std::ops::Range;

/// The id of a connection's only publisher.
pub(super) const PUBLISHER: u8 = 0;
/// The size of a publish frame up to its first message.
pub(super) const FRAME_START: usize = 32;

const PUBLISH_COMMAND: u16 = 2;
const COMMAND_VERSION: u16 = 1;
const UNCOMPRESSED_BATCH: u8 = 0x80;

// These fields are known only once the frame is full.
const FRAME_SIZE: Range<usize> = 0..4;
const MESSAGE_COUNT: Range<usize> = 22..24;
const UNCOMPRESSED_SIZE: Range<usize> = 24..28;
const COMPRESSED_SIZE: Range<usize> = 28..32;

/// Starts a frame in an empty buffer. [`end_frame`] fills in its sizes.
pub(super) fn start_frame(frame: &mut Vec<u8>, publishing_id: u64) {
    frame.resize(FRAME_SIZE.end, 0);
    frame.extend(PUBLISH_COMMAND.to_be_bytes());
    frame.extend(COMMAND_VERSION.to_be_bytes());
    frame.push(PUBLISHER);
    frame.extend(1_u32.to_be_bytes());
    frame.extend(publishing_id.to_be_bytes());
    frame.push(UNCOMPRESSED_BATCH);
    frame.resize(FRAME_START, 0);
}

pub(super) fn end_frame(frame: &mut [u8], message_count: u16) {
    let frame_size = (frame.len() - FRAME_SIZE.end) as u32;
    let batch_size = (frame.len() - FRAME_START) as u32;
    frame[FRAME_SIZE].copy_from_slice(&frame_size.to_be_bytes());
    frame[MESSAGE_COUNT].copy_from_slice(&message_count.to_be_bytes());
    frame[UNCOMPRESSED_SIZE].copy_from_slice(&batch_size.to_be_bytes());
    frame[COMPRESSED_SIZE].copy_from_slice(&batch_size.to_be_bytes());
}
