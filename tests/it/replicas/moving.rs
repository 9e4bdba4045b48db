//! `state move`.

use serde_json::{Value, json};

use super::{KEY, PUBLISH, Site, mend_template, negative};
use crate::service::client::Service;
use crate::support::proxy::Mode;
use crate::support::{Project, aliquot, aliquots, json_lines, wait_until};

const HOLD: &str = "publish-volumes a.jsonl --wait 0 --json";

/// A project that keeps its state in its directory, while the broker is down.
fn with_directory(site: &Site) -> Project {
    site.broker.set(Mode::Down);
    let project = site.topology.project_via(site.broker.port);
    project.configure("state_url", "null");
    project.configure("history", "{keep: 14d}");
    project
}

/// What a command lists, without the numbers that the store gives.
fn listed(project: &Project, command: &str) -> Vec<Value> {
    let mut lines = project.run(command).exits(0).lines();
    for line in &mut lines {
        line["id"].take();
    }
    lines
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn everything_moves_and_goes_on_working() {
    let site = Site::new();
    let project = with_directory(&site);
    let earlier = site.machine();
    let held_earlier = earlier.pipe("publish-volumes --wait 0", aliquots(0..5));
    held_earlier.exits(75);
    project.write("a.jsonl", aliquots(5..10) + &json_lines([negative(11)]));
    project.run(HOLD).exits(1);
    let call = |service: &Service| service.post(PUBLISH, aliquot(10)).with(KEY, "a").gives(202);
    let service = Service::start(&project);
    let first_answer = call(&service);
    wait_until("the call is in the history", || {
        listed(&project, "history --json").len() == 7
    });
    drop(service);
    let held = listed(&project, "outbox list --json");
    let dead = listed(&project, "dlq list --json");
    let history = project.run("history --json").exits(0).lines();
    project.run("state move").exits(2).says("set state_url");

    project.configure("state_url", &site.database.url());
    let warned = project.run("dlq list").exits(0);
    warned.says("still has 6 held message(s) and 1 dead letter(s)");
    assert!(project.run("doctor").out.contains("avropub state move"));
    let moved = project.run("state move --json").exits(0).lines();
    for (name, count) in [
        ("held", 6),
        ("dead_letters", 1),
        ("checkpoints", 1),
        ("answers", 1),
    ] {
        assert_eq!(moved[0][name], json!(count), "{name}");
    }
    project.run("state move").exits(0).says("moved 0 held");
    assert!(!project.run("dlq list").err.contains("still has"));
    std::fs::remove_dir_all(project.path("config/.avropub")).unwrap();

    assert_eq!(listed(&project, "outbox list --json")[5..], held);
    assert_eq!(listed(&project, "dlq list --json"), dead);
    assert_eq!(project.run("history --json").exits(0).lines(), history);
    assert_eq!(call(&site.replica(&[])).body, first_answer.body);
    let rerun = project.run(HOLD).exits(75).says("only its held messages");
    assert_eq!(rerun.counts(), [0; 4]);
    site.broker.set(Mode::Pass);
    let flushed = project.run("outbox flush --json").exits(0);
    assert_eq!(flushed.counts(), [11, 0, 0, 0]);
    mend_template(&project);
    project.run("dlq retry --all").exits(0);
    assert_eq!(site.topology.first_arrivals(), Vec::from_iter(0..12));
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_move_that_ends_between_its_two_commits_copies_nothing_twice() {
    let site = Site::new();
    let project = with_directory(&site);
    project.write("a.jsonl", aliquots(0..2500));
    project.run(HOLD).exits(75);
    let held = listed(&project, "outbox list --json");
    let directory = rusqlite::Connection::open(project.path("config/.avropub/state.db")).unwrap();
    let interrupt = "CREATE TRIGGER interrupt BEFORE DELETE ON outbox WHEN old.id = 1500
                     BEGIN SELECT raise(ABORT, 'interrupted'); END";
    directory.execute_batch(interrupt).unwrap();

    project.configure("state_url", &site.database.url());
    for _ in 0..2 {
        project.run("state move").exits(2).says("interrupted");
        assert_eq!(site.held(), 2000);
    }
    directory.execute_batch("DROP TRIGGER interrupt").unwrap();
    project.run("state move").exits(0).says("moved 1500 held");
    assert_eq!(listed(&project, "outbox list --json"), held);
    assert_eq!(site.sql("SELECT sum(depth) FROM lanes"), "2500");
    assert_eq!(site.sql("SELECT count(*) FROM moved_rows"), "0");
    assert_eq!(project.run(HOLD).exits(75).counts(), [0; 4]);
}
