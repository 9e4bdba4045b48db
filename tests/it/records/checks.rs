//! Mistakes that are found with no record: at load, by `check` and by `test`.

use super::rig::{Rig, record};

const KIND: &str = r#"{"type": "enum", "name": "Kind", "symbols": ["library", "pool"]}"#;

#[test]
fn a_template_mistake_is_reported_at_load_with_its_file_and_key_path() {
    for (template, place, words) in [
        (r#""{{a""#, "", "is not a template"),
        (r#""{{uper a}}""#, "", r#"did you mean "upper""#),
        (r#""{{eq a}}""#, "", "eq takes 2"),
        (r#""{{@today}}""#, "", "no built-in @today"),
        (r#""{{../a}}""#, "", "too few $each"),
        (
            r#""{{#each a}}x{{/each}}""#,
            "",
            "a list is read with $each",
        ),
        (r#""{{> part}}""#, "", "partials"),
        (r#""{{time a zone='Mars'}}""#, "", "a time zone"),
        (r#"{$value: a, $mni: 0}"#, "", "unknown key \"$mni\""),
        (r#"{$min: 0}"#, "", "needs $value"),
        (r#"{$value: a, $min: low}"#, ".$min", "expected a number"),
        (
            r#"{$match: "{{a}}", $cases: {x: "{{b"}}"#,
            ".$cases.x",
            "is not a template",
        ),
        (
            r#"{$each: "{{a}}", $where: "eq a 1"}"#,
            ".$where",
            "one expression",
        ),
        (r#"["{{a}}", "{{"]"#, "[1]", "is not a template"),
    ] {
        Rig::field("string", template)
            .gives(
                "{}",
                &[&format!("stop: p.yml: k.any_version.fields.v{place}: ")],
            )
            .gives("{}", &[&format!("stop: {words}")]);
    }
    Rig::field("string", "{{a}}").gives("{}", &["stop: must be in quotes"]);
    Rig::new(r#""int""#, "fields: 1\nwhne: x").gives("{}", &[r#"stop: did you mean "when""#]);
}

#[test]
fn tractions_ruby_format_points_to_the_migration_page() {
    Rig::field("string", "\n    type: :model\n    value: uuid")
        .gives("{}", &["stop: docs/traction.md"]);
}

#[test]
fn check_finds_what_can_never_fit() {
    let schema = record("R", &[("kind", KIND), ("n", r#""int", "default": 0"#)]);
    for (fields, words) in [
        ("{kind: pool, m: 1}", r#"has no field "m""#),
        ("{n: 1}", "field kind: it is never set"),
        (
            "{kind: well}",
            r#"field kind: expected one of library, pool, got "well""#,
        ),
        (
            "{kind: {$match: '{{a}}', $cases: {a: pool}, $else: well}}",
            r#"got "well""#,
        ),
        (
            "{kind: '{{#if a}}pool{{else}}well{{/if}}'}",
            r#"got "well""#,
        ),
        (
            "{kind: pool, n: '{{default a 1.5}}'}",
            "field n: expected a whole number",
        ),
        (
            "{kind: pool, n: {$each: '{{a}}'}}",
            "the template gives a list",
        ),
    ] {
        let ran = Rig::new(&schema, &format!("fields: {fields}"))
            .project
            .run("check")
            .exits(2);
        assert!(ran.out.contains(words), "{}", ran.out);
    }
}

#[test]
fn check_finds_a_configured_version_with_no_builder() {
    let project = Rig::field("int", "1").project;
    project.run("check").exits(0);
    project.write(
        "config/pipelines/p.yml",
        "k: {avro_schema_version_2: {fields: {v: 1}}}",
    );
    assert!(
        project
            .run("check")
            .exits(2)
            .out
            .contains("no builder for version 1")
    );
}

#[test]
fn a_test_case_passes_only_on_the_outcome_that_it_names() {
    let schema = record("R", &[("n", "double"), ("id", "string")]);
    for (case, failure) in [
        (
            "record: {n: 1}, fields: {n: 1.00, id: 00000000-0000-4000-8000-000000000000}",
            None,
        ),
        ("record: {n: 0}, skip: true", None),
        ("record: {n: x}, error: expected a number", None),
        (
            "record: {n: 1}, fields: {n: 2}",
            Some("n: expected 2, got 1.0"),
        ),
        ("record: {n: 1}, fields: {m: 1}", Some("no such field")),
        (
            "record: {n: 1}, routing_key: a",
            Some("routing_key: expected"),
        ),
        ("record: {n: 1}, skip: true", Some("expected a skip")),
        ("record: {n: 0}, error: true", Some("was skipped")),
        (
            "record: {n: x}, error: other words",
            Some("the error is another"),
        ),
        ("record: {n: 1}", Some("one of `fields`")),
    ] {
        let builder = "when: '{{n}}'\nfields: {n: '{{n}}', id: '{{@message_id}}'}\ntests:\n- "
            .to_owned()
            + &format!("{{{case}}}");
        let ran = Rig::new(&schema, &builder)
            .project
            .run("test")
            .exits(i32::from(failure.is_some()));
        assert!(ran.out.contains(failure.unwrap_or("ok")), "{}", ran.out);
    }
}

#[test]
fn check_warns_of_a_pipeline_that_has_no_builder() {
    let project = Rig::new(r#""int""#, "fields: 1").project;
    assert!(!project.run("check").exits(0).out.contains("warning"));

    project.write("config/pipelines/spare.yml", "k: {v1: {feilds: 1}}");
    let out = project.run("check").exits(0).out;
    assert!(out.contains("pipeline spare"), "{out}");
    assert!(out.contains("it has no builder"), "{out}");
}
