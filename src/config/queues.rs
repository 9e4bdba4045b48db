//! `amqp.queues`: the queues that `setup` declares and that the local bus always has.

use super::{Section, Yaml};
use crate::binding::Binding;
use crate::error::Result;
use crate::message::Header;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub name: String,
    pub bindings: Vec<Binding>,
    pub kind: QueueKind,
    pub priorities: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum QueueKind {
    #[default]
    Classic,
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
    section.entries()?.into_iter().map(|(name, queue)| read_queue(name, queue)).collect()
}

fn read_queue(name: &str, section: Section<'_>) -> Result<Queue> {
    let section = section.with_keys(&["bind", "type", "priorities"])?;
    crate::binding::check_queue_name(name).map_err(|cause| section.error(cause))?;
    let kinds = [QueueKind::Classic, QueueKind::Quorum, QueueKind::Stream];
    let kind = section.at("type").read("classic, quorum or stream", |text| {
        kinds.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text))
    })?;
    let priorities = section.at("priorities").flag()?.unwrap_or(false);
    if priorities && kind == Some(QueueKind::Stream) {
        return Err(section.error("a stream has no priorities"));
    }
    let bindings = section.at("bind").items().into_iter().map(read_binding).collect::<Result<_>>()?;
    Ok(Queue { name: name.to_owned(), bindings, kind: kind.unwrap_or_default(), priorities })
}

fn read_binding(section: Section<'_>) -> Result<Binding> {
    let section = section.with_keys(&["headers", "topic"])?;
    match (section.at("topic").yaml.text(), section.yaml.get("headers")) {
        (Some(pattern), None) => Binding::topic(pattern).map_err(|cause| section.at("topic").error(cause)),
        (None, Some(_)) => {
            let header = |(name, value): (&str, Section<'_>)| match value.yaml {
                Yaml::Bool(value) => Ok((name.to_owned(), Header::Bool(*value))),
                Yaml::Number(digits) => Ok((name.to_owned(), Header::number(digits))),
                Yaml::Text(text) => Ok((name.to_owned(), Header::Text(text.clone()))),
                _ => Err(value.expected("text, a number, true or false")),
            };
            section.at("headers").entries()?.into_iter().map(header).collect::<Result<_>>().map(Binding::Headers)
        }
        _ => Err(section.error("expected either headers or topic")),
    }
}
