//! The service as an API fuzzer meets it.

use std::path::PathBuf;
use std::process::Command;

use super::TOKEN;
use super::client::Service;
use crate::support::Project;

pub fn tool(path: &str) -> PathBuf {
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
    assert!(said.contains("Tested: 11"), "{said}");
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
