//! A file that changes while it is read.

use std::io::Read;
use std::process::Stdio;

use avropub::{ErrorKind, Input, Publisher};

use super::{arrived, numbers};
use crate::support::{KEY, Project, aliquots, block_on};

/// Far more than a reader takes in before its first records are settled.
const COUNT: usize = 6000;

/// The file overwritten in place, cut, and appended to.
fn changes() -> [String; 3] {
    let original = aliquots(0..COUNT);
    [
        original.replace("1.5", "7.5"),
        original[..original.len() / 2].to_owned(),
        aliquots(0..COUNT + 1),
    ]
}

#[test]
fn a_run_stops_before_it_sends_a_changed_byte() {
    for changed in changes() {
        let project = Project::shipped();
        project.configure("producer.max_in_flight", "100");
        project.write("a.jsonl", aliquots(0..COUNT));
        let publisher = block_on(Publisher::open(project.config())).unwrap();
        let mut changed = Some(changed);
        let run = publisher
            .run(KEY, vec![Input::file(project.path("a.jsonl")).unwrap()])
            .watch(|_| {
                if let Some(content) = changed.take() {
                    project.write("a.jsonl", content);
                }
            });
        let summary = block_on(run.finish());

        let stop = summary.stop.expect("the run went on to the end");
        assert_eq!(stop.kind(), ErrorKind::Input);
        assert!(stop.to_string().contains("has changed"), "{stop}");
        assert_eq!(summary.counts.dead, 0);
        let messages = arrived(&project);
        assert_eq!(
            numbers(&messages),
            Vec::from_iter(0..summary.counts.confirmed)
        );
        assert!(
            messages
                .iter()
                .all(|message| message["value"]["volume"] == 1.5)
        );
    }
}

#[test]
fn encode_stops_too() {
    for changed in changes() {
        let project = Project::shipped();
        project.write("a.jsonl", aliquots(0..COUNT));
        let mut command = project.command();
        let mut child = command
            .args(["encode", KEY, "a.jsonl"])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The command cannot get far while nobody reads its output.
        child
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0; 1])
            .unwrap();
        project.write("a.jsonl", changed);
        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{said}");
        assert!(
            said.contains("a.jsonl: ") && said.contains("has changed"),
            "{said}"
        );
    }
}
