//! What the tests share.

pub mod broker;
pub mod bus;
pub mod database;
pub mod pika;
pub mod project;
pub mod proxy;
pub mod registry;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use project::Project;

pub const KEY: &str = "volume_tracking";
pub const SUBJECT: &str = "create-aliquot-in-mlwh";
pub const QUEUE: &str = "volume-tracking";

/// Far longer than anything should take, so that a hang fails its test.
pub const DEADLINE: Duration = Duration::from_secs(120);

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A valid record of the `volumes` pipeline, whose `insert_size` is `number`.
pub fn aliquot(number: usize) -> Value {
    json!({
        "aliquot_uuid": format!("00000000-0000-4000-8000-{number:012}"), "aliquot_type": "derived", "source_type": "pool",
        "source_barcode": "TRAC-2-1", "sample_name": format!("sample {number}"), "used_by_type": "run", "used_by_barcode": "RUN-1:1:A1",
        "volume": 1.5, "concentration": null, "insert_size": number, "recorded_at": "2026-08-25T12:29:30Z",
    })
}

pub fn json_lines(records: impl IntoIterator<Item = Value>) -> String {
    records
        .into_iter()
        .map(|record| format!("{record}\n"))
        .collect()
}

pub fn aliquots(numbers: std::ops::Range<usize>) -> String {
    json_lines(numbers.map(aliquot))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs a future on a runtime that lives as long as the tests, so that what it spawns goes on.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
        std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(async {
        tokio::time::timeout(DEADLINE, future)
            .await
            .expect("the future hung")
    })
}

/// A Python with pika, fastavro and Confluent's serializer.
pub fn python() -> std::process::Command {
    let tools = std::env::var("AVROPUB_TOOLS").expect("run this test through scripts/test");
    std::process::Command::new(Path::new(&tools).join("bin/python"))
}
