//! The calls to a registry (Redpanda, Confluent or Karapace), through schema_registry_converter.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schema_registry_converter::async_impl::schema_registry::{
    get_all_subjects, get_all_versions, is_compatible_schema, perform_sr_call,
};
use schema_registry_converter::schema_registry_common::{
    RawRegisteredSchema, SchemaType, SrCall, SuppliedSchema,
};
use serde_json::{Value, json};

use super::connection::{Answer, Connection, refusal_status};
use super::entry::{Entry, Lookup, Reference, context_of};
use super::middleware::{Changes, printable};
use super::references::Source;
use super::rules;
use crate::config::{Registry, Version};
use crate::error::{Error, ErrorKind, Result, error};
use crate::support::names::excerpt;

/// What is percent-encoded in a subject: all but the unreserved characters of a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const WITH_DELETED: &str = "deleted=true";

pub(crate) struct Client {
    connection: Connection,
}

/// The registry's verdict on a schema that would be a subject's next version.
pub(crate) enum Verdict {
    Compatible,
    /// It holds the registry's reasons, if there are any.
    Incompatible(Vec<String>),
    /// The registry, or a proxy in front of it, does not offer the check to this account.
    Unavailable,
}

impl Client {
    pub fn new(registry: &Registry) -> Result<Client> {
        Ok(Client {
            connection: Connection::new(registry)?,
        })
    }

    pub async fn subjects(&self) -> Result<Vec<String>> {
        let what = "the list of subjects";
        let call = self
            .connection
            .call(what, Changes::default(), get_all_subjects);
        Ok(call.await?.value)
    }

    /// The subject's versions in ascending order. An unknown subject has none.
    pub async fn versions(&self, subject: &str) -> Result<Vec<u32>> {
        self.list_versions(subject, Changes::default()).await
    }

    /// Like [`versions`](Client::versions), with those that were soft-deleted.
    pub async fn versions_with_deleted(&self, subject: &str) -> Result<Vec<u32>> {
        self.list_versions(subject, query(WITH_DELETED)).await
    }

    async fn list_versions(&self, subject: &str, changes: Changes) -> Result<Vec<u32>> {
        let escaped = escape_subject(subject)?;
        let what = format!("the versions of {subject:?}");
        let list = |settings| get_all_versions(settings, escaped.clone());
        let mut versions = match self.connection.call(&what, changes, list).await {
            Ok(answer) => answer.value,
            Err(cause) if cause.kind() == ErrorKind::Schema => Vec::new(),
            Err(cause) => return Err(cause),
        };
        versions.sort_unstable();
        Ok(versions)
    }

    /// Registers a schema as the subject's next version, and returns its id.
    pub async fn register(&self, subject: &str, entry: &Entry) -> Result<u32> {
        let what = format!("a new version of {subject:?}");
        let subject = escape_subject(subject)?;
        let body = request_body(entry);
        let call = SrCall::PostNew(&subject, &body);
        let answer = self.perform(&what, Changes::default(), call).await?;
        answer.value.id.ok_or_else(|| {
            self.connection
                .misconfigured("gave no id for the new schema")
        })
    }

    /// The version of the subject that holds this very schema, if the registry knows of one.
    pub async fn find_version(&self, subject: &str, entry: &Entry) -> Result<Option<u32>> {
        let what = format!("such schema under {subject:?}");
        let subject = escape_subject(subject)?;
        let body = request_body(entry);
        let call = SrCall::PostForVersion(&subject, &body);
        match self.perform(&what, Changes::default(), call).await {
            Ok(answer) => Ok(answer.value.version),
            Err(cause) if is_not_offered(&cause) => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Asks whether the subject would take this schema. Its references must be registered already.
    pub async fn check_compatibility(&self, subject: &str, entry: &Entry) -> Result<Verdict> {
        let what = format!("the compatibility of a new version of {subject:?}");
        let subject = escape_subject(subject)?;
        // The converter would check each reference as a new version of its own subject. So it is
        // given an empty schema, and the middleware puts the real body in its place.
        let check = |settings| {
            let empty = SuppliedSchema::new(None, SchemaType::Avro, String::new());
            is_compatible_schema(settings, subject.clone(), empty)
        };
        // The converter's own path checks every version that the subject's level demands. Karapace
        // offers only the check against the latest.
        let against_latest = format!("/compatibility/subjects/{subject}/versions/latest");
        for path in [None, Some(against_latest)] {
            let changes = Changes {
                path,
                body: Some(request_body(entry)),
                ..query("verbose=true")
            };
            match self.connection.call(&what, changes, check).await {
                Ok(answer) if answer.value => return Ok(Verdict::Compatible),
                Ok(answer) => return Ok(Verdict::Incompatible(reasons_in(&answer.body))),
                Err(cause) if is_not_offered(&cause) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(Verdict::Unavailable)
    }

    /// The subject's compatibility level, such as `BACKWARD`, if this account may read it.
    pub async fn compatibility_level(&self, subject: &str) -> Result<Option<String>> {
        let what = format!("the compatibility level of {subject:?}");
        for path in [
            format!("/config/{}", escape_subject(subject)?),
            "/config".to_owned(),
        ] {
            // The converter has no call for this, so any GET serves, with another path.
            let changes = Changes {
                path: Some(path),
                ..query("defaultToGlobal=true")
            };
            match self.perform(&what, changes, SrCall::GetLatest("")).await {
                Ok(answer) => {
                    if let Some(level) = parse_json(&answer.body)["compatibilityLevel"].as_str() {
                        return Ok(Some(level.to_ascii_uppercase()));
                    }
                }
                Err(cause) if is_not_offered(&cause) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(None)
    }

    async fn perform(
        &self,
        what: &str,
        changes: Changes,
        call: SrCall<'_>,
    ) -> Result<Answer<RawRegisteredSchema>> {
        self.connection
            .call(what, changes, |settings| perform_sr_call(settings, call))
            .await
    }

    async fn fetch(&self, lookup: &Lookup) -> Result<Answer<RawRegisteredSchema>> {
        let escaped;
        let mut changes = Changes::default();
        let call = match lookup {
            Lookup::Version(subject, version) => {
                escaped = escape_subject(subject)?;
                match version {
                    Version::Latest => SrCall::GetLatest(&escaped),
                    Version::Number(number) => SrCall::GetBySubjectAndVersion(&escaped, *number),
                }
            }
            Lookup::EvenDeleted(subject, number) => {
                escaped = escape_subject(subject)?;
                changes = query(WITH_DELETED);
                SrCall::GetBySubjectAndVersion(&escaped, *number)
            }
            Lookup::Id(id, subject) => {
                if let Some(subject) = subject {
                    let subject = utf8_percent_encode(subject, ESCAPED);
                    changes = query(&format!("subject={subject}"));
                }
                SrCall::GetById(*id)
            }
        };
        self.perform(&lookup.to_string(), changes, call).await
    }
}

impl Source for Client {
    async fn entry(&self, lookup: &Lookup) -> Result<Entry> {
        let Answer { value: raw, body } = self.fetch(lookup).await?;
        let missing = |what| {
            let reason = format!("gave no {what} for {lookup}; check registry_url");
            self.connection.misconfigured(reason)
        };
        if let Some(kind) = &raw.schema_type
            && !kind.eq_ignore_ascii_case("avro")
        {
            let reason = format!("holds {lookup} as {}, not as Avro", excerpt(kind));
            return Err(self.connection.schema_error(reason));
        }
        let mut entry = Entry {
            schema: raw.schema.ok_or_else(|| missing("schema"))?,
            rules: rules::in_rule_set(&parse_json(&body)["ruleSet"]),
            ..Entry::default()
        };
        if let Lookup::Id(id, _) = lookup {
            entry.id = Some(*id);
        } else {
            let version = raw.version.ok_or_else(|| missing("version"))?;
            if lookup.number().is_some_and(|asked| asked != version) {
                let reason = format!("gave version {version} when asked for {lookup}");
                return Err(self.connection.misconfigured(reason));
            }
            entry.subject = lookup.subject().map(str::to_owned);
            entry.version = Some(version);
            entry.id = Some(raw.id.ok_or_else(|| missing("id"))?);
        }

        // Confluent searches its contexts for a subject or an id that names none, and its reply
        // says where it found it. References are in that context too. Unless the entry's own
        // subject shows it, it is written into each of them.
        let mut hidden_context = None;
        if entry.context().is_none() {
            let in_reply = raw.subject.as_deref().and_then(context_of);
            hidden_context = in_reply.or(lookup.subject().and_then(context_of));
        }
        for raw in raw.references.unwrap_or_default() {
            let reference = Reference {
                name: raw.name,
                subject: raw.subject,
                version: raw.version,
            };
            entry.references.push(reference.in_context(hidden_context));
        }
        Ok(entry)
    }
}

/// The reasons that a reply gives for an incompatibility.
fn reasons_in(body: &[u8]) -> Vec<String> {
    match &parse_json(body)["messages"] {
        Value::Array(messages) => messages
            .iter()
            .filter_map(Value::as_str)
            .map(printable)
            .collect(),
        _ => Vec::new(),
    }
}

/// Whether a call was refused in a way that says nothing against the schema that it was about.
fn is_not_offered(cause: &Error) -> bool {
    matches!(refusal_status(cause), Some(403 | 404 | 405 | 501))
}

fn query(pair: &str) -> Changes {
    Changes {
        query: Some(pair.to_owned()),
        ..Changes::default()
    }
}

fn parse_json(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

/// Older Redpanda rejects keys that it does not know, so the body has only those that it needs.
fn request_body(entry: &Entry) -> String {
    let mut body = json!({"schema": entry.schema});
    if !entry.references.is_empty() {
        body["references"] = json!(entry.references);
    }
    body.to_string()
}

/// The converter escapes only `/`, and Karapace reads a raw `+` as a space.
fn escape_subject(subject: &str) -> Result<String> {
    // URL parsers take these for steps through the path, however they are escaped.
    if matches!(subject, "" | "." | "..") {
        return Err(error!(Schema, "{subject:?} is not a subject"));
    }
    Ok(utf8_percent_encode(subject, ESCAPED).to_string())
}
