//! A large file gives the same on several threads as on one.

mod crew;
mod fan_out;
mod order;

use avropub::{Config, Encoded, Encoder, Input};

use crate::support::block_on;

/// All that reading some inputs gave, other than times.
#[derive(Default)]
struct Trace {
    /// A line for each result, with its position, its id, and its bytes or its error and record.
    results: Vec<String>,
    lines_passed_over: u64,
    zone_applied: bool,
    stop: Option<String>,
}

impl Trace {
    /// Each text is one file.
    fn of(config: &Config, key: &str, threads: usize, texts: &[&[u8]]) -> Trace {
        let mut config = config.clone();
        config.producer.threads = Some(threads);
        let mut inputs = Vec::new();
        for (number, text) in texts.iter().enumerate() {
            let name = format!("file {number}");
            inputs.push(Input::bytes(&name, text.to_vec()).with_ids_from(&name));
        }
        let encoder = Encoder::open(config).unwrap();
        let mut trace = Trace::default();
        let mut bytes_read = 0;
        for batch in block_on(encoder.read(key, inputs)).unwrap() {
            let batch = match batch {
                Ok(batch) => batch,
                Err(cause) => {
                    trace.stop = Some(cause.to_string());
                    continue;
                }
            };
            assert!(batch.bytes_read >= bytes_read && trace.stop.is_none());
            bytes_read = batch.bytes_read;
            trace.lines_passed_over += batch.lines_passed_over;
            trace.zone_applied |= batch.zone_applied;
            for (result, position) in batch.records.iter().zip(batch.positions) {
                trace.results.push(format!("{position} {}", show(result)));
            }
        }
        trace
    }

    /// The trace on one thread, which must also be that on two and on eight.
    #[track_caller]
    fn on_any_threads(config: &Config, key: &str, texts: &[&[u8]]) -> Trace {
        let on_one = Trace::of(config, key, 1, texts);
        for threads in [2, 8] {
            Trace::of(config, key, threads, texts).assert_is(&on_one);
        }
        on_one
    }

    #[track_caller]
    fn assert_is(&self, expected: &Trace) {
        for (found, expected) in self.results.iter().zip(&expected.results) {
            assert!(found == expected, "{found:.600}\nis not\n{expected:.600}");
        }
        assert_eq!(self.stop, expected.stop);
        assert_eq!(self.results.len(), expected.results.len());
        assert_eq!(self.lines_passed_over, expected.lines_passed_over);
        assert_eq!(self.zone_applied, expected.zone_applied);
    }

    fn count(&self, words: &str) -> usize {
        let results = self.results.iter();
        results.filter(|result| result.contains(words)).count()
    }
}

fn show(result: &Encoded) -> String {
    match result {
        Encoded::Message(message) => format!(
            "message {} {} {:?} {}",
            message.id(),
            message.topic(),
            message.headers(),
            message.body().escape_ascii()
        ),
        Encoded::Invalid(letter) => format!(
            "dead {} {} {:?} {} {:?}",
            letter.message_id,
            letter.key,
            letter.source,
            letter.error,
            letter.record()
        ),
        Encoded::Skipped(skip) => format!("skip {}", skip.reason()),
    }
}
