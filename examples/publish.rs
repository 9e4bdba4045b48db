//! Publishes aliquots from a program, and reads them back. Run it from the repository's root:
//! `cargo run --example publish`.

use std::time::Duration;

use avropub::{Config, Consumer, Publisher};

#[derive(serde::Serialize)]
struct Aliquot<'a> {
    aliquot_uuid: &'a str,
    aliquot_type: &'a str,
    source_type: &'a str,
    source_barcode: &'a str,
    sample_name: &'a str,
    used_by_type: &'a str,
    used_by_barcode: &'a str,
    volume: f32,
    recorded_at: &'a str,
}

fn aliquot(volume: f32) -> Aliquot<'static> {
    Aliquot {
        aliquot_uuid: "5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1",
        aliquot_type: "primary",
        source_type: "library",
        source_barcode: "TRAC-2-1041",
        sample_name: "Quercus robur 12",
        used_by_type: "none",
        used_by_barcode: "",
        volume,
        recorded_at: "2026-09-14T08:15:00Z",
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> avropub::Result<()> {
    let config = Config::load("config/avropub.yml")?;
    let publisher = Publisher::open(config.clone()).await?;
    println!(
        "{}",
        publisher.publish("volume_tracking", &aliquot(48.5)).await?
    );

    // The negative volume is dead, and the others go on.
    let report = publisher
        .publish_all(
            "volume_tracking",
            &[aliquot(12.0), aliquot(-1.0), aliquot(6.0)],
        )
        .await?;
    report
        .outcomes
        .iter()
        .for_each(|outcome| println!("{outcome}"));
    publisher.close().await?;

    let mut queue = Consumer::open(config)?
        .queue("volume-tracking")
        .timeout(Duration::ZERO)
        .start()
        .await?;
    while let Some(delivery) = queue.next().await? {
        println!(
            "received {} µL",
            delivery.value::<serde_json::Value>()?["volume"]
        );
    }
    Ok(())
}
