//! Turns schema files as a team keeps them, one type to a file, into subjects with references.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::schema_key;
use crate::avro::is_same_json;
use crate::config::Version;
use crate::error::{Result, error};
use crate::limits;
use crate::registry::{
    Bundle, Directory, Entry, Found, Reference, Referenced, Sibling, Siblings, read_schema_file,
};

/// A schema that no other of the given ones uses.
pub(super) struct Root {
    /// Its file, as errors name it.
    pub place: String,
    /// Its entry has a subject.
    pub bundle: Bundle,
}

/// The schemas of some files and folders that no other of them uses, each with all that it uses.
///
/// `subject` is for the only such schema. `directory` is where they will be written, if it may
/// already hold some of them.
pub(super) fn roots(
    paths: &[PathBuf],
    subject: Option<&str>,
    directory: Option<&Directory>,
) -> Result<Vec<Root>> {
    let files = Files::read(paths, &kept_in(directory))?;
    let graph = Graph::of(&files)?;
    let used: HashSet<usize> = graph.uses.values().flatten().map(|f| f.position).collect();
    let roots: Vec<usize> = (0..files.given).filter(|at| !used.contains(at)).collect();

    let mut subjects = files.subjects(&graph.order);
    match (subject, &roots[..]) {
        (None, _) => {}
        (Some(subject), [root]) => {
            subjects.insert(*root, subject.to_owned());
        }
        (Some(_), _) => {
            return Err(error!(
                Config,
                "a subject is for one schema, but {} of these are not used by another",
                roots.len()
            ));
        }
    }
    files.check_are_distinct(&graph.order, &subjects)?;

    let mut entries: HashMap<usize, Entry> = HashMap::new();
    for position in &graph.order {
        let references = graph.uses[position].iter();
        let mut entry = Entry {
            subject: Some(subjects[position].clone()),
            version: Some(1),
            schema: files.siblings.get(*position).text.clone(),
            references: references.map(|f| reference_to(f, &entries)).collect(),
            ..Entry::default()
        };
        if let Some(directory) = directory.filter(|_| used.contains(position)) {
            entry.version = Some(version_in(directory, &subjects[position], &entry));
        }
        entries.insert(*position, entry);
    }
    let root_at = |position: usize| Root {
        place: files.siblings.get(position).place.clone(),
        bundle: graph.bundle(position, &entries),
    };
    Ok(roots.into_iter().map(root_at).collect())
}

/// The files that a project's directory has already. They may lie in a folder that is given.
fn kept_in(directory: Option<&Directory>) -> HashSet<PathBuf> {
    let mut paths = HashSet::new();
    let Some(directory) = directory else {
        return paths;
    };
    for subject in directory.subjects() {
        for version in directory.versions(&subject) {
            paths.insert(canonical(&directory.path(&subject, version)));
        }
    }
    paths
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn reference_to(found: &Found, entries: &HashMap<usize, Entry>) -> Reference {
    let entry = &entries[&found.position];
    Reference {
        name: found.name.clone(),
        subject: entry.subject.clone().unwrap_or_default(),
        version: entry.version.unwrap_or(1),
    }
}

/// The version of `subject` that is this schema already, or else the next that is free. A reference
/// must never lead to another schema than the one that was found for it.
fn version_in(directory: &Directory, subject: &str, entry: &Entry) -> u32 {
    let versions = directory.versions(subject);
    let is_same = |version: &&u32| match directory.read(subject, Version::Number(**version)) {
        Ok(kept) => {
            is_same_json(&kept.schema, &entry.schema) && kept.references == entry.references
        }
        Err(_) => false,
    };
    match versions.iter().rev().find(is_same) {
        Some(version) => *version,
        None => versions.last().map_or(1, |last| last + 1),
    }
}

/// The files that were given, and then those beside them.
struct Files {
    siblings: Siblings,
    /// The path of each sibling.
    paths: Vec<PathBuf>,
    /// How many of them were given.
    given: usize,
    /// Where they are from, in words.
    searched: String,
}

impl Files {
    /// The `kept` files are left out of a folder.
    fn read(paths: &[PathBuf], kept: &HashSet<PathBuf>) -> Result<Files> {
        let mut given = Vec::new();
        let mut folders = BTreeSet::new();
        for path in paths {
            if path.is_dir() {
                let mut found = Vec::new();
                add_schemas_under(path, &mut found)?;
                found.retain(|file| !kept.contains(&canonical(file)));
                if found.is_empty() {
                    return Err(error!(Schema, "{} has no new .avsc file", path.display()));
                }
                given.extend(found);
                folders.insert(path.as_path());
            } else {
                given.push(path.clone());
                let parent = path.parent().filter(|parent| *parent != Path::new(""));
                folders.insert(parent.unwrap_or(Path::new(".")));
            }
        }
        let shown: Vec<String> = folders.iter().map(|f| f.display().to_string()).collect();
        let mut files = Files {
            siblings: Siblings::default(),
            paths: Vec::new(),
            given: 0,
            searched: format!("the .avsc files of the folder {}", shown.join(" and ")),
        };

        let mut seen = HashSet::new();
        let mut is_new = |path: &Path| seen.insert(canonical(path));
        for path in given.iter().filter(|path| is_new(path)) {
            files.add(path)?;
        }
        files.given = files.paths.len();
        if files.define_all_they_use() {
            return Ok(files);
        }
        for folder in folders {
            for path in entries_of(folder)? {
                if is_schema_file(&path) && is_new(&path) && files.add(&path).is_err() {
                    files.siblings.add_unreadable(path.display().to_string());
                }
            }
        }
        Ok(files)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let sibling = Sibling::parse(path.display().to_string(), read_schema_file(path)?)?;
        self.siblings.add(sibling);
        self.paths.push(path.to_owned());
        Ok(())
    }

    fn define_all_they_use(&self) -> bool {
        (0..self.paths.len()).all(|position| self.uses_of(position).is_ok())
    }

    fn uses_of(&self, position: usize) -> Result<Vec<Found>> {
        let schema = self.siblings.get(position);
        self.siblings.resolve(schema, &self.searched)
    }

    /// A subject is named after its file. Its type's name is used instead if the file is named
    /// after a version, as `2.avsc` is, or if another file has that name too.
    fn subjects(&self, positions: &[usize]) -> HashMap<usize, String> {
        let stem_of = |position: usize| {
            let stem = self.paths[position].file_stem().unwrap_or_default();
            stem.to_string_lossy().into_owned()
        };
        let mut counts: HashMap<String, usize> = HashMap::new();
        for position in positions {
            *counts.entry(schema_key(&stem_of(*position))).or_default() += 1;
        }
        let mut subjects = HashMap::new();
        for position in positions {
            let stem = stem_of(*position);
            let is_usable = stem.parse::<u32>().is_err() && counts[&schema_key(&stem)] == 1;
            let subject = match &self.siblings.get(*position).outline.root {
                Some(type_name) if !is_usable => type_name.clone(),
                _ => stem,
            };
            subjects.insert(*position, subject);
        }
        subjects
    }

    fn check_are_distinct(
        &self,
        positions: &[usize],
        subjects: &HashMap<usize, String>,
    ) -> Result<()> {
        let mut seen = HashMap::new();
        for position in positions {
            let subject = &subjects[position];
            if let Some(earlier) = seen.insert(schema_key(subject), *position) {
                return Err(error!(
                    Schema,
                    "{} and {} would both be the subject {subject:?}; give only one of them",
                    self.siblings.get(earlier).place,
                    self.siblings.get(*position).place
                ));
            }
        }
        Ok(())
    }
}

fn is_schema_file(path: &Path) -> bool {
    let is_avsc = path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("avsc"));
    is_avsc && path.is_file()
}

/// A folder's files and folders in order, without the hidden ones.
fn entries_of(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable =
        |cause| error!(Schema, "cannot read {}: {cause}", folder.display()).caused_by(cause);
    let mut paths = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// A link to a folder is not followed, since it may lead in a circle.
fn add_schemas_under(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    for path in entries_of(folder)? {
        if is_schema_file(&path) {
            found.push(path);
        } else if path.is_dir() && !path.is_symlink() {
            add_schemas_under(&path, found)?;
        }
    }
    Ok(())
}

/// Which schemas the given ones use, directly or not.
#[derive(Default)]
struct Graph {
    uses: HashMap<usize, Vec<Found>>,
    /// Each comes after those that it uses.
    order: Vec<usize>,
}

impl Graph {
    fn of(files: &Files) -> Result<Graph> {
        let mut graph = Graph::default();
        for position in 0..files.given {
            graph.visit(position, files, &mut Vec::new())?;
        }
        Ok(graph)
    }

    /// `users` are the schemas through which this one was reached.
    fn visit(&mut self, position: usize, files: &Files, users: &mut Vec<usize>) -> Result<()> {
        if self.uses.contains_key(&position) {
            return Ok(());
        }
        let place_of = |position: &usize| files.siblings.get(*position).place.as_str();
        if let Some(start) = users.iter().position(|user| *user == position) {
            let circle: Vec<&str> = users[start..].iter().map(place_of).collect();
            return Err(error!(
                Schema,
                "{} use each other's types in a circle, which a registry cannot hold; \
                 define those types in one file",
                circle.join(" and ")
            ));
        }
        if users.len() > limits::REFERENCES {
            let (place, most) = (place_of(&users[0]), limits::REFERENCES);
            return Err(error!(Schema, "{place} refers to more than {most} schemas"));
        }
        let uses = files.uses_of(position)?;
        users.push(position);
        for found in &uses {
            self.visit(found.position, files, users)?;
        }
        users.pop();
        self.uses.insert(position, uses);
        self.order.push(position);
        Ok(())
    }

    fn bundle(&self, root: usize, entries: &HashMap<usize, Entry>) -> Bundle {
        // Going backwards, each schema comes before those that it uses.
        let mut reached: HashMap<usize, &Found> = HashMap::new();
        for position in self.order.iter().rev() {
            if *position == root || reached.contains_key(position) {
                reached.extend(self.uses[position].iter().map(|f| (f.position, f)));
            }
        }
        let mut referenced = Vec::new();
        for found in self.order.iter().filter_map(|at| reached.get(at)) {
            referenced.push(Referenced {
                reference: reference_to(found, entries),
                entry: entries[&found.position].clone(),
            });
        }
        Bundle {
            entry: entries[&root].clone(),
            referenced,
        }
    }
}
