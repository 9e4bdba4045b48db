//! Gives the records of an Avro container file as typed records.

use std::io::{BufReader, Read};

use bumpalo::Bump;

use super::feed::{Ending, Feed, Gauge};
use crate::avro::container::Container;
use crate::error::{Error, Result, error};
use crate::input::typed::{Flow, Outlet};
use crate::value::Value;

/// `tail` holds the file's last bytes, or is empty if they are not known.
pub(super) fn read(source: impl Read, gauge: &Gauge, tail: &[u8], outlet: &Outlet) -> Result<Flow> {
    let mut source = BufReader::new(Feed::new(source, gauge));
    let container = match Container::open(&mut source) {
        Ok(container) => container,
        Err(cause) => return explain(gauge, cause),
    };
    // A sync marker ends the header and every block.
    if !tail.is_empty() && !tail.ends_with(container.sync_marker()) {
        return Err(cut_short());
    }
    let columns = container.field_names();
    let has_columns = !columns.is_empty();
    outlet.set_columns(columns);

    let mut records = container.records(source)?;
    let mut arena = Bump::new();
    let mut number = 1;
    loop {
        let at_line = |cause: Error| cause.at_line(number);
        let datum = match records.next_datum() {
            Ok(Some(datum)) => datum,
            Ok(None) if matches!(gauge.ending(), Some(Ending::Exhausted)) => {
                return Ok(Flow::Ended);
            }
            Ok(None) => return explain(gauge, cut_short()).map_err(at_line),
            Err(cause) => return explain(gauge, cause).map_err(at_line),
        };
        arena.reset();
        let is_wanted = outlet.write_row(|row| match container.value(&datum, &arena) {
            Value::Object(fields) if has_columns => {
                for (_, value) in fields {
                    row.value(*value);
                }
            }
            whole => row.value(whole),
        });
        if !is_wanted {
            return Ok(Flow::Stopped);
        }
        number += 1;
    }
}

/// Why the library has failed: for `cause`, unless its bytes had come to an end.
fn explain(gauge: &Gauge, cause: Error) -> Result<Flow> {
    match gauge.ending() {
        None => Err(cause),
        Some(Ending::Exhausted) => Err(cut_short()),
        Some(Ending::Stopped) => Ok(Flow::Stopped),
        Some(Ending::Failed(failure)) => Err(failure),
    }
}

fn cut_short() -> Error {
    error!(Input, "the Avro container file is cut short")
}
