//! `Publisher::reload`, and what a program has done to its config.

use avropub::publisher::BlockingPublisher;
use avropub::{Config, Event};
use serde_json::json;

use crate::support::{DEADLINE, Project};

const SCHEMA: &str = r#"{"type": "record", "name": "R", "fields": [
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "by", "type": "string"}]}"#;

fn pipeline(by: &str) -> String {
    format!("k: {{any_version: {{fields: {{at: '{{{{at}}}}', by: {by}}}}}}}")
}

#[test]
fn what_the_program_set_in_its_config_survives_a_reload() {
    let project = Project::custom(SCHEMA, "fields: {at: '{{at}}', by: file}");
    project.configure("input", "{timezone: UTC, date_order: dmy}");
    let mut config = project.config();
    config.input.timezone = Some("+02:00".into());
    config.add_pipeline("added", &pipeline("program"));
    config.use_pipeline("k", "added");
    let (sender, events) = std::sync::mpsc::channel();
    config.on_event(move |event| drop(sender.send(event)));
    let publisher = BlockingPublisher::open(config).unwrap();

    project.configure("input", "{timezone: '+09:00', date_order: mdy}");
    for reloads in 1..=2 {
        assert_eq!(publisher.reload().unwrap().reloads, reloads);
    }
    let outcome = publisher.publish("k", &json!({"at": "01/02/2026 12:00:00"}));
    assert!(outcome.unwrap().is_confirmed());
    let value = &project.run("consume q --timeout 0").exits(0).lines()[0]["value"];
    assert_eq!(value["by"], "program");
    assert!(
        value["at"]
            .as_str()
            .unwrap()
            .starts_with("2026-01-02T10:00:00"),
        "{value}"
    );

    let outcome = publisher.publish("k", &json!({"at": "never"})).unwrap();
    assert_eq!(outcome.name(), "dead");
    let event = events.recv_timeout(DEADLINE).unwrap();
    assert!(matches!(event, Event::EncodeFailed { .. }), "{event:?}");
}

#[test]
fn a_config_with_no_file_reloads_its_templates() {
    let project = Project::custom(SCHEMA, "fields: {at: '{{at}}', by: first}");
    let mut settings: serde_json::Value =
        serde_yaml::from_str(&project.read("config/avropub.yml")).unwrap();
    settings["state_dir"] = json!(project.path("config/.avropub"));
    settings["pipelines_dir"] = json!(project.path("config/pipelines"));
    settings["amqp"]["schemas"]["directory"] = json!(project.path("schemas"));
    let publisher = BlockingPublisher::open(Config::from_value(&settings).unwrap()).unwrap();

    project.write("config/pipelines/p.yml", pipeline("second"));
    publisher.reload().unwrap();
    let outcome = publisher.publish("k", &json!({"at": "2026-01-02T10:00:00Z"}));
    assert!(outcome.unwrap().is_confirmed());
    let messages = project.run("consume q --timeout 0").exits(0).lines();
    assert_eq!(messages[0]["value"]["by"], "second");
}
