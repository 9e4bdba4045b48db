//! Searching and grouping.

use avropub::{Filter, Store};
use serde_json::json;

use super::{each, letters, samples};
use crate::support::{Project, block_on};

#[track_caller]
fn found(project: &Project, arguments: &str) -> Vec<i64> {
    let listed = project
        .run(&format!("dlq list --json {arguments}"))
        .exits(0);
    let ids = each(&listed.lines(), "id");
    ids.iter().map(|id| id.as_i64().unwrap()).collect()
}

#[test]
fn a_search_is_plain_text_in_any_letter_case_however_the_record_spells_it() {
    let project = samples();
    let lines = r#"{"name": "Caf\u00e9 M\u00fcller", "count": "a"}
{"name": "a.c 100% [x]", "count": "b"}
{"name": "abc", "count": 1.5}
"#;
    project.pipe("publish k", lines).exits(1);
    project.write("rows.csv", "name,count\n\"say \"\"hi\"\"\",x\n");
    project.run("publish k rows.csv").exits(1);

    for (search, ids) in [
        ("CAFÉ MÜLLER", vec![1]),
        ("a.c", vec![2]),
        ("0% [X", vec![2]),
        (".*", vec![]),
        ("got 1.5", vec![3]),
        ("say \"hi\"", vec![4]),
        ("ROWS.csv", vec![4]),
        ("pipeline", vec![]),
    ] {
        assert_eq!(
            found(&project, &format!("--search '{search}'")),
            ids,
            "{search}"
        );
    }
    let id = letters(&project)[2]["message_id"].clone();
    assert_eq!(
        found(&project, &format!("--search {}", id.as_str().unwrap())),
        [3]
    );

    project
        .run("dlq purge --search müller")
        .exits(0)
        .says("purged 1");
    assert_eq!(found(&project, ""), [2, 3, 4]);
}

#[test]
fn a_dead_message_is_shown_and_searched_by_its_decoded_value() {
    let project = samples();
    project.configure("amqp.queues", "{}");
    let lines = "{\"count\": 1, \"big\": 9007199254740993}\n{\"count\": 2}\n";
    project.pipe("publish k", lines).exits(1);
    assert_eq!(
        letters(&project)[0]["value"]["big"],
        9_007_199_254_740_993_u64
    );
    assert_eq!(found(&project, "--search 9007199254740993"), [1]);
    assert!(project.run("dlq show 1").out.contains("9007199254740993"));
    project
        .run("dlq export")
        .exits(0)
        .says("2 dead letter(s) are messages");
    project
        .pipe("dlq retry --from -", r#"{"_dead_letter": 1, "count": 1}"#)
        .exits(1)
        .says("dead letter 1: it is a message");
}

/// Every third of 6,000 large letters fits. Two thirds of them are records, and the rest messages.
fn a_long_search_finds_each_letter_once(project: &Project) {
    project.configure("amqp.queues", "{}");
    let padding = "x".repeat(3000);
    let record = |id: i64, count: serde_json::Value| {
        let word = if id % 3 == 0 { "needle" } else { "hay" };
        json!({"name": format!("{padding} {word}"), "count": count}).to_string() + "\n"
    };
    // With one good record in front, the input is not taken for the wrong file.
    let mut bad = record(1, json!(1));
    bad.extend((2..=4000).map(|id| record(id, json!("many"))));
    project.pipe("publish k", &bad).exits(1);
    let unroutable: String = (4001..=6000).map(|id| record(id, json!(1))).collect();
    project.pipe("publish k", &unroutable).exits(1);

    let fitting: Vec<i64> = letters(project)
        .iter()
        .filter(|letter| letter.to_string().contains("needle"))
        .map(|letter| letter["id"].as_i64().unwrap())
        .collect();
    assert_eq!(fitting.len(), 2000);
    assert_eq!(found(project, "--search NEEDLE"), fitting);
    project
        .run("dlq purge --search needle")
        .exits(0)
        .says("purged 2000");
    assert_eq!(found(project, "").len(), 4000);
}

#[test]
fn a_long_search_finds_each_letter_once_in_a_directory() {
    a_long_search_finds_each_letter_once(&samples());
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs PostgreSQL"]
fn a_long_search_finds_each_letter_once_on_postgres() {
    let database = crate::support::database::Database::postgres();
    let project = samples();
    project.configure("state_url", &database.url());
    a_long_search_finds_each_letter_once(&project);
}

#[test]
fn a_period_takes_dates_times_and_ages_and_includes_both_its_ends() {
    let project = samples();
    for _ in 0..3 {
        project.pipe("publish k", r#"{"count": "x"}"#).exits(1);
    }
    let times = each(&letters(&project), "time");
    let time = times[1].as_str().unwrap();
    let day = &time[..10];
    assert_eq!(found(&project, &format!("--since {time}")), [2, 3]);
    assert_eq!(found(&project, &format!("--until {time}")), [1, 2]);
    assert!(found(&project, &format!("--since {day} --until {day}")).contains(&2));
    assert_eq!(found(&project, "--since 3d"), [1, 2, 3]);
    assert_eq!(found(&project, "--since 400d --until 2h"), [0; 0]);
    assert_eq!(found(&project, "--until 1969-07-20"), [0; 0]);
    for unclear in ["20261229", "3", "03/04/2026", "2026-02-30", "Tuesday"] {
        project
            .run(&format!("dlq list --since {unclear}"))
            .exits(2)
            .says("expected a date, a time or an age");
    }
}

#[test]
fn a_letter_gives_every_bad_field() {
    let project = samples();
    project
        .pipe("publish k", r#"{"count": "x", "size": "y", "day": "z"}"#)
        .exits(1);
    let problems = letters(&project)[0]["problems"].as_array().unwrap().clone();
    assert_eq!(each(&problems, "field"), ["count", "size", "day"]);
    assert!(problems[1]["error"].as_str().unwrap().contains("got \"y\""));
}

#[test]
fn groups_are_counted_paged_and_purged_whole_whatever_their_values() {
    let schema = r#"{"type": "map", "values": {"type": "array", "items": "int"}}"#;
    let project = Project::custom(schema, "fields: '{{this}}'");
    let mut lines = "{}\n".to_owned();
    for number in 0..2500 {
        let mut items = vec![json!(0); number % 3];
        items.push(json!(format!("x{number}")));
        lines += &format!("{}\n", json!({format!("key{number}"): items}));
        if number % 2 == 0 {
            lines += &format!("{{\"broken {number}\n");
        }
    }
    project.pipe("publish k", lines).exits(1);

    block_on(async {
        let store = Store::open(&project.config()).await.unwrap();
        let groups = store.dead_letter_groups(&Filter::default()).await.unwrap();
        let counts: Vec<u64> = groups.iter().map(|group| group.count).collect();
        assert_eq!(counts, [2500, 1250]);

        let mut filter = Filter {
            group: Some(groups[0].name.clone()),
            ..Filter::default()
        };
        let mut ids = Vec::new();
        loop {
            let page = store.dead_letter_page(&filter, 1000).await.unwrap();
            assert_eq!(page.total, 2500);
            ids.extend(page.letters.iter().map(|letter| letter.id));
            let Some(next) = page.next else { break };
            filter.after = next;
        }
        assert_eq!(ids, groups[0].ids);

        filter.after = 0;
        filter.through = ids[2498];
        assert_eq!(store.purge_dead_letters(&filter).await.unwrap(), 2499);
        assert_eq!(
            store.count_dead_letters(&Filter::default()).await.unwrap(),
            1251
        );
    });
}
