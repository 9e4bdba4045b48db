//! One relay is active, and a standby takes over when that one is lost.

use avropub::relay::Role;
use avropub::{ErrorKind, Publisher, Relay};

use super::client::Client;
use super::for_each_database;
use super::rig::{ACTIVE, Listening, Rig, STANDBY, all, wait_until_it_has_messages};
use crate::support::broker::first_arrivals;
use crate::support::database::Kind;
use crate::support::proxy::{Mode, Proxy};
use crate::support::{block_on, wait_until};

for_each_database! {
    a_standby_takes_over_from_a_relay_that_is_killed_in_mid_flight,
    a_relay_whose_connection_goes_silent_stops_sending_and_is_replaced,
    rows_that_are_confirmed_while_the_database_is_away_are_not_sent_again,
    closing_the_publisher_ends_a_relay_in_the_library_and_frees_the_lock,
}

fn a_standby_takes_over_from_a_relay_that_is_killed_in_mid_flight(kind: Kind) {
    let rig = Rig::new(kind);
    let broker = Proxy::to(rig.topology.port);
    let project = rig.project_via(rig.database.port(), broker.port);
    project.configure("producer.max_in_flight", "100");
    let first = project.start("relay");
    first.wait_for_log(ACTIVE);
    // Both spellings name one table, and so one lock.
    let schema = match kind {
        Kind::Postgres => "public",
        Kind::Mariadb => &rig.database.name,
    };
    let table = format!("{schema}.avropub_outbox");
    rig.project.configure("relay.table", &table);
    let second = rig.project.start("relay");
    second.wait_for_log(STANDBY);

    broker.set_after(150_000, Mode::Silent);
    rig.insert(0..1000);
    broker.wait_for(Mode::Silent);
    drop(first);
    second.wait_for_log(ACTIVE);
    rig.wait_for_rows(0);
    assert_eq!(rig.topology.first_arrivals(), all(1000));
}

fn a_relay_whose_connection_goes_silent_stops_sending_and_is_replaced(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..10);
    let database = Proxy::to(rig.database.port());
    let broker = rig.broker_that_is_down();
    let project = rig.project_via(database.port, broker.port);
    let first = Listening::start(&project, "relay");
    wait_until_it_has_messages(&first.process, &broker);
    let second = rig.project.start("relay");
    second.wait_for_log(STANDBY);

    database.set(Mode::Silent);
    // A notification is no sign of life of the session that it goes to.
    rig.insert([10]);
    second.wait_for_log(ACTIVE);
    first.process.wait_for_log("the database has not answered");
    first.get("/readyz").gives(503);
    rig.wait_for_rows(0);

    // The first had messages waiting for the broker. Active again, it sends only what is new.
    database.set(Mode::Pass);
    broker.set(Mode::Pass);
    drop(second);
    rig.insert([11]);
    rig.wait_for_rows(0);
    first.get("/readyz").gives(200);
    let arrived = rig.topology.drain();
    assert_eq!((arrived.len(), first_arrivals(&arrived)), (12, all(12)));
}

fn rows_that_are_confirmed_while_the_database_is_away_are_not_sent_again(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..10);
    let database = Proxy::to(rig.database.port());
    let project = rig.project_via(database.port, rig.topology.port);
    let mut locker = Client::of(&rig.database);
    locker.run("BEGIN");
    locker.run("SELECT id FROM avropub_outbox FOR UPDATE");
    let relay = Listening::start(&project, "relay");
    relay.wait_for("the rows are confirmed", |status| {
        status["relay"]["counts"]["confirmed"] == 10
    });

    database.set(Mode::Down);
    relay.wait_for("the connection is lost", |status| {
        status["relay"]["role"] == "connecting" && status["relay"]["trouble"].is_string()
    });
    database.set(Mode::Pass);
    relay.wait_for("it is back", |status| status["relay"]["role"] == "active");
    locker.run("COMMIT");
    rig.insert([10]);
    rig.wait_for_rows(0);
    let arrived = rig.topology.drain();
    assert_eq!((arrived.len(), first_arrivals(&arrived)), (11, all(11)));
}

fn closing_the_publisher_ends_a_relay_in_the_library_and_frees_the_lock(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..3);
    let publisher = block_on(Publisher::open(rig.project.config())).unwrap();
    let relay = block_on(Relay::open(&publisher)).unwrap();
    let monitor = relay.monitor();
    let mut running = None;
    block_on(async { running = Some(tokio::spawn(relay.run(std::future::pending()))) });
    wait_until("the table is empty", || monitor.status().backlog == Some(0));
    assert_eq!(monitor.status().role, Role::Active);
    let standby = rig.project.start("relay");
    standby.wait_for_log(STANDBY);

    block_on(publisher.close()).unwrap();
    let relayed = block_on(running.unwrap()).unwrap();
    assert_eq!(relayed.stop.unwrap().kind(), ErrorKind::Closed);
    assert_eq!(relayed.status.counts.confirmed, 3);
    standby.wait_for_log(ACTIVE);
}
