//! The calls to a Confluent-compatible registry (Redpanda, Confluent or Karapace), on schema_registry_converter.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schema_registry_converter::async_impl::schema_registry::{
    get_all_subjects, get_all_versions, is_compatible_schema, perform_sr_call,
};
use schema_registry_converter::schema_registry_common::{
    RawRegisteredSchema, SchemaType, SrCall, SuppliedSchema,
};
use serde_json::{Value, json};

use super::connection::{Answer, Connection, refusal_status};
use super::exchange::{Changes, printable};
use super::{Entry, Lookup, Reference, Source, context_of, rules};
use crate::config::{Registry, Version};
use crate::error::{ErrorKind, Result, error};
use crate::support::names::excerpt;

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
    /// With the registry's reasons, if it gives any.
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
        Ok(self
            .connection
            .call("the list of subjects", Changes::default(), get_all_subjects)
            .await?
            .value)
    }

    /// In ascending order. A subject that it does not have has no versions.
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
        match self
            .connection
            .call(&what, changes, |settings| {
                get_all_versions(settings, escaped.clone())
            })
            .await
        {
            Ok(Answer {
                value: mut versions,
                ..
            }) => {
                versions.sort_unstable();
                Ok(versions)
            }
            Err(cause) if cause.kind() == ErrorKind::Schema => Ok(Vec::new()),
            Err(cause) => Err(cause),
        }
    }

    /// Returns its id.
    pub async fn register(&self, subject: &str, entry: &Entry) -> Result<u32> {
        let what = format!("a new version of {subject:?}");
        let (subject, body) = (escape_subject(subject)?, request_body(entry));
        let answer = self
            .perform(&what, Changes::default(), SrCall::PostNew(&subject, &body))
            .await?;
        answer.value.id.ok_or_else(|| {
            self.connection
                .misconfigured("gave no id for the new schema")
        })
    }

    /// The version of the subject that the registry takes for this very schema, if it has one.
    pub async fn find_version(&self, subject: &str, entry: &Entry) -> Result<Option<u32>> {
        let what = format!("such schema under {subject:?}");
        let (subject, body) = (escape_subject(subject)?, request_body(entry));
        match self
            .perform(
                &what,
                Changes::default(),
                SrCall::PostForVersion(&subject, &body),
            )
            .await
        {
            Ok(answer) => Ok(answer.value.version),
            Err(cause) if is_not_offered(&cause) => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Asks whether the subject would take this schema, whose references must be registered already.
    pub async fn check_compatibility(&self, subject: &str, entry: &Entry) -> Result<Verdict> {
        let what = format!("the compatibility of a new version of {subject:?}");
        let subject = escape_subject(subject)?;
        let check = |settings| {
            is_compatible_schema(
                settings,
                subject.clone(),
                SuppliedSchema::new(None, SchemaType::Avro, String::new()),
            )
        };
        // The converter's path checks all the versions that the subject's level demands. Karapace has only the other.
        for path in [
            None,
            Some(format!("/compatibility/subjects/{subject}/versions/latest")),
        ] {
            // The converter's own body could name references only by checking each as a new version of its subject.
            let changes = Changes {
                path,
                body: Some(request_body(entry)),
                ..query("verbose=true")
            };
            match self.connection.call(&what, changes, check).await {
                Ok(answer) if answer.value => return Ok(Verdict::Compatible),
                Ok(answer) => {
                    let messages = &parse(&answer.body)["messages"];
                    let reasons = messages
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter_map(Value::as_str);
                    return Ok(Verdict::Incompatible(reasons.map(printable).collect()));
                }
                Err(cause) if is_not_offered(&cause) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(Verdict::Unavailable)
    }

    /// The compatibility level that applies to a subject, such as `BACKWARD`, if this account may read it.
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
                    if let Some(level) = parse(&answer.body)["compatibilityLevel"].as_str() {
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
        let what = lookup.to_string();
        match lookup {
            Lookup::Version(subject, Version::Latest) => {
                self.perform(
                    &what,
                    Changes::default(),
                    SrCall::GetLatest(&escape_subject(subject)?),
                )
                .await
            }
            Lookup::Version(subject, Version::Number(number)) => {
                let subject = escape_subject(subject)?;
                self.perform(
                    &what,
                    Changes::default(),
                    SrCall::GetBySubjectAndVersion(&subject, *number),
                )
                .await
            }
            Lookup::EvenDeleted(subject, number) => {
                let subject = escape_subject(subject)?;
                self.perform(
                    &what,
                    query(WITH_DELETED),
                    SrCall::GetBySubjectAndVersion(&subject, *number),
                )
                .await
            }
            Lookup::Id(id, None) => {
                self.perform(&what, Changes::default(), SrCall::GetById(*id))
                    .await
            }
            Lookup::Id(id, Some(subject)) => {
                let changes = query(&format!(
                    "subject={}",
                    utf8_percent_encode(subject, ESCAPED)
                ));
                self.perform(&what, changes, SrCall::GetById(*id)).await
            }
        }
    }
}

impl Source for Client {
    async fn entry(&self, lookup: &Lookup) -> Result<Entry> {
        let Answer { value: raw, body } = self.fetch(lookup).await?;
        let not_a_registry = |what| {
            self.connection
                .misconfigured(format!("gave no {what} for {lookup}; check registry_url"))
        };
        if let Some(kind) = raw
            .schema_type
            .filter(|kind| !kind.eq_ignore_ascii_case("avro"))
        {
            return Err(self
                .connection
                .lacks(format!("holds {lookup} as {}, not as Avro", excerpt(&kind))));
        }
        let mut entry = Entry {
            schema: raw.schema.ok_or_else(|| not_a_registry("schema"))?,
            rules: rules::in_rule_set(&parse(&body)["ruleSet"]),
            ..Entry::default()
        };
        if let Lookup::Id(id, _) = lookup {
            entry.id = Some(*id);
        } else {
            let version = raw.version.ok_or_else(|| not_a_registry("version"))?;
            if lookup.number().is_some_and(|asked| asked != version) {
                return Err(self
                    .connection
                    .misconfigured(format!("gave version {version} when asked for {lookup}")));
            }
            entry.subject = lookup.subject().map(str::to_owned);
            entry.version = Some(version);
            entry.id = Some(raw.id.ok_or_else(|| not_a_registry("id"))?);
        }

        // Confluent looks through its contexts for a subject or an id that names none, and its reply says where it
        // found it. If the entry's own subject does not show that context, its references have to.
        let found_in = raw
            .subject
            .as_deref()
            .and_then(context_of)
            .or(lookup.subject().and_then(context_of));
        let hidden_context = found_in.filter(|_| entry.context().is_none());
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

/// Whether a call was refused in a way that says nothing against the schema that it was about.
fn is_not_offered(cause: &crate::Error) -> bool {
    matches!(refusal_status(cause), Some(403 | 404 | 405 | 501))
}

fn query(pair: &str) -> Changes {
    Changes {
        query: Some(pair.to_owned()),
        ..Changes::default()
    }
}

fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

/// Older Redpanda rejects keys that it does not know, so the body has the fewest.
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
