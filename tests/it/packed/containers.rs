//! Avro container files that fastavro wrote.

use serde_json::json;

use super::{arrived, assert_resumes, gzip, written_by};
use crate::records::rig::{DATE, Rig, THROUGH, TIMESTAMP, datum, file, hex, pipe};
use crate::support::wait_until;

const EVERY_TYPE: &str = r#"
import decimal, fastavro, json, pathlib, uuid

schema = record(
    long="long",
    flag="boolean",
    single="float",
    double="double",
    text=["null", "string"],
    raw="bytes",
    fixed={"type": "fixed", "name": "F", "size": 2},
    kind={"type": "enum", "name": "E", "symbols": ["A", "B"]},
    price=logical("bytes", "decimal", precision=38, scale=4),
    id=logical("string", "uuid"),
    day=logical("int", "date"),
    clock=logical("long", "time-micros"),
    at=logical("long", "timestamp-micros"),
    local=logical("long", "local-timestamp-millis"),
    list={"type": "array", "items": "E"},
    map={"type": "map", "values": ["null", "R"]},
    event=[record("Made", id="int"), record("Gone", id="int")],
)
first = dict(
    long=-(2**63),
    flag=True,
    single=0.1,
    double=float("nan"),
    text="",
    raw=b"\xff\x00",
    fixed=b"09",
    kind="B",
    price=decimal.Decimal("-1234567890123456789012345678.9010"),
    id=str(uuid.uuid4()).upper(),
    day=datetime.date(1, 1, 1),
    clock=datetime.time(23, 59, 59, 999999),
    at=datetime.datetime(9999, 12, 31, 23, 59, 59, 1, UTC),
    local=datetime.datetime(1969, 1, 2, 3, 4, 5, 6000),
    list=[],
    map={},
    event=("Gone", {"id": 1}),
)
second = dict(
    first,
    long=2**63 - 1,
    single=float("-inf"),
    double=0.1 + 0.2,
    text=None,
    raw=b"",
    list=["A", "B"],
    map={"a\t\\n\n": None, "b": dict(first, text="tab\t, \\ and \r\n"), "c": None},
    event=("Made", {"id": 2}),
)
pathlib.Path("schema").write_text(json.dumps(schema))
for codec in ["null", "deflate", "snappy"]:
    container(codec, schema, [first, second], codec=codec, sync_interval=1)
for name, each in dict(first=first, second=second).items():
    with open(name, "wb") as out:
        fastavro.schemaless_writer(out, schema, each)
"#;

fn numbers() -> Rig {
    Rig::field("long", "'{{v}}'")
}

#[test]
#[ignore = "needs the Python tools"]
fn every_type_passes_through_to_the_bytes_that_fastavro_writes() {
    let files = written_by(EVERY_TYPE);
    let schema = str::from_utf8(&files["schema"]).unwrap();
    // Typed values need no settings, and are not changed by any.
    let rig = Rig::new(schema, THROUGH).set("input", "{bytes: hex, decimal_mark: comma}");
    let expected = [hex(&files["first"]), hex(&files["second"])];
    for bytes in [
        &files["null"],
        &files["deflate"],
        &files["snappy"],
        &gzip(&files["null"]),
    ] {
        let datums: Vec<String> = rig.messages(bytes).iter().map(|m| hex(datum(m))).collect();
        assert_eq!(datums, expected);
        assert_eq!(rig.outcomes(pipe(bytes)), rig.outcomes(file(bytes)));
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn a_value_that_would_lose_a_part_is_a_dead_record_and_the_rest_go_on() {
    let files = written_by(
        r#"
container(
    "times", record(v=logical("long", "timestamp-millis")), [{"v": 86_400_000}, {"v": 86_400_001}]
)
container("local", record(v=logical("long", "local-timestamp-millis")), [{"v": 0}])
container("ids", record(v=logical("string", "uuid")), [{"v": "1" * 32}, {"v": "0" * 32}])
with open("ids", "r+b") as ids:
    ids.seek(ids.read().index(b"11111111"))
    ids.write(b"x")
container("nan", record(v="double"), [{"v": float("nan")}, {"v": 1.0}])
container("bare", "string", ["a", ""])
"#,
    );
    Rig::field(DATE, "'{{v}}'").gives(&files["times"], &[r#""1970-01-02""#, "dead: line 2"]);
    Rig::field(DATE, "'{{time v}}'").gives(&files["times"], &[r#""1970-01-02""#; 2]);
    Rig::field(TIMESTAMP, "'{{v}}'").gives(&files["local"], &["dead: input.timezone"]);
    Rig::field(r#"{"type": "string", "logicalType": "uuid"}"#, "'{{v}}'").gives(
        &files["ids"],
        &["dead: \"x111", r#""00000000-0000-0000-0000-000000000000""#],
    );
    Rig::field("double", "{$value: '{{v}}', $min: 0}").gives(&files["nan"], &["dead: NaN", "1.0"]);
    numbers().gives(&files["nan"], &["dead: NaN", "1"]);
    Rig::field("string", "'{{this}}'").gives(&files["bare"], &[r#""a""#, r#""""#]);
    Rig::field("long", "'{{w}}'").gives(&files["nan"], &["stop: no column w"]);
}

#[test]
#[ignore = "needs the Python tools"]
fn a_schema_that_only_java_takes_and_an_empty_block_are_read() {
    let files = written_by(
        r#"
import pathlib

schema = record("db-1.Row", v="long", note="string")
container("odd", schema, [{"v": 1, "note": ""}], metadata={"x": "y"}, sync_marker=b"M" * 16)
header, block = pathlib.Path("odd").read_bytes().split(b"M" * 16, 1)
header = header.replace(b'"name": "note", "type": "string"', b'"name":"a-b","type":"string"/**/')
pathlib.Path("odd").write_bytes(header + b"M" * 16 + block + b"\0\0" + b"M" * 16 + block)
container("empty", schema, [])
"#,
    );
    numbers()
        .gives(&files["odd"], &["1", "1"])
        .gives(&files["empty"], &[]);
}

#[test]
#[ignore = "needs the Python tools"]
fn a_cut_file_stops_the_run_unless_a_block_ends_there() {
    let files = written_by(
        r#"
container("in", record(v="long"), [{"v": 1}] * 130, sync_interval=64, sync_marker=b"M" * 16)
"#,
    );
    let rig = numbers();
    let whole = &files["in"];
    for length in 4..whole.len() {
        let cut = &whole[..length];
        if !cut.ends_with(&[b'M'; 16]) {
            rig.reads(file(cut), &["stop: cut short"]);
            let (records, stop) = rig.encode(pipe(cut));
            assert!(stop.unwrap().contains("cut short"), "{length}");
            assert_eq!(records.len() % 64, 0);
        }
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn a_block_whose_count_is_wrong_stops_the_run() {
    let files = written_by(
        r#"
import pathlib

container("in", record(v="long"), [{"v": 1}] * 3, codec="snappy", sync_marker=b"M" * 16)
whole = pathlib.Path("in").read_bytes()
for count in (0, 2, 4):
    changed = whole.replace(b"M" * 16 + b"\x06", b"M" * 16 + bytes([2 * count]))
    pathlib.Path(str(count)).write_bytes(changed)
"#,
    );
    for count in ["0", "2", "4"] {
        let (_, stop) = numbers().encode(file(&files[count]));
        assert!(stop.unwrap().contains("is damaged"), "{count}");
    }
}

#[test]
#[ignore = "needs the Python tools"]
fn another_codec_a_bomb_and_damage_stop_the_run_by_name() {
    let files = written_by(
        r#"
import pathlib

container("xz", record(v="long"), [{"v": 1}], codec="xz")
container("bomb", record(v="long", w="bytes"), [{"v": 1, "w": bytes(65 << 20)}], codec="snappy")
container(
    "large", record(v="long", w="string"), [{"v": 1, "w": "x" * (17 << 20)}, {"v": 2, "w": ""}]
)
container("damaged", record(v="long", w="string"), [{"v": 1, "w": "some text"}], codec="snappy")
pathlib.Path("damaged").write_bytes(pathlib.Path("damaged").read_bytes().replace(b"some", b"same"))
chain = None
for depth in range(1, 201):
    chain = {"v": depth, "next": chain}
    if depth in (128, 129, 200):
        container(f"deep{depth}", record(v="long", next=["null", "R"]), [chain])
"#,
    );
    let project = numbers().project;
    for (name, code, words) in [
        ("xz", 2, "the codec \"xz\""),
        ("bomb", 2, "more than 64 MiB"),
        ("large", 1, "larger than 16 MiB"),
        ("damaged", 2, "is damaged"),
        ("deep128", 0, "1 confirmed"),
        ("deep129", 1, "more than 128 levels"),
        ("deep200", 2, "nested too deeply"),
    ] {
        project.write("in", &files[name]);
        project.run("publish k in").exits(code).says(words);
    }
    assert_eq!(arrived(&project), [2, 128]);
}

#[test]
#[ignore = "needs the Python tools"]
fn a_dead_record_is_shown_as_fields_and_retried_with_its_kinds() {
    let files = written_by(
        r#"
schema = record(
    v="bytes", n="long", at=logical("long", "timestamp-millis"), note=["null", "string"]
)
container("in", schema, [{"v": b"\xff", "n": 2**63 - 1, "at": 0, "note": "a\tb"}])
"#,
    );
    let project = Rig::field("string", "'{{v}}'").project;
    project.write("in", &files["in"]);
    project.run("publish k in").exits(1).says("in line 1");
    let letter = &project.run("dlq list --json").exits(0).lines()[0];
    assert_eq!(
        letter["record"],
        concat!(
            r#"{"v":{"$base64":"/w=="},"n":9223372036854775807,"#,
            r#""at":"1970-01-01T00:00:00Z","note":"a\tb"}"#
        )
    );
    let mended = project.read("schemas/s/1.avsc").replace("string", "bytes");
    project.write("schemas/s/1.avsc", mended);
    project.run("dlq retry --all").exits(0);
    assert_eq!(arrived(&project), [json!({"$base64": "/w=="})]);
}

#[test]
#[ignore = "needs the Python tools"]
fn a_file_resumes_and_a_stopped_pipe_says_where_it_ended() {
    let files = written_by(
        r#"
container("in", record(v="long"), [{"v": v} for v in range(2000)], codec="deflate")
"#,
    );
    let project = numbers().project;
    project.write("in", &files["in"]);
    assert_resumes(&project, 2000);

    let mut running = project.start("publish k --json");
    running.feed(&files["in"]);
    wait_until("a message arrives", || {
        !project.run("consume q --peek --limit 1").out.is_empty()
    });
    running.signal("TERM");
    let ran = running.wait_with_input_open().exits(2);
    let [confirmed, held, ..] = ran
        .says("line 2001: the run was stopped inside an Avro")
        .counts();
    assert_eq!(confirmed + held, 2000);
}
