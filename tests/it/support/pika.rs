//! Calls a broker through pika, a client that shares no code with avropub. See `tests/peers/client.py`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{DEADLINE, python, repository};

/// A Python process that serves one thread of the tests.
struct Client {
    process: Child,
    replies: Receiver<String>,
}

thread_local! {
    static CLIENT: RefCell<Client> = RefCell::new(Client::start());
}

impl Client {
    fn start() -> Client {
        let mut command = python();
        command
            .arg(repository("tests/peers/client.py"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, replies) = mpsc::channel();
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Client { process, replies }
    }

    fn ask(&mut self, request: &Value) -> Value {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{request}\n").as_bytes())
            .unwrap();
        serde_json::from_str(
            &self
                .replies
                .recv_timeout(DEADLINE)
                .expect("pika gave no reply"),
        )
        .unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Makes one call on a connection of its own. The error is pika's.
pub fn try_call(port: u16, method: &str, arguments: Value) -> Result<Value, String> {
    let request = json!({"port": port, "method": method, "arguments": arguments});
    let mut reply = CLIENT.with_borrow_mut(|client| client.ask(&request));
    match reply["error"].as_str() {
        Some(error) => Err(error.to_owned()),
        None => Ok(reply["result"].take()),
    }
}

/// Bytes as an argument, a property or a header.
pub fn bytes(bytes: &[u8]) -> Value {
    json!({"$bytes": BASE64_STANDARD.encode(bytes)})
}

/// A message as pika received it.
#[derive(Debug)]
pub struct Delivery {
    pub routing_key: String,
    /// Those that it has, by pika's names, with `headers` among them.
    pub properties: Value,
    pub data: Vec<u8>,
}

impl Delivery {
    pub fn from_json(mut json: Value) -> Delivery {
        Delivery {
            routing_key: json["routing_key"].as_str().unwrap().to_owned(),
            properties: json["properties"].take(),
            data: BASE64_STANDARD
                .decode(json["body"]["$bytes"].as_str().unwrap())
                .unwrap(),
        }
    }

    pub fn message_id(&self) -> &str {
        self.properties["message_id"].as_str().unwrap()
    }
}
