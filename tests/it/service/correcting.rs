//! Searching and correcting dead letters over HTTP, and what a letter says of its call.

use serde_json::{Value, json};

use super::client::{Call, Service};
use super::{PUBLISH, TOKEN, arrived, each, negative};
use crate::support::{Project, aliquot, json_lines};

const RETRY: &str = "/v1/dead-letters/retry";

#[track_caller]
fn listed(call: Call) -> Value {
    call.gives(200).json()["dead_letters"].clone()
}

#[test]
fn a_letter_is_found_previewed_and_corrected_under_its_message_id() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let answer = service
        .post(PUBLISH, json_lines((0..3).map(negative)))
        .gives(422)
        .json();
    let found = listed(service.get("/v1/dead-letters?search=SAMPLE+1&since=1h&until=2999-01-01"));
    assert_eq!(each(&found, "id"), [2]);
    service
        .get("/v1/dead-letters?until=soon")
        .gives(400)
        .says("until: expected a date");

    let right = json!({"ids": [2], "record": aliquot(1)});
    let preview = service
        .post(&format!("{RETRY}?dry_run=true"), &right)
        .gives(200)
        .json();
    assert_eq!(preview["preview"][0]["value"]["volume"], 1.5);
    assert_eq!(listed(service.get("/v1/dead-letters?ids=2")), found);

    let wrong = json!({"ids": [2], "record": negative(8)});
    assert_eq!(service.post(RETRY, wrong).gives(422).counts(), [0, 0, 1, 0]);
    let again = &listed(service.get("/v1/dead-letters?search=got+-9"))[0];
    assert_eq!(
        [&again["id"], &again["batch"]],
        [&found[0]["id"], &found[0]["batch"]]
    );

    assert_eq!(
        service.post(RETRY, &right).gives(200).counts(),
        [1, 0, 0, 0]
    );
    service
        .post(RETRY, &right)
        .gives(404)
        .says("there is no dead letter 2");
    assert_eq!(
        each(&arrived(&project).into(), "message_id"),
        [&answer["records"][1]["message_id"]]
    );

    for body in [
        json!({"ids": [1, 3], "record": {}}),
        json!({"all": true, "record": {}}),
        json!({"ids": [1], "record": {}, "text": "{}"}),
    ] {
        service.post(RETRY, body).gives(400).says("exactly one id");
    }
    service
        .post(&format!("{RETRY}?dry_run=true"), json!({"all": true}))
        .gives(400);
    service
        .post("/v1/dead-letters/purge", json!({"ids": [1], "record": {}}))
        .gives(400);
    assert_eq!(service.status()["dead_letters"], 2);
}

#[test]
fn a_letter_names_its_batch_and_caller_and_a_token_reaches_only_its_keys() {
    let project = Project::shipped();
    project.configure("amqp.queues", "{}");
    project.configure("amqp.schemas.subjects.other", "{subject: s, version: 1}");
    let tokens = format!(
        "[{{name: lims, token: {TOKEN}, may: [publish, operate]}}, \
         {{name: shop, token: {TOKEN}x, may: [operate], keys: [other]}}]"
    );
    project.configure("server.tokens", &tokens);
    let service = Service::start(&project);
    let lims = |call: Call| call.with("Authorization", format!("Bearer {TOKEN}"));
    let shop = |call: Call| call.with("Authorization", format!("Bearer {TOKEN}x"));

    let body = json_lines([negative(0), aliquot(1)]);
    lims(service.post(PUBLISH, &body))
        .with("Idempotency-Key", "run-7")
        .gives(422);
    lims(service.post(PUBLISH, &body)).gives(422);
    let keyed = listed(lims(service.get("/v1/dead-letters?search=RUN-7")));
    assert_eq!(each(&keyed, "batch"), ["run-7"; 2]);
    assert!(each(&keyed, "cause").contains(&&json!("unroutable")));
    let all = listed(lims(service.get("/v1/dead-letters")));
    assert_eq!(each(&all, "caller"), ["lims"; 4]);
    assert!(all[2]["batch"].is_string() && all[2]["batch"] == all[3]["batch"]);

    assert_eq!(listed(shop(service.get("/v1/dead-letters"))), json!([]));
    assert_eq!(
        shop(service.get("/v1/dead-letters/reasons"))
            .gives(200)
            .json()["total"],
        0
    );
    let all = json!({"all": true});
    assert_eq!(shop(service.post(RETRY, &all)).gives(200).counts(), [0; 4]);
    assert_eq!(
        shop(service.post("/v1/dead-letters/purge", &all))
            .gives(200)
            .json()["purged"],
        0
    );
    for path in [RETRY.to_owned(), format!("{RETRY}?dry_run=true")] {
        shop(service.post(&path, json!({"ids": [1], "record": aliquot(0)}))).gives(404);
    }

    lims(service.post("/v1/dead-letters/purge", &all)).gives(200);
    service
        .stop()
        .says(r#"purged 4 dead letter(s) caller="lims""#);
}

#[test]
fn the_same_bad_record_under_the_same_idempotency_key_is_one_letter() {
    let project = Project::shipped();
    // Each repeat is then published again, as after a crash before the answer was stored.
    project.configure("server.idempotency_life", "1ms");
    let mut batches = Vec::new();
    for _ in 0..2 {
        let service = Service::start(&project);
        let call = service
            .post(PUBLISH, negative(0))
            .with("Idempotency-Key", "one");
        call.gives(422);
        call.gives(422);
        batches = each(&listed(service.get("/v1/dead-letters")), "batch")
            .into_iter()
            .cloned()
            .collect();
        service.stop();
    }
    assert_eq!(batches, [json!("one")]);
}
