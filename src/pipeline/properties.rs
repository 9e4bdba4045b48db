//! A subject's routing key, headers and other properties, which may be templates.

use std::sync::Arc;

use bumpalo::Bump;

use crate::config::{Config, Section, Subject, parse_duration};
use crate::error::Result;
use crate::model::call_properties::RESERVED_HEADERS;
use crate::model::message::{Header, Priority, Route};
use crate::support::message_id::MessageId;
use crate::template::{Node, Scope, Sight};
use crate::value::{Checked, Context, Conventions, Problem, Value};

/// The most that AMQP allows in a routing key, a property or a header's name.
const SHORT_STRING_BYTES: usize = 255;
/// The key of the template for a message's id, under the subject in the config.
const MESSAGE_ID: &str = "message_id";

#[derive(Clone, Debug)]
enum Property {
    RoutingKey,
    CorrelationId,
    Type,
    AppId,
    Priority,
    Expiration,
    Header(String),
}

/// A property whose value depends on the record.
#[derive(Clone, Debug)]
struct Templated {
    property: Property,
    template: Node,
}

#[derive(Clone, Debug)]
pub(super) struct Properties {
    /// A route with the properties that are the same for every record.
    fixed: Route,
    templated: Vec<Templated>,
    /// It is kept apart because the other templates can read its result.
    message_id: Option<Node>,
}

impl Properties {
    pub fn compile(
        config: &Config,
        key: &str,
        subject: &Subject,
        sight: Sight,
    ) -> Result<Properties> {
        let fixed = Route {
            key: key.to_owned(),
            exchange: config.exchange_of(key).to_owned(),
            priority: if uses_priorities(config) {
                Some(Priority::NORMAL)
            } else {
                None
            },
            content_type: Some("avro/binary".into()),
            ..Route::default()
        };
        let mut properties = Properties {
            fixed,
            templated: Vec::new(),
            message_id: None,
        };
        let conventions = Conventions::alone(&config.input)?;
        let section = subject.section();
        let compile = |setting: &Section<'_>| sight.compile_text(setting, &config.helpers);
        if let Some(setting) = section.at(MESSAGE_ID).given() {
            let template = compile(&setting)?;
            if !sight.tells_messages_apart(&template) {
                return Err(setting.error(one_id_for_many(sight)));
            }
            properties.message_id = Some(template);
        }
        for property in [
            Property::RoutingKey,
            Property::CorrelationId,
            Property::Type,
            Property::AppId,
            Property::Priority,
            Property::Expiration,
        ] {
            let setting = section.at(&property.config_path());
            properties.add(property, &setting, compile(&setting)?, &conventions)?;
        }
        for (name, setting) in section.at("headers").entries()? {
            if name.is_empty()
                || name.len() > SHORT_STRING_BYTES
                || RESERVED_HEADERS.contains(&name)
            {
                return Err(setting.error(format!(
                    "a header's name has 1 to {SHORT_STRING_BYTES} bytes, and is none of {}",
                    RESERVED_HEADERS.join(", ")
                )));
            }
            properties.add(
                Property::Header(name.to_owned()),
                &setting,
                compile(&setting)?,
                &conventions,
            )?;
        }
        Ok(properties)
    }

    /// Sets a constant property now, and keeps the template of any other.
    fn add(
        &mut self,
        property: Property,
        setting: &Section<'_>,
        template: Node,
        conventions: &Conventions,
    ) -> Result<()> {
        let arena = &Bump::new();
        let set_constant = |route: &mut Route, node: &Node| {
            let value = node.constant(Context { arena, conventions });
            let outcome = value.and_then(|value| property.set(route, value, arena));
            outcome.map_err(|problem| setting.error(problem))
        };
        if let Node::Match(_, results) = &template {
            // Setting each constant result on a spare route finds any that could never be sent.
            let mut spare = Route::default();
            for result in results.iter().filter(|result| result.is_constant()) {
                set_constant(&mut spare, result)?;
            }
        } else if template.is_constant() {
            return set_constant(&mut self.fixed, &template);
        }
        self.templated.push(Templated { property, template });
        Ok(())
    }

    pub fn templates(&self) -> impl Iterator<Item = &Node> {
        let templates = self.templated.iter().map(|templated| &templated.template);
        templates.chain(&self.message_id)
    }

    /// Puts what the subject's `message_id` gives on the scope's stamp. Null leaves the drawn id.
    #[inline]
    pub fn name_message<'a>(&'a self, scope: &Scope<'a, '_>) -> Checked<()> {
        let Some(template) = &self.message_id else {
            return Ok(());
        };
        let locate = |problem: Problem| problem.in_field(MESSAGE_ID).read_from(template.source());
        let value = scope.eval(template).map_err(locate)?;
        if let Value::Null | Value::Cell("") = value {
            return Ok(());
        }
        // Messages with a blank key would all have one id, and consumers would drop all but one.
        match value.text(scope.context.arena) {
            Some(text) if !text.trim().is_empty() => {
                scope.stamp.set_own_message_id(MessageId::named(text));
                Ok(())
            }
            _ => Err(locate(Problem::expected(
                "text that is not blank, or a number",
                value,
            ))),
        }
    }

    /// The route of a message of this subject and version, less what comes from its record.
    pub fn base_route(&self, subject: &str, version: u32, made_up_id: bool) -> Arc<Route> {
        let mut route = Route {
            made_up_id,
            ..self.fixed.clone()
        };
        let headers = &mut route.headers;
        headers.insert("subject".to_owned(), Header::from(subject));
        headers.insert("version".to_owned(), Header::Int(version.into()));
        headers.insert("encoder_type".to_owned(), Header::from("binary"));
        Arc::new(route)
    }

    /// The route of one record's message. With no templated property it is `base` itself.
    #[inline]
    pub fn route<'a>(&'a self, base: Arc<Route>, scope: &Scope<'a, '_>) -> Checked<Arc<Route>> {
        let mut route = base;
        if let Some(id) = scope.stamp.own_message_id() {
            Arc::make_mut(&mut route).foreign_id = Some(id.write(&mut [0; 36]).to_owned());
        }
        for Templated { property, template } in &self.templated {
            let locate = |problem: Problem| {
                problem
                    .in_field(&property.config_path())
                    .read_from(template.source())
            };
            let value = scope.eval(template).map_err(locate)?;
            let own_route = Arc::make_mut(&mut route);
            property
                .set(own_route, value, scope.context.arena)
                .map_err(locate)?;
        }
        Ok(route)
    }
}

/// Consumers that drop repeats would keep only one of the messages.
fn one_id_for_many(sight: Sight) -> &'static str {
    if sight.has_item {
        "all the items of a record would have one id; \
         read the item or its position too, as in \"{{../id}}-{{@index}}\""
    } else {
        "all messages would have one id; read it from the record, as in \"order-{{id}}\""
    }
}

/// Once any queue or subject has priorities, a message with none is given the normal one.
fn uses_priorities(config: &Config) -> bool {
    let sets_priority = |subject: &Subject| subject.section().at("priority").given().is_some();
    config.queues.iter().any(|queue| queue.priorities)
        || config.schemas.subjects.values().any(sets_priority)
}

impl Property {
    /// Its key under the subject in the config, by which errors name it.
    fn config_path(&self) -> String {
        match self {
            Property::RoutingKey => "routing_key".into(),
            Property::CorrelationId => "correlation_id".into(),
            Property::Type => "type".into(),
            Property::AppId => "app_id".into(),
            Property::Priority => "priority".into(),
            Property::Expiration => "expiration".into(),
            Property::Header(name) => format!("headers.{name}"),
        }
    }

    /// Null leaves the property unset.
    fn set(&self, route: &mut Route, value: Value<'_>, arena: &Bump) -> Checked<()> {
        let value = match self {
            Property::Priority | Property::Expiration => value.unquoted(),
            _ => value,
        };
        if let Value::Null | Value::Cell("") = value {
            return Ok(());
        }
        let Some(text) = value.text(arena) else {
            return Err(Problem::expected("text, a number, true or false", value));
        };
        match self {
            Property::RoutingKey | Property::CorrelationId | Property::Type | Property::AppId
                if text.len() > SHORT_STRING_BYTES =>
            {
                let wanted = format!("at most {SHORT_STRING_BYTES} bytes");
                return Err(Problem::expected(wanted, value));
            }
            Property::RoutingKey => route.routing_key = text.to_owned(),
            Property::CorrelationId => route.correlation_id = Some(text.to_owned()),
            Property::Type => route.message_type = Some(text.to_owned()),
            Property::AppId => route.app_id = Some(text.to_owned()),
            Property::Priority => match text.parse::<Priority>() {
                Ok(priority) => route.priority = Some(priority),
                Err(cause) => return Err(Problem::new(cause.to_string())),
            },
            Property::Expiration => {
                let wanted = "milliseconds, or a time such as 30s, of at most 49 days";
                let millis =
                    expiration_millis(text).ok_or_else(|| Problem::expected(wanted, value))?;
                route.expiration = Some(millis);
            }
            Property::Header(name) => {
                let header = match value {
                    Value::Bool(flag) => Header::Bool(*flag),
                    Value::Number(digits) => Header::number(digits),
                    _ => Header::from(text),
                };
                route.headers.insert(name.clone(), header);
            }
        }
        Ok(())
    }
}

fn expiration_millis(text: &str) -> Option<u32> {
    let has_unit = text.ends_with(char::is_alphabetic);
    if has_unit {
        parse_duration(text).ok()?.as_millis().try_into().ok()
    } else {
        text.parse().ok()
    }
}
