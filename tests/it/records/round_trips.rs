//! Random schemas and values, checked against other implementations of Avro.

use apache_avro::reader::datum::GenericDatumReader;
use avropub::Decoder;
use avropub::config::Version;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::random::{Purpose, Sample, later_version, record_schema, sample, seeded};
use super::rig::{Rig, THROUGH, datum, file, hex};
use crate::support::{block_on, json_lines, python};

#[derive(Clone, Debug)]
struct Case {
    schema: Value,
    samples: Vec<Sample>,
}

impl Case {
    fn records(&self) -> String {
        json_lines(self.samples.iter().map(|sample| sample.json.clone()))
    }
}

fn case(purpose: Purpose, sample_count: usize) -> impl Strategy<Value = Case> {
    record_schema(purpose).prop_flat_map(move |schema| {
        let samples = vec(sample(&schema), sample_count);
        samples.prop_map(move |samples| Case {
            schema: schema.json.clone(),
            samples,
        })
    })
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn apache_avro_reads_what_we_encode_and_what_we_decode_encodes_the_same(
        case in case(Purpose::RoundTrip, 10),
    ) {
        let schema = case.schema.to_string();
        let records = case.records();
        let rig = Rig::new(&schema, THROUGH);
        let messages = rig.messages(&records);
        prop_assert_eq!(messages.len(), case.samples.len());

        let their_schema = apache_avro::Schema::parse_str(&schema).unwrap();
        let their_reader = GenericDatumReader::builder(&their_schema).build().unwrap();
        for (message, sample) in messages.iter().zip(&case.samples) {
            let read = their_reader.read_value(&mut datum(message)).unwrap();
            prop_assert_eq!(&read, &sample.avro);
        }

        let decoded = rig.outcomes(file(&records));
        let encoded_again = rig.messages(decoded.join("\n"));
        prop_assert_eq!(encoded_again.len(), messages.len());
        for (index, json) in decoded.iter().enumerate() {
            let again = hex(encoded_again[index].body());
            prop_assert_eq!(hex(messages[index].body()), again, "{}", json);
        }
    }
}

/// Prints each case in which our resolved datum is not the value that fastavro resolves. Then it
/// prints how many cases fastavro could resolve.
const RESOLVE: &str = r#"
import fastavro, io, json, sys
fastavro.read.LOGICAL_READERS.clear()
def read(datum, *schemas):
    return fastavro.schemaless_reader(io.BytesIO(bytes.fromhex(datum)), *schemas)
resolved = 0
for line in open(sys.argv[1]):
    case = json.loads(line)
    try:
        theirs = read(case["written"], case["writer"], case["reader"])
        resolved += 1
    except fastavro.read.SchemaResolutionError:
        theirs = None
    ours = None if case["resolved"] is None else read(case["resolved"], case["reader"])
    if ours != theirs:
        print(ours, theirs, line)
print(resolved)
"#;

/// One line of input for [`RESOLVE`] for each of the case's samples.
fn resolutions(case: &Case, reader: &Value) -> Vec<Value> {
    let writer_rig = Rig::new(&case.schema.to_string(), THROUGH);
    let reader_rig = Rig::new(&reader.to_string(), THROUGH);
    writer_rig
        .project
        .write("schemas/s/2.avsc", reader.to_string());
    let decoder = Decoder::open(&writer_rig.config()).unwrap();
    let mut decoder = decoder.reader_version(Some(Version::Number(2)));

    let mut lines = Vec::new();
    for message in writer_rig.messages(case.records()) {
        let resolved = match block_on(decoder.decode(message.headers(), message.body())) {
            Ok(decoded) => Some(hex(datum(&reader_rig.messages(decoded.json)[0]))),
            Err(_) => None,
        };
        lines.push(json!({
            "writer": case.schema,
            "reader": reader,
            "written": hex(datum(&message)),
            "resolved": resolved,
        }));
    }
    lines
}

/// Python is slow to start, so all the cases are drawn first and go to one process.
#[test]
#[ignore = "needs fastavro; run scripts/test"]
fn a_reader_version_gives_what_fastavro_resolves() {
    let mut runner = TestRunner::new(seeded(300));
    let cases = case(Purpose::Evolution, 5);
    let mut lines = Vec::new();
    for _ in 0..runner.config().cases {
        let case = cases.new_tree(&mut runner).unwrap().current();
        let reader = later_version(&case.schema).new_tree(&mut runner).unwrap();
        lines.extend(resolutions(&case, &reader.current()));
    }
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, json_lines(lines)).unwrap();

    let output = python()
        .args(["-c", RESOLVE])
        .arg(list.path())
        .output()
        .unwrap();
    let out = String::from_utf8_lossy(&output.stdout);
    let err = String::from_utf8_lossy(&output.stderr);
    let Ok(resolved) = out.trim().parse::<usize>() else {
        panic!("{out:.4000}{err}");
    };
    assert!(resolved > 1000, "only {resolved} cases could be resolved");
}
