//! Reads JSON Lines into a struct that borrows its text, and writes that as framed Avro.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_avro_fast::Schema;
use serde_avro_fast::ser::SerializerConfig;

use crate::{BUFFER_BYTES, Result};

/// Confluent's framing, with the id that the benchmarks give the schema.
const FRAME: [u8; 5] = [0, 0, 0, 0, 15];

/// Free text may hold an escape, and then cannot be borrowed.
#[derive(Deserialize)]
struct Row<'a> {
    aliquot_uuid: &'a str,
    aliquot_type: &'a str,
    source_type: &'a str,
    #[serde(borrow)]
    source_barcode: Cow<'a, str>,
    #[serde(borrow)]
    sample_name: Cow<'a, str>,
    used_by_type: &'a str,
    #[serde(borrow)]
    used_by_barcode: Cow<'a, str>,
    volume: f32,
    concentration: Option<f32>,
    insert_size: Option<i32>,
    recorded_at: Timestamp,
}

/// The fields are in the schema's order, so that none has to be buffered.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Aliquot<'a> {
    message_uuid: &'a str,
    message_create_date_utc: i64,
    lims_id: &'a str,
    aliquot_uuid: &'a str,
    aliquot_type: &'a str,
    source_type: &'a str,
    source_barcode: &'a str,
    sample_name: &'a str,
    used_by_type: &'a str,
    used_by_barcode: &'a str,
    volume: f32,
    concentration: Option<f32>,
    insert_size: Option<i32>,
    recorded_at: i64,
}

/// The aliquots of one file.
pub struct Aliquots<'s> {
    file: BufReader<File>,
    line: String,
    serializer: SerializerConfig<'s>,
}

impl<'s> Aliquots<'s> {
    pub fn open(path: &str, schema: &'s Schema) -> Result<Self> {
        Ok(Aliquots {
            file: BufReader::with_capacity(BUFFER_BYTES, File::open(path)?),
            line: String::new(),
            serializer: SerializerConfig::new(schema),
        })
    }

    /// Reads the next line, and returns whether there was one.
    pub fn advance(&mut self) -> Result<bool> {
        self.line.clear();
        Ok(self.file.read_line(&mut self.line)? > 0)
    }

    /// Appends the message of the line that was read last.
    pub fn encode(&mut self, id: &str, body: &mut Vec<u8>) -> Result<()> {
        let row: Row<'_> = serde_json::from_str(&self.line)?;
        let aliquot = Aliquot {
            message_uuid: id,
            message_create_date_utc: Timestamp::now().as_millisecond(),
            lims_id: "Traction",
            aliquot_uuid: row.aliquot_uuid,
            aliquot_type: row.aliquot_type,
            source_type: row.source_type,
            source_barcode: &row.source_barcode,
            sample_name: &row.sample_name,
            used_by_type: row.used_by_type,
            used_by_barcode: &row.used_by_barcode,
            volume: row.volume,
            concentration: row.concentration,
            insert_size: row.insert_size,
            recorded_at: row.recorded_at.as_millisecond(),
        };
        body.extend(FRAME);
        serde_avro_fast::to_datum(&aliquot, body, &mut self.serializer)?;
        Ok(())
    }
}
