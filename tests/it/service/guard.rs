//! The token, and what another site's page can make a browser send.

use super::client::{Call, Service};
use super::{PUBLISH, TOKEN, arrived, with_broker_down};
use crate::support::{Project, aliquot};

#[test]
fn an_address_that_is_not_loopback_needs_a_token() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        Project::shipped()
            .run(&format!("serve --listen {address}"))
            .exits(2)
            .says("set server.token");
    }
}

#[test]
fn a_token_guards_everything_but_the_health_checks() {
    let (project, _proxy) = with_broker_down();
    project.configure("server.token", TOKEN);
    let service = Service::start(&project);
    let signed = |call: Call| call.with("Authorization", format!("bearer {TOKEN}"));
    let document = signed(service.get("/openapi.json")).gives(200).json();
    let mut calls = vec![
        service.get("/"),
        service.get("/openapi.json"),
        service.get("/nowhere"),
    ];
    for (path, methods) in document["paths"].as_object().unwrap() {
        let call = if methods["post"].is_null() {
            service.get(path)
        } else {
            service.post(path, "{}")
        };
        match path.as_str() {
            "/healthz" | "/readyz" => assert_ne!(call.send().unwrap().status, 401),
            _ => calls.push(call.clone().with("Host", "avropub.example")),
        }
    }
    assert!(calls.len() > 10, "the document lists too few routes");
    for call in calls {
        assert_eq!(call.gives(401).header("www-authenticate"), Some("Bearer"));
        for wrong in [
            format!("Bearer {TOKEN}x"),
            "Bearer ".to_owned(),
            format!("Basic {TOKEN}"),
        ] {
            call.clone().with("Authorization", wrong).gives(401);
        }
    }
    let answers = [
        signed(service.post(PUBLISH, aliquot(0)))
            .with("Host", "avropub.example")
            .gives(202),
        signed(service.get("/v1/status")).gives(200),
        signed(service.get("/metrics")).gives(200),
        signed(service.get("/")).gives(200),
    ];
    let said = answers.map(|answer| answer.body).concat() + &service.stop().err;
    assert!(!said.contains(TOKEN) && !said.contains("guest:guest"));
}

#[test]
fn a_token_that_cannot_be_sent_is_refused_and_not_shown() {
    let project = Project::shipped();
    project.configure("server.token", "two words");
    assert!(
        !project
            .run("serve --listen 127.0.0.1:0")
            .exits(2)
            .says("server.token")
            .err
            .contains("two words")
    );
}

#[test]
fn another_sites_page_can_neither_publish_nor_read() {
    let project = Project::shipped();
    let service = Service::start(&project);
    for call in [
        service.post(PUBLISH, aliquot(0)),
        service.get("/v1/dead-letters"),
    ] {
        for origin in [
            "https://site.example",
            "null",
            "http://127.0.0.1:1",
            "http://é",
        ] {
            call.clone()
                .with("Origin", origin)
                .gives(403)
                .says("Origin");
        }
        call.clone()
            .with("Host", "site.example")
            .with("Origin", "http://site.example")
            .gives(403)
            .says("Host");
        call.clone().without("Host").gives(403);
        call.with("Sec-Fetch-Site", "same-site").gives(403);
    }
    for path in [PUBLISH, "/v1/dead-letters/purge", "/v1/dead-letters/retry"] {
        for kind in [
            "text/plain",
            "application/x-www-form-urlencoded",
            "multipart/form-data",
            "text/plain;text/csv",
        ] {
            service
                .post(path, r#"{"all": true}"#)
                .with("Content-Type", kind)
                .gives(415)
                .says("application/json");
        }
        service
            .post(path, r#"{"all": true}"#)
            .without("Content-Type")
            .gives(415);
    }
    let preflight = Call::new(service.port, "OPTIONS", PUBLISH)
        .with("Origin", "https://site.example")
        .gives(403);
    assert_eq!(preflight.header("access-control-allow-origin"), None);
    assert_eq!(arrived(&project).len(), 0);

    assert_eq!(
        service
            .get("/v1/status")
            .gives(200)
            .header("cross-origin-resource-policy"),
        Some("same-origin")
    );
    let linked = service
        .get("/")
        .with("Sec-Fetch-Site", "cross-site")
        .gives(200);
    assert!(
        linked
            .header("content-security-policy")
            .unwrap()
            .contains("frame-ancestors 'none'")
    );
    service
        .post(PUBLISH, aliquot(0))
        .with("Origin", service.url())
        .gives(200);
}

#[test]
fn a_proxys_name_is_taken_once_it_is_listed() {
    let project = Project::shipped();
    project.configure("server.hosts", "[Avropub.example]");
    let service = Service::start(&project);
    let call = service
        .post(PUBLISH, aliquot(0))
        .with("Origin", "https://avropub.example");
    call.gives(200);
    call.clone().with("Host", "avropub.example").gives(200);
    call.with("Origin", "https://avropub.example:8443")
        .gives(403);

    project.configure("server.hosts", "['https://avropub.example']");
    project
        .run("serve --listen 127.0.0.1:0")
        .exits(2)
        .says("server.hosts[0]: expected a host with no scheme");
}
