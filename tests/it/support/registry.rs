//! A mocked registry, served at the wire from the WireMock mapping files of `wiremock-fixtures/`.

use std::sync::Arc;

use serde_json::Value;
use wiremock::matchers::{method, path, path_regex};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use super::{Project, block_on, repository};

pub struct Registry(MockServer);

impl Registry {
    pub fn start() -> Registry {
        let registry = Registry::empty();
        for file in std::fs::read_dir(repository("wiremock-fixtures/mappings")).unwrap() {
            registry.mount(mock(
                &serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap(),
            ));
        }
        registry
    }

    /// It answers 404 to everything that is not mounted.
    pub fn empty() -> Registry {
        Registry(block_on(MockServer::builder().start()))
    }

    pub fn mount(&self, mock: Mock) {
        block_on(mock.mount(&self.0));
    }

    /// Answers 503 to everything until the result is dropped.
    pub fn outage(&self) -> Arc<()> {
        let guard = Arc::new(());
        let lasting = Arc::downgrade(&guard);
        self.mount(
            Mock::given(move |_: &Request| lasting.strong_count() > 0)
                .respond_with(ResponseTemplate::new(503))
                .with_priority(1),
        );
        guard
    }

    pub fn url(&self) -> String {
        self.0.uri()
    }

    pub fn serve(&self, project: &Project) {
        project.configure("amqp.schemas.registry_url", &self.url());
    }

    pub fn requests(&self) -> Vec<Request> {
        block_on(self.0.received_requests()).unwrap()
    }
}

fn mock(mapping: &Value) -> Mock {
    let (request, response) = (&mapping["request"], &mapping["response"]);
    let given = Mock::given(method(request["method"].as_str().unwrap()));
    let given = match request["urlPath"].as_str() {
        Some(exact) => given.and(path(exact)),
        None => given.and(path_regex(format!(
            "^{}$",
            request["urlPathPattern"].as_str().unwrap()
        ))),
    };
    let body = match response["bodyFileName"].as_str() {
        Some(name) => std::fs::read(repository("wiremock-fixtures/__files").join(name)).unwrap(),
        None => response
            .get("jsonBody")
            .map(Value::to_string)
            .unwrap_or_default()
            .into_bytes(),
    };
    let reply =
        ResponseTemplate::new(response["status"].as_u64().unwrap() as u16).set_body_bytes(body);
    let reply = response["headers"]
        .as_object()
        .unwrap()
        .iter()
        .fold(reply, |reply, (name, value)| {
            reply.insert_header(name.as_str(), value.as_str().unwrap())
        });
    given
        .respond_with(reply)
        .with_priority(mapping["priority"].as_u64().unwrap_or(5) as u8)
}
