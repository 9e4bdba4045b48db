//! A service whose state directory or login fails.

use serde_json::json;

use super::client::Service;
use super::{PUBLISH, arrived, negative, with_broker_down};
use crate::support::broker::{Topology, shared_port, url};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, aliquot, wait_until};

const STATE_DIR: &str = "config/.avropub";

fn delete(project: &Project) {
    std::fs::remove_dir_all(project.path(STATE_DIR)).unwrap();
}

fn replace(project: &Project) {
    std::fs::rename(project.path(STATE_DIR), project.path("old")).unwrap();
    project.run("outbox list").exits(0);
}

fn delete_log(project: &Project) {
    std::fs::remove_file(project.path(STATE_DIR).join("state.db-wal")).unwrap();
}

#[test]
fn nothing_is_accepted_for_a_state_directory_that_is_gone_or_replaced() {
    for lose in [delete, replace, delete_log] {
        let (project, _broker) = with_broker_down();
        let service = Service::start(&project);
        let repeatable = service
            .post(PUBLISH, aliquot(0))
            .with("Idempotency-Key", "first");
        repeatable.gives(202);
        lose(&project);
        service
            .post(PUBLISH, aliquot(1))
            .gives(503)
            .says("deleted or replaced");
        service.post(PUBLISH, negative(2)).gives(503);
        repeatable.gives(503);
        service.get("/readyz").gives(503);
        assert_eq!(service.status()["trouble_kind"], "store");
    }
}

#[test]
fn the_local_bus_confirms_nothing_into_a_deleted_file() {
    let project = Project::shipped();
    let service = Service::start(&project);
    service.post(PUBLISH, aliquot(0)).gives(200);
    delete(&project);
    service.post(PUBLISH, aliquot(1)).gives(200);
    assert_eq!(arrived(&project).len(), 1);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn what_was_held_before_the_directory_went_is_still_delivered() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    proxy.set(Mode::Down);
    let service = Service::start(&project);
    service.post(PUBLISH, aliquot(0)).gives(202);
    delete(&project);
    proxy.set(Mode::Pass);
    wait_until("the outbox is empty", || service.status()["held"] == 0);
    assert_eq!(topology.first_arrivals(), [0]);
}

#[test]
fn a_damaged_answer_is_not_replayed() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let call = service
        .post(PUBLISH, aliquot(0))
        .with("Idempotency-Key", "first");
    let first = call.gives(200).json();
    let database = rusqlite::Connection::open(project.path(STATE_DIR).join("state.db")).unwrap();
    database
        .execute_batch("UPDATE answers SET answer = CAST(replace(answer, '200', '202') AS BLOB)")
        .unwrap();
    assert_eq!(call.gives(200).json(), first);
    assert_eq!(call.gives(200).header("idempotent-replayed"), Some("true"));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_refused_login_is_not_taken_for_an_outage() {
    let topology = Topology::new(shared_port());
    let project = topology.project();
    project.configure(
        "amqp.broker.url",
        &url(topology.port).replace(":guest@", ":wrong@"),
    );
    let service = Service::start(&project);
    wait_until("the login is refused", || {
        service.status()["trouble_kind"] == "login"
    });
    service.process.wait_for_log("until its login is fixed");
    service.get("/readyz").gives(503).says("refuses the login");
    assert_eq!(
        service.post(PUBLISH, aliquot(0)).gives(202).counts(),
        [0, 1, 0, 0]
    );
    let retry = service
        .post("/v1/dead-letters/retry", json!({"all": true}))
        .gives(502);
    assert_eq!(retry.header("retry-after"), None);
}
