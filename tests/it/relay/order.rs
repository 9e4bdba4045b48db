//! Exactly the committed rows arrive, in order, and neither side waits for the other.

use super::client::Client;
use super::for_each_database;
use super::rig::{ACTIVE, DRAIN, Rig, all, insert, wait_until_it_has_messages};
use crate::support::broker::first_arrivals;
use crate::support::database::Kind;
use crate::support::proxy::Mode;
use crate::support::{KEY, wait_until};

for_each_database! {
    a_backlog_arrives_once_and_in_order_without_what_was_rolled_back,
    a_low_id_that_commits_late_is_sent_when_it_appears,
    a_transaction_that_commits_during_a_backlog_keeps_its_own_order,
    a_delete_that_waits_blocks_no_insert,
}

fn a_backlog_arrives_once_and_in_order_without_what_was_rolled_back(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..2000);
    let rolled_back = insert(KEY, 9000..9100);
    rig.database.sql(&format!("BEGIN; {rolled_back} ROLLBACK;"));
    rig.insert(2000..4500);

    assert_eq!(rig.project.run(DRAIN).exits(0).counts(), [4500, 0, 0, 0]);
    let arrived = rig.topology.drain();
    assert_eq!((arrived.len(), first_arrivals(&arrived)), (4500, all(4500)));
    assert_eq!(rig.database.sql("SELECT id FROM avropub_outbox"), "");
}

fn a_low_id_that_commits_late_is_sent_when_it_appears(kind: Kind) {
    let rig = Rig::new(kind);
    let relay = rig.project.start("relay --json");
    relay.wait_for_log(ACTIVE);
    let mut slow = Client::of(&rig.database);
    slow.run("BEGIN");
    slow.run(&insert(KEY, [3]));
    rig.insert([0]);
    slow.run(&insert(KEY, [4]));
    rig.insert([1, 2]);
    // These are also deleted, on both sides of rows that the open transaction has locked.
    rig.wait_for_rows(0);
    slow.run("COMMIT");
    rig.insert([5]);
    rig.wait_for_rows(0);

    relay.signal("TERM");
    assert_eq!(relay.wait().exits(0).counts()[0], 6);
    assert_eq!(rig.topology.first_arrivals(), all(6));
}

fn a_transaction_that_commits_during_a_backlog_keeps_its_own_order(kind: Kind) {
    let rig = Rig::new(kind);
    let mut slow = Client::of(&rig.database);
    slow.run("BEGIN");
    slow.run(&insert(KEY, [1200]));
    rig.insert(0..1100);
    slow.run(&insert(KEY, [1201]));
    rig.insert(1100..1200);

    // The relay is past the first id of the transaction, and has not yet read as far as its second.
    let proxy = rig.broker_that_is_down();
    let project = rig.project_via(rig.database.port(), proxy.port);
    project.configure("producer.max_in_flight", "100");
    let relay = project.start("relay");
    wait_until_it_has_messages(&relay, &proxy);
    slow.run("COMMIT");
    rig.insert([1202]);
    proxy.set(Mode::Pass);
    rig.wait_for_rows(0);
    assert_eq!(rig.topology.first_arrivals(), all(1203));
}

fn a_delete_that_waits_blocks_no_insert(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..4);
    let mut application = Client::of(&rig.database);
    let mut locker = Client::of(&rig.database);
    locker.run("BEGIN");
    locker.run("SELECT id FROM avropub_outbox WHERE id = 4 FOR UPDATE");

    let _relay = rig.project.start("relay");
    let waiting = match kind {
        Kind::Postgres => {
            "pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        }
        Kind::Mariadb => {
            "information_schema.processlist WHERE info LIKE 'DELETE%' AND db = DATABASE() \
             AND time_ms > 100"
        }
    };
    wait_until("the delete waits", || application.count(waiting) == 1);
    // An insert that had to wait for a lock would fail.
    application.run(match kind {
        Kind::Postgres => "SET lock_timeout = 1",
        Kind::Mariadb => "SET innodb_lock_wait_timeout = 0",
    });
    application.run(&insert(KEY, [4]));
    locker.run("COMMIT");
    rig.wait_for_rows(0);
    assert_eq!(rig.topology.first_arrivals(), all(5));
}
