//! `server.tokens`: what each permission opens, and what `keys` hides.

use serde_json::{Value, json};

use super::client::{Call, Service};
use super::each;
use crate::support::proxy::Proxy;
use crate::support::{Project, wait_until};

const TOKENS: &str = "
- {name: lims, token: '${file:lims.token}', may: publish, keys: mine}
- {name: lims, token: secret-of-lims-next, may: publish, keys: mine}
- {name: publish, token: secret-of-publish, may: publish}
- {name: read, token: secret-of-read, may: read}
- {name: operate, token: secret-of-operate, may: operate}
- {name: team, token: secret-of-team, may: [publish, read, operate], keys: [mine, events]}
";

const PIPELINE: &str = "
mine: &builder {any_version: {fields: {n: '{{n}}'}}}
theirs: *builder
routed: *builder
events: {route: routed}
";

/// The keys `mine`, `theirs` and `routed` take a number `n`, and `events` routes to the last.
fn project() -> Project {
    let schema = r#"{"type": "record", "name": "R", "fields": [{"name": "n", "type": "int"}]}"#;
    let project = Project::custom(schema, "");
    project.write("config/pipelines/p.yml", PIPELINE);
    project.write("config/lims.token", "secret-of-lims\n");
    let subject = "{subject: s, version: 1}";
    let subjects = format!("{{mine: {subject}, theirs: {subject}, routed: {subject}}}");
    project.configure("amqp.schemas.subjects", &subjects);
    project.configure("history.keep", "1d");
    project.configure("server.token", "secret-of-everyone");
    project.configure("server.tokens", TOKENS);
    project
}

fn by(name: &str, call: Call) -> Call {
    call.with("Authorization", format!("Bearer secret-of-{name}"))
}

fn publish(service: &Service, name: &str, key: &str, n: impl Into<Value>) -> Call {
    let record = json!({"n": n.into()});
    by(name, service.post(&format!("/v1/publish/{key}"), record))
}

#[test]
fn each_route_needs_one_permission_and_no_other_opens_it() {
    let project = project();
    let service = Service::start(&project);
    let document = by("publish", service.get("/openapi.json"))
        .gives(200)
        .json();
    let mut guarded = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        let needed = match path.as_str() {
            "/healthz" | "/readyz" => continue,
            "/v1/publish/{key}" => "publish",
            "/v1/status" | "/metrics" => "read",
            _ => "operate",
        };
        for (method, operation) in methods.as_object().unwrap() {
            assert_eq!(operation["security"][0]["token"], json!([needed]), "{path}");
            let path = path.replace("{key}", "mine").replace("{id}", "1");
            let call = Call::new(service.port, &method.to_uppercase(), &path);
            call.gives(401);
            for name in ["publish", "read", "operate", "everyone"] {
                let answer = by(name, call.clone()).send().unwrap();
                if name == needed || name == "everyone" {
                    assert!(![401, 403].contains(&answer.status), "{name} {path}");
                } else {
                    answer.is(403).says(needed);
                }
            }
            guarded += 1;
        }
    }
    assert!(guarded >= 8);
    by("publish", service.get("/v1/unknown")).gives(403);
    assert!(!service.stop().err.contains("secret-of"));
}

#[test]
fn a_token_publishes_only_under_the_keys_that_it_lists() {
    let project = project();
    let service = Service::start(&project);
    publish(&service, "lims", "mine", 1).gives(200);
    publish(&service, "team", "events", 2).gives(200);
    for key in [
        "theirs",
        "theirs?dry_run=true",
        "routed",
        "unknown",
        "th%65irs",
    ] {
        publish(&service, "team", key, 3).gives(403).says("`keys`");
    }
    assert_eq!(project.run("consume q --timeout 0").lines().len(), 2);
}

#[test]
fn a_token_sees_and_changes_only_its_own_and_its_routed_keys() {
    let project = project();
    let service = Service::start(&project);
    for key in ["theirs", "mine", "events"] {
        publish(&service, "everyone", key, 1).gives(200);
        publish(&service, "everyone", key, format!("bad in {key}")).gives(422);
    }
    let get = |name, path| by(name, service.get(path)).gives(200);
    let letters = |name| get(name, "/v1/dead-letters").json()["dead_letters"].clone();
    assert_eq!(each(&letters("team"), "key"), ["mine", "routed"]);
    let their_id = letters("operate")[0]["id"].clone();

    wait_until("the history has every message", || {
        get("operate", "/v1/messages").json()["messages"]
            .as_array()
            .unwrap()
            .len()
            >= 3
    });
    for path in [
        "/v1/dead-letters",
        "/v1/dead-letters/reasons",
        "/v1/messages",
        "/v1/status",
        "/metrics",
    ] {
        assert!(get("everyone", path).body.contains("theirs"), "{path}");
        let seen = get("team", path).body;
        assert!(
            seen.contains("routed") && !seen.contains("theirs"),
            "{seen}"
        );
    }
    assert_eq!(get("team", "/v1/status").json()["dead_letters"], 2);
    for path in ["/v1/dead-letters?key=theirs", "/v1/messages?key=theirs"] {
        let seen = by("team", service.get(path)).send().unwrap().body;
        assert!(!seen.contains("message_id"), "{seen}");
    }

    let before = letters("operate")[0].clone();
    for (action, choice) in [
        ("retry?dry_run=true", json!({"ids": [their_id]})),
        ("retry", json!({"ids": [their_id], "record": {"n": 1}})),
        ("retry", json!({"ids": [their_id]})),
        ("retry", json!({"all": true})),
        ("purge", json!({"ids": [their_id]})),
        ("purge", json!({"key": "theirs"})),
        ("purge", json!({"all": true})),
    ] {
        let call = service.post(&format!("/v1/dead-letters/{action}"), choice);
        let answer = by("team", call).send().unwrap();
        assert!(!answer.body.contains("bad in theirs"), "{}", answer.body);
    }
    assert_eq!(letters("operate"), json!([before]));
    by("team", service.post("/v1/reload", "")).gives(403);
}

#[test]
fn the_status_counts_only_a_tokens_own_held_messages() {
    let project = project();
    project.write("schemas/s/1.json", r#"{"id": 1}"#);
    let broker = Proxy::down();
    project.configure(
        "amqp.broker.url",
        &format!("amqp://127.0.0.1:{}", broker.port),
    );
    project.configure("server.hold_after", "10ms");
    let service = Service::start(&project);
    let status = |name| by(name, service.get("/v1/status")).gives(200).json();
    publish(&service, "everyone", "theirs", 1).gives(202);
    assert_eq!(status("team")["held"], 0);
    assert_eq!(status("team")["oldest_held_at"], Value::Null);
    publish(&service, "everyone", "mine", 1).gives(202);
    assert_eq!(status("team")["held"], 1);
    assert_eq!(status("team")["trouble_kind"], "outage");
}

#[test]
fn an_idempotency_key_belongs_to_its_callers_name() {
    let project = project();
    let service = Service::start(&project);
    let answer = |name, n| {
        let call = publish(&service, name, "mine", n).with("Idempotency-Key", "one");
        call.gives(200).body
    };
    let first = answer("lims", 1);
    assert_eq!(answer("lims-next", 1), first);
    assert_ne!(answer("publish", 1), first);
    assert_ne!(answer("everyone", 2), first);
    assert_eq!(project.run("consume q --timeout 0").lines().len(), 3);
}

#[test]
fn a_reload_follows_a_tokens_file_and_its_rights_and_never_opens_the_service() {
    let project = project();
    let service = Service::start(&project);
    let reload = || by("operate", service.post("/v1/reload", ""));
    project.write("config/lims.token", "secret-of-rotated\r\n");
    project.configure(
        "server.tokens",
        &TOKENS.replace("keys: mine", "keys: theirs"),
    );
    reload().gives(200);
    publish(&service, "lims", "theirs", 1).gives(401);
    publish(&service, "rotated", "mine", 1).gives(403);
    publish(&service, "rotated", "theirs", 1).gives(200);

    project.write("config/lims.token", "");
    reload().gives(422).says("server.tokens[0].token");
    publish(&service, "rotated", "theirs", 1).gives(200);
}

#[test]
fn a_mistake_in_a_token_is_refused_and_does_not_show_it() {
    let project = project();
    for (tokens, error) in [
        ("[]", "server.tokens: it is empty"),
        ("'${UNSET:-}'", "server.tokens: it is empty"),
        ("[hunter2]", "server.tokens[0]: expected keys and values"),
        ("[{token: hunter2, may: read}]", "server.tokens[0].name"),
        (
            "[{name: a, may: read}]",
            "server.tokens[0].token: it is empty",
        ),
        (
            "[{name: a, token: hunter2 x, may: read}]",
            "server.tokens[0].token",
        ),
        (
            "[{name: a, token: '${file:absent}', may: read}]",
            "cannot read",
        ),
        ("[{name: a, token: hunter2}]", "server.tokens[0].may"),
        (
            "[{name: a, token: hunter2, may: write}]",
            "publish, read or operate",
        ),
        (
            "[{name: a, token: hunter2, may: read, key: k}]",
            "did you mean \"keys\"",
        ),
        (
            "[{name: a, token: hunter2, may: read, keys: []}]",
            "keys: it is empty",
        ),
        (
            "[{name: a, token: hunter2, may: read, keys: '${UNSET:-}'}]",
            "keys: it is empty",
        ),
        (
            "[{name: a, token: secret-of-everyone, may: read}]",
            "the same as an earlier",
        ),
    ] {
        project.configure("server.tokens", tokens);
        let log = project.run("check").exits(2).says(error).err;
        assert!(
            !log.contains("hunter2") && !log.contains("secret-of"),
            "{log}"
        );
    }
}
