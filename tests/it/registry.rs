//! The registry client and its disk cache, against a registry mocked at the wire.

pub mod confluent;
mod consuming;
mod latest;
mod pushing;
mod reaching;
mod rules_and_contexts;

use serde_json::json;
use wiremock::matchers::{any, path};
use wiremock::{Mock, ResponseTemplate};

use crate::support::registry::Registry;
use crate::support::{KEY, Project, QUEUE, SUBJECT, aliquots};

fn served() -> (Registry, Project) {
    let (registry, project) = (Registry::start(), Project::shipped());
    registry.serve(&project);
    (registry, project)
}

/// With the key `k`, which passes records through to this subject.
fn for_subject(registry: &Registry, subject: &str) -> Project {
    let project = Project::custom(r#""null""#, r#"fields: "{{this}}""#);
    project.configure(
        "amqp.schemas.subjects.k.subject",
        &json!(subject).to_string(),
    );
    registry.serve(&project);
    project
}

fn body(project: &Project, key: &str, record: &str) -> Vec<u8> {
    avropub::Envelope::read(
        &mut &project
            .pipe(&format!("encode {key}"), record)
            .exits(0)
            .bytes[..],
    )
    .unwrap()
    .unwrap()
    .body
}

/// A runtime whose time a test can move on.
struct Clock(tokio::runtime::Runtime);

impl Clock {
    fn new() -> Clock {
        Clock(
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap(),
        )
    }

    /// Gives background tasks a turn, and then runs the future.
    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.block_on(tokio::task::yield_now());
        self.0.block_on(future)
    }

    /// Passes the time after which a schema is asked for again.
    fn pass_minutes(&self) {
        self.0.block_on(async {
            tokio::time::pause();
            tokio::time::advance(std::time::Duration::from_secs(301)).await;
            tokio::time::resume();
        });
    }
}

fn asked(registry: &Registry) -> Vec<String> {
    registry
        .requests()
        .iter()
        .map(|request| {
            format!(
                "{} {}",
                request.method,
                &request.url[url::Position::BeforePath..]
            )
        })
        .collect()
}

#[test]
fn a_pinned_or_latest_version_is_asked_for_once_and_gives_its_id() {
    let (registry, project) = served();
    for (version, id) in [("1", 14), ("latest", 15)] {
        project.configure("amqp.schemas.subjects.volume_tracking.version", version);
        assert_eq!(
            body(&project, KEY, &aliquots(0..600))[..5],
            [0, 0, 0, 0, id]
        );
    }
    assert_eq!(
        asked(&registry),
        ["1", "latest"].map(|version| format!("GET /subjects/{SUBJECT}/versions/{version}"))
    );
}

#[test]
fn references_are_resolved_even_if_deleted() {
    let registry = Registry::start();
    assert_eq!(
        body(
            &for_subject(&registry, "labware-moved"),
            "k",
            r#"{"barcode": "b", "to": {"freezer": "f", "shelf": 2}}"#
        ),
        b"\0\0\0\0\x15\x02b\0\x02f\x04"
    );
    assert_eq!(
        asked(&registry)[1],
        "GET /subjects/location/versions/1?deleted=true"
    );
}

#[test]
fn each_error_is_explained_and_only_outages_are_retried() {
    for (subject, attempts, words) in [
        ("unknown", 1, "has no such subject"),
        ("error-unauthorized", 1, "refused the credentials"),
        ("error-wrong-url", 1, "check registry_url"),
        ("error-not-avro", 1, "as JSON, not as Avro"),
        ("error-wrong-version", 1, "gave version 7"),
        ("error-unavailable", 4, "HTTP 503"),
        ("error-rate-limited", 4, "HTTP 429"),
    ] {
        let registry = Registry::start();
        assert_eq!(
            for_subject(&registry, subject)
                .pipe("publish k --json", "{}")
                .exits(2)
                .says(words)
                .counts(),
            [0; 4]
        );
        assert_eq!(registry.requests().len(), attempts, "{subject}");
    }
}

#[test]
fn a_short_outage_passes_unnoticed() {
    let (registry, project) = served();
    registry.mount(
        Mock::given(any())
            .respond_with(ResponseTemplate::new(500))
            .up_to_n_times(2)
            .with_priority(1),
    );
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
}

#[test]
fn the_cache_serves_only_its_own_registry_and_only_in_an_outage() {
    let (registry, project) = served();
    let outage = registry.outage();
    assert_eq!(
        project
            .pipe("publish-volumes --json", aliquots(0..1))
            .exits(2)
            .says("no copy")
            .counts(),
        [0; 4]
    );
    drop(outage);
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);

    let outage = registry.outage();
    project
        .pipe("publish-volumes", aliquots(1..2))
        .exits(0)
        .says("using the cached copy");
    assert_eq!(
        project
            .run(&format!("consume {QUEUE} --limit 2"))
            .exits(0)
            .lines()
            .len(),
        2
    );
    drop(outage);

    registry.mount(
        Mock::given(any())
            .respond_with(ResponseTemplate::new(404).set_body_json(json!({"error_code": 40402})))
            .with_priority(1),
    );
    project
        .pipe("publish-volumes", aliquots(0..1))
        .exits(2)
        .says("no such version");
    let other = Registry::empty();
    let _outage = other.outage();
    other.serve(&project);
    project
        .pipe("publish-volumes", aliquots(0..1))
        .exits(2)
        .says("no copy");
}

#[test]
fn the_base_path_is_kept_and_a_subject_is_escaped_once() {
    let registry = Registry::empty();
    let project = for_subject(&registry, ":.ctx:a+b/c 100%é");
    project.configure(
        "amqp.schemas.registry_url",
        &format!("{}/behind/proxy/subjects/", registry.url()),
    );
    project.pipe("encode k", "{}").exits(2);
    assert_eq!(
        asked(&registry),
        ["GET /behind/proxy/subjects/%3A.ctx%3Aa%2Bb%2Fc%20100%25%C3%A9/versions/1"]
    );
}

#[test]
fn credentials_reach_the_registry_and_nothing_else() {
    let authorization = |registry: &Registry| {
        registry
            .requests()
            .last()
            .unwrap()
            .headers
            .get("authorization")
            .map(|value| value.to_str().unwrap().to_owned())
    };
    let (registry, mut project) = served();
    project.set_variable("RUST_LOG", "trace");
    project.configure(
        "amqp.schemas.registry_url",
        &registry.url().replace("://", "://me:hunter%32@"),
    );
    assert!(
        !project
            .pipe("publish-volumes", aliquots(0..1))
            .exits(0)
            .err
            .contains("hunter")
    );
    assert_eq!(authorization(&registry).unwrap(), "Basic bWU6aHVudGVyMg==");

    // The second redirect stays on the other host, where the token must not come back.
    let (front, wanted) = (Registry::empty(), format!("/subjects/{SUBJECT}/versions/2"));
    front.mount(Mock::given(any()).respond_with(
        ResponseTemplate::new(307).insert_header("location", format!("{}/hop", registry.url())),
    ));
    registry.mount(
        Mock::given(path("/hop"))
            .respond_with(ResponseTemplate::new(307).insert_header("location", wanted)),
    );
    front.serve(&project);
    project.configure("amqp.schemas.token", "hunter2");
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    assert_eq!(
        (authorization(&front).as_deref(), authorization(&registry)),
        (Some("Bearer hunter2"), None)
    );
}

#[test]
fn a_schema_is_asked_for_again_after_some_minutes_and_a_failure_keeps_it() {
    let (registry, project) = served();
    project.configure("amqp.schemas.subjects.volume_tracking.version", "latest");
    let (clock, encoder) = (
        Clock::new(),
        avropub::Encoder::open(project.config()).unwrap(),
    );
    let id = || match clock
        .run(encoder.encode(KEY, &crate::support::aliquot(0)))
        .unwrap()
    {
        avropub::Encoded::Message(message) => message.body()[4],
        other => panic!("{other:?}"),
    };
    assert_eq!((id(), id(), registry.requests().len()), (15, 15, 1));

    registry.mount(
        Mock::given(any())
            .respond_with(ResponseTemplate::new(401))
            .up_to_n_times(1)
            .with_priority(1),
    );
    clock.pass_minutes();
    crate::support::wait_until("it asks again", || {
        id() == 15 && registry.requests().len() == 2
    });

    let first = std::fs::read(crate::support::repository(
        "wiremock-fixtures/__files/aliquot-v1.json",
    ))
    .unwrap();
    registry.mount(
        Mock::given(any())
            .respond_with(ResponseTemplate::new(200).set_body_bytes(first))
            .with_priority(2),
    );
    clock.pass_minutes();
    crate::support::wait_until("latest moves back", || id() == 14);
}
