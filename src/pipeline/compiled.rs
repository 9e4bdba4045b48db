//! One builder, compiled against one schema: it turns a record into a message.

use std::sync::Arc;

use super::builders::Builder;
use super::encoded::Encoded;
use super::properties::Properties;
use super::scratch::Scratch;
use super::shape::{GroupValue, Shape, group_value};
use crate::avro::{Frame, Framing, Writer};
use crate::config::{Config, Subject};
use crate::error::{Error, Result, error};
use crate::input::{Columns, Layout, Reading};
use crate::model::dead_letter::Stage;
use crate::model::message::{Message, Route};
use crate::model::outcome::Skip;
use crate::registry::Registered;
use crate::support::message_id::MessageId;
use crate::support::names::excerpt;
use crate::template::{Node, Plan, RecordKeys, Scope, Sight, Stamp};
use crate::value::{Checked, Context, Conventions, InputSettings, Problem, Value};

#[derive(Debug)]
pub(crate) struct Compiled {
    pub pipeline: String,
    pub record_keys: RecordKeys,
    pub registered: Arc<Registered>,
    pub frame: Frame,
    pub(super) shape: Shape,
    /// The keys that lead to the list of `each`, if no item's message depends on the other items.
    pub(super) list_path: Option<Vec<String>>,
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
    pub key: &'a str,
    pub entry: &'a Subject,
    pub config: &'a Config,
}

/// Why a record gave no message.
#[derive(Clone)]
pub(super) struct Failure {
    pub stage: Stage,
    pub problem: Problem,
}

impl Failure {
    pub fn read(problem: Problem) -> Failure {
        Failure {
            stage: Stage::Read,
            problem,
        }
    }

    pub fn encode(problem: Problem) -> Failure {
        Failure {
            stage: Stage::Encode,
            problem,
        }
    }
}

impl Compiled {
    pub(super) fn new(
        builder: &Builder,
        registered: Arc<Registered>,
        settings: &KeySettings<'_>,
    ) -> Result<Compiled> {
        let sight = builder.shape.sight();
        let properties = Properties::compile(settings.config, settings.key, settings.entry, sight)?;
        let mut templates = vec![&builder.fields];
        templates.extend(&builder.when);
        templates.extend(properties.templates());
        let mut record_keys = RecordKeys::default();
        if let Shape::Each(template) | Shape::Group(template) = &builder.shape {
            record_keys.add(template, Sight::default());
        }
        for template in &templates {
            record_keys.add(template, sight);
        }
        let list_path = match &builder.shape {
            Shape::Each(list) => list.record_path().filter(|path| {
                !templates
                    .iter()
                    .any(|template| template.reads_other_items(path))
            }),
            Shape::Single | Shape::Group(_) => None,
        };

        // A template's constants have a decimal point, whatever mark the input has.
        let for_constants = InputSettings {
            decimal_mark: None,
            ..settings.config.input.clone()
        };
        let conventions = Conventions::alone(&for_constants)?;
        let schema = &registered.schema;
        let version = registered.version();
        // An item that is passed through says nothing about the columns of its record.
        let columns = if sight.has_item {
            &mut Columns::default()
        } else {
            &mut record_keys.columns
        };
        let plan = Plan::compile(&builder.fields, schema, &conventions, columns)
            .map_err(|mistakes| does_not_fit(builder, settings.subject, version, &mistakes))?;

        let framing = settings.entry.framing;
        let frame = match framing {
            Framing::Confluent => Frame::Id(registered.id()),
            Framing::SingleObject => Frame::Fingerprint(schema.fingerprint),
        };
        let made_up_id = framing == Framing::Confluent && registered.bundle.entry.id.is_none();
        let mut base_route = properties.base_route(settings.subject, version, made_up_id);
        if settings.config.history.is_some() {
            Arc::make_mut(&mut base_route).schema = Some(registered.for_history());
        }
        Ok(Compiled {
            pipeline: settings.pipeline.to_owned(),
            record_keys,
            registered,
            frame,
            frame_bytes: frame.bytes(),
            when: builder.when.clone(),
            plan,
            shape: builder.shape.clone(),
            list_path,
            base_route,
            properties,
        })
    }

    pub(super) fn has_made_up_id(&self) -> bool {
        self.base_route.made_up_id
    }

    /// Its schema key.
    pub(super) fn key(&self) -> &str {
        &self.base_route.key
    }

    /// The value by which a row is grouped. The builder must have `group_by`.
    pub(super) fn group_value(
        &self,
        text: &[u8],
        layout: &Layout,
        conventions: &Conventions,
        scratch: &mut Scratch,
    ) -> Result<GroupValue, Failure> {
        let Shape::Group(group_by) = &self.shape else {
            return Ok(GroupValue::default());
        };
        scratch.reset();
        let arena = &scratch.arena;
        let row = layout.parse_as(Reading::First, text, arena);
        let stamp = Stamp::new(MessageId::NIL, 0);
        let context = Context { arena, conventions };
        let scope = Scope::new(
            row.map_err(Failure::read)?,
            context,
            &self.record_keys,
            &stamp,
        );
        group_value(&scope, group_by).map_err(Failure::encode)
    }

    /// The scope of a group, which is a list of rows with one group value.
    pub(super) fn group_scope<'a, 's>(
        &'a self,
        group_by: &'a Node,
        group: Value<'a>,
        context: Context<'a>,
        stamp: &'s Stamp,
    ) -> Checked<Scope<'a, 's>> {
        // A lone row is refused, since its caller may be about to send the next of the same group.
        let Value::List(rows @ [first, ..]) = group else {
            return Err(Problem::expected(
                "a list of all the rows of one group",
                group,
            ));
        };
        let scope_of = |row: Value<'a>| Scope::new(row, context, &self.record_keys, stamp);
        let mut first_value = None;
        for (index, row) in rows.iter().enumerate() {
            let in_row =
                |problem| Problem::within(&format!("row {} of the group", index + 1), problem);
            let value = group_value(&scope_of(*row), group_by).map_err(in_row)?;
            let expected = first_value.get_or_insert_with(|| value.clone());
            if value.written != expected.written {
                let mut reason = format!(
                    "`group_by` gives {}, and for the first row it gives {}",
                    excerpt(&value.written),
                    excerpt(&expected.written)
                );
                if value.likeness == expected.likeness {
                    reason += "; if they are one value, correct the row, or tidy them in \
                               `group_by` with a helper such as `trim` or `upper`";
                }
                return Err(in_row(Problem::new(reason)));
            }
        }
        Ok(scope_of(*first).with_rows(rows))
    }

    /// Builds the message of a record, an item or a group. The result is never
    /// [`Encoded::Invalid`]. `is_id_chosen` says that the caller gave the id.
    #[inline]
    pub(super) fn build<'a>(
        &'a self,
        scope: &Scope<'a, '_>,
        is_id_chosen: bool,
        scratch: &Scratch,
    ) -> Checked<Encoded> {
        if let Some(condition) = &self.when {
            let holds = scope
                .holds(condition)
                .map_err(|problem| Problem::prefixed("when", problem))?;
            if !holds {
                return Ok(Encoded::Skipped(Skip::Condition));
            }
        }
        if !is_id_chosen {
            let named = self.properties.name_message(scope);
            named.map_err(|first| self.with_other_problems(first, scope))?;
        }

        let schema = &self.registered.schema;
        let mut writer = Writer::new(schema, scope.context, scratch.new_body());
        writer.out.extend_from_slice(&self.frame_bytes);
        let has_message = self
            .plan
            .write(scope, &mut writer)
            .map_err(|first| self.with_other_problems(first, scope))?;
        if !has_message {
            return Ok(Encoded::Skipped(Skip::NoMessage));
        }
        writer.check_size()?;
        writer.check_is_plain_json()?;
        let mut body = writer.out;
        if self.frame.omits_length(schema) {
            Frame::remove_length(&mut body, self.frame_bytes.len());
        }

        let base_route = scratch.share_route(&self.base_route);
        let route = self.properties.route(base_route, scope)?;
        scratch.note_body(&body);
        Ok(Encoded::Message(Message {
            id: scope.stamp.id(),
            time: scope.stamp.now,
            route,
            body,
        }))
    }

    /// Adds the record's other bad fields, and a bad property, to its first problem.
    #[cold]
    fn with_other_problems<'a>(&'a self, first: Problem, scope: &Scope<'a, '_>) -> Problem {
        let schema = &self.registered.schema;
        let problem = self.plan.with_other_problems(first, scope, schema);
        scope.with_further_problems(problem, || {
            let base_route = Arc::clone(&self.base_route);
            self.properties.route(base_route, scope).map(drop)
        })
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
