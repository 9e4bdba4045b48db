//! `publish` and `encode` on the local bus: outcomes, exit codes and what is said.

use avropub::Envelope;
use avropub::model::{EnvelopeReader, EnvelopeWriter};
use serde_json::json;

use crate::support::{KEY, Project, QUEUE, SUBJECT, aliquot, aliquots, json_lines};

const SUBJECT_KEY: &str = "amqp.schemas.subjects.volume_tracking";

fn envelopes(mut stream: &[u8]) -> Vec<Envelope> {
    std::iter::from_fn(|| Envelope::read(&mut stream).unwrap()).collect()
}

#[test]
fn a_stream_that_is_read_as_messages_is_written_back_unchanged() {
    let mut stream = Vec::new();
    let labels = [("a", 1), ("a", 1), ("b", 1), ("b", 2), ("a", 1)];
    for (number, (topic, version)) in labels.into_iter().enumerate() {
        let envelope = Envelope {
            id: u64::MAX - number as u64,
            timestamp: number as u64,
            topic: topic.to_owned(),
            headers: [("version".to_owned(), version.into())].into(),
            body: vec![7; 50_000 * number],
        };
        envelope.write(&mut stream).unwrap();
    }

    let mut copy = Vec::new();
    let mut writer = EnvelopeWriter::new(&mut copy);
    let mut reader = EnvelopeReader::default();
    let mut unread = stream.as_slice();
    while let Some(message) = reader.read(&mut unread).unwrap() {
        writer.write(&message).unwrap();
    }
    assert!(copy == stream);
}

#[test]
fn the_shipped_example_reaches_a_later_process_with_no_server() {
    let project = Project::shipped();
    let ran = project
        .run("publish-volumes examples/aliquots.jsonl --json")
        .exits(0)
        .says("3 confirmed")
        .says("the local bus");
    assert_eq!(ran.counts(), [3, 0, 0, 0]);

    let messages = project
        .run(&format!("consume {QUEUE} --limit 3"))
        .exits(0)
        .lines();
    assert_eq!(
        messages[0]["headers"],
        json!({"subject": SUBJECT, "version": 2, "encoder_type": "binary"})
    );
    assert_eq!(
        messages[0]["message_id"],
        messages[0]["value"]["messageUuid"]
    );
    assert_eq!(
        messages
            .iter()
            .map(|message| message["value"]["volume"].clone())
            .collect::<Vec<_>>(),
        [48.5, 12.25, 6.0]
    );
    assert_eq!(
        project
            .run(&format!("consume {QUEUE} --timeout 0"))
            .exits(0)
            .out,
        ""
    );
}

#[test]
fn a_bad_record_is_named_and_the_others_go_on() {
    let project = Project::shipped();
    let negative = aliquot(1).to_string().replace("1.5", "-3");
    project.write(
        "in.jsonl",
        format!(
            "{}\n\n{negative}\n{{\"broken\":\n{}\n",
            aliquot(0),
            aliquot(2)
        ),
    );
    let ran = project.run("publish-volumes in.jsonl --json").exits(1);
    assert_eq!(ran.counts(), [2, 0, 2, 0]);
    ran.says("in.jsonl line 3: field volume: expected a number of at least 0, got -3")
        .says("in.jsonl line 4: broken JSON");
}

#[test]
fn a_hundred_failures_at_the_start_mean_the_wrong_file() {
    let (project, wrong) = (Project::shipped(), |count| {
        "{\"colour\": \"red\"}\n".repeat(count)
    });
    assert_eq!(
        project
            .pipe("publish-volumes --json", wrong(5000))
            .exits(2)
            .says("wrong file")
            .counts(),
        [0, 0, 100, 0]
    );
    assert_eq!(
        project
            .pipe(
                "publish-volumes --json",
                wrong(99) + &aliquots(0..1) + &wrong(200)
            )
            .exits(1)
            .counts(),
        [1, 0, 299, 0]
    );
}

#[test]
fn every_kind_of_missing_config_is_a_logged_skip() {
    for (path, value, key, reason) in [
        (
            "enabled",
            "true",
            "volume_trackin",
            r#"no schema key "volume_trackin" (did you mean "volume_tracking"?)"#,
        ),
        (
            &format!("{SUBJECT_KEY}.subject"),
            "null",
            KEY,
            "has no subject",
        ),
        (
            &format!("{SUBJECT_KEY}.version"),
            "null",
            KEY,
            "has no version",
        ),
        (
            &format!("{SUBJECT_KEY}.version"),
            "3",
            KEY,
            "no builder for version 3",
        ),
        (
            "amqp.schemas.subjects.other",
            "{subject: s, version: 1}",
            "other",
            "no pipeline has a builder for other",
        ),
    ] {
        let project = Project::shipped();
        project.configure(path, value);
        assert_eq!(
            project
                .pipe(&format!("publish {key} --json"), aliquots(0..2))
                .exits(3)
                .says(reason)
                .counts(),
            [0, 0, 0, 2]
        );
        assert!(
            project
                .pipe(&format!("encode {key}"), aliquots(0..2))
                .exits(3)
                .says(reason)
                .bytes
                .is_empty()
        );
        assert_eq!(
            project
                .run(&format!("consume {QUEUE} --timeout 0"))
                .exits(0)
                .out,
            ""
        );
    }
}

#[test]
fn a_disabled_config_skips_on_purpose_and_stores_nothing() {
    let project = Project::shipped();
    project.write("config/avropub.yml", "enabled: false");
    assert_eq!(
        project
            .pipe("publish-volumes --json", aliquots(0..2))
            .exits(0)
            .says("enabled: false")
            .counts(),
        [0, 0, 0, 2]
    );
    assert!(!project.path("config/.avropub").exists());
}

#[test]
fn a_run_that_cannot_start_still_prints_its_counts() {
    let project = Project::shipped();
    assert_eq!(
        project
            .run("publish-volumes examples/aliquots.jsonl none.jsonl --json")
            .exits(2)
            .says("none.jsonl")
            .counts(),
        [0; 4]
    );
    assert_eq!(
        project
            .run("publish-volumes --config none.yml --json")
            .exits(2)
            .says("avropub init")
            .counts(),
        [0; 4]
    );
    project.configure(&format!("{SUBJECT_KEY}.pipeline"), "null");
    project
        .run("publish-volumes examples/aliquots.jsonl")
        .exits(2)
        .says("pacbio, volumes")
        .says("--pipeline");
}

#[test]
fn a_made_up_schema_id_never_goes_to_a_real_broker() {
    let mut project = Project::shipped();
    let broker = crate::support::proxy::Proxy::down();
    project.set_variable("RABBITMQ_URL", &crate::support::broker::url(broker.port));
    project
        .run("publish-volumes examples/aliquots.jsonl")
        .exits(2)
        .says("has no id from a registry");
    project
        .run("publish-volumes examples/aliquots.jsonl --dry-run")
        .exits(2)
        .says("has no id from a registry");
    project
        .run(&format!("encode {KEY} examples/aliquots.jsonl"))
        .exits(0);
    assert_eq!(broker.connections(), 0);
}

#[test]
fn a_dry_run_lists_every_bad_record_shows_the_first_messages_and_stores_nothing() {
    let project = Project::shipped();
    let input = aliquots(0..5) + "{}\n" + &aliquots(5..300) + "[\n";
    let ran = project
        .pipe("publish-volumes --dry-run", &input)
        .exits(1)
        .says("line 6")
        .says("line 302")
        .says("300 encoded, 2 invalid");
    assert_eq!(
        ran.lines()
            .iter()
            .map(|message| message["value"]["insertSize"].clone())
            .collect::<Vec<_>>(),
        [0, 1, 2]
    );
    assert_eq!(
        project
            .pipe("publish-volumes --dry-run --json", &input)
            .exits(1)
            .counts(),
        [0, 0, 2, 300]
    );
    assert!(!project.path("config/.avropub").exists());
}

#[test]
fn encode_writes_envelopes_in_either_framing() {
    let project = Project::shipped();
    project.write(&format!("schemas/{SUBJECT}/2.json"), r#"{"id": 258}"#);
    let stream = project
        .pipe(&format!("encode {KEY}"), aliquots(0..2))
        .exits(0)
        .bytes;
    let written = envelopes(&stream);
    assert_eq!(
        (
            written.len(),
            written[0].topic.as_str(),
            &written[0].body[..5]
        ),
        (2, SUBJECT, &[0, 0, 0, 1, 2][..])
    );
    assert_eq!(
        [&stream[..5], &stream[21..25]],
        [b"PMSG\x01".as_slice(), &[0, 0, 0, 22]]
    );
    let mut again = Vec::new();
    written
        .iter()
        .for_each(|envelope| envelope.write(&mut again).unwrap());
    assert_eq!(again, stream);

    // The fingerprint that Traction's producer gives version 1.
    project.configure(
        SUBJECT_KEY,
        &format!("{{subject: {SUBJECT}, version: 1, framing: single-object, pipeline: volumes}}"),
    );
    let written = envelopes(
        &project
            .pipe(&format!("encode {KEY}"), aliquots(0..1))
            .exits(0)
            .bytes,
    );
    assert_eq!(
        written[0].body[..10],
        [0xc3, 0x01, 0x2e, 0xa3, 0x56, 0x6c, 0x13, 0x82, 0x81, 0x9d]
    );
    assert!(!project.path("config/.avropub").exists());
}

#[test]
fn the_version_header_is_the_one_that_encoded_the_body() {
    let project = Project::shipped();
    project.configure(&format!("{SUBJECT_KEY}.version"), "latest");
    let written = envelopes(
        &project
            .pipe(&format!("encode {KEY}"), aliquots(0..1))
            .exits(0)
            .bytes,
    );
    assert_eq!(written[0].headers["version"], avropub::Header::Int(2));
}

#[test]
fn the_summary_says_when_the_timezone_was_applied() {
    let project = Project::shipped();
    assert!(
        !project
            .pipe("publish-volumes", aliquots(0..1))
            .exits(0)
            .err
            .contains("timezone")
    );
    project
        .pipe(
            "publish-volumes --timezone Europe/London",
            aliquots(0..1).replace("30Z", "30"),
        )
        .exits(0)
        .says("read as Europe/London");
    let times: Vec<_> = project
        .run(&format!("consume {QUEUE} --limit 2"))
        .lines()
        .iter()
        .map(|message| message["value"]["recordedAt"].clone())
        .collect();
    assert_eq!(times, ["2026-08-25T12:29:30Z", "2026-08-25T11:29:30Z"]);
}

#[test]
fn a_pipe_is_published_as_its_records_arrive() {
    let project = Project::shipped();
    let mut running = project.start("publish-volumes --json");
    for number in 0..2 {
        running.feed(aliquots(number..number + 1));
        assert_eq!(
            project.run(&format!("consume {QUEUE} --limit 1")).lines()[0]["value"]["insertSize"],
            number
        );
    }
    running.signal("TERM");
    assert_eq!(
        running
            .wait_with_input_open()
            .exits(2)
            .says("input left unread")
            .counts(),
        [2, 0, 0, 0]
    );
}

#[test]
fn json_logs_are_json_to_the_last_line_and_records_cannot_steer_a_terminal() {
    let mut record = aliquot(0);
    record["source_type"] = json!("\u{1b}[2Jwell");
    let (project, input) = (Project::shipped(), json_lines([record]));
    assert!(
        !project
            .pipe("publish-volumes", &input)
            .exits(1)
            .err
            .contains('\u{1b}')
    );
    let log = project
        .pipe("publish-volumes --log-format json", &input)
        .exits(1)
        .err;
    let lines: Vec<serde_json::Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        (&lines[0]["level"], &lines[0]["event"], &lines[1]["level"]),
        (&json!("ERROR"), &json!("dead_lettered"), &json!("INFO"))
    );
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let project = Project::shipped();
    project.write("in.jsonl", aliquots(0..5000));
    let piped = std::process::Stdio::piped;
    let mut child = project
        .command()
        .args(["encode", KEY, "in.jsonl"])
        .stdout(piped())
        .stderr(piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), output.stderr),
        (Some(141), Vec::new())
    );
}
