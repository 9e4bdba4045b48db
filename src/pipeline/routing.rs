//! A key's `route`, which hands each record on to the schema keys that it gives.
//!
//! Every key that a route can give is written in it. So all of them are resolved before a record
//! is read, and a record's content can never pick a key that the route does not name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::builders::Builders;
use super::compiled::Compiled;
use super::resolve::Resolver;
use super::target::Target;
use crate::config::{Helpers, Section, Yaml};
use crate::error::{Error, Result, error};
use crate::input::Column;
use crate::support::names::excerpt;
use crate::template::{Node, RecordKeys, Scope, Sight};
use crate::value::{Checked, Problem, Value};

/// One `route` as its pipeline has it.
#[derive(Debug)]
pub(crate) struct Routing {
    /// Its file and key path.
    pub place: String,
    pub template: Node,
    /// The keys that it can give.
    pub keys: Vec<String>,
    pub tests: Yaml,
}

impl Routing {
    pub(super) fn compile(
        place: String,
        route: &Section<'_>,
        tests: Yaml,
        helpers: &Helpers,
    ) -> Result<Routing> {
        let template = Sight::default().compile(route, helpers)?;
        let mut keys = Vec::new();
        if !list_keys(&template, &mut keys) || keys.is_empty() {
            return Err(route.error(
                "a route gives a schema key, a list of them or null, written out, \
                 as in {$match: \"{{type}}\", $cases: {placed: order, ping: null}}",
            ));
        }
        Ok(Routing {
            place,
            template,
            keys,
            tests,
        })
    }

    /// The error's source is the same error without the route's place, which `check` shows apart.
    fn mistake(&self, text: String) -> Error {
        let unplaced = error!(Config, "{text}");
        unplaced.clone().at(&self.place).caused_by(unplaced)
    }
}

/// Adds the keys that the template can give. Returns false if it can give anything else.
fn list_keys(template: &Node, keys: &mut Vec<String>) -> bool {
    match template {
        Node::Null => true,
        Node::Text(key) => {
            if !keys.contains(key) {
                keys.push(key.clone());
            }
            true
        }
        Node::List(results) | Node::Match(_, results) => {
            results.iter().all(|result| list_keys(result, keys))
        }
        _ => false,
    }
}

/// The keys that a route gives for a record, in order and each once.
pub(crate) fn keys_given<'a>(template: &'a Node, record: &Scope<'a, '_>) -> Checked<Vec<&'a str>> {
    fn flatten<'a>(value: Value<'a>, keys: &mut Vec<&'a str>) {
        match value {
            Value::Text(key) if !keys.contains(&key) => keys.push(key),
            Value::List(items) => items.iter().for_each(|item| flatten(*item, keys)),
            _ => {}
        }
    }
    let given = record.eval(template);
    let mut keys = Vec::new();
    flatten(
        given.map_err(|problem| Problem::prefixed("route", problem))?,
        &mut keys,
    );
    Ok(keys)
}

/// A route with all that it leads to.
#[derive(Debug)]
pub(crate) struct Router {
    pub key: String,
    pub pipeline: String,
    /// The keys that the routes read. The builders' columns are among its columns, but optional,
    /// since a table need not hold every kind of record.
    pub record_keys: RecordKeys,
    /// It has the router's own key, and every key that can be reached from there.
    steps: BTreeMap<String, Step>,
}

#[derive(Debug)]
enum Step {
    Route(Node),
    Build(Arc<Compiled>),
}

impl Router {
    /// The builders that a record goes to, in order and each once.
    pub(super) fn branches<'a>(&'a self, record: &Scope<'a, '_>) -> Checked<Vec<&'a Compiled>> {
        let mut branches = Vec::new();
        let mut visited = Vec::new();
        let mut waiting = vec![self.key.as_str()];
        while let Some(key) = waiting.pop() {
            if visited.contains(&key) {
                continue;
            }
            visited.push(key);
            match &self.steps[key] {
                Step::Build(compiled) => branches.push(compiled.as_ref()),
                Step::Route(template) => {
                    waiting.extend(keys_given(template, record)?.into_iter().rev());
                }
            }
        }
        Ok(branches)
    }
}

/// The keys that a route leads to, directly or through other routes.
#[derive(Default)]
pub(crate) struct Reached<'a> {
    /// It has the first route too.
    routes: BTreeMap<&'a str, &'a Routing>,
    /// The builders of each key that is not a route.
    pub builders: BTreeMap<&'a str, &'a Builders>,
}

impl Resolver {
    /// Follows a route through the pipelines, with no schema. It is an error if the route comes
    /// back to itself, or gives a key that its records could not be sent under.
    pub fn reach<'a>(&'a self, start: &'a Builders) -> Result<Reached<'a>> {
        let mut reached = Reached::default();
        self.follow(start, &mut Vec::new(), &mut reached)?;
        Ok(reached)
    }

    /// `path` has the routes that led here.
    fn follow<'a>(
        &'a self,
        entry: &'a Builders,
        path: &mut Vec<&'a str>,
        reached: &mut Reached<'a>,
    ) -> Result<()> {
        let key = entry.key.as_str();
        let Some(routing) = &entry.routing else {
            reached.builders.insert(key, entry);
            return Ok(());
        };
        if path.contains(&key) {
            let circle = path.join(" to ");
            return Err(routing.mistake(format!(
                "the route goes in a circle, from {circle} to {key}"
            )));
        }
        if reached.routes.insert(key, routing).is_some() {
            return Ok(());
        }
        path.push(key);
        for next in &routing.keys {
            let branch = self.branch(next, entry).map_err(|cause| {
                routing.mistake(format!("{key} cannot route to {}: {cause}", excerpt(next)))
            })?;
            self.follow(branch, path, reached)?;
        }
        path.pop();
        Ok(())
    }

    /// The entry that a route means by `key`. Unless the config names the key's pipeline, the
    /// route's own pipeline comes first.
    fn branch(&self, key: &str, route: &Builders) -> Result<&Builders> {
        let is_beside = |entry: &Builders| entry.key == key && entry.pipeline == route.pipeline;
        let mut pipeline = self.config.pipeline_of(key);
        if pipeline.is_none() && self.pipelines.all.iter().any(is_beside) {
            pipeline = Some(&route.pipeline);
        }
        if let Some(route) = self.route(key, pipeline)? {
            return Ok(route);
        }
        let configured = self.configured(key, pipeline)?;
        let builders = configured
            .map_err(|reason| error!(Config, "{reason}"))?
            .builders;
        let mut versions = builders.by_version.values();
        if versions.any(|builder| builder.shape.sight().has_rows) {
            return Err(error!(
                Config,
                "it has `group_by`, and a route hands on one record at a time"
            ));
        }
        Ok(builders)
    }

    /// Describes where a key's messages go. A route's may go to several places.
    pub fn destination(&self, key: &str) -> String {
        let mut keys = vec![key];
        if let Ok(Some(route)) = self.route(key, None)
            && let Ok(reached) = self.reach(route)
        {
            keys = reached.builders.into_keys().collect();
        }
        let described = keys.iter().map(|key| self.config.destination(Some(key)));
        let distinct: BTreeSet<String> = described.collect();
        Vec::from_iter(distinct).join(" and ")
    }

    /// The key's entry in the pipelines, if that is a route.
    pub fn route(&self, key: &str, pipeline: Option<&str>) -> Result<Option<&Builders>> {
        if !self.pipelines.route_keys().any(|route| route == key) {
            return Ok(None);
        }
        let pipeline = pipeline.or(self.config.pipeline_of(key));
        let entry = self.pipelines.find(key, pipeline)?;
        Ok(entry.filter(|entry| entry.routing.is_some()))
    }

    /// Resolves every key that a route leads to. One that would be skipped is an error, so that a
    /// record is never sent to some of its keys and silently not to others.
    pub(super) async fn router(&self, route: &Builders) -> Result<Router> {
        let reached = self.reach(route)?;
        let mut router = Router {
            key: route.key.clone(),
            pipeline: route.pipeline.clone(),
            record_keys: RecordKeys::default(),
            steps: BTreeMap::new(),
        };
        for (key, routing) in &reached.routes {
            router.record_keys.add(&routing.template, Sight::default());
            let step = Step::Route(routing.template.clone());
            router.steps.insert((*key).to_owned(), step);
        }
        for (key, builders) in reached.builders {
            let compiled = match self.resolve_builder(key, Some(&builders.pipeline)).await? {
                Target::Ready(compiled) => compiled,
                other => {
                    let reason = other.skip().map(|skip| skip.reason()).unwrap_or_default();
                    return Err(error!(Config, "{} routes to {key}: {reason}", route.key));
                }
            };
            let columns = &mut router.record_keys.columns;
            let of_builder = &compiled.record_keys.columns;
            columns.is_read_whole |= of_builder.is_read_whole;
            columns
                .wanted
                .extend(of_builder.wanted.iter().map(optional));
            router.steps.insert(key.to_owned(), Step::Build(compiled));
        }
        Ok(router)
    }
}

fn optional(column: &Column) -> Column {
    Column {
        name: column.name.clone(),
        or_name: column.or_name.clone(),
        required: false,
    }
}
