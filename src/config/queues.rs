//! `amqp.queues`: the queues that `setup` declares and that the local bus always has.

use serde::Deserialize;

use super::deserialize;
use super::section::Section;
use super::table::table;
use crate::error::Result;
use crate::model::binding::{Binding, MATCH_HEADER, Matching, check_queue_name};
use crate::model::message::Headers;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub name: String,
    pub bindings: Vec<Binding>,
    pub kind: QueueKind,
    /// False if `kind` is only the default.
    pub is_kind_given: bool,
    pub priorities: bool,
    pub arguments: Headers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum QueueKind {
    Classic,
    /// The default, because on RabbitMQ 4 only its confirms mean that a message is on disk.
    #[default]
    Quorum,
    Stream,
}

impl QueueKind {
    pub fn name(self) -> &'static str {
        match self {
            QueueKind::Classic => "classic",
            QueueKind::Quorum => "quorum",
            QueueKind::Stream => "stream",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QueueKeys {
    bind: Vec<BindingKeys>,
    #[serde(rename = "type")]
    kind: Option<QueueKind>,
    priorities: bool,
    #[serde(deserialize_with = "table")]
    arguments: Headers,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum BindingKeys {
    Headers(#[serde(deserialize_with = "table")] Headers),
    Topic(String),
}

pub(super) fn read(section: &Section<'_>) -> Result<Vec<Queue>> {
    let mut queues = Vec::new();
    for (name, queue) in section.entries()? {
        queues.push(read_queue(name, &queue)?);
    }
    Ok(queues)
}

fn read_queue(name: &str, section: &Section<'_>) -> Result<Queue> {
    let keys: QueueKeys = deserialize::read(section)?;
    check_queue_name(name).map_err(|cause| section.error(cause))?;
    if keys.priorities && keys.kind == Some(QueueKind::Stream) {
        return Err(section.error("a stream has no priorities"));
    }
    if keys.arguments.contains_key("x-queue-type") {
        let message = "give the queue's `type` in place of x-queue-type";
        return Err(section.at("arguments").error(message));
    }
    let mut bindings = Vec::new();
    for (binding, place) in keys.bind.into_iter().zip(section.at("bind").items()) {
        bindings.push(check_binding(binding, &place)?);
    }
    Ok(Queue {
        name: name.to_owned(),
        bindings,
        kind: keys.kind.unwrap_or_default(),
        is_kind_given: keys.kind.is_some(),
        priorities: keys.priorities,
        arguments: keys.arguments,
    })
}

fn check_binding(binding: BindingKeys, place: &Section<'_>) -> Result<Binding> {
    match binding {
        BindingKeys::Topic(pattern) => {
            Binding::topic(&pattern).map_err(|cause| place.at("topic").error(cause))
        }
        BindingKeys::Headers(headers) => match Matching::of(&headers) {
            Some(_) => Ok(Binding::Headers(headers)),
            None => Err(place.at("headers").at(MATCH_HEADER).expected("all or any")),
        },
    }
}
