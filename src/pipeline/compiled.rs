//! One builder, compiled against one schema: it turns a record into a message.

use std::sync::Arc;

use bumpalo::Bump;

use super::Encoded;
use super::builders::Builder;
use super::properties::Properties;
use crate::avro::{Frame, Framing, Writer};
use crate::error::{Result, error};
use crate::input::Layout;
use crate::limits;
use crate::model::dead_letter::Stage;
use crate::model::message::{Message, Route};
use crate::model::outcome::Skip;
use crate::registry::Registered;
use crate::template::{Node, Plan, RecordKeys, Scope, Stamp};
use crate::value::{Checked, Context, Conventions, InputSettings, Problem, Value};

#[derive(Debug)]
pub(crate) struct Compiled {
    pub pipeline: String,
    pub reads: RecordKeys,
    pub(crate) registered: Arc<Registered>,
    pub(crate) frame: Frame,
    prefix: Vec<u8>,
    when: Option<Node>,
    plan: Plan,
    properties: Properties,
    route: Arc<Route>,
}

/// What a builder is compiled for.
pub(crate) struct Purpose<'a> {
    pub pipeline: &'a str,
    pub subject: &'a str,
    pub framing: Framing,
    pub properties: &'a Properties,
    pub input: &'a InputSettings,
}

/// The memory that encoding one record after another reuses.
#[derive(Default)]
pub(crate) struct Scratch {
    arena: Bump,
    /// The size of the last body, which the next will be near.
    size: usize,
    route: Option<Arc<Route>>,
}

impl Scratch {
    /// For a second thread. Two that count references to one route slow each other down.
    pub fn with_own_route(compiled: &Compiled) -> Scratch {
        Scratch {
            route: Some(Arc::new(Route::clone(&compiled.route))),
            ..Scratch::default()
        }
    }
}

impl Compiled {
    pub(crate) fn new(
        builder: &Builder,
        registered: Arc<Registered>,
        purpose: &Purpose<'_>,
    ) -> Result<Compiled> {
        let mut reads = RecordKeys::default();
        [&builder.fields]
            .into_iter()
            .chain(&builder.when)
            .chain(purpose.properties.templates())
            .for_each(|node| reads.add(node));
        let (subject, version) = (purpose.subject, registered.version());
        let settings = InputSettings {
            decimal_mark: None,
            ..purpose.input.clone()
        };
        let plan = Plan::compile(
            &builder.fields,
            &registered.schema,
            &Conventions::alone(&settings)?,
            &mut reads.columns,
        )
        .map_err(|mistakes| {
            let lines: Vec<String> = mistakes
                .iter()
                .map(|mistake| format!("\n  {mistake}"))
                .collect();
            let misfit = error!(
                Config,
                "fields does not fit version {version} of {subject}:{}",
                lines.concat()
            );
            error!(Config, "{}.{misfit}", builder.place).caused_by(misfit)
        })?;
        let frame = match purpose.framing {
            Framing::Confluent => Frame::Id(registered.id()),
            Framing::SingleObject => Frame::Fingerprint(registered.schema.fingerprint),
        };
        let made_up_id =
            purpose.framing == Framing::Confluent && registered.bundle.entry.id.is_none();
        Ok(Compiled {
            pipeline: purpose.pipeline.to_owned(),
            reads,
            registered,
            frame,
            prefix: frame.bytes(),
            when: builder.when.clone(),
            plan,
            properties: purpose.properties.clone(),
            route: purpose.properties.base(subject, version, made_up_id),
        })
    }

    pub fn has_made_up_id(&self) -> bool {
        self.route.made_up_id
    }

    /// Reads a record's text and encodes it. The result is never [`Encoded::Invalid`].
    #[inline]
    pub fn encode(
        &self,
        (text, layout): (&[u8], &Layout),
        stamp: &Stamp,
        conventions: &Conventions,
        scratch: &mut Scratch,
    ) -> Result<Encoded, (Stage, Problem)> {
        scratch.arena.reset();
        // What an outsize record took would otherwise count against every later one.
        if scratch.arena.allocated_bytes() > limits::ARENA_BYTES / 8 {
            scratch.arena = Bump::new();
        }
        let record = layout
            .parse(text, &scratch.arena)
            .map_err(|problem| (Stage::Read, problem))?;
        let context = Context {
            arena: &scratch.arena,
            conventions,
        };
        let encoded = self.encode_value(record, context, stamp, scratch);
        if let Ok(Encoded::Message(message)) = &encoded {
            scratch.size = message.body.len().min(limits::MIB);
        }
        encoded.map_err(|problem| (Stage::Encode, problem))
    }

    #[inline]
    pub(crate) fn encode_value<'a>(
        &'a self,
        record: Value<'a>,
        context: Context<'a>,
        stamp: &Stamp,
        scratch: &Scratch,
    ) -> Checked<Encoded> {
        let (size, base) = (scratch.size, scratch.route.as_ref().unwrap_or(&self.route));
        let scope = Scope::new(record, context, &self.reads, stamp);
        if let Some(condition) = &self.when
            && !scope
                .holds(condition)
                .map_err(|problem| Problem::prefixed("when", problem))?
        {
            return Ok(Encoded::Skipped(Skip::Condition));
        }
        let mut writer = Writer::new(
            &self.registered.schema,
            context,
            Vec::with_capacity(size + size / 8 + 32),
        );
        writer.out.extend_from_slice(&self.prefix);
        if !self.plan.write(&scope, &mut writer)? {
            return Ok(Encoded::Skipped(Skip::NoMessage));
        }
        writer.check_size()?;
        let mut body = writer.out;
        if self.frame.omits_length(&self.registered.schema) {
            Frame::remove_length(&mut body, self.prefix.len());
        }
        let route = self.properties.route(base, &scope)?;
        Ok(Encoded::Message(Message {
            id: stamp.id,
            time: stamp.now,
            route,
            body,
        }))
    }
}
