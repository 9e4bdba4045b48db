//! Runs a handler once on a file, for workflow engines that pass messages as files.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::job::{Failure, Job, Setback, attempt};
use super::{Done, Worker};
use crate::consumer::Delivery;
use crate::decoder::decoded::Decoded;
use crate::error::{Result, error};
use crate::limits;
use crate::model::message::{Headers, Message, Priority, Route};
use crate::model::properties::{Properties, Received};
use crate::support::files::{self, read_text};
use crate::support::message_id::MessageId;

/// A message as `consume` prints it, or as a persistent handler gets it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Printed<'a> {
    #[serde(rename = "attempt")]
    _attempt: Option<u32>,
    message_id: Option<String>,
    subject: Option<String>,
    version: Option<u32>,
    headers: Option<Headers>,
    routing_key: Option<String>,
    properties: Option<Properties>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

impl Worker {
    /// Runs `handler` once, with no config and no broker.
    ///
    /// `input` holds a value as JSON, or a whole message as `consume` prints it. The outputs are
    /// written to `output` as one JSON array, and only if the handler succeeds.
    pub async fn run_file<T: DeserializeOwned, F: Future<Output = Result<Done, Failure>>>(
        self,
        input: &Path,
        output: &Path,
        handler: impl FnOnce(Job<T>) -> F,
    ) -> Result<()> {
        let delivery = read(input).map_err(|cause| cause.at(input.display()))?;
        let job = Job {
            value: delivery
                .value()
                .map_err(|cause| cause.at(input.display()))?,
            delivery,
            attempt: 1,
        };
        let done = match attempt(|| handler(job), self.timeout).await {
            Ok(done) => done,
            Err(Setback::Failed(reason)) => return Err(error!(Handler, "{reason}")),
            Err(Setback::Stop(cause)) => return Err(cause),
        };
        let array = json_array(&done);
        // A device or a pipe, such as /dev/stdout, cannot be replaced.
        let is_special = output
            .symlink_metadata()
            .is_ok_and(|found| !found.is_file());
        let written = if is_special {
            std::fs::write(output, array)
        } else {
            files::replace(output, &array)
        };
        written.map_err(|cause| error!(Store, "cannot write {}: {cause}", output.display()))
    }
}

fn json_array(done: &Done) -> Vec<u8> {
    let mut array = vec![b'['];
    for output in done.outputs() {
        if output.number > 1 {
            array.push(b',');
        }
        array.extend_from_slice(output.json);
    }
    array.extend_from_slice(b"]\n");
    array
}

fn read(path: &Path) -> Result<Delivery> {
    let text = read_text(path, limits::RECORD_BYTES).map_err(|cause| error!(Input, "{cause}"))?;
    let arena = bumpalo::Bump::new();
    let compact = match crate::value::json::parse(&text, &arena) {
        Ok(value) => value.to_json(),
        Err(cause) => return Err(error!(Input, "{}", cause.into_problem(&text))),
    };
    let printed = as_message(&compact).unwrap_or_default();
    let json = printed
        .value
        .map_or(compact.as_str(), RawValue::get)
        .to_owned();
    let decoded = Decoded {
        subject: printed.subject,
        version: printed.version,
        json,
        typed: None,
    };
    let properties = printed.properties.unwrap_or_default();
    let route = Route {
        routing_key: printed.routing_key.unwrap_or_default(),
        headers: printed.headers.unwrap_or_default(),
        priority: properties.priority.map(Priority::from_wire),
        correlation_id: properties.correlation_id.clone(),
        received: Some(
            Received {
                properties,
                ..Received::default()
            }
            .into(),
        ),
        ..Route::default()
    };
    let message = Message {
        id: MessageId::NIL,
        time: 0,
        route: Arc::new(route),
        body: Vec::new(),
    };
    Ok(Delivery::unreceived(printed.message_id, message, decoded))
}

/// `None` if the JSON is a bare value.
fn as_message(json: &str) -> Option<Printed<'_>> {
    // serde would also read a struct from an array.
    if !json.starts_with('{') {
        return None;
    }
    let printed: Printed<'_> = serde_json::from_str(json).ok()?;
    let has_metadata = printed.message_id.is_some() || printed.headers.is_some();
    if printed.value.is_some() && has_metadata {
        Some(printed)
    } else {
        None
    }
}
