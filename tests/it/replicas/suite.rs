//! Runs the tests of the store a second time, with every project's state in PostgreSQL.

use std::process::Command;

use crate::support::project::ON_POSTGRES;

/// The starts of the names of the tests that use the store most.
const SUITE: [&str; 8] = [
    "dead_letters::",
    "outbox::",
    "resume::",
    "service::idempotency::",
    "storage::reruns::",
    "storage::safeguards::",
    "receiving::delivery_limit::a_worker_that_is_killed",
    "receiving::delivery_limit::a_closed_output",
];

/// These open the files of a state directory.
const ABOUT_THE_DIRECTORY: [&str; 4] = [
    "a_store_of_a_newer_format_is_left_alone",
    "every_state_file_is_private",
    "stores_of_format_version_1_open_whole",
    "the_state_directory_is_private",
];

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn the_tests_of_the_store_pass_on_postgres() {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(ON_POSTGRES, "1").arg("--include-ignored");
    command.args(SUITE);
    for name in ABOUT_THE_DIRECTORY {
        command.args(["--skip", name]);
    }
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}");
    for name in SUITE {
        let has_run = report.contains(&format!("test {name}"));
        assert!(has_run, "no test is named {name}");
    }
}
