//! Times a direct call beside a row that the relay publishes, for `benches/relay.py`:
//! `latency COUNT POSTGRES_URL`. It prints the two medians, in milliseconds.

use std::error::Error;
use std::time::{Duration, Instant};

use avropub::{Config, Publisher, Relay};
use serde_json::Value;
use tokio::runtime::Runtime;

const KEY: &str = "volume_tracking";
const INSERT: &str = "INSERT INTO avropub_outbox (schema_key, record) VALUES ($1, $2)";
/// A hundred records a second.
const INTERVAL: Duration = Duration::from_millis(10);
/// How often it looks whether the row has been confirmed, which can only add to the relay's time.
const LOOK: Duration = Duration::from_micros(100);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let count = arguments[1].parse()?;
    let samples = std::fs::read_to_string("examples/aliquots.jsonl")?;
    let text = samples.lines().next().ok_or("there is no sample")?;
    let record: Value = serde_json::from_str(text)?;

    let runtime = Runtime::new()?;
    let publisher = runtime.block_on(Publisher::open(Config::load("config/avropub.yml")?))?;
    let direct = median(count, || {
        let start = Instant::now();
        let outcome = runtime.block_on(publisher.publish(KEY, &record))?;
        assert!(outcome.is_confirmed());
        Ok(start.elapsed())
    })?;

    let relay = runtime.block_on(Relay::open(&publisher))?;
    runtime.spawn(relay.run(std::future::pending()));
    let connecting = tokio_postgres::connect(&arguments[2], tokio_postgres::NoTls);
    let (application, socket) = runtime.block_on(connecting)?;
    runtime.spawn(socket);
    let relayed = median(count, || {
        let before = publisher.status().confirmed;
        runtime.block_on(application.execute(INSERT, &[&KEY, &text]))?;
        let committed = Instant::now();
        while publisher.status().confirmed == before {
            std::thread::sleep(LOOK);
        }
        Ok(committed.elapsed())
    })?;
    println!("{direct} {relayed}");
    Ok(())
}

/// Calls `measure` at a steady rate, and gives the median of its times in milliseconds.
fn median(
    count: usize,
    mut measure: impl FnMut() -> Result<Duration, Box<dyn Error>>,
) -> Result<f64, Box<dyn Error>> {
    let mut times = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        times.push(measure()?);
        std::thread::sleep(INTERVAL.saturating_sub(start.elapsed()));
    }
    times.sort();
    Ok(times[count / 2].as_secs_f64() * 1000.0)
}
