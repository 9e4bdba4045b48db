//! The library's interfaces, for `benches/compare.py` to time:
//! `timings batch|blocking|callers|worker COUNT [AT_ONCE]`, or `timings lines KEY FILE`.

use std::error::Error;
use std::io::{BufRead, BufReader};

use avropub::publisher::BlockingPublisher;
use avropub::{Config, Done, Job, Publisher, Worker};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const KEY: &str = "volume_tracking";

#[derive(Serialize)]
struct Aliquot {
    aliquot_uuid: &'static str,
    aliquot_type: &'static str,
    source_type: &'static str,
    source_barcode: String,
    sample_name: &'static str,
    used_by_type: &'static str,
    used_by_barcode: &'static str,
    volume: f32,
    concentration: Option<f32>,
    insert_size: usize,
    recorded_at: &'static str,
}

#[derive(Deserialize)]
struct Received {
    volume: f32,
}

fn aliquot(number: usize) -> Aliquot {
    Aliquot {
        aliquot_uuid: "5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1",
        aliquot_type: "derived",
        source_type: "library",
        source_barcode: format!("TRAC-2-{number}"),
        sample_name: "DTOL12345678",
        used_by_type: "pool",
        used_by_barcode: "TRAC-2-1077",
        volume: 12.25,
        concentration: None,
        insert_size: number,
        recorded_at: "2026-09-14T10:42:30.125Z",
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let count = || arguments[2].parse();
    let at_once = || arguments.get(3).map_or(Ok(1), |text| text.parse());
    let config = Config::load("config/avropub.yml")?;
    let runtime = tokio::runtime::Runtime::new;
    match arguments[1].as_str() {
        "batch" => runtime()?.block_on(publish_batch(config, count()?))?,
        "blocking" => publish_blocking(config, count()?)?,
        "callers" => runtime()?.block_on(publish_singly(config, count()?, at_once()?))?,
        "worker" => runtime()?.block_on(work(config, count()?, at_once()?))?,
        "lines" => publish_lines(config, &arguments[2], &arguments[3])?,
        other => return Err(format!("there is no job {other}").into()),
    }
    Ok(())
}

/// Publishes each line as a [`Value`], as an application with no types for its records would.
fn publish_lines(config: Config, key: &str, path: &str) -> Result<(), Box<dyn Error>> {
    let lines = BufReader::new(std::fs::File::open(path)?).lines();
    let records = lines.map(|line| {
        let line = line.expect("the file is text");
        serde_json::from_str::<Value>(&line).expect("each line is JSON")
    });
    let publisher = BlockingPublisher::open(config)?;
    let counts = publisher.publish_all(key, records)?.counts();
    assert_eq!(counts.confirmed, counts.read);
    Ok(publisher.close()?)
}

async fn publish_batch(config: Config, count: usize) -> avropub::Result<()> {
    let publisher = Publisher::open(config).await?;
    let report = publisher.publish_all(KEY, (0..count).map(aliquot)).await?;
    assert_eq!(report.counts().confirmed, count as u64);
    publisher.close().await
}

fn publish_blocking(config: Config, count: usize) -> avropub::Result<()> {
    let publisher = BlockingPublisher::open(config)?;
    let report = publisher.publish_all(KEY, (0..count).map(aliquot))?;
    assert_eq!(report.counts().confirmed, count as u64);
    publisher.close()
}

async fn publish_singly(config: Config, count: usize, callers: usize) -> avropub::Result<()> {
    let publisher = Publisher::open(config).await?;
    let mut tasks = tokio::task::JoinSet::new();
    for first in 0..callers {
        let publisher = publisher.clone();
        tasks.spawn(async move {
            for number in (first..count).step_by(callers) {
                let outcome = publisher.publish(KEY, &aliquot(number)).await;
                assert!(outcome.is_ok_and(|outcome| outcome.is_confirmed()));
            }
        });
    }
    tasks.join_all().await;
    publisher.close().await
}

async fn work(mut config: Config, count: usize, at_once: usize) -> avropub::Result<()> {
    config.consumer.max_in_flight = at_once;
    let handler = async |job: Job<Received>| {
        if job.value.volume < 0.0 {
            return Err("the volume is negative".into());
        }
        Ok(Done::default())
    };
    let worker = Worker::new("volume-tracking").limit(count as u64);
    assert_eq!(worker.run(config, handler).await?.finished, count as u64);
    Ok(())
}
