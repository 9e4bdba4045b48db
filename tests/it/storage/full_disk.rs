//! An outbox that has filled its disk.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::broker::{Topology, first_arrivals, shared_port};
use crate::support::project::Ran;
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, aliquots};

const DISK_MIB: usize = 10;
/// More than fit on that disk.
const COUNT: usize = 40_000;

/// Runs avropub with little room for its state directory.
struct SmallDisk<'a> {
    project: &'a Project,
    /// The process whose mount namespace has the small file system. Without one, the size of each file is limited.
    mount: Option<Child>,
}

/// Any user may mount a tmpfs in a user namespace. Where those are forbidden, the limit on files stands in.
fn mounted(project: &Project) -> SmallDisk<'_> {
    std::fs::create_dir(project.path("disk")).unwrap();
    let script =
        format!("mount -t tmpfs -o size={DISK_MIB}m tmpfs \"$0\" && echo mounted && exec cat");
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--user", "--map-root-user", "--mount", "sh", "-c", &script])
        .arg(project.path("disk"));
    let mut disk = SmallDisk {
        project,
        mount: unshare
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .ok(),
    };
    let said = disk
        .mount
        .as_mut()
        .and_then(|child| BufReader::new(child.stdout.take()?).lines().next()?.ok());
    if said.as_deref() == Some("mounted") {
        disk
    } else {
        limited(project)
    }
}

fn limited(project: &Project) -> SmallDisk<'_> {
    SmallDisk {
        project,
        mount: None,
    }
}

impl SmallDisk<'_> {
    fn shell(&self, script: &str) -> Ran {
        let mut command;
        match &self.mount {
            Some(mount) => {
                command = Command::new("nsenter");
                command.args([
                    "--user",
                    "--mount",
                    "--preserve-credentials",
                    "--target",
                    &mount.id().to_string(),
                ]);
                command.args(["sh", "-c", &format!("cd \"$1\" && {script}")]);
            }
            None => {
                let blocks = DISK_MIB * 2048;
                command = Command::new("sh");
                command.args([
                    "-c",
                    &format!("trap '' XFSZ && ulimit -f {blocks} && cd \"$1\" && {script}"),
                ]);
            }
        }
        command
            .arg(env!("CARGO_BIN_EXE_avropub"))
            .arg(self.project.path(""));
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("AVROPUB_STATE_DIR", "disk/state");
        let output = command.output().unwrap();
        Ran {
            code: output.status.code().unwrap_or(-1),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8_lossy(&output.stderr).into_owned(),
            bytes: output.stdout,
        }
    }

    fn run(&self, arguments: &str) -> Ran {
        self.shell(&format!("\"$0\" {arguments}"))
    }

    /// Holds messages until no more fit, and lets another program take the room that is left. Returns how many.
    fn fill(&self) -> usize {
        self.project.write("in.jsonl", aliquots(0..COUNT));
        let [_, held, ..] = self
            .run("publish-volumes in.jsonl --json --wait 0")
            .exits(2)
            .says("state.db")
            .counts();
        assert!(held > 2000, "only {held} were held");
        if self.mount.is_some() {
            self.shell("cat /dev/zero > disk/other").exits(1);
        }
        held
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        if let Some(mount) = &mut self.mount {
            let _ = mount.kill();
            let _ = mount.wait();
        }
    }
}

fn can_be_listed_and_purged(make: fn(&Project) -> SmallDisk<'_>) {
    let (project, _broker) = super::with_broker_down();
    let disk = make(&project);
    let held = disk.fill();
    assert_eq!(disk.run("outbox list").exits(0).out.lines().count(), held);
    disk.run("outbox purge --all")
        .exits(0)
        .says(&format!("purged {held} "));
    project.write("in.jsonl", aliquots(0..2000));
    assert_eq!(
        disk.run("publish-volumes in.jsonl --json --wait 0")
            .exits(75)
            .counts(),
        [0, 2000, 0, 0]
    );
}

fn can_be_flushed_with_no_copies(make: fn(&Project) -> SmallDisk<'_>) {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    proxy.set(Mode::Down);
    let disk = make(&project);
    let held = disk.fill();
    proxy.set(Mode::Pass);
    assert_eq!(
        disk.run("outbox flush --json").exits(0).counts(),
        [held, 0, 0, 0]
    );
    let arrived = topology.drain();
    assert_eq!(
        (arrived.len(), first_arrivals(&arrived).len()),
        (held, held)
    );
}

#[test]
fn on_a_full_file_system_it_can_be_listed_and_purged() {
    can_be_listed_and_purged(mounted);
}

#[test]
fn at_the_limit_on_a_files_size_it_can_be_listed_and_purged() {
    can_be_listed_and_purged(limited);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn on_a_full_file_system_it_can_be_flushed() {
    can_be_flushed_with_no_copies(mounted);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn at_the_limit_on_a_files_size_it_can_be_flushed() {
    can_be_flushed_with_no_copies(limited);
}
