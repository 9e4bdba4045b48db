//! What the fuzz targets share: a config whose schemas use every Avro type.

use std::sync::LazyLock;

use avropub::{Config, Encoded, Encoder, Input};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

/// The schema key `v1` is version 1 of the subject `all`, and `v2` its version 2.
pub fn config(pipeline: &str) -> Config {
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        let subjects =
            json!({"v1": {"subject": "all", "version": 1}, "v2": {"subject": "all", "version": 2}});
        let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/schemas");
        let schemas = json!({"directory": directory, "subjects": subjects});
        let amqp = json!({"broker": {"url": "local:", "exchange": "x"}, "schemas": schemas});
        Config::from_value(&json!({"input": {"timezone": "Europe/London"}, "amqp": amqp})).unwrap()
    });
    let mut config = CONFIG.clone();
    config.add_pipeline("fuzz", pipeline);
    config
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
    RUNTIME.block_on(future)
}

/// What each record gives, up to the error that stops the input.
pub fn encode(encoder: &Encoder, key: &str, input: Input) -> Vec<Encoded> {
    let mut records = Vec::new();
    let Ok(batches) = block_on(encoder.read(key, vec![input])) else {
        return records;
    };
    for batch in batches.map_while(Result::ok) {
        records.extend(batch.records);
    }
    records
}
