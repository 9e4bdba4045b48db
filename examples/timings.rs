//! The library's interfaces, for `benches/compare.py` to time: `timings batch|callers|worker COUNT [AT_ONCE]`.

use avropub::{Config, Done, Job, Publisher, Worker};
use serde::{Deserialize, Serialize};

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

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let (count, at_once): (usize, usize) = (
        arguments[2].parse()?,
        arguments.get(3).map_or(Ok(1), |text| text.parse())?,
    );
    let mut config = Config::load("config/avropub.yml")?;
    if arguments[1] == "worker" {
        config.consumer.max_in_flight = at_once;
        let handler = async |job: Job<Received>| {
            if job.value.volume < 0.0 {
                Err("negative".into())
            } else {
                Ok(Done::default())
            }
        };
        assert_eq!(
            Worker::new("volume-tracking")
                .limit(count as u64)
                .run(config, handler)
                .await?
                .finished,
            count as u64
        );
        return Ok(());
    }
    let publisher = Publisher::open(config).await?;
    if arguments[1] == "batch" {
        assert_eq!(
            publisher
                .publish_all("volume_tracking", (0..count).map(aliquot))
                .await?
                .counts()
                .confirmed,
            count as u64
        );
    } else {
        let caller = |first| {
            let publisher = publisher.clone();
            tokio::spawn(async move {
                for number in (first..count).step_by(at_once) {
                    assert!(
                        publisher
                            .publish("volume_tracking", &aliquot(number))
                            .await
                            .is_ok_and(|outcome| outcome.is_confirmed())
                    );
                }
            })
        };
        futures_util::future::try_join_all((0..at_once).map(caller)).await?;
    }
    Ok(publisher.close().await?)
}
