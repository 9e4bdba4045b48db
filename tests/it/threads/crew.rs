//! When threads are started, and what becomes of one that panics.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use avropub::config::{Helper, HelperKind};
use avropub::{Config, Encoder, Input};
use serde_json::json;

use super::Trace;
use crate::records::rig::Rig;
use crate::support::{block_on, json_lines, wait_until};

fn is_on_crew_thread() -> bool {
    std::thread::current().name() == Some("avropub-encode")
}

fn numbers(count: u32) -> String {
    json_lines((0..count).map(|n| json!({"n": n, "pad": "p".repeat(500)})))
}

/// A config whose one field goes through `watch`.
fn config_watched(rig: &Rig, watch: impl Fn(u32) + Send + Sync + 'static) -> Config {
    let helper = Helper::new("watch", &[HelperKind::Any], HelperKind::Any, move |n| {
        watch(n);
        Ok(n)
    });
    let mut config = rig.config();
    config.add_helper(helper).unwrap();
    config
}

#[test]
fn a_small_file_or_a_pipe_stays_on_the_callers_thread() {
    let rig = Rig::field("int", "'{{watch n}}'").set("producer.threads", "8");
    let has_left = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&has_left);
    let config = config_watched(&rig, move |_| {
        seen.fetch_or(is_on_crew_thread(), SeqCst);
    });
    let inputs = vec![
        Input::bytes("small", numbers(800)),
        Input::reader("pipe", Cursor::new(numbers(4000))),
    ];
    let batches = block_on(Encoder::open(config).unwrap().read("k", inputs)).unwrap();
    let results: usize = batches.map(|batch| batch.unwrap().records.len()).sum();
    assert_eq!(results, 4800);
    assert!(!has_left.load(SeqCst));
}

/// A helper's panic is only a dead letter, unless what it throws panics in its turn.
struct SecondPanic;

impl Drop for SecondPanic {
    fn drop(&mut self) {
        panic!("this one is not caught as the helper's");
    }
}

#[test]
fn the_records_of_a_thread_that_panics_are_encoded_again() {
    let rig = Rig::field("int", "'{{watch n}}'");
    let text = numbers(4000);
    let expected = Trace::of(&config_watched(&rig, |_| {}), "k", 1, &[text.as_bytes()]);
    assert_eq!(expected.count(" message "), 4000);

    let has_panicked = AtomicBool::new(false);
    let config = config_watched(&rig, move |n| {
        if is_on_crew_thread() {
            has_panicked.store(true, SeqCst);
            std::panic::panic_any(SecondPanic);
        }
        if n == 2500 {
            wait_until("another thread has worked", || has_panicked.load(SeqCst));
        }
    });
    Trace::of(&config, "k", 2, &[text.as_bytes()]).assert_is(&expected);
}
