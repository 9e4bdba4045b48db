//! The library's modules import only downwards, in the order that `src/lib.rs` lists them.

use std::path::{Path, PathBuf};

use crate::support::repository;

fn source_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.with_extension("rs")];
    }
    let mut files = Vec::new();
    for entry in std::fs::read_dir(path).unwrap() {
        let entry = entry.unwrap().path();
        if entry.is_dir() {
            files.extend(source_files(&entry));
        } else if entry.extension().is_some_and(|extension| extension == "rs") {
            files.push(entry);
        }
    }
    files
}

/// The first name after each `crate::` outside comments.
fn imports(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for line in source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
    {
        for path in line.split("crate::").skip(1) {
            names.extend(
                path.split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next(),
            );
        }
    }
    names
}

#[test]
fn a_module_imports_only_from_those_below_it() {
    let root = std::fs::read_to_string(repository("src/lib.rs")).unwrap();
    let layers: Vec<&str> = root
        .lines()
        .filter_map(|line| {
            line.trim_start_matches("pub ")
                .strip_prefix("mod ")?
                .strip_suffix(';')
        })
        .collect();
    assert!(layers.contains(&"publisher"), "no modules were found");
    let mut upward = Vec::new();
    for (depth, layer) in layers.iter().enumerate() {
        for file in source_files(&repository("src").join(layer)) {
            let source = std::fs::read_to_string(&file).unwrap();
            for name in imports(&source) {
                if !layers[depth..].contains(&name) {
                    upward.push(format!("{} imports crate::{name}", file.display()));
                }
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
