//! Calls a Confluent-compatible registry: Redpanda, Confluent or Karapace.
//!
//! The replies are read into schema_registry_converter's types, but the calls are made here: its
//! client hides the HTTP status, has no retries, and does not escape subjects.

use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use reqwest::redirect::Policy;
use schema_registry_converter::schema_registry_common::RawRegisteredSchema;
use serde::de::DeserializeOwned;

use super::{Entry, Lookup, Reference, Source};
use crate::backoff::backoff;
use crate::config::{Auth, Registry, Version, is_tls_refusal};
use crate::error::{Error, Result, error, root_cause};
use crate::limits;
use crate::names::excerpt;

const ATTEMPTS: u32 = 4;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// No further attempt starts after this long.
const PATIENCE: Duration = Duration::from_secs(8);
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Client {
    http: reqwest::Client,
    registry: Registry,
}

/// A reply that is not worth asking for again.
struct Reply {
    status: u16,
    body: Vec<u8>,
    location: Option<String>,
}

/// An attempt that may go better later, and how long the registry asks us to wait.
struct Outage(String, Duration);

impl Client {
    pub fn new(registry: &Registry) -> Result<Client> {
        let is_https = registry.url.scheme() == "https";
        // Reading the system's certificates takes longer than a whole small run.
        let tls = if is_https { registry.tls.client()? } else { registry.tls.client_trusting(Vec::new())? };
        // reqwest keeps the Authorization header from other hosts, but would show them a client certificate.
        let (origin, stays_home) = (registry.url.origin(), registry.tls.has_identity());
        let redirects = Policy::custom(move |attempt| {
            let leaves = attempt.url().origin() != origin;
            let changes_scheme = (attempt.url().scheme() == "https") != is_https;
            if attempt.previous().len() > 5 || changes_scheme || (leaves && stays_home) {
                attempt.stop()
            } else {
                attempt.follow()
            }
        });
        let http =
            (reqwest::Client::builder().tls_backend_preconfigured(tls).redirect(redirects).timeout(CALL_TIMEOUT))
                .user_agent(concat!("avropub/", env!("CARGO_PKG_VERSION")))
                .build()
                .map_err(|cause| error!(Config, "cannot set up the registry's client: {}", root_cause(&cause)))?;
        Ok(Client { http, registry: registry.clone() })
    }

    async fn attempt(&self, path: &str, body: Option<&serde_json::Value>) -> Result<Result<Reply, Outage>> {
        let url = format!("{}{path}", self.registry.base());
        let request = match body {
            None => self.http.get(url),
            Some(body) => self.http.post(url).header(CONTENT_TYPE, MEDIA_TYPE).body(body.to_string()),
        };
        let request = match &self.registry.auth {
            None => request,
            Some(Auth::Basic(username, password)) => {
                request.basic_auth(username, password.as_ref().map(|secret| &secret.0))
            }
            Some(Auth::Bearer(token)) => request.bearer_auth(token.0.trim()),
        };
        let exchange = async {
            let mut response = request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json")).send().await?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await?.filter(|_| body.len() <= limits::SCHEMA_BYTES) {
                body.extend(chunk);
            }
            Ok::<_, reqwest::Error>((response, body))
        };
        let (response, body) = match exchange.await {
            Ok(exchanged) => exchanged,
            Err(cause) if is_tls_refusal(&cause) => {
                return Err(self.refusal(format!("failed the TLS handshake: {}", root_cause(&cause))));
            }
            Err(cause) if cause.is_builder() => {
                return Err(self.refusal("cannot be called with that username, password or token"));
            }
            Err(cause) => return Ok(Err(Outage(root_cause(&cause.without_url()), Duration::ZERO))),
        };
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        match response.status().as_u16() {
            _ if body.len() > limits::SCHEMA_BYTES => {
                Err(self.refusal(format!("sent more than {} MiB", limits::SCHEMA_BYTES / limits::MIB)))
            }
            status @ (408 | 429 | 500 | 502 | 503 | 504) => {
                let asked = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).unwrap_or(0);
                Ok(Err(Outage(format!("HTTP {status}"), Duration::from_secs(asked.min(2)))))
            }
            status => Ok(Ok(Reply { status, body, location: header(LOCATION).map(str::to_owned) })),
        }
    }

    /// A GET, or a POST of `body`. `what` is what it is about, for errors.
    async fn call<T: DeserializeOwned>(&self, path: &str, body: Option<&serde_json::Value>, what: &str) -> Result<T> {
        let (start, mut attempts) = (Instant::now(), 0);
        let reply = loop {
            attempts += 1;
            match self.attempt(path, body).await? {
                Ok(reply) => break reply,
                Err(Outage(cause, _)) if attempts == ATTEMPTS || start.elapsed() > PATIENCE => {
                    return Err(error!(
                        Registry,
                        "cannot reach the registry at {} ({attempts} attempts): {cause}",
                        self.registry.base()
                    ));
                }
                Err(Outage(_, asked)) => tokio::time::sleep(backoff(attempts).max(asked)).await,
            }
        };
        if reply.status != 200 {
            return Err(self.explain(&reply, what));
        }
        serde_json::from_slice(&reply.body)
            .map_err(|_| self.refusal(format!("did not answer as a registry does for {what}; check registry_url")))
    }

    pub async fn subjects(&self) -> Result<Vec<String>> {
        self.call("/subjects", None, "the list of subjects").await
    }

    /// A subject that it does not have has no versions.
    pub async fn versions(&self, subject: &str) -> Result<Vec<u32>> {
        match self
            .call(&format!("{}/versions", subject_path(subject)?), None, &format!("the versions of {subject:?}"))
            .await
        {
            Err(cause) if cause.kind() == crate::ErrorKind::Schema => Ok(Vec::new()),
            versions => versions,
        }
    }

    /// Returns its id. Older Redpanda rejects keys that it does not know, so the body has the fewest.
    pub async fn register(&self, subject: &str, entry: &Entry) -> Result<u32> {
        let mut body = serde_json::json!({"schema": entry.schema});
        if !entry.references.is_empty() {
            body["references"] = serde_json::json!(entry.references);
        }
        let raw: RawRegisteredSchema = self
            .call(
                &format!("{}/versions", subject_path(subject)?),
                Some(&body),
                &format!("a new version of {subject:?}"),
            )
            .await?;
        raw.id.ok_or_else(|| self.refusal("gave no id for the new schema"))
    }

    /// The status decides. The body may be empty, a bare string, or lack its code.
    fn explain(&self, reply: &Reply, what: &str) -> Error {
        let body: serde_json::Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let denied = if self.registry.auth.is_some() { ", or this account may not read it" } else { "" };
        self.refusal(match (reply.status, body["error_code"].as_u64()) {
            (404, Some(40401)) => return self.lack(format!("has no such subject{denied} ({what})")),
            (404, Some(40402)) => return self.lack(format!("has no such version ({what})")),
            (404, Some(40403)) => return self.lack(format!("has no {what}{denied}")),
            (404, _) => format!("answered HTTP 404 with no registry error code for {what}; check registry_url"),
            (status @ (401 | 403), _) => {
                format!("refused the credentials for {what} (HTTP {status}); check username and password, or token")
            }
            (300..=399, _) => {
                let target = reply.location.as_deref().and_then(|location| url::Url::parse(location).ok());
                let target = target.map_or("another place".into(), |url| url.origin().ascii_serialization());
                format!("redirects to {target}, which is not followed; set registry_url to the final address")
            }
            (status, _) => {
                let message: String = body["message"]
                    .as_str()
                    .unwrap_or("no reason given")
                    .chars()
                    .filter(|c| !c.is_control())
                    .take(500)
                    .collect();
                let text = format!("answered HTTP {status} for {what}: {message}");
                if matches!(status, 400 | 409 | 414 | 422) { return self.lack(text) } else { text }
            }
        })
    }

    /// The registry is not the right one, or does not let us in.
    fn refusal(&self, what: impl std::fmt::Display) -> Error {
        error!(Config, "the registry at {} {what}", self.registry.base())
    }

    /// The registry is sound, and the trouble is with this one schema.
    fn lack(&self, what: impl std::fmt::Display) -> Error {
        error!(Schema, "the registry at {} {what}", self.registry.base())
    }
}

fn subject_path(subject: &str) -> Result<String> {
    // URL parsers take these for steps through the path, however they are escaped.
    if matches!(subject, "" | "." | "..") {
        return Err(error!(Schema, "{subject:?} is not a subject"));
    }
    Ok(format!("/subjects/{}", utf8_percent_encode(subject, ESCAPED)))
}

impl Source for Client {
    async fn entry(&self, lookup: &Lookup, is_reference: bool) -> Result<Entry> {
        let path = match lookup {
            Lookup::Version(subject, version) => {
                format!(
                    "{}/versions/{version}{}",
                    subject_path(subject)?,
                    if is_reference { "?deleted=true" } else { "" }
                )
            }
            Lookup::Id(id, None) => format!("/schemas/ids/{id}"),
            Lookup::Id(id, Some(subject)) => {
                format!("/schemas/ids/{id}?subject={}", utf8_percent_encode(subject, ESCAPED))
            }
        };
        let raw: RawRegisteredSchema = self.call(&path, None, &lookup.to_string()).await?;
        if let Some(kind) = raw.schema_type.filter(|kind| !kind.eq_ignore_ascii_case("avro")) {
            return Err(self.lack(format!("holds {lookup} as {}, not as Avro", excerpt(&kind))));
        }
        let (version, id) = match (lookup, raw.version, raw.id) {
            (Lookup::Id(id, _), ..) => (None, *id),
            (Lookup::Version(_, Version::Number(asked)), Some(given), _) if given != *asked => {
                return Err(self.refusal(format!("gave version {given} when asked for {lookup}")));
            }
            (_, Some(version), Some(id)) => (Some(version), id),
            _ => return Err(self.refusal(format!("gave no version or id for {lookup}; check registry_url"))),
        };
        let references = raw.references.unwrap_or_default().into_iter();
        Ok(Entry {
            subject: if let Lookup::Version(subject, _) = lookup { Some(subject.clone()) } else { None },
            version,
            id: Some(id),
            schema: raw
                .schema
                .ok_or_else(|| self.refusal(format!("gave no schema for {lookup}; check registry_url")))?,
            references: references
                .map(|raw| Reference { name: raw.name, subject: raw.subject, version: raw.version })
                .collect(),
        })
    }
}
