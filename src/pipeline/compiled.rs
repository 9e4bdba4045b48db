//! One builder, compiled against one schema: it turns a record into a message.

use std::sync::Arc;

use bumpalo::Bump;

use super::builders::Builder;
use super::encoded::Encoded;
use super::properties::Properties;
use crate::avro::{Frame, Framing, Writer};
use crate::error::{Error, Result, error};
use crate::input::{Layout, Reading};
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
    pub record_keys: RecordKeys,
    pub registered: Arc<Registered>,
    pub frame: Frame,
    frame_bytes: Vec<u8>,
    when: Option<Node>,
    plan: Plan,
    properties: Properties,
    /// The route of every message, before any property is taken from its record.
    base_route: Arc<Route>,
}

/// What the config says about the schema key that a builder is compiled for.
pub(super) struct KeySettings<'a> {
    pub pipeline: &'a str,
    pub subject: &'a str,
    pub framing: Framing,
    pub properties: &'a Properties,
    pub input: &'a InputSettings,
}

/// Why a record gave no message.
pub(super) struct Failure {
    pub stage: Stage,
    pub problem: Problem,
}

/// The memory that is reused from one record to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    arena: Bump,
    /// The next body is likely to be about this long too.
    last_body_size: usize,
    own_base_route: Option<Arc<Route>>,
}

impl Scratch {
    /// This is for a second thread. Two threads that count references to one route slow each other.
    pub(super) fn with_own_route(compiled: &Compiled) -> Scratch {
        let route = Route::clone(&compiled.base_route);
        Scratch {
            own_base_route: Some(Arc::new(route)),
            ..Scratch::default()
        }
    }

    #[inline]
    fn reset(&mut self) {
        self.arena.reset();
        // The memory that one huge record took would otherwise count against every later one.
        if self.arena.allocated_bytes() > limits::ARENA_BYTES / 8 {
            self.arena = Bump::new();
        }
    }

    /// A buffer with room for a body that is a little longer than the last.
    #[inline]
    fn new_body(&self) -> Vec<u8> {
        Vec::with_capacity(self.last_body_size + self.last_body_size / 8 + 32)
    }
}

impl Compiled {
    pub(super) fn new(
        builder: &Builder,
        registered: Arc<Registered>,
        settings: &KeySettings<'_>,
    ) -> Result<Compiled> {
        let mut record_keys = RecordKeys::default();
        record_keys.add(&builder.fields);
        if let Some(condition) = &builder.when {
            record_keys.add(condition);
        }
        for template in settings.properties.templates() {
            record_keys.add(template);
        }

        // A template's constants have a decimal point, whatever mark the input has.
        let for_constants = InputSettings {
            decimal_mark: None,
            ..settings.input.clone()
        };
        let conventions = Conventions::alone(&for_constants)?;
        let schema = &registered.schema;
        let version = registered.version();
        let plan = Plan::compile(
            &builder.fields,
            schema,
            &conventions,
            &mut record_keys.columns,
        )
        .map_err(|mistakes| does_not_fit(builder, settings.subject, version, &mistakes))?;

        let frame = match settings.framing {
            Framing::Confluent => Frame::Id(registered.id()),
            Framing::SingleObject => Frame::Fingerprint(schema.fingerprint),
        };
        let made_up_id =
            settings.framing == Framing::Confluent && registered.bundle.entry.id.is_none();
        Ok(Compiled {
            pipeline: settings.pipeline.to_owned(),
            record_keys,
            registered,
            frame,
            frame_bytes: frame.bytes(),
            when: builder.when.clone(),
            plan,
            properties: settings.properties.clone(),
            base_route: settings
                .properties
                .base_route(settings.subject, version, made_up_id),
        })
    }

    pub(super) fn has_made_up_id(&self) -> bool {
        self.base_route.made_up_id
    }

    /// Reads a record's text and encodes it. The result is never [`Encoded::Invalid`].
    #[inline]
    pub(super) fn encode(
        &self,
        text: &[u8],
        layout: &Layout,
        stamp: &Stamp,
        conventions: &Conventions,
        scratch: &mut Scratch,
    ) -> Result<Encoded, Failure> {
        let first = self.encode_reading(text, layout, Reading::First, stamp, conventions, scratch);
        if !layout.has_two_readings() {
            return first;
        }
        // A table that does not show how it writes null is refused only where that matters.
        let stamp = Stamp::new(stamp.id, stamp.now);
        let second =
            self.encode_reading(text, layout, Reading::Second, &stamp, conventions, scratch);
        match (&first, &second) {
            (Ok(Encoded::Message(one)), Ok(Encoded::Message(other))) if one == other => first,
            (Ok(Encoded::Skipped(_)), Ok(Encoded::Skipped(_))) | (Err(_), Err(_)) => first,
            _ => Err(Failure {
                stage: Stage::Read,
                problem: layout.two_readings_problem(text),
            }),
        }
    }

    #[inline]
    fn encode_reading(
        &self,
        text: &[u8],
        layout: &Layout,
        reading: Reading,
        stamp: &Stamp,
        conventions: &Conventions,
        scratch: &mut Scratch,
    ) -> Result<Encoded, Failure> {
        scratch.reset();
        let arena = &scratch.arena;
        let record = layout
            .parse_as(reading, text, arena)
            .map_err(|problem| Failure {
                stage: Stage::Read,
                problem,
            })?;
        let encoded = self
            .encode_value(record, Context { arena, conventions }, stamp, scratch)
            .map_err(|problem| Failure {
                stage: Stage::Encode,
                problem,
            })?;
        if let Encoded::Message(message) = &encoded {
            scratch.last_body_size = message.body.len().min(limits::MIB);
        }
        Ok(encoded)
    }

    /// Encodes a record that has been read. The result is never [`Encoded::Invalid`].
    #[inline]
    pub fn encode_value<'a>(
        &'a self,
        record: Value<'a>,
        context: Context<'a>,
        stamp: &Stamp,
        scratch: &Scratch,
    ) -> Checked<Encoded> {
        let scope = Scope::new(record, context, &self.record_keys, stamp);
        if let Some(condition) = &self.when {
            let holds = scope
                .holds(condition)
                .map_err(|problem| Problem::prefixed("when", problem))?;
            if !holds {
                return Ok(Encoded::Skipped(Skip::Condition));
            }
        }

        let schema = &self.registered.schema;
        let mut writer = Writer::new(schema, context, scratch.new_body());
        writer.out.extend_from_slice(&self.frame_bytes);
        let has_message = self.plan.write(&scope, &mut writer)?;
        if !has_message {
            return Ok(Encoded::Skipped(Skip::NoMessage));
        }
        writer.check_size()?;
        writer.check_is_plain_json()?;
        let mut body = writer.out;
        if self.frame.omits_length(schema) {
            Frame::remove_length(&mut body, self.frame_bytes.len());
        }

        let base_route = scratch.own_base_route.as_ref().unwrap_or(&self.base_route);
        let route = self.properties.route(base_route, &scope)?;
        Ok(Encoded::Message(Message {
            id: stamp.id,
            time: stamp.now,
            route,
            body,
        }))
    }
}

/// The error's source is the same error without the builder's place, which `check` shows apart.
fn does_not_fit(builder: &Builder, subject: &str, version: u32, mistakes: &[Problem]) -> Error {
    let mut lines = String::new();
    for mistake in mistakes {
        lines += &format!("\n  {mistake}");
    }
    let unplaced = error!(
        Config,
        "fields does not fit version {version} of {subject}:{lines}"
    );
    error!(Config, "{}.{unplaced}", builder.place).caused_by(unplaced)
}
