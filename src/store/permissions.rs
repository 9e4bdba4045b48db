//! Makes the files that are already in a state directory private to their owner.

use std::path::Path;

use crate::support::files;
use crate::support::sqlite;

/// The state directory may be one that the user also keeps other things in, so only our own files
/// are touched.
pub(super) fn restrict_existing(directory: &Path) {
    sqlite::restrict(&directory.join("bus.db"));
    files::restrict(&directory.join(super::directory::OUTBOX_LOCK_FILE));
    restrict_each(&directory.join("subscriptions"), |name| {
        name.ends_with(".lock")
    });
    restrict_each(&directory.join("schemas"), is_cached_schema);
}

fn is_cached_schema(name: &str) -> bool {
    name.strip_suffix(".json")
        .is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn restrict_each(directory: &Path, is_ours: impl Fn(&str) -> bool) {
    let Ok(entries) = directory.read_dir() else {
        return;
    };
    for entry in entries.flatten() {
        if entry.file_name().to_str().is_some_and(&is_ours) {
            files::restrict(&entry.path());
        }
    }
}
