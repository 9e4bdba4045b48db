//! A running service, and a bare HTTP client that sends exactly what it is given.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::project::{Ran, Running};
use crate::support::{DEADLINE, Project, wait_until};

pub struct Service {
    pub process: Running,
    pub port: u16,
}

impl Service {
    pub fn start(project: &Project) -> Service {
        // The local bus always confirms, but on a busy machine not always within a second.
        if project.config().uses_local_bus() {
            project.configure("server.hold_after", "2m");
        }
        Service::listening(project.start("serve --listen 127.0.0.1:0 --json"))
    }

    /// Waits until a `serve --json` has said where it listens.
    pub fn listening(process: Running) -> Service {
        wait_until("the service listens", || {
            process.out().ends_with('\n') || process.err().contains("error:")
        });
        let said: Value =
            serde_json::from_str(&process.out()).unwrap_or_else(|_| panic!("{}", process.err()));
        let (_, port) = said["url"].as_str().unwrap().rsplit_once(':').unwrap();
        Service {
            process,
            port: port.parse().unwrap(),
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn get(&self, path: &str) -> Call {
        Call::new(self.port, "GET", path)
    }

    pub fn post(&self, path: &str, body: impl Display) -> Call {
        Call::post(self.port, path, body)
    }

    pub fn status(&self) -> Value {
        self.get("/v1/status").gives(200).json()
    }

    pub fn stop(self) -> Ran {
        self.process.signal("TERM");
        self.process.wait().exits(0)
    }
}

#[derive(Clone)]
pub struct Call {
    port: u16,
    line: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Call {
    pub fn new(port: u16, method: &str, path: &str) -> Call {
        let call = Call {
            port,
            line: format!("{method} {path} HTTP/1.1"),
            headers: Vec::new(),
            body: Vec::new(),
        };
        call.with("Host", format!("127.0.0.1:{port}"))
            .with("Connection", "close")
    }

    pub fn post(port: u16, path: &str, body: impl Display) -> Call {
        Call::new(port, "POST", path)
            .with("Content-Type", "application/json")
            .with_body(body.to_string().as_bytes())
    }

    pub fn with_body(mut self, body: &[u8]) -> Call {
        self.body = body.to_vec();
        self.with("Content-Length", body.len())
    }

    pub fn with(self, name: &str, value: impl Display) -> Call {
        let mut call = self.without(name);
        call.headers.push((name.to_owned(), value.to_string()));
        call
    }

    pub fn without(mut self, name: &str) -> Call {
        self.headers.retain(|(known, _)| known != name);
        self
    }

    /// Connects, and sends all but the last `withheld` bytes.
    pub fn begin(&self, withheld: usize) -> io::Result<TcpStream> {
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let head = format!("{}\r\n{headers}\r\n", self.line);
        let request = [head.as_bytes(), &self.body].concat();
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.write_all(&request[..request.len() - withheld])?;
        Ok(stream)
    }

    pub fn send(&self) -> io::Result<Answer> {
        Answer::read(self.begin(0)?)
    }

    #[track_caller]
    pub fn gives(&self, status: u16) -> Answer {
        self.send().unwrap().is(status)
    }
}

pub struct Answer {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Answer {
    /// Reads until the service hangs up. An answer that is cut short is an error.
    pub fn read(mut stream: TcpStream) -> io::Result<Answer> {
        let mut text = String::new();
        stream.read_to_string(&mut text)?;
        let (head, body) = text
            .split_once("\r\n\r\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let answer = Answer {
            status: head[9..12].parse().unwrap(),
            head: head.to_owned(),
            body: body.to_owned(),
        };
        let is_whole = answer
            .header("content-length")
            .is_none_or(|length| length == body.len().to_string());
        if is_whole {
            Ok(answer)
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Answer {
        assert_eq!(self.status, status, "{:.2000}", self.body);
        self
    }

    /// Asserts that it is a refusal whose words hold this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Answer {
        assert!(
            self.json()["error"].as_str().unwrap().contains(text),
            "expected {text:?} in {}",
            self.body
        );
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.header("content-type"), Some("application/json"));
        serde_json::from_str(&self.body).unwrap()
    }

    /// Its confirmed, held, dead and skipped, which must add up to its `read`.
    #[track_caller]
    pub fn counts(&self) -> [usize; 4] {
        Ran {
            code: 0,
            bytes: Vec::new(),
            out: self.body.clone(),
            err: String::new(),
        }
        .counts()
    }
}
