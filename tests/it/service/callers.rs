//! The callers in `docs/service.md`, run as they are written.

use std::process::Command;

use super::arrived;
use super::client::Service;
use super::tools::succeed;
use crate::support::{Project, python, repository};

/// The manual's caller in this language, with the address of `service`.
fn caller(language: &str, service: &Service) -> String {
    let manual = std::fs::read_to_string(repository("docs/service.md")).unwrap();
    let (_, callers) = manual.split_once("## Callers").unwrap();
    let (_, rest) = callers.split_once(&format!("```{language}\n")).unwrap();
    let (code, _) = rest.split_once("```").unwrap();
    code.replace("http://127.0.0.1:8420", &service.url())
}

/// Runs a caller in two processes, as a job that is retried runs. `interpreter` takes the code as
/// its last argument.
fn assert_publishes_once(language: &str, interpreter: &mut Command, records: usize) {
    let project = Project::shipped();
    let service = Service::start(&project);
    interpreter.current_dir(project.path(""));
    interpreter.arg(caller(language, &service));
    let first = succeed(interpreter);
    let retried = succeed(interpreter);
    assert_eq!(retried, first);

    let messages = arrived(&project);
    assert_eq!(messages.len(), records, "{first}");
    assert!(first.contains(messages[0]["message_id"].as_str().unwrap()));
}

#[test]
#[ignore = "needs curl"]
fn the_curl_caller_publishes_once_when_it_is_run_again() {
    assert_publishes_once("sh", Command::new("sh").arg("-c"), 3);
}

#[test]
#[ignore = "needs the Python tools"]
fn the_python_caller_publishes_once_when_it_is_run_again() {
    assert_publishes_once("python", python().arg("-c"), 1);
}

#[test]
#[ignore = "needs Ruby"]
fn the_ruby_caller_publishes_once_when_it_is_run_again() {
    assert_publishes_once("ruby", Command::new("ruby").arg("-e"), 1);
}

#[test]
#[ignore = "needs Ruby"]
fn the_ruby_caller_keeps_the_milliseconds_of_a_time() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let mut ruby = Command::new("ruby");
    ruby.current_dir(project.path(""));
    succeed(ruby.args(["-e", &caller("ruby", &service)]));
    let message = &arrived(&project)[0];
    assert_eq!(message["value"]["recordedAt"], "2026-09-14T08:15:00.123Z");
}
