//! `schema list`, `pull`, `push` and `diff`.

use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use serde_json::json;

use crate::registry::confluent::Confluent;
use crate::support::registry::Registry;
use crate::support::{Project, SUBJECT};

fn posts(registry: &Registry) -> Vec<String> {
    registry
        .requests()
        .iter()
        .filter(|request| request.method != "GET")
        .map(|request| request.url.path().to_owned())
        .collect()
}

#[test]
fn pull_records_ids_and_references_and_push_sends_references_first() {
    let (source, project) = (Registry::start(), Project::shipped());
    source.serve(&project);
    let shipped = project.read(&format!("schemas/{SUBJECT}/2.avsc"));
    project.run("schema pull").exits(0);
    project.run("schema pull labware-moved").exits(0);
    assert_eq!(
        (
            project.read(&format!("schemas/{SUBJECT}/2.avsc")),
            project.read(&format!("schemas/{SUBJECT}/2.json"))
        ),
        (shipped, "{\n  \"id\": 15\n}\n".into())
    );
    project.run("schema diff").exits(0);
    assert_eq!(
        project.run("schema list --json").exits(0).lines()[0],
        json!({"subject": SUBJECT, "keys": ["volume_tracking"], "directory": [1, 2], "registry": [1, 2]})
    );
    assert!(posts(&source).is_empty());

    let target = Confluent::start().wire;
    target.serve(&project);
    project.run("schema diff").exits(1);
    assert_eq!(
        project
            .run("schema push --dry-run")
            .exits(0)
            .out
            .matches("would be registered")
            .count(),
        4
    );
    assert!(posts(&target).is_empty());
    (0..2).for_each(|_| drop(project.run("schema push").exits(0)));
    assert_eq!(
        posts(&target),
        [SUBJECT, SUBJECT, "location", "labware-moved"]
            .map(|subject| format!("/subjects/{subject}/versions"))
    );
    assert!(
        project
            .read("schemas/labware-moved/1.json")
            .contains(r#""id": 4"#)
    );
    project.run("schema diff").exits(0);
}

#[test]
fn a_file_that_differs_from_the_registry_is_neither_replaced_nor_registered_unasked() {
    let (registry, project, path) = (
        Registry::start(),
        Project::shipped(),
        format!("schemas/{SUBJECT}/2.avsc"),
    );
    registry.serve(&project);
    let edited = project.read(&path).replace("limsId", "lims");
    project.write(&path, &edited);
    assert!(
        project
            .run("schema diff")
            .exits(1)
            .out
            .contains("removed  limsId (string)")
    );
    assert!(
        project
            .run("doctor")
            .exits(2)
            .out
            .contains("schema pull --force")
    );
    project.run("schema pull").exits(1);
    project.run("schema push").exits(1);
    assert_eq!((project.read(&path), posts(&registry).len()), (edited, 0));
    project.run("schema pull --force").exits(0);
    project.run("schema diff").exits(0);
}

#[test]
fn diff_shows_the_enum_symbols_that_moved() {
    let project = Project::shipped();
    let difference = &project
        .run(&format!("schema diff {SUBJECT} 1 2 --json"))
        .exits(1)
        .lines()[0];
    assert_eq!(
        difference["added"],
        json!(["sourceType: the symbol request"])
    );
    assert_eq!(
        difference["moved_symbols"],
        json!(["sourceType: the symbol pool moved from index 3 to 4"])
    );
    for (arguments, code) in [
        ("1 2 --require backward", 0),
        ("1 2 --require forward", 1),
        ("2 1 --require full", 1),
        ("2 latest", 0),
        ("1 9", 2),
    ] {
        project
            .run(&format!("schema diff {SUBJECT} {arguments}"))
            .exits(code);
    }
}

#[test]
fn compatibility_agrees_with_apache_avro() {
    let fields = [
        "",
        r#"{"name": "a", "type": "int"}"#,
        r#"{"name": "a", "type": "long", "default": 1}"#,
        r#"{"name": "b", "type": "double", "aliases": ["a"]}"#,
        r#"{"name": "a", "type": ["null", "int"]}"#,
        r#"{"name": "a", "type": "string"}"#,
        r#"{"name": "a", "type": {"type": "array", "items": "int"}}"#,
        r#"{"name": "a", "type": {"type": "array", "items": "float"}}"#,
        r#"{"name": "a", "type": {"type": "enum", "name": "E", "symbols": ["x", "y"]}}"#,
        r#"{"name": "a", "type": {"type": "enum", "name": "E", "symbols": ["y"], "default": "y"}}"#,
    ];
    let (project, schemas) = (
        Project::shipped(),
        fields.map(|field| format!(r#"{{"type": "record", "name": "R", "fields": [{field}]}}"#)),
    );
    schemas
        .iter()
        .zip(1..)
        .for_each(|(schema, version)| project.write(&format!("schemas/s/{version}.avsc"), schema));
    let tools = avropub::SchemaTools::open(&project.config()).unwrap();
    for ((old, a), (new, b)) in schemas
        .iter()
        .zip(1..)
        .flat_map(|old| schemas.iter().zip(1..).map(move |new| (old, new)))
    {
        let ours = crate::support::block_on(tools.compare(
            "s",
            avropub::config::Version::Number(a),
            avropub::config::Version::Number(b),
        ))
        .unwrap();
        let parse = |text| apache_avro::Schema::parse_str(text).unwrap();
        let theirs = matches!(
            SchemaCompatibility::can_read(&parse(old), &parse(new)),
            Ok(Compatibility::Full)
        );
        assert_eq!(
            (ours.breaks_backward.is_empty(), ours.is_empty()),
            (theirs, a == b),
            "{old} to {new}: {ours:?}"
        );
    }
}
