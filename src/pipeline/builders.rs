//! The pipeline files: for each schema key, a builder for each version of its schema, or a route.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::routing::Routing;
use super::shape::Shape;
use crate::config::{
    Config, Expander, FileKind, FilesRead, Helpers, Section, Yaml, process_variable,
};
use crate::error::{Result, error};
use crate::support::names;
use crate::template::{Node, Sight};

const VERSION_PREFIX: &str = "avro_schema_version_";
const ANY_VERSION: &str = "any_version";
const ROUTE_KEYS: [&str; 2] = ["route", "tests"];
const PIPELINE_FILE: FileKind = FileKind {
    is_own: |_, entry| holds_builders(entry) || is_route(entry),
    is_complete: |map| {
        map.entries()
            .any(|(_, entry)| holds_builders(entry) || is_route(entry))
    },
};

/// The templates for one version of one schema key.
#[derive(Debug)]
pub(crate) struct Builder {
    /// Its file and key path.
    pub place: String,
    pub shape: Shape,
    pub when: Option<Node>,
    pub fields: Node,
    pub tests: Yaml,
}

/// One pipeline's builders for one schema key.
#[derive(Debug)]
pub(crate) struct Builders {
    pub pipeline: String,
    pub key: String,
    /// `any_version` is under `None`.
    pub by_version: BTreeMap<Option<u32>, Builder>,
    /// A key with a route has no builder of its own.
    pub routing: Option<Routing>,
}

impl Builders {
    /// The version's own builder, or else `any_version`.
    pub fn get(&self, version: u32) -> Option<&Builder> {
        let own = self.by_version.get(&Some(version));
        own.or(self.by_version.get(&None))
    }

    pub(super) fn why_none_for(&self, version: u32) -> String {
        let Builders { pipeline, key, .. } = self;
        format!(
            "the pipeline {pipeline} has no builder for version {version} of {key} \
             ({VERSION_PREFIX}{version} or {ANY_VERSION})"
        )
    }
}

/// The builders of every pipeline.
#[derive(Debug, Default)]
pub(crate) struct Pipelines {
    names: Vec<String>,
    pub all: Vec<Builders>,
    pub files: FilesRead,
}

/// A pipeline before it is parsed.
struct PipelineText<'a> {
    /// What errors call it.
    place: String,
    text: String,
    /// The folder that a `${file:...}` in it starts from.
    directory: &'a Path,
}

impl Pipelines {
    /// Loads the files in `pipelines_dir` and the pipelines that were added to the config. One that
    /// was added replaces a file of the same name.
    pub fn load(config: &Config) -> Result<Pipelines> {
        let mut pipelines = Pipelines::default();
        let mut texts = match config.pipelines_dir() {
            Some(directory) if directory.exists() => read_directory(directory, &pipelines.files)?,
            // With no folder there are no builders, which is missing config and so a skip.
            _ => BTreeMap::new(),
        };
        for (name, text) in &config.pipelines {
            let added = PipelineText {
                place: format!("pipeline {name}"),
                text: text.expose().to_owned(),
                directory: Path::new(""),
            };
            texts.insert(name.clone(), added);
        }
        for (name, text) in texts {
            let builders = parse(&name, &text, config, &pipelines.files)
                .map_err(|cause| cause.at(&text.place))?;
            pipelines.all.extend(builders);
            pipelines.names.push(name);
        }
        Ok(pipelines)
    }

    /// The files that differ from those that were loaded, and those that are new.
    pub fn changed_files(&self, config: &Config) -> Vec<PathBuf> {
        let mut changed = self.files.changed();
        if let Some(directory) = config.pipelines_dir() {
            let listed = list_directory(directory).unwrap_or_default();
            changed.extend(listed.into_iter().filter(|path| !self.files.includes(path)));
        }
        changed
    }

    /// The builders of `key` in the given pipeline, or else in the only pipeline that has the key.
    pub fn find(&self, key: &str, pipeline: Option<&str>) -> Result<Option<&Builders>> {
        let mut found: Vec<&Builders> = self
            .all
            .iter()
            .filter(|builders| builders.key == key)
            .collect();
        if let Some(name) = pipeline {
            let name = name.trim_end_matches(".yml");
            self.check_exists(name)?;
            found.retain(|builders| builders.pipeline == name);
        }
        if found.len() > 1 {
            let pipelines = names::list(found.iter().map(|builders| &builders.pipeline));
            return Err(error!(
                Config,
                "several pipelines have the key {key} ({pipelines}); \
                 set the subject's `pipeline`, or give --pipeline"
            ));
        }
        Ok(found.pop())
    }

    /// The keys that have a route in some pipeline.
    pub fn route_keys(&self) -> impl Iterator<Item = &str> {
        let routes = self.all.iter().filter(|entry| entry.routing.is_some());
        routes.map(|entry| entry.key.as_str())
    }

    /// The pipelines that have neither a builder nor a route.
    pub fn empty_ones(&self) -> impl Iterator<Item = &str> {
        let is_used = |name: &str| self.all.iter().any(|entry| entry.pipeline == name);
        let names = self.names.iter().map(String::as_str);
        names.filter(move |name| !is_used(name))
    }

    /// All that a subject's templates may read with any of the key's builders.
    pub fn widest_sight(&self, key: &str) -> Sight {
        let mut entries = self.all.iter().filter(|entry| entry.key == key).peekable();
        // A key with no builder is skipped, whatever its subject reads.
        let has_none = entries.peek().is_none();
        let mut widest = Sight {
            has_item: has_none,
            has_rows: has_none,
        };
        for builder in entries.flat_map(|entry| entry.by_version.values()) {
            let sight = builder.shape.sight();
            widest.has_item |= sight.has_item;
            widest.has_rows |= sight.has_rows;
        }
        widest
    }

    fn check_exists(&self, name: &str) -> Result<()> {
        if self.names.iter().any(|known| known == name) {
            return Ok(());
        }
        let hint = if self.names.is_empty() {
            "pipelines_dir names no folder with a .yml file".to_owned()
        } else {
            format!("the pipelines are: {}", names::list(&self.names))
        };
        Err(error!(Config, "there is no pipeline {name:?}; {hint}"))
    }
}

/// The pipeline files of a folder, by their names without the extension.
fn read_directory<'a>(
    directory: &'a Path,
    files: &FilesRead,
) -> Result<BTreeMap<String, PipelineText<'a>>> {
    let paths = list_directory(directory)
        .map_err(|cause| error!(Config, "cannot read {}: {cause}", directory.display()))?;
    let mut texts: BTreeMap<String, PipelineText<'_>> = BTreeMap::new();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let place = path.display().to_string();
        let text = files
            .read(&path)
            .map_err(|cause| error!(Config, "cannot read {place}: {cause}"))?;
        if let Some(other) = texts.get(name.as_ref()) {
            return Err(error!(
                Config,
                "{} and {place} are two pipelines with one name", other.place
            ));
        }
        texts.insert(
            name.into_owned(),
            PipelineText {
                place,
                text,
                directory,
            },
        );
    }
    Ok(texts)
}

/// The YAML files of a folder. Hidden files are left out.
fn list_directory(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if is_yaml(&path) && !name.starts_with('.') {
            paths.push(path);
        }
    }
    Ok(paths)
}

fn is_yaml(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("yml") || extension.eq_ignore_ascii_case("yaml")
}

/// The builders of each schema key in one pipeline.
fn parse(
    name: &str,
    pipeline: &PipelineText<'_>,
    config: &Config,
    files: &FilesRead,
) -> Result<Vec<Builders>> {
    let file = Yaml::parse(&pipeline.text)?;
    if is_traction_format(&file) {
        return Err(error!(
            Config,
            "its fields are in Traction's Ruby format (type: :model); \
             docs/traction.md shows how to write them as templates"
        ));
    }
    let root = PIPELINE_FILE.select(&file, config.environment.as_deref())?;
    let expander = Expander {
        variables: &process_variable,
        base: pipeline.directory,
        files,
        allows_missing: false,
    };
    let mut all = Vec::new();
    for (key, entry) in root.entries()? {
        // Other top-level keys are there to hold anchors.
        if !is_schema_key(entry.yaml) {
            continue;
        }
        let mut builders = Builders {
            pipeline: name.to_owned(),
            key: expander.text(key).map_err(|cause| entry.error(cause))?,
            by_version: BTreeMap::new(),
            routing: None,
        };
        if is_route(entry.yaml) {
            builders.routing = Some(read_routing(
                &pipeline.place,
                &entry,
                &expander,
                &config.helpers,
            )?);
        } else {
            builders.by_version =
                read_builders(&pipeline.place, &entry, &expander, &config.helpers)?;
        }
        all.push(builders);
    }
    Ok(all)
}

fn read_builders(
    file: &str,
    entry: &Section<'_>,
    expander: &Expander<'_>,
    helpers: &Helpers,
) -> Result<BTreeMap<Option<u32>, Builder>> {
    let mut by_version = BTreeMap::new();
    for (name, section) in entry.entries()? {
        let version = builder_version(name, &section)?;
        if let Some(section) = section.given() {
            by_version.insert(version, Builder::read(file, section, expander, helpers)?);
        }
    }
    Ok(by_version)
}

fn read_routing(
    file: &str,
    entry: &Section<'_>,
    expander: &Expander<'_>,
    helpers: &Helpers,
) -> Result<Routing> {
    if holds_builders(entry.yaml) {
        return Err(entry.error("a key has builders or a `route`, not both"));
    }
    entry.check_keys(&ROUTE_KEYS)?;
    let route = expanded(entry, "route", expander)?.unwrap_or_default();
    let place = format!("{file}: {}", entry.path);
    let tests = entry.at("tests").yaml.clone();
    Routing::compile(place, &entry.child("route", &route), tests, helpers)
}

/// The version that a builder's name gives, or `None` for `any_version`.
fn builder_version(name: &str, section: &Section<'_>) -> Result<Option<u32>> {
    if name == ANY_VERSION {
        return Ok(None);
    }
    match name.strip_prefix(VERSION_PREFIX).map(str::parse) {
        Some(Ok(version)) => Ok(Some(version)),
        _ => Err(section.error(format!(
            "expected {VERSION_PREFIX}N, with a number for N, or {ANY_VERSION}"
        ))),
    }
}

impl Builder {
    fn read(
        file: &str,
        section: Section<'_>,
        expander: &Expander<'_>,
        helpers: &Helpers,
    ) -> Result<Builder> {
        let section = section.with_keys(&["each", "group_by", "when", "fields", "tests"])?;
        let shape = read_shape(&section, expander, helpers)?;
        let sight = shape.sight();
        let mut when = None;
        if let Some(yaml) = expanded(&section, "when", expander)? {
            when = Some(sight.condition(&section.child("when", &yaml), helpers)?);
        }
        let Some(fields) = expanded(&section, "fields", expander)? else {
            return Err(section.error("a builder needs `fields`"));
        };
        Ok(Builder {
            place: format!("{file}: {}", section.path),
            shape,
            when,
            fields: sight.compile(&section.child("fields", &fields), helpers)?,
            tests: section.at("tests").yaml.clone(),
        })
    }
}

fn read_shape(builder: &Section<'_>, expander: &Expander<'_>, helpers: &Helpers) -> Result<Shape> {
    // A constant here is an expression that has lost its braces.
    let read = |key: &str, example: &str| {
        let Some(yaml) = expanded(builder, key, expander)? else {
            return Ok(None);
        };
        let section = builder.child(key, &yaml);
        let template = Sight::default().compile(&section, helpers)?;
        if template.is_constant() && !matches!(template, Node::List(_) if key == "each") {
            return Err(section.expected(&format!("an expression, such as {example}")));
        }
        Ok(Some(template))
    };
    let each = read("each", r#""{{lines}}""#)?;
    let group_by = read("group_by", r#""{{plate}}""#)?;
    match (each, group_by) {
        (None, None) => Ok(Shape::Single),
        (Some(list), None) => Ok(Shape::Each(list)),
        (None, Some(value)) => Ok(Shape::Group(value)),
        (Some(_), Some(_)) => Err(builder.error("a builder has `each` or `group_by`, not both")),
    }
}

/// The YAML under one of a builder's keys, with its `${...}` expanded.
fn expanded(builder: &Section<'_>, key: &str, expander: &Expander<'_>) -> Result<Option<Yaml>> {
    if builder.yaml.get(key).is_none() {
        return Ok(None);
    }
    let section = builder.at(key);
    expander.expand(&section).map(Some)
}

fn holds_builders(entry: &Yaml) -> bool {
    entry
        .entries()
        .any(|(name, _)| name.starts_with(VERSION_PREFIX) || name == ANY_VERSION)
}

/// `route` may also be the name of a schema key in an environment's section, or of a field in a map
/// that only holds an anchor.
fn is_route(entry: &Yaml) -> bool {
    let Some(route) = entry.get("route") else {
        return false;
    };
    if holds_builders(route) || is_route(route) {
        return false;
    }
    let has_only_its_keys = entry.entries().all(|(key, _)| ROUTE_KEYS.contains(&key));
    has_only_its_keys || route.get("$match").is_some()
}

/// A builder with a misspelt name is known by its `fields`, so that the name is reported.
fn is_schema_key(entry: &Yaml) -> bool {
    let has_fields = entry
        .entries()
        .any(|(_, inner)| inner.get("fields").is_some());
    holds_builders(entry) || is_route(entry) || has_fields
}

/// Whether a field is written anywhere as Traction's Ruby publisher writes it.
fn is_traction_format(yaml: &Yaml) -> bool {
    const RUBY_TYPES: [&str; 6] = [
        ":string",
        ":model",
        ":parent_model",
        ":constant",
        ":array",
        ":self",
    ];
    if let Some(ty) = yaml.get("type").and_then(Yaml::text)
        && RUBY_TYPES.contains(&ty)
        && yaml.get("value").is_some()
    {
        return true;
    }
    // A test's record may have any keys.
    yaml.entries()
        .any(|(key, inner)| key != "tests" && is_traction_format(inner))
}
