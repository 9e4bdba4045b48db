//! A subject's routing key, headers and other properties, which may be templates.

use std::sync::Arc;

use bumpalo::Bump;

use crate::config::{Config, Subject, parse_duration};
use crate::error::Result;
use crate::model::call_properties::RESERVED_HEADERS;
use crate::model::message::{Header, Priority, Route};
use crate::template::{Node, Scope};
use crate::value::{Checked, Context, Conventions, Problem, Value};

#[derive(Clone, Debug)]
enum Property {
    RoutingKey,
    CorrelationId,
    Priority,
    Expiration,
    Header(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Properties {
    /// With the properties that are the same for every record.
    fixed: Route,
    /// Each with its name in errors.
    templated: Vec<(String, Property, Node)>,
}

impl Properties {
    pub fn compile(config: &Config, key: &str, subject: &Subject) -> Result<Properties> {
        let section = subject.section();
        let uses_priorities = config.queues.iter().any(|queue| queue.priorities)
            || config
                .schemas
                .subjects
                .values()
                .any(|subject| subject.section().at("priority").given().is_some());
        let mut fixed = Route {
            key: key.to_owned(),
            exchange: config.exchange_of(key).to_owned(),
            priority: uses_priorities.then_some(Priority::NORMAL),
            content_type: Some("avro/binary".into()),
            ..Route::default()
        };
        let named = [
            ("routing_key", Property::RoutingKey),
            ("correlation_id", Property::CorrelationId),
            ("priority", Property::Priority),
            ("expiration", Property::Expiration),
        ];
        let mut given = named
            .map(|(name, property)| (name.to_owned(), property, section.at(name)))
            .to_vec();
        for (name, value) in section.at("headers").entries()? {
            if RESERVED_HEADERS.contains(&name) || name.is_empty() || name.len() > 255 {
                return Err(value.error(format!(
                    "a header's name has 1 to 255 bytes, and is none of {}",
                    RESERVED_HEADERS.join(", ")
                )));
            }
            given.push((
                format!("headers.{name}"),
                Property::Header(name.to_owned()),
                value,
            ));
        }
        let (arena, conventions) = (Bump::new(), Conventions::alone(&config.input)?);
        let context = Context {
            arena: &arena,
            conventions: &conventions,
        };
        let mut templated = Vec::new();
        for (name, property, value) in given {
            let node = Node::compile(&value)?;
            let possible = match &node {
                Node::Match(_, results) => results.iter().collect(),
                node => vec![node],
            };
            // Setting each constant that it can give also finds the ones that could never be sent.
            let mut scratch = fixed.clone();
            for constant in possible.into_iter().filter(|node| node.is_constant()) {
                constant
                    .constant(context)
                    .and_then(|given| property.set(&mut scratch, given, &arena))
                    .map_err(|problem| value.error(problem))?;
            }
            if node.is_constant() && !matches!(node, Node::Match(..)) {
                fixed = scratch;
            } else {
                templated.push((name, property, node));
            }
        }
        Ok(Properties { fixed, templated })
    }

    pub fn templates(&self) -> impl Iterator<Item = &Node> {
        self.templated.iter().map(|(_, _, node)| node)
    }

    /// The route of a message of this subject and version, less what comes from its record.
    pub fn base(&self, subject: &str, version: u32, made_up_id: bool) -> Arc<Route> {
        let mut route = Route {
            made_up_id,
            ..self.fixed.clone()
        };
        let own = [
            Header::from(subject),
            Header::Int(version.into()),
            Header::from("binary"),
        ];
        route
            .headers
            .extend(RESERVED_HEADERS.map(str::to_owned).into_iter().zip(own));
        Arc::new(route)
    }

    #[inline]
    pub fn route<'a>(&'a self, base: &Arc<Route>, scope: &Scope<'a, '_>) -> Checked<Arc<Route>> {
        let mut route = Arc::clone(base);
        for (name, property, node) in &self.templated {
            let set = scope.eval(node).and_then(|value| {
                property.set(Arc::make_mut(&mut route), value, scope.context.arena)
            });
            set.map_err(|problem| problem.in_field(name).read_from(node.source()))?;
        }
        Ok(route)
    }
}

impl Property {
    /// Null leaves the property unset.
    fn set(&self, route: &mut Route, value: Value<'_>, arena: &Bump) -> Checked<()> {
        let takes_text = !matches!(self, Property::Priority | Property::Expiration);
        let value = if takes_text { value } else { value.unquoted() };
        if matches!(value, Value::Null | Value::Cell("")) {
            return Ok(());
        }
        let text = value
            .text(arena)
            .ok_or_else(|| Problem::expected("text, a number, true or false", value))?;
        let short = || {
            if text.len() > 255 {
                Err(Problem::expected("at most 255 bytes", value))
            } else {
                Ok(text.to_owned())
            }
        };
        match self {
            Property::RoutingKey => route.routing_key = short()?,
            Property::CorrelationId => route.correlation_id = Some(short()?),
            Property::Priority => {
                route.priority = Some(
                    text.parse()
                        .map_err(|cause: crate::Error| Problem::new(cause.to_string()))?,
                )
            }
            Property::Expiration => {
                let has_unit = text.ends_with(char::is_alphabetic);
                let millis = if has_unit {
                    parse_duration(text)
                        .ok()
                        .and_then(|time| time.as_millis().try_into().ok())
                } else {
                    text.parse().ok()
                };
                route.expiration = Some(millis.ok_or_else(|| {
                    Problem::expected(
                        "milliseconds, or a time such as 30s, of at most 49 days",
                        value,
                    )
                })?);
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
