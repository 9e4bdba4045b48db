//! The pipeline files: for each schema key, a builder for each version of its schema.

use std::collections::BTreeMap;
use std::path::Path;

use crate::config::{Config, Expander, FileKind, Section, Yaml, check_keys, process_variable};
use crate::error::{Result, error};
use crate::limits;
use crate::support::files::read_text;
use crate::support::names;
use crate::template::Node;

const VERSION_PREFIX: &str = "avro_schema_version_";
const ANY_VERSION: &str = "any_version";
const PIPELINE_FILE: FileKind = FileKind {
    is_own: |_, entry| holds_builders(entry),
    is_complete: |map| map.entries().any(|(_, entry)| holds_builders(entry)),
};

#[derive(Debug)]
pub(crate) struct Builder {
    /// Its file and key path.
    pub place: String,
    pub when: Option<Node>,
    pub fields: Node,
    pub tests: Yaml,
}

/// One pipeline's builders for one schema key. `None` is the version of `any_version`.
#[derive(Debug)]
pub(crate) struct Builders {
    pub pipeline: String,
    pub key: String,
    pub by_version: BTreeMap<Option<u32>, Builder>,
}

impl Builders {
    pub fn get(&self, version: u32) -> Option<&Builder> {
        self.by_version
            .get(&Some(version))
            .or(self.by_version.get(&None))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pipelines {
    pipelines: Vec<String>,
    pub all: Vec<Builders>,
}

impl Pipelines {
    pub fn load(config: &Config) -> Result<Pipelines> {
        let mut texts: BTreeMap<String, (String, String)> = BTreeMap::new();
        // With no directory there are no builders, which is missing config and so a skip.
        let entries = config
            .pipelines_dir
            .iter()
            .filter(|directory| directory.exists())
            .map(|directory| {
                let paths = std::fs::read_dir(directory).and_then(|entries| {
                    entries
                        .map(|entry| Ok(entry?.path()))
                        .collect::<Result<Vec<_>, _>>()
                });
                paths
                    .map_err(|cause| error!(Config, "cannot read {}: {cause}", directory.display()))
            });
        for path in entries.collect::<Result<Vec<_>>>()?.concat() {
            let (name, place) = (
                path.file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned(),
                path.display().to_string(),
            );
            let is_yaml = path.extension().is_some_and(|ending| {
                ending.eq_ignore_ascii_case("yml") || ending.eq_ignore_ascii_case("yaml")
            });
            if !is_yaml || name.starts_with('.') {
                continue;
            }
            let text = read_text(&path, limits::CONFIG_BYTES)
                .map_err(|cause| error!(Config, "cannot read {place}: {cause}"))?;
            if let Some((other, _)) = texts.insert(name, (place.clone(), text)) {
                return Err(error!(
                    Config,
                    "{other} and {place} are two pipelines with one name"
                ));
            }
        }
        texts.extend(
            config
                .pipelines
                .iter()
                .map(|(name, text)| (name.clone(), (format!("pipeline {name}"), text.clone()))),
        );
        let mut library = Pipelines::default();
        for (name, (place, text)) in texts {
            library
                .add(&name, &place, &text, config)
                .map_err(|cause| cause.at(&place))?;
            library.pipelines.push(name);
        }
        Ok(library)
    }

    fn add(&mut self, pipeline: &str, place: &str, text: &str, config: &Config) -> Result<()> {
        let file = Yaml::parse(text)?;
        if is_traction_format(&file) {
            return Err(error!(
                Config,
                "its fields are in Traction's Ruby format (type: :model); docs/traction.md shows how to write them as templates"
            ));
        }
        let root = PIPELINE_FILE.select(&file, config.environment.as_deref())?;
        let directory = config
            .pipelines_dir()
            .filter(|_| !config.pipelines.contains_key(pipeline));
        let expander = Expander {
            variables: &process_variable,
            base: directory.unwrap_or(Path::new("")),
            allows_missing: false,
        };
        // Other top-level keys are there to hold anchors.
        let is_key = |entry: &Section<'_>| {
            holds_builders(entry.yaml)
                || entry
                    .yaml
                    .entries()
                    .any(|(_, inner)| inner.get("fields").is_some())
        };
        for (key, entry) in root
            .entries()?
            .into_iter()
            .filter(|(_, entry)| is_key(entry))
        {
            let mut by_version = BTreeMap::new();
            for (name, builder) in entry.entries()? {
                let version = match name.strip_prefix(VERSION_PREFIX).map(str::parse) {
                    Some(Ok(version)) => Some(version),
                    _ if name == ANY_VERSION => None,
                    _ => {
                        return Err(builder.error(format!(
                            "expected {VERSION_PREFIX}N, with a number for N, or {ANY_VERSION}"
                        )));
                    }
                };
                if let Some(builder) = builder.given() {
                    by_version.insert(version, Builder::read(place, builder, &expander)?);
                }
            }
            let key = expander.text(key).map_err(|cause| entry.error(cause))?;
            self.all.push(Builders {
                pipeline: pipeline.to_owned(),
                key,
                by_version,
            });
        }
        Ok(())
    }

    /// The builders of `key` in the pipeline `named`, or in the only pipeline that has the key.
    pub fn find(&self, key: &str, named: Option<&str>) -> Result<Option<&Builders>> {
        let named = named.map(|name| name.trim_end_matches(".yml"));
        if let Some(name) = named.filter(|name| !self.pipelines.iter().any(|known| known == name)) {
            let known = match &self.pipelines[..] {
                [] => "pipelines_dir names no folder with a .yml file".to_owned(),
                pipelines => format!("the pipelines are: {}", names::list(pipelines)),
            };
            return Err(error!(Config, "there is no pipeline {name:?}; {known}"));
        }
        let fits = |builders: &&Builders| {
            builders.key == key && named.is_none_or(|name| builders.pipeline == name)
        };
        match self.all.iter().filter(fits).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            ref several => {
                let pipelines = names::list(several.iter().map(|builders| &builders.pipeline));
                Err(error!(
                    Config,
                    "several pipelines have the key {key} ({pipelines}); set the subject's `pipeline`, or give --pipeline"
                ))
            }
        }
    }
}

impl Builder {
    fn read(file: &str, section: Section<'_>, expander: &Expander<'_>) -> Result<Builder> {
        let section = section.with_keys(&["when", "fields", "tests"])?;
        let template = |key, compile: fn(&Section<'_>) -> Result<Node>| {
            check_keys(&section.at(key))?;
            let given = section
                .yaml
                .get(key)
                .map(|_| expander.expand(&section.at(key)))
                .transpose()?;
            given
                .map(|yaml| compile(&section.child(key, &yaml)))
                .transpose()
        };
        Ok(Builder {
            place: format!("{file}: {}", section.path),
            when: template("when", Node::condition)?,
            fields: template("fields", Node::compile)?
                .ok_or_else(|| section.error("a builder needs `fields`"))?,
            tests: section.at("tests").yaml.clone(),
        })
    }
}

fn holds_builders(entry: &Yaml) -> bool {
    entry
        .entries()
        .any(|(name, _)| name.starts_with(VERSION_PREFIX) || name == ANY_VERSION)
}

fn is_traction_format(yaml: &Yaml) -> bool {
    let kinds = [
        ":string",
        ":model",
        ":parent_model",
        ":constant",
        ":array",
        ":self",
    ];
    let is_field = yaml.get("value").is_some()
        && yaml
            .get("type")
            .and_then(Yaml::text)
            .is_some_and(|kind| kinds.contains(&kind));
    is_field
        || yaml
            .entries()
            .any(|(key, inner)| key != "tests" && is_traction_format(inner))
}
