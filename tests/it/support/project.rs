//! A user's folder, and the `avropub` command run in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};

use avropub::Config;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::database::Database;
use super::{repository, wait_until};

/// If this variable is set, each project keeps its state in a PostgreSQL database of its own.
pub const ON_POSTGRES: &str = "AVROPUB_TEST_ON_POSTGRES";

pub struct Project {
    folder: TempDir,
    variables: BTreeMap<String, String>,
    /// See [`ON_POSTGRES`].
    pub state_database: Option<Database>,
}

impl Project {
    pub fn empty() -> Project {
        Project {
            folder: TempDir::new().unwrap(),
            variables: BTreeMap::new(),
            state_database: None,
        }
    }

    /// With the shipped config, pipelines, schemas and sample data.
    pub fn shipped() -> Project {
        let project = Project::empty();
        ["config", "schemas", "examples"]
            .iter()
            .for_each(|name| copy(&repository(name), &project.path(name)));
        project.with_chosen_store()
    }

    /// With the schema key `k`, whose subject `s` has this schema and this builder, and the queue `q` on the local bus.
    pub fn custom(schema: &str, builder: &str) -> Project {
        let project = Project::empty();
        project.write("schemas/s/1.avsc", schema);
        project.write(
            "config/pipelines/p.yml",
            format!(
                "k:\n  any_version:\n    {}\n",
                builder.trim().replace('\n', "\n    ")
            ),
        );
        project.write(
            "config/avropub.yml",
            "amqp:\n  broker: {url: 'local:', exchange: x}\n  schemas:\n    subjects:\n      k: {subject: s, version: 1}\n  queues:\n    q: {bind: {headers: {subject: s}}}\n",
        );
        project.with_chosen_store()
    }

    fn with_chosen_store(mut self) -> Project {
        if std::env::var_os(ON_POSTGRES).is_some() {
            let database = Database::postgres();
            self.configure("state_url", &database.url());
            self.state_database = Some(database);
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Sets a key of the config, given by its path with dots, to a YAML value.
    pub fn configure(&self, path: &str, yaml: &str) {
        let mut config: serde_yaml::Value =
            serde_yaml::from_str(&self.read("config/avropub.yml")).unwrap();
        *path
            .split('.')
            .fold(&mut config, |section, key| &mut section[key]) =
            serde_yaml::from_str(yaml).unwrap();
        self.write(
            "config/avropub.yml",
            serde_yaml::to_string(&config).unwrap(),
        );
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    pub fn config(&self) -> Config {
        Config::load(self.path("config/avropub.yml")).unwrap()
    }

    /// The command with none of this process's variables but `PATH`.
    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_avropub"));
        command
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .envs(&self.variables);
        command
    }

    /// Starts the command. Its arguments are split at spaces, except inside single quotes.
    pub fn start(&self, arguments: &str) -> Running {
        let words = arguments
            .split('\'')
            .enumerate()
            .flat_map(|(index, part)| match index % 2 {
                0 => part.split_whitespace().collect(),
                _ => vec![part],
            });
        self.start_with(words)
    }

    pub fn start_with<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> Running {
        let (out, err) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let stream = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let mut child = self
            .command()
            .args(words)
            .stdin(Stdio::piped())
            .stdout(stream(&out))
            .stderr(stream(&err))
            .spawn()
            .unwrap();
        Running {
            stdin: child.stdin.take(),
            child,
            out,
            err,
        }
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.start(arguments).wait()
    }

    pub fn pipe(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut running = self.start(arguments);
        running.feed(input);
        running.wait()
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from)
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.file_name() != ".avropub")
    {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

/// It is killed when dropped.
pub struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
    out: NamedTempFile,
    err: NamedTempFile,
}

impl Running {
    /// A command that has ended early takes no more.
    pub fn feed(&mut self, input: impl AsRef<[u8]>) {
        let _ = self.stdin.as_mut().unwrap().write_all(input.as_ref());
    }

    /// How many of the bytes that were fed are still in the pipe.
    pub fn unread_input(&self) -> u64 {
        rustix::io::ioctl_fionread(self.stdin.as_ref().unwrap()).unwrap()
    }

    /// The most memory that it has had, in KiB.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Its standard output so far.
    pub fn out(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.out).unwrap()).into_owned()
    }

    /// Its standard error so far.
    pub fn err(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.err).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || {
            self.err().contains(text)
        });
    }

    /// Closes its standard input, and waits for its end.
    pub fn wait(mut self) -> Ran {
        self.stdin = None;
        self.wait_with_input_open()
    }

    pub fn wait_with_input_open(mut self) -> Ran {
        wait_until("the command ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        Ran {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            bytes: fs::read(&self.out).unwrap(),
            out: self.out(),
            err: self.err(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Ran {
    pub code: i32,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(
            self.code, code,
            "standard error:\n{}\nstandard output:\n{:.2000}",
            self.err, self.out
        );
        self
    }

    /// Asserts that standard error holds this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(
            self.err.contains(text),
            "expected {text:?} in:\n{}",
            self.err
        );
        self
    }

    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The `--json` summary's confirmed, held, dead and skipped, which must add up to its `read`.
    #[track_caller]
    pub fn counts(&self) -> [usize; 4] {
        let summary: Value = serde_json::from_str(&self.out).unwrap();
        let counts = ["confirmed", "held", "dead", "skipped"]
            .map(|name| summary[name].as_u64().unwrap() as usize);
        assert_eq!(summary["read"], counts.iter().sum::<usize>());
        counts
    }
}
