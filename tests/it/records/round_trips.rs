//! Random schemas and values, held to other implementations of Avro.

use apache_avro::reader::datum::GenericDatumReader;
use avropub::Decoder;
use avropub::config::Version;
use serde_json::json;

use super::random::Random;
use super::rig::{Rig, THROUGH, datum, file, hex};
use crate::support::{block_on, json_lines, python};

#[test]
fn apache_avro_reads_what_we_encode_and_what_we_decode_encodes_the_same() {
    for seed in 0..250 {
        let mut random = Random::new(seed, false);
        let schema = random.record(3);
        let (records, intended): (Vec<_>, Vec<_>) =
            (0..10).map(|_| random.value(&schema, 0)).unzip();
        let (rig, records) = (Rig::new(&schema.to_string(), THROUGH), json_lines(records));
        let theirs = apache_avro::Schema::parse_str(&schema.to_string()).unwrap();
        let reader = GenericDatumReader::builder(&theirs).build().unwrap();

        let messages = rig.messages(&records);
        let read: Vec<_> = messages
            .iter()
            .map(|message| reader.read_value(&mut datum(message)).unwrap())
            .collect();
        assert_eq!(read, intended, "seed {seed}: {schema}");

        let decoded = rig.outcomes(file(&records));
        let again = rig.messages(decoded.join("\n"));
        assert_eq!(again.len(), messages.len());
        for ((first, again), json) in messages.iter().zip(again).zip(decoded) {
            assert_eq!(
                hex(first.body()),
                hex(again.body()),
                "seed {seed}: {json} in {schema}"
            );
        }
    }
}

/// Prints each case where our resolved datum is not the value that fastavro resolves, then how many had one.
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

#[test]
#[ignore = "needs fastavro; run scripts/test"]
fn a_reader_version_gives_what_fastavro_resolves() {
    let mut cases = Vec::new();
    for seed in 0..300 {
        let mut random = Random::new(seed, true);
        let writer = random.record(3);
        let reader = random.evolve(&writer);
        let (rig, later) = (
            Rig::new(&writer.to_string(), THROUGH),
            Rig::new(&reader.to_string(), THROUGH),
        );
        rig.project.write("schemas/s/2.avsc", reader.to_string());
        let mut decoder = Decoder::open(&rig.config())
            .unwrap()
            .reader_version(Some(Version::Number(2)));
        for message in rig.messages(json_lines((0..5).map(|_| random.value(&writer, 0).0))) {
            let decoded = block_on(decoder.decode(message.headers(), message.body())).ok();
            let resolved = decoded.map(|decoded| hex(datum(&later.messages(decoded.json)[0])));
            cases.push(
                json!({"writer": writer, "reader": reader, "written": hex(datum(&message)), "resolved": resolved}),
            );
        }
    }
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, json_lines(cases)).unwrap();
    let ran = python()
        .args(["-c", RESOLVE])
        .arg(list.path())
        .output()
        .unwrap();
    let (out, err) = (
        String::from_utf8_lossy(&ran.stdout),
        String::from_utf8_lossy(&ran.stderr),
    );
    assert!(
        out.trim()
            .parse::<usize>()
            .is_ok_and(|resolved| resolved > 1000),
        "{out:.4000}{err}"
    );
}
