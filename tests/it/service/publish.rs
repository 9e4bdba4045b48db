//! `POST /v1/publish/{key}`: forms of input, outcomes and their statuses.

use serde_json::{Value, json};

use super::client::Service;
use super::{PUBLISH, arrived, each, negative, with_broker_down};
use crate::support::registry::Registry;
use crate::support::{Project, SUBJECT, aliquot, aliquots, json_lines, wait_until};

const NAMED: &str =
    r#"{"type": "record", "name": "r", "fields": [{"name": "name", "type": "string"}]}"#;

#[test]
fn each_form_of_body_is_published_in_order_under_the_ids_that_were_answered() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let table = "aliquot_uuid,aliquot_type,source_type,source_barcode,sample_name,\
                 used_by_type,used_by_barcode,volume,concentration,insert_size,recorded_at\n\
                 5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1,primary,pool,b,007,run,r,1.5,,NUMBER,\
                 2026-08-25 12:29:30\n";
    let mut ids = Vec::new();
    for (kind, body, count) in [
        ("application/json", format!("{:#}", aliquot(0)), 1),
        (
            "Application/JSON; charset=\"UTF-8\"",
            json!([aliquot(1), aliquot(2)]).to_string(),
            2,
        ),
        ("application/json", "[]".to_owned(), 0),
        ("text/csv", table.replace("NUMBER", "3"), 1),
        (
            "text/tab-separated-values",
            table.replace("NUMBER", "4").replace(',', "\t"),
            1,
        ),
        ("application/x-ndjson", aliquots(5..7), 2),
    ] {
        let answer = service
            .post(PUBLISH, body)
            .with("Content-Type", kind)
            .gives(200);
        assert_eq!(answer.counts(), [count, 0, 0, 0]);
        ids.extend(
            each(&answer.json()["records"], "message_id")
                .into_iter()
                .cloned(),
        );
    }
    let messages = arrived(&project);
    assert_eq!(
        messages
            .iter()
            .map(|message| message["message_id"].clone())
            .collect::<Vec<_>>(),
        ids
    );
    for (number, message) in messages.iter().enumerate() {
        assert_eq!(message["value"]["insertSize"], number);
    }
    assert_eq!(messages[3]["value"]["sampleName"], "007");
    service.stop().says("7 read: 7 confirmed");
}

#[test]
fn a_body_of_many_windows_keeps_its_order() {
    let project = Project::shipped();
    project.configure("producer", "{max_in_flight: 64}");
    let service = Service::start(&project);
    assert_eq!(
        service.post(PUBLISH, aliquots(0..1000)).gives(200).counts(),
        [1000, 0, 0, 0]
    );
    let numbers: Vec<Value> = arrived(&project)
        .iter()
        .map(|message| message["value"]["insertSize"].clone())
        .collect();
    assert_eq!(numbers, (0..1000).collect::<Vec<_>>());
}

#[test]
fn a_bad_record_gives_422_with_its_line_and_the_others_go_on() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let answer = service
        .post(PUBLISH, json_lines([aliquot(0), negative(1), aliquot(2)]))
        .gives(422);
    let records = &answer.json()["records"];
    assert_eq!(each(records, "outcome"), ["confirmed", "dead", "confirmed"]);
    assert_eq!(
        records[1]["reason"],
        "body line 2: field volume: expected a number of at least 0, got -2"
    );
    assert_eq!(
        project.run("dlq list --json").lines()[0]["message_id"],
        records[1]["message_id"]
    );
    assert_eq!(arrived(&project).len(), 2);
}

#[test]
fn a_body_that_cannot_be_read_to_its_end_publishes_none_of_its_records() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let cut_short = json!((0..600).map(aliquot).collect::<Vec<_>>())
        .to_string()
        .replace("}]", "");
    service
        .post(PUBLISH, cut_short)
        .gives(400)
        .says("body line 1");
    service
        .post(PUBLISH, " \n")
        .gives(400)
        .says("the body is empty");
    service
        .post(PUBLISH, "colour\nred\n")
        .with("Content-Type", "text/csv")
        .gives(400)
        .says("aliquot_uuid");
    let broken_after_a_bad_record = format!("[{}, {{", negative(0));
    service
        .post(PUBLISH, broken_after_a_bad_record)
        .gives(400)
        .says("line 1: field volume");
    assert_eq!(arrived(&project).len(), 0);
    assert_eq!(service.status()["dead_letters"], 0);
}

#[test]
fn a_deliberate_skip_is_200_and_missing_config_is_404() {
    let project = Project::custom(NAMED, "when: '{{wanted}}'\nfields: {name: '{{name}}'}");
    project.configure("amqp.schemas.subjects.bare", "{subject: s}");
    let service = Service::start(&project);
    let answer = service
        .post("/v1/publish/k", json!({"name": "a", "wanted": false}))
        .gives(200)
        .json();
    let skipped = json!({
        "outcome": "skipped",
        "message_id": null,
        "reason": "the builder's `when` is false",
    });
    assert_eq!(answer["records"], json!([skipped]));
    service
        .post("/v1/publish/bare", "{}")
        .gives(404)
        .says("has no version");
    service
        .post("/v1/publish/baer", "{}")
        .gives(404)
        .says("no schema key \"baer\"");
}

#[test]
fn a_config_that_is_not_enabled_skips_every_record() {
    let project = Project::shipped();
    project.configure("enabled", "false");
    let service = Service::start(&project);
    assert_eq!(
        service
            .post(PUBLISH, aliquots(0..2))
            .with("Idempotency-Key", "a")
            .gives(200)
            .counts(),
        [0, 0, 0, 2]
    );
    assert_eq!(
        service.get("/v1/dead-letters").gives(200).json()["total"],
        0
    );
    assert_eq!(service.status()["enabled"], false);
    service.get("/readyz").gives(200);
}

#[test]
fn a_dry_run_shows_messages_and_errors_and_leaves_no_trace() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let dry_run = |body| {
        service
            .post(&format!("{PUBLISH}?dry_run=true"), body)
            .with("Idempotency-Key", "a")
    };
    let answer = dry_run(json_lines([negative(0), aliquot(1)]))
        .gives(422)
        .json();
    assert_eq!(answer["valid"], json!(1));
    assert_eq!(answer["preview"][0]["subject"], json!(SUBJECT));
    assert_eq!(answer["preview"][0]["value"]["insertSize"], 1);
    assert!(
        answer["records"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("at least 0")
    );
    assert_eq!(
        each(
            &dry_run(aliquots(0..30)).gives(200).json()["preview"],
            "value"
        )
        .len(),
        10
    );
    service
        .post(&format!("{PUBLISH}?dryrun=true"), aliquot(0))
        .gives(400)
        .says("dry_run");
    assert_eq!(arrived(&project).len(), 0);
    assert_eq!(service.status()["dead_letters"], 0);
    assert_eq!(
        service
            .post(PUBLISH, aliquot(0))
            .with("Idempotency-Key", "a")
            .gives(200)
            .counts(),
        [1, 0, 0, 0]
    );
}

#[test]
fn the_encoding_of_the_sites_files_is_not_applied_to_a_body() {
    let project = Project::custom(NAMED, "fields: '{{this}}'");
    project.configure("input", "{encoding: windows-1252}");
    Service::start(&project)
        .post("/v1/publish/k", json!({"name": "5 µl"}))
        .gives(200);
    assert_eq!(
        project.run("consume q --limit 1").lines()[0]["value"]["name"],
        "5 µl"
    );
}

#[test]
fn with_the_broker_down_it_starts_and_holds() {
    let (project, _proxy) = with_broker_down();
    let service = Service::start(&project);
    let answer = service.post(PUBLISH, aliquots(0..3)).gives(202);
    assert_eq!(answer.counts(), [0, 3, 0, 0]);
    assert_eq!(
        service
            .post(PUBLISH, json_lines([aliquot(3), negative(4)]))
            .gives(422)
            .counts(),
        [0, 1, 1, 0]
    );
    wait_until("it is ready", || {
        service.get("/readyz").send().unwrap().status == 200
    });
    drop(service);
    let held = Value::from(project.run("outbox list --json").exits(0).lines());
    assert_eq!(
        each(&held, "message_id")[..3],
        each(&answer.json()["records"], "message_id")
    );
}

#[test]
fn with_no_schema_to_be_had_it_says_when_to_try_again_and_then_recovers() {
    let (project, registry) = (Project::shipped(), Registry::start());
    registry.serve(&project);
    let outage = registry.outage();
    let service = Service::start(&project);
    let call = service
        .post(PUBLISH, aliquot(0))
        .with("Idempotency-Key", "a");
    assert_eq!(
        call.gives(503).says("registry").header("retry-after"),
        Some("2")
    );
    service.get("/readyz").gives(503).says("no schema key");
    drop(outage);
    wait_until("it is ready", || {
        service.get("/readyz").send().unwrap().status == 200
    });
    assert_eq!(call.gives(200).header("idempotent-replayed"), None);
}

#[test]
fn with_the_outbox_full_a_call_is_refused_and_the_service_is_not_ready() {
    let (project, _proxy) = with_broker_down();
    project.configure("producer", "{max_outbox_mib: 1}");
    let service = Service::start(&project);
    let mut record = aliquot(0);
    record["sample_name"] = "x".repeat(300_000).into();
    let answers = (0..10).map(|_| service.post(PUBLISH, &record).send().unwrap());
    let (held, refused) = answers
        .enumerate()
        .find(|(_, answer)| answer.status != 202)
        .unwrap();
    assert!(
        refused
            .is(503)
            .says("outbox")
            .header("retry-after")
            .is_some()
    );
    service.get("/readyz").gives(503).says("cannot be stored");
    assert_eq!(project.run("outbox list --json").lines().len(), held);
}

#[test]
fn a_body_that_fills_the_outbox_is_told_which_records_were_refused_and_is_not_taken_twice() {
    let (project, _proxy) = with_broker_down();
    project.configure("producer", "{max_outbox_mib: 1, max_in_flight: 500}");
    let service = Service::start(&project);
    let call = service
        .post(PUBLISH, aliquots(0..5000))
        .with("Idempotency-Key", "a");
    let answer = call.gives(507).json();
    let held = Value::from(project.run("outbox list --json").lines());
    let records = answer["records"].as_array().unwrap().iter();
    let (accepted, refused): (Vec<_>, Vec<_>) = records
        .cloned()
        .partition(|record| record["outcome"] == "held");
    assert!(
        refused
            .iter()
            .all(|record| record["outcome"] == "refused" && record["message_id"].is_null())
    );
    assert_eq!(
        [&answer["read"], &answer["refused"]],
        [accepted.len(), 5000 - accepted.len()]
    );
    assert_eq!(
        each(&held, "message_id"),
        each(&accepted.into(), "message_id")
    );
    assert_eq!(
        (
            call.gives(507).json(),
            &service.status()["answered"]["held"]
        ),
        (answer.clone(), &answer["held"])
    );
    assert_eq!(Value::from(project.run("outbox list --json").lines()), held);
}
