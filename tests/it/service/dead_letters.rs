//! `/v1/dead-letters`.

use serde_json::json;

use super::client::Service;
use super::{PUBLISH, arrived, each, negative};
use crate::support::{Project, json_lines};

/// Its dead letters 1 to 5 have a negative volume, and 6 is not JSON.
fn with_dead_letters(project: &Project) -> Service {
    let service = Service::start(project);
    service
        .post(PUBLISH, json_lines((0..5).map(negative)) + "{\"broken\n")
        .gives(422);
    service
}

#[test]
fn they_are_listed_in_pages_as_the_command_lists_them() {
    let project = Project::shipped();
    let service = with_dead_letters(&project);
    let list = |query: &str| service.get(&format!("/v1/dead-letters?{query}"));
    let first = list("limit=3").gives(200).json();
    let second = list(&format!("limit=3&after={}", first["next"]))
        .gives(200)
        .json();
    assert_eq!(second["total"], json!(6));
    assert_eq!(second["next"], json!(null));
    let all = [&first, &second]
        .map(|page| page["dead_letters"].as_array().unwrap().clone())
        .concat();
    assert_eq!(all, project.run("dlq list --json").lines());

    for (query, ids) in [
        ("stage=read", vec![6]),
        ("error=got%20-2", vec![2]),
        ("ids=5,3", vec![3, 5]),
        ("key=x", vec![]),
    ] {
        assert_eq!(
            each(&list(query).gives(200).json()["dead_letters"], "id"),
            ids,
            "{query}"
        );
    }
    for query in [
        "limit=0",
        "limit=1001",
        "stage=cook",
        "ids=",
        "after=x",
        "page=2",
    ] {
        list(query)
            .gives(400)
            .says(query.split('=').next().unwrap());
    }
}

#[test]
fn they_are_grouped_by_reason_whatever_their_values() {
    let project = Project::shipped();
    let groups = with_dead_letters(&project)
        .get("/v1/dead-letters/reasons")
        .gives(200)
        .json();
    assert_eq!(
        each(&groups["reasons"], "ids"),
        [&json!([1, 2, 3, 4, 5]), &json!([6])]
    );
    assert_eq!(
        each(&groups["reasons"], "cause"),
        ["invalid_value", "malformed"]
    );
    assert_eq!(
        each(&groups["reasons"], "field"),
        [&json!("volume"), &json!(null)]
    );
    assert_eq!(
        groups["reasons"][0]["reason"],
        "field volume: expected a number of at least 0, got -1"
    );
}

#[test]
fn a_retry_uses_the_mended_template_and_keeps_the_message_id() {
    let project = Project::shipped();
    let service = with_dead_letters(&project);
    let retry = |service: &Service, choice| service.post("/v1/dead-letters/retry", choice);
    assert_eq!(
        retry(&service, json!({"ids": [1]})).gives(422).counts(),
        [0, 0, 1, 0]
    );
    let letters = project.run("dlq list --json").lines();
    service.stop();

    let template = "config/pipelines/volumes.yml";
    project.write(
        template,
        project.read(template).replace("$min: 0", "$min: -100"),
    );
    let service = Service::start(&project);
    let call = retry(&service, json!({"stage": "encode"}));
    let other_click = call.clone();
    let other_click = std::thread::spawn(move || other_click.gives(200).counts());
    let [confirmed, ..] = call.gives(200).counts();
    let [confirmed_by_other, ..] = other_click.join().unwrap();
    assert_eq!(confirmed + confirmed_by_other, 5);
    assert_eq!(
        each(&arrived(&project).into(), "message_id"),
        each(&letters[..5].into(), "message_id")
    );
    assert_eq!(service.status()["dead_letters"], 1);
}

#[test]
fn nothing_is_purged_without_a_deliberate_choice() {
    let project = Project::shipped();
    let service = with_dead_letters(&project);
    let purge = |choice| service.post("/v1/dead-letters/purge", choice);
    for choice in [
        json!({}),
        json!({"ids": []}),
        json!({"ids": null}),
        json!({"error": ""}),
        json!({"id": 1}),
        json!({"all": false}),
        json!({"all": true, "stage": "read"}),
        json!([null, null, null, null, true]),
    ] {
        purge(choice).gives(400);
    }
    assert_eq!(
        purge(json!({"ids": [avropub::Filter::ANY_ID]}))
            .gives(200)
            .json(),
        json!({"purged": 0})
    );
    assert_eq!(
        purge(json!({"ids": [2, 6, 99], "stage": "encode"}))
            .gives(200)
            .json(),
        json!({"purged": 1})
    );
    assert_eq!(
        purge(json!({"all": true})).gives(200).json(),
        json!({"purged": 5})
    );
}
