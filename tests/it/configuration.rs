//! Variables, environments, and the templates that stand where none can.

use serde_json::{Value, json};

use crate::support::{Project, aliquot, aliquots};

const MAP: &str = r#"{"type": "map", "values": "string"}"#;

/// What a pipeline with these `fields` makes of one record.
fn preview(project: &Project) -> Value {
    project
        .pipe("publish k --dry-run", r#"{"price": 5}"#)
        .exits(0)
        .lines()[0]["value"]
        .clone()
}

#[test]
fn each_form_of_variable_expands_in_values_and_keys() {
    let fields = json!({
        "plain": "${A}${EMPTY}",
        "default": "${EMPTY:-e} ${UNSET:-${B:-b}} ${UNSET:-{{price}}}",
        "required": "${B:?set it}",
        "file": "${file:../secret}|${file:../${B}}",
        "dollars": "$${A} $${{price}} $5",
        "${B}": "a key",
    });
    let mut project = Project::custom(MAP, &format!("fields: {fields}"));
    for (name, value) in [("A", "${B}"), ("B", "two"), ("EMPTY", "")] {
        project.set_variable(name, value);
    }
    project.write("config/secret", "s3cret\r\n");
    project.write("config/two", " a\n\n");
    let expected = json!({
        "plain": "${B}",
        "default": "e two 5",
        "required": "two",
        "file": "s3cret| a\n",
        "dollars": "${A} $5 $5",
        "two": "a key",
    });
    assert_eq!(preview(&project), expected);
}

#[test]
fn a_file_is_read_relative_to_the_config() {
    let project = Project::shipped();
    project.write("config/zone", "Europe/London\n");
    project.configure("input.timezone", "'${file:zone}'");
    let timezone = project.config().input.timezone;
    assert_eq!(timezone.as_deref(), Some("Europe/London"));
}

#[test]
fn any_other_form_is_an_error_at_load_that_shows_no_secret() {
    let unknown = "`${` must start ${VAR}";
    for (value, expected) in [
        (
            "${T:?the API token}",
            "the variable T is empty or not set: the API token",
        ),
        ("${file:none}", "cannot read"),
        ("hunter2${env:T}", unknown),
        ("${T-hunter2}", unknown),
        ("${T:hunter2}", unknown),
        ("${T:+hunter2}", unknown),
        ("${ T }", unknown),
        ("${}", unknown),
        ("${file:}", unknown),
        ("hunter2${T", unknown),
        ("${T:-${env:U}}", unknown),
        ("hunter2<%= ENV['T'] %>", "ERB"),
    ] {
        let project = Project::shipped();
        project.configure("server.token", &json!(value).to_string());
        let ran = project.run("check").exits(2);
        assert!(
            !ran.says("server.token")
                .says(expected)
                .err
                .contains("hunter2")
        );

        let project = Project::custom(MAP, &format!("fields: {}", json!({"a": value})));
        project
            .pipe("publish k", "{}")
            .exits(2)
            .says("fields.a")
            .says(expected);
    }
}

#[test]
fn a_config_that_is_not_enabled_loads_without_its_secrets_but_not_with_a_mistake() {
    let project = Project::shipped();
    project.configure("enabled", "false");
    project.configure("amqp.schemas.token", "'${A:?required}${file:none}'");
    assert_eq!(
        project
            .pipe("publish-volumes --json", aliquots(0..1))
            .exits(0)
            .counts(),
        [0, 0, 0, 1]
    );
    project.configure("amqp.schemas.token", "'${env:A}'");
    project
        .pipe("publish-volumes", aliquots(0..1))
        .exits(2)
        .says("`${` must start");
}

#[test]
fn a_template_where_none_is_filled_in_is_an_error_at_load() {
    for (path, yaml) in [
        ("amqp.broker.exchange", "'lab.{{x}}'"),
        ("amqp.schemas.subjects.k.exchange", "'{{x}}'"),
        ("amqp.schemas.subjects.k.subject", "'{{x}}'"),
        ("amqp.schemas.subjects.k.pipeline", "'{{x}}'"),
        ("amqp.schemas.subjects.k.headers", "{'{{x}}': y}"),
        ("amqp.queues", "{'{{x}}': {}}"),
        ("amqp.queues.q.bind", "[{topic: 'a.{{x}}'}]"),
        ("amqp.queues.q.bind", "{headers: {subject: '{{x}}'}}"),
        ("server.token", "'{{token}}'"),
    ] {
        let project = Project::custom(MAP, "fields: {}");
        project.configure(path, yaml);
        project
            .pipe("publish k", "{}")
            .exits(2)
            .says(path)
            .says("cannot be a template");

        let value: serde_yaml::Value =
            serde_yaml::from_str(&project.read("config/avropub.yml")).unwrap();
        assert!(
            avropub::Config::from_value(&value)
                .unwrap_err()
                .to_string()
                .contains("cannot be a template")
        );
    }
    let fields = r#"fields: {a: {$match: "{{a}}", $cases: {"{{x}}": y}}}"#;
    Project::custom(MAP, fields)
        .pipe("publish k", "{}")
        .exits(2)
        .says("{{x}}: a key cannot be a template");
}

#[test]
fn one_of_our_keys_beside_environment_sections_is_an_error() {
    let amqp = "amqp: {broker: {url: 'local:'}}";
    let other = "amqp: {broker: {url: 'local:', exchange: other}}";
    for (config, arguments, key) in [
        (
            format!("state_dir: x\nproduction: {{{amqp}}}"),
            "--env production",
            "state_dir",
        ),
        (
            format!("server: {{token: t}}\nproduction: {{{amqp}}}"),
            "",
            "server",
        ),
        (
            format!("enabled: false\nproduction: {{{amqp}}}"),
            "",
            "enabled",
        ),
        (format!("{amqp}\nproduction: {{{other}}}"), "", "amqp"),
        (
            format!("{amqp}\ntest: {{enabled: false}}"),
            "--env test",
            "amqp",
        ),
        (
            format!("{amqp}\ntest: {{producer: {{wait: 1s}}}}"),
            "--env test",
            "amqp",
        ),
    ] {
        let project = Project::empty();
        project.write("config/avropub.yml", config);
        project
            .run(&format!("check {arguments}"))
            .exits(2)
            .says(&format!("{key} is at the top of a file"));
    }

    let project = Project::custom(MAP, "fields: {}");
    project.write(
        "config/pipelines/p.yml",
        "k: &k {any_version: {fields: {}}}\nproduction: {k: *k}",
    );
    project
        .run("check --env production")
        .exits(2)
        .says("k is at the top of a file");
}

#[test]
fn anchors_and_the_host_applications_keys_are_not_environments() {
    let project = Project::empty();
    let config = "base: &base {amqp: {broker: {url: 'local:'}}}\n<<: *base\nstate_dir: x\n\
        metrics: {enabled: true, url: '${other:form} {{x}}'}\njobs: {amqp: 'amqp://localhost'}";
    project.write("config/avropub.yml", config);
    project.run("check --env production").exits(0);
}

#[test]
fn a_dry_run_validates_when_the_config_is_not_enabled() {
    let project = Project::shipped();
    project.configure("enabled", "false");
    assert_eq!(
        project
            .pipe("publish-volumes --dry-run", aliquots(0..2))
            .exits(0)
            .lines()
            .len(),
        2
    );

    let mut negative = aliquot(0);
    negative["volume"] = json!(-1);
    project
        .pipe("publish-volumes --dry-run", negative.to_string())
        .exits(1)
        .says("volume");

    project.write(
        "config/pipelines/broken.yml",
        "k: {any_version: {fields: '{{'}}",
    );
    project
        .pipe("publish-volumes --dry-run", aliquots(0..1))
        .exits(2)
        .says("broken.yml");
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
}
