//! `Idempotency-Key`.

use std::thread;

use super::client::{Answer, Service};
use super::{PUBLISH, arrived, negative};
use crate::support::{Project, aliquot, aliquots, json_lines, wait_until};

const KEY: &str = "Idempotency-Key";

#[test]
fn a_repeat_gets_the_first_answer_even_after_a_kill() {
    let project = Project::shipped();
    let body = json_lines([aliquot(0), negative(1)]);
    let call = |service: &Service| service.post(PUBLISH, &body).with(KEY, "order-1").gives(422);
    let service = Service::start(&project);
    let first = call(&service);
    let second = call(&service);
    drop(service);
    let third = call(&Service::start(&project));
    assert_eq!([&second.body, &third.body], [&first.body; 2]);
    let replayed = [&first, &second, &third].map(|answer| answer.header("idempotent-replayed"));
    assert_eq!(replayed, [None, Some("true"), Some("true")]);
    assert_eq!(arrived(&project).len(), 1);
    assert_eq!(project.run("dlq list --json").lines()[0]["retries"], 0);
}

#[test]
fn concurrent_repeats_publish_once() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let calls = (0..48).map(|caller| service.post(PUBLISH, aliquots(0..5)).with(KEY, caller % 4));
    let callers: Vec<_> = calls
        .map(|call| thread::spawn(move || call.gives(200).body))
        .collect();
    let answers: Vec<_> = callers
        .into_iter()
        .map(|caller| caller.join().unwrap())
        .collect();
    for (caller, answer) in answers.iter().enumerate() {
        assert_eq!(*answer, answers[caller % 4]);
    }
    assert_ne!(answers[0], answers[1]);
    assert_eq!(arrived(&project).len(), 4 * 5);
}

#[test]
fn calls_that_are_looked_up_and_stored_together_each_get_their_own_answer() {
    let project = Project::shipped();
    let call_at_once = |service: &Service, keys: Vec<usize>| -> Vec<Answer> {
        let mut callers = Vec::new();
        for key in keys {
            let call = service.post(PUBLISH, aliquot(key)).with(KEY, key);
            callers.push(thread::spawn(move || call.gives(200)));
        }
        callers.into_iter().map(|it| it.join().unwrap()).collect()
    };
    let even = call_at_once(&Service::start(&project), (0..100).step_by(2).collect());
    let all = call_at_once(&Service::start(&project), (0..100).collect());
    for (pair, first) in all.chunks(2).zip(&even) {
        assert_eq!(pair[0].body, first.body);
        assert_eq!(pair[0].header("idempotent-replayed"), Some("true"));
        assert_eq!(pair[1].header("idempotent-replayed"), None);
    }
    assert_eq!(arrived(&project).len(), 100);
}

#[test]
fn a_client_that_hangs_up_has_its_call_made_once() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let call = service.post(PUBLISH, aliquots(0..50)).with(KEY, "a");
    drop(call.begin(0).unwrap());
    wait_until("the call is made", || {
        service.status()["answered"]["read"] == 50
    });
    assert_eq!(call.gives(200).header("idempotent-replayed"), Some("true"));
    assert_eq!(arrived(&project).len(), 50);
}

#[test]
fn a_key_is_bound_to_the_first_body_that_was_accepted() {
    let project = Project::shipped();
    let service = Service::start(&project);
    service.post(PUBLISH, "{broken").with(KEY, "a").gives(400);
    service.post(PUBLISH, "[]").with(KEY, "a").gives(200);
    service.post(PUBLISH, aliquot(0)).with(KEY, "a").gives(200);
    service
        .post(PUBLISH, aliquot(1))
        .with(KEY, "a")
        .gives(409)
        .says("another body");
    for key in ["", "é", &"k".repeat(256)] {
        service
            .post(PUBLISH, aliquot(1))
            .with(KEY, key)
            .gives(400)
            .says("1 to 255 ASCII");
    }
    assert_eq!(arrived(&project).len(), 1);
}

#[test]
fn message_ids_come_from_the_key_and_the_body_and_a_key_lapses() {
    let call = |service: &Service, key: &str, number: usize| {
        service.post(PUBLISH, aliquot(number)).with(KEY, key)
    };
    let id = |answer: Answer| answer.json()["records"][0]["message_id"].clone();
    let lasting_project = Project::shipped();
    let lasting = Service::start(&lasting_project);
    let brief_project = Project::shipped();
    brief_project.configure("server", "{idempotency_life: 200ms}");
    let brief = Service::start(&brief_project);

    let first = id(call(&lasting, "a", 0).gives(200));
    assert_eq!(id(call(&brief, "a", 0).gives(200)), first);
    assert_ne!(id(call(&lasting, "b", 0).gives(200)), first);

    let another_body = call(&brief, "a", 1);
    let mut answer = another_body.send().unwrap();
    wait_until("the key lapses", || {
        if answer.status == 409 {
            answer = another_body.send().unwrap();
        }
        answer.status != 409
    });
    assert_ne!(id(answer.is(200)), first);
}
