//! Schemas as teams keep them, one type to a file.

use serde_json::{Value, json};

use crate::records::rig::record;
use crate::registry::confluent::Confluent;
use crate::support::Project;

/// A record in the namespace `shop`.
fn shop(name: &str, fields: &[(&str, &str)]) -> String {
    record(&format!("shop.{name}"), fields)
}

fn team() -> Project {
    let project = Project::empty();
    let lines = r#"{"type": "array", "items": "Line"}"#;
    project.write(
        "avro/order.avsc",
        shop("Order", &[("lines", lines), ("total", "Money")]),
    );
    project.write("avro/line.avsc", shop("Line", &[("price", "shop.Money")]));
    project.write(
        "avro/money.avsc",
        shop("Money", &[("currency", "Currency")]),
    );
    project.write(
        "avro/currency.avsc",
        r#"{"type": "enum", "name": "Currency", "symbols": ["GBP"]}"#,
    );
    project.write("avro/refund.avsc", shop("Refund", &[("amount", "Money")]));
    project
}

fn references(project: &Project, subject: &str) -> Value {
    let sidecar = project.read(&format!("schemas/{subject}/1.json"));
    serde_json::from_str::<Value>(&sidecar).unwrap()["references"].clone()
}

/// Pushes the schemas, and publishes `record` by the registry's copy of them.
fn push_and_publish(project: &Project, key: &str, record: &str) -> Value {
    let registry = Confluent::start();
    project.configure("amqp.schemas.registry_url", &registry.wire.url());
    project.run("schema push").exits(0);
    std::fs::rename(project.path("schemas"), project.path("pushed")).unwrap();
    project.pipe(&format!("publish {key}"), record).exits(0);
    let messages = project.run("consume q --timeout 0").exits(0).lines();
    std::fs::rename(project.path("pushed"), project.path("schemas")).unwrap();
    messages[0]["value"].clone()
}

#[test]
fn a_type_that_a_file_lacks_is_found_beside_it_and_goes_through_push_and_publish() {
    let project = team();
    project.write("avro/broken.avsc", "{");
    project.run("init --schema avro/order.avsc").exits(0);
    assert_eq!(
        references(&project, "order"),
        json!([
            {"name": "shop.Line", "subject": "line", "version": 1},
            {"name": "shop.Money", "subject": "money", "version": 1},
        ])
    );
    assert!(!project.path("schemas/refund").exists());
    project.run("test").exits(0);
    project.configure("amqp.queues", "{q: {bind: {headers: {subject: order}}}}");
    let order = json!({"lines": [{"price": {"currency": "GBP"}}], "total": {"currency": "GBP"}});
    assert_eq!(
        push_and_publish(&project, "order", &order.to_string()),
        order
    );
}

#[test]
fn a_folder_or_several_files_give_a_key_for_each_schema_that_no_other_uses() {
    for arguments in [
        "--schema avro",
        "--schema avro/refund.avsc avro/money.avsc avro/order.avsc .",
        ". --schema avro/order.avsc --schema avro/refund.avsc",
    ] {
        let project = team();
        project.run(&format!("init {arguments}")).exits(0);
        assert!(!project.path("config/pipelines/money.yml").exists());
        for key in ["order", "refund"] {
            project
                .run(&format!("publish {key} examples/{key}.jsonl"))
                .exits(0);
        }
    }
    // A second run finds the first one's copies in the folder, and leaves them out.
    let project = team();
    project.run("init --schema .").exits(0);
    assert!(
        !project
            .run("init --schema .")
            .exits(0)
            .out
            .contains("wrote")
    );

    let ran = team().run("init --schema avro --subject s").exits(2);
    ran.says("a subject is for one schema");
}

#[test]
fn a_type_that_has_changed_since_an_earlier_init_gets_the_next_version() {
    let project = team();
    project.run("init --schema avro/order.avsc").exits(0);
    project.write("avro/money.avsc", shop("Money", &[("cents", "long")]));
    project.run("init --schema avro/refund.avsc").exits(0);
    assert_eq!(references(&project, "refund")[0]["version"], 2);
    assert!(project.read("schemas/money/2.avsc").contains("cents"));
}

#[test]
fn a_type_with_no_single_definition_is_refused_with_where_it_was_looked_for() {
    for (file, text, words) in [
        (
            "money",
            shop("Mony", &[]),
            "avro/line.avsc: the schema is not valid Avro: the type \"shop.Money\" is not \
             defined (did you mean \"shop.Mony\"?); it was also looked for in the .avsc files of \
             the folder avro",
        ),
        (
            "money",
            "{".to_owned(),
            "these are not valid: avro/money.avsc",
        ),
        (
            "old",
            shop("Money", &[]),
            "defined in both avro/money.avsc and avro/old.avsc",
        ),
        ("money", shop("Money", &[("of", "Line")]), "in a circle"),
    ] {
        let project = team();
        project.write(&format!("avro/{file}.avsc"), text);
        project
            .run("init --schema avro/line.avsc")
            .exits(2)
            .says(words);
        assert!(!project.path("schemas").exists());
    }
}

#[test]
fn files_that_are_put_in_the_directory_need_no_sidecar_and_push_records_one() {
    let project = Project::custom(
        &shop("Refund", &[("amount", "Money")]),
        "fields: '{{this}}'",
    );
    let refund = json!({"amount": {"cents": 5}});
    let ran = project.pipe("encode k", refund.to_string()).exits(2);
    ran.says("looked for in the latest version of each subject in");

    project.write("schemas/money/1.avsc", shop("Money", &[("cents", "long")]));
    project.pipe("encode k", refund.to_string()).exits(0);
    assert_eq!(push_and_publish(&project, "k", &refund.to_string()), refund);
    assert_eq!(
        references(&project, "s"),
        json!([{"name": "shop.Money", "subject": "money", "version": 1}])
    );
}
