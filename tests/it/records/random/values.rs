//! Random values of a schema.

use apache_avro::types::Value as Avro;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Map, Value, json};

use super::schemas::{Schema, tag};

/// Text that looks like a value of another type.
const LOOKALIKES: &[&str] = &[
    "",
    "007",
    "1.500",
    "2,5",
    "true",
    "a",
    "null",
    "2026-08-25",
    "é\n\"\\",
];
/// Two of these look like tags.
const MAP_KEYS: &[&str] = &["a", "string", "$base64"];
/// Below this depth a union is null if it can be, so that a recursive value ends.
const MOST_DEPTH: u8 = 5;
const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// One value in two forms.
#[derive(Clone, Debug)]
pub struct Sample {
    /// As a record writes it, with every union tagged.
    pub json: Value,
    /// As apache-avro holds it.
    pub avro: Avro,
}

impl Sample {
    fn new(json: impl Into<Value>, avro: Avro) -> Sample {
        Sample {
            json: json.into(),
            avro,
        }
    }
}

pub fn sample(schema: &Schema) -> BoxedStrategy<Sample> {
    of_type(&schema.json, schema, 0)
}

fn of_type(ty: &Value, schema: &Schema, depth: u8) -> BoxedStrategy<Sample> {
    if let Value::Array(branches) = ty {
        return union(branches.clone(), schema.clone(), depth).boxed();
    }
    let inner = |ty: &Value| of_type(ty, schema, depth + 1);
    let kind = ty["logicalType"].as_str().or(ty["type"].as_str());
    match kind.or(ty.as_str()).unwrap() {
        "array" => vec(inner(&ty["items"]), 0..3).prop_map(array).boxed(),
        "map" => {
            let keys = subsequence(MAP_KEYS, 1..=MAP_KEYS.len());
            let values = vec(inner(&ty["values"]), MAP_KEYS.len());
            (keys, values)
                .prop_map(|(keys, values)| map(&keys, values))
                .boxed()
        }
        "record" => {
            let fields = ty["fields"].as_array().unwrap();
            let names: Vec<String> = fields.iter().map(|field| tag(field).to_owned()).collect();
            let values: Vec<_> = fields.iter().map(|field| inner(&field["type"])).collect();
            values
                .prop_map(move |values| record(&names, values))
                .boxed()
        }
        name => match schema.named_types.get(name) {
            Some(definition) => of_type(definition, schema, depth),
            None => scalar(name, ty),
        },
    }
}

/// A branch's strategy is built only once the branch is drawn, since it may be recursive.
fn union(branches: Vec<Value>, schema: Schema, depth: u8) -> impl Strategy<Value = Sample> {
    let positions = match branches.iter().position(|branch| branch == "null") {
        Some(null) if depth > MOST_DEPTH => null..null + 1,
        _ => 0..branches.len(),
    };
    positions.prop_flat_map(move |position| {
        let branch = &branches[position];
        let tag = tag(branch).to_owned();
        of_type(branch, &schema, depth + 1).prop_map(move |inner| Sample {
            json: json!({&tag: inner.json}),
            avro: Avro::Union(position as u32, Box::new(inner.avro)),
        })
    })
}

fn array(items: Vec<Sample>) -> Sample {
    let (json, avro) = items.into_iter().map(|item| (item.json, item.avro)).unzip();
    Sample::new(Value::Array(json), Avro::Array(avro))
}

fn map(keys: &[&str], values: Vec<Sample>) -> Sample {
    let mut sample = record(keys, values);
    if let Avro::Record(members) = sample.avro {
        sample.avro = Avro::Map(members.into_iter().collect());
    }
    sample
}

fn record(names: &[impl AsRef<str>], values: Vec<Sample>) -> Sample {
    let mut json = Map::new();
    let mut avro = Vec::new();
    for (name, value) in names.iter().zip(values) {
        json.insert(name.as_ref().to_owned(), value.json);
        avro.push((name.as_ref().to_owned(), value.avro));
    }
    Sample::new(json, Avro::Record(avro))
}

fn scalar(kind: &str, ty: &Value) -> BoxedStrategy<Sample> {
    match kind {
        "null" => Just(Sample::new(Value::Null, Avro::Null)).boxed(),
        "boolean" => samples(any::<bool>(), |flag| Sample::new(flag, Avro::Boolean(flag))),
        "int" => samples(integer(32), |int| Sample::new(int, Avro::Int(int as i32))),
        "long" => samples(integer(64), |long| Sample::new(long, Avro::Long(long))),
        "float" => samples(
            (integer(32), select(&[1.0, 10.0, 1e30][..])),
            |(int, divisor)| {
                let float = int as f32 / divisor;
                Sample::new(float, Avro::Float(float))
            },
        ),
        "double" => samples(integer(64), |long| {
            let double = long as f64 / 10.0;
            Sample::new(double, Avro::Double(double))
        }),
        "string" => samples(select(LOOKALIKES), |text| {
            Sample::new(text, Avro::String(text.to_owned()))
        }),
        "bytes" => samples(bytes(0, 2), |bytes| {
            Sample::new(base64(&bytes), Avro::Bytes(bytes))
        }),
        "fixed" => {
            let size = ty["size"].as_u64().unwrap() as usize;
            samples(bytes(size, size), move |bytes| {
                Sample::new(base64(&bytes), Avro::Fixed(size, bytes))
            })
        }
        "enum" => {
            let symbols = ty["symbols"].as_array().unwrap().clone();
            samples(0..symbols.len(), move |position| {
                let symbol = symbols[position].as_str().unwrap();
                Sample::new(symbol, Avro::Enum(position as u32, symbol.to_owned()))
            })
        }
        "decimal" => {
            let scale = ty["scale"].clone();
            samples(integer(64), move |unscaled| {
                let decimal = apache_avro::Decimal::new(unscaled.to_be_bytes()).unwrap();
                let json = json!({"$decimal": format!("{unscaled}e-{scale}")});
                Sample::new(json, Avro::Decimal(decimal))
            })
        }
        "uuid" => samples(any::<u128>(), |bits| {
            let uuid = uuid::Uuid::from_u128(bits);
            Sample::new(uuid.to_string(), Avro::Uuid(uuid))
        }),
        logical_type => {
            let logical_type = logical_type.to_owned();
            samples(integer(64), move |nanos| time(&logical_type, nanos))
        }
    }
}

fn samples<S: Strategy + 'static>(
    source: S,
    build: impl Fn(S::Value) -> Sample + 'static,
) -> BoxedStrategy<Sample> {
    source.prop_map(build).boxed()
}

/// An integer of up to so many bits, with each width as likely as any other.
fn integer(most_bits: u32) -> impl Strategy<Value = i64> {
    (any::<i64>(), 1..=most_bits).prop_map(|(value, bits)| value >> (64 - bits))
}

/// Half of these are text that may spell a number.
fn bytes(least: usize, most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        vec(b'+'..=b'9', least..=most),
        vec(b'+'..=255, least..=most)
    ]
}

fn base64(bytes: &[u8]) -> Value {
    json!({"$base64": BASE64_STANDARD.encode(bytes)})
}

/// jiff spells the time, so that the expected count does not come from our own calendar.
fn time(logical_type: &str, nanos: i64) -> Sample {
    let instant = jiff::Timestamp::from_nanosecond(nanos.into()).unwrap();
    let civil = jiff::tz::TimeZone::UTC.to_datetime(instant);
    let days = nanos.div_euclid(NANOS_PER_DAY) as i32;
    let nanos_of_day = nanos.rem_euclid(NANOS_PER_DAY);
    match logical_type {
        "date" => Sample::new(civil.date().to_string(), Avro::Date(days)),
        "time-millis" => {
            let millis = (nanos_of_day / 1_000_000) as i32;
            Sample::new(civil.time().to_string(), Avro::TimeMillis(millis))
        }
        "time-micros" => Sample::new(
            civil.time().to_string(),
            Avro::TimeMicros(nanos_of_day / 1000),
        ),
        "timestamp-millis" => {
            let millis = nanos.div_euclid(1_000_000);
            Sample::new(instant.to_string(), Avro::TimestampMillis(millis))
        }
        "timestamp-nanos" => Sample::new(instant.to_string(), Avro::TimestampNanos(nanos)),
        "local-timestamp-micros" => {
            let micros = nanos.div_euclid(1000);
            Sample::new(civil.to_string(), Avro::LocalTimestampMicros(micros))
        }
        other => panic!("no values are drawn for the type {other}"),
    }
}
