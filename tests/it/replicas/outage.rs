//! Publishing while PostgreSQL is down.

use super::{KEY, PATIENT, PUBLISH, Replica, Site, negative};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, aliquot, aliquots, wait_until};

/// A machine that reaches the database through a proxy.
fn behind_proxy(site: &Site) -> (Project, Proxy) {
    let proxy = Proxy::to(site.database.port());
    let project = site.machine();
    project.configure("state_url", &site.database.url_via(proxy.port));
    (project, proxy)
}

fn wait_until_it_stores(replica: &Replica) {
    wait_until("the replica reconnects", || {
        replica.post(PUBLISH, negative(0)).send().unwrap().status == 422
    });
}

/// Publishes the aliquot `number`, and tries all that needs the store.
fn assert_only_storing_fails(replica: &Replica, number: usize) {
    replica.post(PUBLISH, aliquot(number)).gives(200);
    let dead = replica.post(PUBLISH, negative(number)).gives(503);
    assert!(!dead.says("state_url").body.contains(":test@"));
    let with_key = replica.post(PUBLISH, aliquot(99)).with(KEY, "a");
    with_key.gives(503).says("state_url");
    replica.get("/readyz").gives(200);
    assert_eq!(replica.status()["trouble_kind"], "store");
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn what_the_broker_confirms_is_confirmed_from_the_start_and_through_an_outage() {
    for fault in [Mode::Down, Mode::Silent] {
        let site = Site::new();
        let (project, database) = behind_proxy(&site);
        project.configure(PATIENT.0, PATIENT.1);
        database.set(fault);
        let replica = Replica::start(project);
        replica.post(PUBLISH, aliquot(0)).gives(200);
        // This hangs up on the attempt that is still waiting for an answer.
        database.set(Mode::Down);
        assert_only_storing_fails(&replica, 1);

        database.set(Mode::Pass);
        wait_until_it_stores(&replica);
        database.set(fault);
        assert_only_storing_fails(&replica, 2);

        database.set(Mode::Down);
        database.set(Mode::Pass);
        wait_until_it_stores(&replica);
        replica.post(PUBLISH, aliquot(3)).with(KEY, "a").gives(200);
        assert_eq!(site.topology.first_arrivals(), [0, 1, 2, 3]);
    }
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_call_that_is_kept_waiting_by_the_database_still_goes_to_the_broker() {
    let site = Site::new();
    let (project, database) = behind_proxy(&site);
    let replica = Replica::start(project);
    wait_until("it has a link", || replica.status()["connected"] == true);
    database.set(Mode::Silent);
    // Finding the database down takes longer than `hold_after`.
    replica.post(PUBLISH, aliquot(0)).gives(200);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn with_the_broker_down_too_a_record_gets_503_and_never_arrives() {
    let site = Site::new();
    let (project, database) = behind_proxy(&site);
    site.broker.set(Mode::Down);
    let replica = Replica::start(project);
    replica.post(PUBLISH, aliquot(0)).gives(202);
    database.set(Mode::Down);
    replica.post(PUBLISH, aliquot(1)).gives(503);

    site.broker.set(Mode::Pass);
    wait_until("it has a link", || replica.status()["connected"] == true);
    // It would overtake the held one.
    replica.post(PUBLISH, aliquot(2)).gives(503);
    database.set(Mode::Pass);
    site.wait_until_drained();
    assert_eq!(site.topology.first_arrivals(), [0]);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn commands_that_need_the_store_fail_and_a_pipe_is_still_published() {
    let site = Site::new();
    let (project, database) = behind_proxy(&site);
    database.set(Mode::Down);
    project.write("a.jsonl", aliquots(5..9));
    for command in [
        "outbox list",
        "outbox flush",
        "outbox purge --all",
        "dlq list",
        "dlq retry --all",
        "publish-volumes a.jsonl",
    ] {
        project.run(command).exits(2).says("cannot connect to");
    }
    let piped = project.pipe("publish-volumes --json", aliquots(0..3));
    assert_eq!(piped.exits(0).counts(), [3, 0, 0, 0]);
    assert_eq!(site.topology.first_arrivals(), [0, 1, 2]);

    site.broker.set(Mode::Down);
    let unread = project.pipe("publish-volumes --wait 0", aliquots(3..5));
    unread.exits(2).says("nothing was read");
}
