//! What keeps stored records from being deleted by accident, read by others, or overwritten by their namesakes.

use avropub::{Encoded, Filter, Input, Publisher, Store};

use super::{dead_letters, held, with_broker_down};
use crate::support::{KEY, Project, aliquots, block_on};

#[test]
fn an_empty_list_of_ids_picks_nothing_and_the_default_filter_picks_all() {
    let (project, _broker) = with_broker_down();
    project
        .pipe("publish-volumes --wait 0", aliquots(0..2500) + "{}\n{}\n")
        .exits(1);
    let store = block_on(Store::open(&project.config())).unwrap();
    let no_ids = Filter {
        ids: Vec::new(),
        ..Filter::default()
    };
    let no_ids_of_key = Filter {
        key: Some(KEY.into()),
        ..no_ids.clone()
    };
    let no_text = Filter {
        error: Some(String::new()),
        ..Filter::default()
    };
    for filter in [no_ids, no_ids_of_key, no_text] {
        assert_eq!(block_on(store.purge_held(&filter)).unwrap(), 0);
        assert_eq!(block_on(store.purge_dead_letters(&filter)).unwrap(), 0);
    }
    let mut one = Filter::default();
    one.ids.push(2);
    assert_eq!(block_on(store.purge_held(&one)).unwrap(), 1);
    assert_eq!(
        block_on(store.purge_held(&Filter::default())).unwrap(),
        2499
    );
    assert_eq!(
        block_on(store.purge_dead_letters(&Filter::default())).unwrap(),
        2
    );
    assert_eq!(held(&project).len(), 0);
}

#[test]
fn two_records_with_one_message_id_are_two_dead_letters() {
    let project = Project::shipped();
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    for record in [r#"{"a": 1}"#, r#"{"a": 2}"#, r#"{"a": 1}"#] {
        let input = Input::bytes("body", record).with_ids_from("one name");
        let batches = block_on(publisher.encoder().read(KEY, vec![input])).unwrap();
        let records: Vec<Encoded> = batches.flat_map(|batch| batch.unwrap().records).collect();
        block_on(publisher.publish_encoded(records, None)).unwrap();
    }
    let letters = dead_letters(&project);
    let facts: Vec<_> = letters
        .iter()
        .map(|letter| (letter["record"].as_str(), letter["retries"].as_u64()))
        .collect();
    assert_eq!(
        facts,
        [
            (Some(r#"{"a": 1}"#), Some(1)),
            (Some(r#"{"a": 2}"#), Some(0))
        ]
    );
    assert_eq!(letters[0]["message_id"], letters[1]["message_id"]);
}

#[cfg(unix)]
#[test]
fn every_state_file_is_private_also_in_a_directory_that_is_not() {
    use std::os::unix::fs::PermissionsExt;
    use std::path::{Path, PathBuf};

    fn files(directory: &Path) -> Vec<PathBuf> {
        let paths = directory
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path());
        paths
            .flat_map(|path| {
                if path.is_dir() {
                    files(&path)
                } else {
                    vec![path]
                }
            })
            .collect()
    }

    let project = Project::shipped();
    let directory = project.path("config/.avropub");
    let assert_private = || {
        for file in files(&directory) {
            assert_eq!(
                file.metadata().unwrap().permissions().mode() & 0o777,
                0o600,
                "{}",
                file.display()
            );
        }
    };
    std::fs::create_dir(&directory).unwrap();
    project.write("a.jsonl", aliquots(0..2000));
    let consumer = project.start(&format!("consume {}", crate::support::QUEUE));
    let publisher = project.start("publish-volumes a.jsonl --rate 10");
    crate::support::wait_until("a message arrives", || !consumer.out().is_empty());
    assert!(directory.join("state.db-wal").exists() && directory.join("bus.db-shm").exists());
    assert_private();
    drop((consumer, publisher));

    project.write(&format!("config/.avropub/schemas/{:032x}.json", 1), "{}");
    for file in files(&directory)
        .iter()
        .filter(|file| !file.starts_with(directory.join("runs")))
    {
        std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o644)).unwrap();
    }
    project.run("outbox list").exits(0);
    assert_private();
}
