//! `amqp.queues`: the queues that `setup` declares and that the local bus always has.

use super::{Section, Yaml};
use crate::error::Result;
use crate::model::binding::{Binding, MATCH_HEADER, Matching};
use crate::model::message::{Header, Headers};

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub name: String,
    pub bindings: Vec<Binding>,
    pub kind: QueueKind,
    /// Whether the config names the kind, which is otherwise the default.
    pub is_kind_given: bool,
    pub priorities: bool,
    pub arguments: Headers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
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

pub(super) fn read(section: &Section<'_>) -> Result<Vec<Queue>> {
    section
        .entries()?
        .into_iter()
        .map(|(name, queue)| read_queue(name, queue))
        .collect()
}

fn read_queue(name: &str, section: Section<'_>) -> Result<Queue> {
    let section = section.with_keys(&["bind", "type", "priorities", "arguments"])?;
    crate::model::binding::check_queue_name(name).map_err(|cause| section.error(cause))?;
    let kinds = [QueueKind::Classic, QueueKind::Quorum, QueueKind::Stream];
    let kind = section
        .at("type")
        .read("classic, quorum or stream", |text| {
            kinds
                .into_iter()
                .find(|kind| kind.name().eq_ignore_ascii_case(text))
        })?;
    let priorities = section.at("priorities").flag()?.unwrap_or(false);
    if priorities && kind == Some(QueueKind::Stream) {
        return Err(section.error("a stream has no priorities"));
    }
    let arguments = read_table(&section.at("arguments"))?;
    if arguments.contains_key("x-queue-type") {
        return Err(section
            .at("arguments")
            .error("give the queue's `type` in place of x-queue-type"));
    }
    Ok(Queue {
        name: name.to_owned(),
        bindings: section
            .at("bind")
            .items()
            .into_iter()
            .map(read_binding)
            .collect::<Result<_>>()?,
        kind: kind.unwrap_or_default(),
        is_kind_given: kind.is_some(),
        priorities,
        arguments,
    })
}

fn read_binding(section: Section<'_>) -> Result<Binding> {
    let section = section.with_keys(&["headers", "topic"])?;
    match (section.at("topic").yaml.text(), section.yaml.get("headers")) {
        (Some(pattern), None) => {
            Binding::topic(pattern).map_err(|cause| section.at("topic").error(cause))
        }
        (None, Some(_)) => {
            let headers = read_table(&section.at("headers"))?;
            match Matching::of(&headers) {
                Some(_) => Ok(Binding::Headers(headers)),
                None => Err(section
                    .at("headers")
                    .at(MATCH_HEADER)
                    .expected("all or any")),
            }
        }
        _ => Err(section.error("expected either headers or topic")),
    }
}

/// Reads a binding's headers, or the arguments of a queue or an exchange.
pub(super) fn read_table(section: &Section<'_>) -> Result<Headers> {
    let mut table = Headers::new();
    for (name, value) in section.entries()? {
        let header = match value.yaml {
            Yaml::Bool(value) => Header::Bool(*value),
            Yaml::Number(digits) => Header::number(digits),
            Yaml::Text(text) => Header::Text(text.clone()),
            _ => return Err(value.expected("text, a number, true or false")),
        };
        table.insert(name.to_owned(), header);
    }
    Ok(table)
}
