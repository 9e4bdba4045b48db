//! `serve --sandbox`, `Publisher::sandbox`, and the tests in `docs/testing.md`.

use std::path::Path;
use std::process::Command;

use avropub::history::Query;
use avropub::{Publisher, Relay};
use serde_json::{Value, json};

use super::client::{Call, Service};
use super::tools::succeed;
use super::{PUBLISH, each, negative};
use crate::support::proxy::Proxy;
use crate::support::{KEY, Project, aliquot, block_on, python, repository};

fn messages(service: &Service) -> Value {
    service.get("/v1/messages").gives(200).json()["messages"].take()
}

/// A project whose config names a broker and two databases, all at the port of `server`.
fn naming(server: &Proxy) -> Project {
    let project = Project::shipped();
    let address = format!("app:secret@127.0.0.1:{}", server.port);
    project.configure("amqp.broker.url", &format!("amqp://{address}"));
    project.configure("state_url", &format!("postgres://{address}/state"));
    project.configure("relay.url", &format!("postgres://{address}/app"));
    project
}

#[test]
fn a_sandbox_reaches_no_server_whatever_the_config_and_the_environment_say() {
    let server = Proxy::down();
    let mut project = naming(&server);
    project.configure("amqp.broker.password", "${A_SECRET_THAT_IS_NOT_SET}");
    let address = format!("app:secret@127.0.0.1:{}", server.port);
    project.set_variable("RABBITMQ_URL", &format!("amqp://{address}"));
    project.set_variable("AVROPUB_STATE_URL", &format!("postgres://{address}/state"));
    project.set_variable("AVROPUB_STATE_DIR", "state");
    let temporary = project.path("temporary");
    std::fs::create_dir(&temporary).unwrap();
    project.set_variable("TMPDIR", temporary.to_str().unwrap());

    let service = Service::listening(project.start("serve --sandbox --listen 0 --json"));
    service.post(PUBLISH, aliquot(1)).gives(200);
    service.post("/v1/reload", "{}").gives(200);
    service.post(PUBLISH, negative(2)).gives(422);
    service.post(PUBLISH, aliquot(3)).gives(200);

    let sent = messages(&service);
    assert_eq!(each(&sent, "outcome"), ["confirmed", "dead", "confirmed"]);
    assert_eq!(sent[0]["value"]["insertSize"], 3);
    let status = service.status();
    assert_eq!(status["sandbox"], true);
    assert_eq!(status["reload"]["needs_restart"], json!([]));
    assert_eq!(temporary.read_dir().unwrap().count(), 1);

    service.stop();
    assert_eq!(server.connections(), 0);
    assert_eq!(temporary.read_dir().unwrap().count(), 0);
    assert!(!project.path("state").exists());
    assert!(!project.path("config/.avropub").exists());
    project.run("serve --sandbox --relay").exits(2);
}

#[test]
fn clearing_a_sandbox_leaves_nothing_of_the_last_test() {
    let project = Project::shipped();
    project.configure("enabled", "false");
    let service = Service::listening(project.start("serve --sandbox --listen 0 --json"));
    let keyed = |number| {
        service
            .post(PUBLISH, aliquot(number))
            .with("Idempotency-Key", "k")
    };
    keyed(1).gives(200);
    service.post(PUBLISH, negative(1)).gives(422);

    Call::new(service.port, "DELETE", "/v1/messages").gives(204);
    assert_eq!(messages(&service), json!([]));
    assert_eq!(service.status()["dead_letters"], 0);
    keyed(2).gives(200);
    assert_eq!(messages(&service)[0]["value"]["insertSize"], 2);
    service.stop();
}

#[test]
fn a_librarys_sandbox_reaches_no_server_and_relays_no_table() {
    let server = Proxy::down();
    let project = naming(&server);
    block_on(async {
        let publisher = Publisher::sandbox(project.config()).await.unwrap();
        publisher.reload().await.unwrap();
        let outcome = publisher.publish(KEY, &aliquot(1)).await.unwrap();
        assert_eq!(outcome.name(), "confirmed");
        let history = publisher.history().unwrap();
        let sent = history.search(&Query::default(), 10).await.unwrap().entries;
        assert_eq!(sent[0].value::<Value>().unwrap()["insertSize"], 1);
        assert!(Relay::open(&publisher).await.is_err());
        publisher.close().await.unwrap();
    });
    assert_eq!(server.connections(), 0);
}

/// Runs the manual's test in this language, and returns what the runner printed.
fn run_manuals_test(language: &str, file: &str, runner: &mut Command) -> String {
    let manual = std::fs::read_to_string(repository("docs/testing.md")).unwrap();
    let (_, rest) = manual.split_once(&format!("```{language}\n")).unwrap();
    let (code, _) = rest.split_once("```").unwrap();
    let project = Project::shipped();
    project.write(file, code);

    let binaries = Path::new(env!("CARGO_BIN_EXE_avropub")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let broker = Proxy::down();
    runner
        .arg(file)
        .current_dir(project.path(""))
        .env("PATH", path);
    runner.env("RABBITMQ_URL", format!("amqp://127.0.0.1:{}", broker.port));
    let printed = succeed(runner);
    assert_eq!(broker.connections(), 0);
    printed
}

#[test]
#[ignore = "needs Ruby"]
fn the_manuals_minitest_passes() {
    let printed = run_manuals_test("ruby", "volume_test.rb", &mut Command::new("ruby"));
    assert!(
        printed.contains("1 assertions, 0 failures, 0 errors"),
        "{printed}"
    );
}

#[test]
#[ignore = "needs the Python tools"]
fn the_manuals_pytest_passes() {
    let printed = run_manuals_test("python", "test_volume.py", python().args(["-m", "pytest"]));
    assert!(printed.contains("1 passed"), "{printed}");
}
