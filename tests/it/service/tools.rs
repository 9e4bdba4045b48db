//! The service as other programs meet it: a browser and an API fuzzer.

use std::path::PathBuf;
use std::process::Command;

use super::client::Service;
use super::{TOKEN, arrived, negative, with_broker_down};
use crate::support::{Project, aliquot, json_lines, repository};

fn tool(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("AVROPUB_TOOLS").expect("run this test through scripts/test"))
        .join(path)
}

/// Returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.env("no_proxy", "127.0.0.1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{said}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    said
}

/// Runs one of the scenarios of `page.js`.
#[track_caller]
pub fn browse(scenario: &str, url: &str) {
    let mut node = Command::new("node");
    node.arg(repository("tests/it/service/page.js"))
        .args([scenario, url, TOKEN]);
    succeed(node.env("NODE_PATH", tool("node_modules")));
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_can_be_worked_by_keyboard_and_shows_records_as_text() {
    let project = Project::shipped();
    let mut markup = aliquot(5);
    markup["aliquot_type"] = "<img src=x onerror=alert(1)>".into();
    project
        .pipe(
            "publish-volumes",
            json_lines((0..5).map(negative).chain([markup])),
        )
        .exits(1);
    let template = "config/pipelines/volumes.yml";
    project.write(
        template,
        project.read(template).replace("$min: 0", "$min: -4"),
    );
    browse("tend", &Service::start(&project).url());
    assert_eq!(arrived(&project).len(), 4);
    assert_eq!(project.run("dlq list --json").lines().len(), 1);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_previews_a_record_with_all_its_digits() {
    let schema = r#"{"type": "record", "name": "r", "fields": [{"name": "big", "type": "long"}]}"#;
    let project = Project::custom(schema, "fields: '{{this}}'");
    let service = Service::start(&project);
    browse("preview", &service.url());
    assert_eq!(service.status()["answered"]["read"], 0);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_asks_for_the_token_and_shows_an_outage() {
    let (project, _proxy) = with_broker_down();
    project.configure("server.token", TOKEN);
    project.configure(
        "circuit_breaker",
        "{failure_threshold: 1, recovery_timeout: 1h}",
    );
    browse("outage", &Service::start(&project).url());
}

#[test]
#[ignore = "needs the Python tools"]
fn schemathesis_finds_no_server_error_and_no_answer_that_the_document_does_not_describe() {
    // Of the records that it makes up, some fit this schema and the rest are dead letters.
    let schema = r#"{"type": "map", "values": ["null", "boolean", "long", "string"]}"#;
    let project = Project::custom(schema, "fields: '{{this}}'");
    project.configure("server.token", TOKEN);
    let service = Service::start(&project);
    let authorization = format!("Bearer {TOKEN}");
    // With a key that it makes up, a call would seldom get as far as the readers.
    // Many of those calls are dry runs or have a bad query, so that route gets more of them.
    let settings = r#"
        [parameters]
        "path.key" = "k"
        [[operations]]
        include-path = "/v1/publish/{key}"
        generation.max-examples = 300
    "#;
    project.write("schemathesis.toml", settings);
    let checks = "not_a_server_error,status_code_conformance,\
                  content_type_conformance,response_schema_conformance";
    let mut fuzzer = Command::new(tool("bin/schemathesis"));
    fuzzer.current_dir(project.path("")).args([
        "run",
        &format!("{}/openapi.json", service.url()),
        "--checks",
        checks,
    ]);
    let said = succeed(fuzzer.args([
        "--seed",
        "1",
        "--header",
        &format!("Authorization: {authorization}"),
    ]));
    assert!(said.contains("Tested: 9"), "{said}");
    let answered = &service
        .get("/v1/status")
        .with("Authorization", authorization)
        .gives(200)
        .json()["answered"];
    assert!(
        answered["confirmed"] != 0 && answered["dead"] != 0,
        "{answered}"
    );
    println!("{said}{answered}");
}
