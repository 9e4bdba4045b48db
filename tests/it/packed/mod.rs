//! Inputs that are not plain text, as other programs write them.

mod containers;
mod gzip;
#[cfg(feature = "server")]
mod http;
mod refused;
#[cfg(feature = "xlsx")]
mod workbooks;

use std::ops::Index;

use tempfile::TempDir;

use crate::support::{Project, python, repository};

/// The files that a Python script has written.
struct Written(std::collections::HashMap<String, Vec<u8>>);

impl Index<&str> for Written {
    type Output = Vec<u8>;

    fn index(&self, name: &str) -> &Vec<u8> {
        &self.0[name]
    }
}

/// Runs a script that has the functions of `tests/peers/writers.py`, in an empty folder.
#[track_caller]
fn written_by(script: &str) -> Written {
    let folder = TempDir::new().unwrap();
    let writers = std::fs::read_to_string(repository("tests/peers/writers.py")).unwrap();
    let output = python()
        .args(["-c", &format!("{writers}\n{script}")])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut files = std::collections::HashMap::new();
    for entry in folder.path().read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        files.insert(name, std::fs::read(entry.path()).unwrap());
    }
    Written(files)
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repository("tests/fixtures/packed").join(name)).unwrap()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    use std::io::Write;
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// The field `v` of each message that has reached the queue of a custom project.
fn arrived(project: &Project) -> Vec<serde_json::Value> {
    let messages = project.run("consume q --timeout 0").exits(0).lines();
    messages.iter().map(|m| m["value"]["v"].clone()).collect()
}

/// Stops a slow run over the file `in`, whose records are 0 to `count`, and resumes it.
#[track_caller]
fn assert_resumes(project: &Project, count: usize) {
    let running = project.start("publish k in --json --rate 20");
    crate::support::wait_until("a message arrives", || {
        !project.run("consume q --peek --limit 1").out.is_empty()
    });
    running.signal("TERM");
    let [confirmed, held, ..] = running.wait().exits(2).says("--resume").counts();
    let rest = project.run("publish k in --json --resume").exits(0);
    assert_eq!(rest.counts(), [count - confirmed - held, 0, 0, 0]);
    assert_eq!(arrived(project), (0..count).collect::<Vec<_>>());
}
