//! The typed causes of dead letters, and the errors of the store.

use std::error::Error as _;

use avropub::model::CauseKind;
use avropub::{ErrorKind, Outcome, Publisher, Store};
use serde_json::json;

use super::{STATE_DB, dead_letters};
use crate::support::{Project, block_on};

fn plates() -> Project {
    let schema = r#"{"type": "record", "name": "Plate", "fields": [{"name": "wells", "type": {"type": "array", "items":
        {"type": "record", "name": "Well", "fields": [{"name": "volume", "type": "int"}]}}}]}"#;
    Project::custom(schema, r#"fields: "{{this}}""#)
}

#[test]
fn a_dead_letter_stores_the_kind_of_its_cause_and_its_field() {
    let project = plates();
    project.configure("amqp.queues", "{}");
    let records =
        "{\"wells\": []}\n{\"wells\": [{\"volume\": 1}, {\"volume\": \"x\"}]}\n{\"wells\n";
    project.pipe("publish k", records).exits(1);
    let mut causes: Vec<_> = dead_letters(&project)
        .iter()
        .map(|letter| json!([letter["cause"], letter["field"]]))
        .collect();
    causes.sort_by_key(ToString::to_string);
    assert_eq!(
        causes,
        [
            json!(["invalid_value", "wells[1].volume"]),
            json!(["malformed", null]),
            json!(["unroutable", null])
        ]
    );
}

#[test]
fn a_call_is_told_the_cause() {
    let project = plates();
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    let outcome = block_on(publisher.publish("k", &json!({"wells": [{"volume": 1.5}]}))).unwrap();
    let Outcome::Dead { cause, .. } = outcome else {
        panic!("{outcome}")
    };
    assert_eq!(
        (cause.kind, cause.field.as_deref()),
        (CauseKind::InvalidValue, Some("wells[0].volume"))
    );
}

#[test]
fn an_error_of_the_store_keeps_its_source() {
    let project = Project::shipped();
    project.write("config/.avropub", "a file, where the directory should be");
    let error = block_on(Store::open(&project.config())).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Store);
    assert!(error.source().unwrap().is::<std::io::Error>());

    let project = Project::shipped();
    project.write(STATE_DB, "not a database ".repeat(100));
    assert!(
        block_on(Store::open(&project.config()))
            .err()
            .unwrap()
            .source()
            .unwrap()
            .is::<rusqlite::Error>()
    );
}
