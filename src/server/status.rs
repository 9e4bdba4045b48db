//! `GET /v1/status`.

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::answer::Tally;
use super::caller::Caller;
use super::chart::{Sample, Totals};
use super::clock::date_text;
use super::keys::{KeyState, ProblemKind};
use super::loaded::Loaded;
use super::lock;
use super::refusal::Refusal;
use super::reload::Reload;
use super::service::Service;
use super::stored::Stored;
use super::storing::Obstacle;
use crate::config::{Permission, Version};
use crate::model::breaker::Circuit;
use crate::publisher::{self, KeyTrouble, TroubleKind};
use crate::relay;
use crate::value::Moment;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Parameters {
    /// Add the counts of each second of the last five minutes.
    #[serde(default)]
    chart: bool,
}

/// How the service is doing. A token with `keys` gets only those keys, with their held messages,
/// dead letters and trouble. The counts since the start are those of the whole service.
#[derive(Serialize, ToSchema)]
pub struct Status {
    /// The version of avropub.
    version: &'static str,
    /// The service's clock, from which to take the age of the other times.
    #[schema(format = DateTime)]
    now: String,
    uptime_seconds: f64,
    /// False when the config skips every publish.
    enabled: bool,
    /// The broker and its exchange, without credentials.
    destination: String,
    /// Whether there is a connection to the broker.
    connected: bool,
    #[schema(value_type = String, pattern = "^(closed|open|half-open)$")]
    circuit: Circuit,
    /// What keeps messages from the broker, until sending works again.
    trouble: Option<String>,
    /// The kind of that trouble: `outage`, `alarm`, `login`, `destination`, `nack`, `store` or
    /// `locked`.
    #[schema(value_type = Option<String>)]
    trouble_kind: Option<TroubleKind>,
    /// When that trouble began.
    #[schema(format = DateTime)]
    trouble_since: Option<String>,
    /// Set while records that must be stored are refused.
    refusing: Option<Refusing>,
    /// The messages confirmed since the start, those from the outbox included.
    confirmed: u64,
    /// The messages in the outbox for this config's destinations.
    held: u64,
    /// When the oldest of those was published.
    #[schema(format = DateTime)]
    oldest_held_at: Option<String>,
    /// The messages in the outbox that this config does not send.
    held_elsewhere: Vec<HeldElsewhere>,
    /// How many dead letters there are. Null while the store cannot say.
    dead_letters: Option<u64>,
    /// The held messages that have become dead letters since the start.
    dead_from_outbox: u64,
    /// The outcomes that calls have been answered with since the start.
    answered: Tally,
    /// The counts since the start.
    totals: Totals,
    /// How many of the schema keys have no `problem`.
    usable_keys: usize,
    schema_keys: Vec<SchemaKey>,
    reload: Reload,
    /// Only with a relay: its `role` (`active`, `standby`, `connecting` or `disabled`), `trouble`,
    /// `table`, `backlog`, `oldest_age_seconds`, `waiting_for_config`, `keys` and `counts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    relay: Option<relay::Status>,
    /// Null when no history is kept.
    history: Option<History>,
    /// True in a sandbox, which has no broker and confirms every valid message.
    sandbox: bool,
    /// What the caller's token may do: `publish`, `read` and `operate`.
    #[schema(value_type = Vec<String>)]
    may: Vec<Permission>,
    /// Only with `chart=true`. A time with no sample is one in which the service did not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    chart: Option<Vec<Sample>>,
}

#[derive(Serialize, ToSchema)]
struct History {
    /// How long an entry is kept.
    keep_seconds: f64,
    /// Why entries cannot be stored at the moment.
    trouble: Option<String>,
}

impl History {
    fn of(publisher: &publisher::Publisher) -> Option<History> {
        Some(History {
            keep_seconds: publisher.config().history.as_ref()?.keep.as_secs_f64(),
            trouble: publisher
                .recorder()?
                .trouble()
                .map(|cause| cause.to_string()),
        })
    }
}

#[derive(Serialize, ToSchema)]
struct Refusing {
    reason: String,
    #[schema(format = DateTime)]
    since: String,
}

#[derive(Serialize, ToSchema)]
struct HeldElsewhere {
    destination: String,
    held: u64,
}

#[derive(Serialize, ToSchema)]
struct PassedOver {
    version: u32,
    reason: String,
}

#[derive(Clone, Serialize, ToSchema)]
struct Trouble {
    #[schema(value_type = String)]
    kind: TroubleKind,
    reason: String,
    #[schema(format = DateTime)]
    since: String,
}

#[derive(Serialize, ToSchema)]
struct SchemaKey {
    key: String,
    subject: Option<String>,
    /// As it is configured: a number, or `latest`.
    version: Option<serde_json::Value>,
    /// The version that its records are encoded as now.
    resolved_version: Option<u32>,
    /// The subject's newest version, if the key is on `latest` and no builder fits that version.
    passed_over: Option<PassedOver>,
    destination: String,
    /// Why its calls are refused, if they are.
    problem: Option<String>,
    problem_kind: Option<ProblemKind>,
    /// Why its messages are held while those of other keys need not be: a missing exchange
    /// (`destination`) or a full queue (`nack`).
    trouble: Option<Trouble>,
}

/// The broker, the outbox and the schema keys
#[utoipa::path(get, path = "/v1/status", tag = "status", params(Parameters), responses(
    (status = 200, description = "How things stand.", body = Status),
    (status = 400, description = "The query cannot be read.", body = Refusal),
))]
pub async fn status(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    parameters: Result<Query<Parameters>, QueryRejection>,
) -> Result<Json<Status>, Refusal> {
    let Query(parameters) = parameters?;
    let (stored, reload) = tokio::join!(
        Stored::read(&service, &caller),
        service.publisher.reload_status()
    );
    let loaded = service.loaded();
    let mut sending = service.publisher.status();
    let mut reload = Reload::from(reload);
    let mut relay = lock(&service.relay).as_ref().map(relay::Monitor::status);
    if caller.keys().is_some() {
        stored.narrow(&mut sending);
        reload.hide_details();
    }
    if let Some(relay) = &mut relay {
        relay.keys.retain(|rows| caller.sees(&rows.key));
    }

    let mut schema_keys = Vec::new();
    for key in loaded.keys.names().filter(|key| caller.sees(key)) {
        let trouble = key_trouble(&service, &loaded, &sending, key);
        schema_keys.push(SchemaKey::new(&loaded, key, trouble));
    }
    let trouble = worst_trouble(&service, &sending, &schema_keys);
    let refusing = service.storing.refusing().map(|refusing| Refusing {
        reason: refusing.obstacle.cause().to_string(),
        since: service.clock.text(refusing.since),
    });
    let totals = service.totals(&sending);
    let mut held_elsewhere = Vec::new();
    for (destination, held) in sending.held_elsewhere {
        held_elsewhere.push(HeldElsewhere { destination, held });
    }
    let usable_keys = schema_keys.iter().filter(|key| key.problem.is_none());

    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        now: date_text(SystemTime::now()),
        uptime_seconds: service.clock.uptime().as_millis() as f64 / 1000.0,
        enabled: loaded.config().enabled,
        destination: loaded.config().destination(None),
        connected: sending.connected,
        circuit: sending.circuit,
        trouble_kind: trouble.as_ref().map(|trouble| trouble.kind),
        trouble_since: trouble.as_ref().map(|trouble| trouble.since.clone()),
        trouble: trouble.map(|trouble| trouble.reason),
        refusing,
        confirmed: sending.confirmed,
        held: sending.held,
        oldest_held_at: stored.oldest_held.map(Moment::millisecond_text),
        held_elsewhere,
        dead_letters: stored.dead_letters,
        dead_from_outbox: sending.dead_from_outbox,
        answered: service.answered().into(),
        totals,
        usable_keys: usable_keys.count(),
        schema_keys,
        reload,
        relay,
        history: History::of(&service.publisher),
        sandbox: loaded.config().is_sandbox(),
        may: caller.may().to_vec(),
        chart: parameters.chart.then(|| service.chart.samples()),
    }))
}

/// What the sender has met, or else what it would meet.
fn key_trouble(
    service: &Service,
    loaded: &Loaded,
    sending: &publisher::Status,
    key: &str,
) -> Option<Trouble> {
    let met = sending
        .key_troubles
        .iter()
        .find(|trouble| trouble.key == key);
    let foreseen = service.missing_exchanges.trouble_of(loaded.config(), key);
    let trouble = match (met.cloned(), foreseen) {
        (Some(met), Some(foreseen)) => KeyTrouble {
            since: met.since.min(foreseen.since),
            ..met
        },
        (met, foreseen) => met.or(foreseen)?,
    };
    Some(Trouble {
        kind: trouble.kind,
        reason: trouble.reason,
        since: service.clock.text(trouble.since),
    })
}

/// The store's trouble comes first, then the sender's, then that of a key that has had no message.
fn worst_trouble(
    service: &Service,
    sending: &publisher::Status,
    keys: &[SchemaKey],
) -> Option<Trouble> {
    if let Some(refusing) = service.storing.refusing()
        && let Obstacle::StoreDown(cause) = refusing.obstacle
    {
        return Some(Trouble {
            kind: TroubleKind::Store,
            reason: cause.to_string(),
            since: service.clock.text(refusing.since),
        });
    }
    match (
        sending.trouble_kind,
        &sending.trouble,
        sending.trouble_since,
    ) {
        (Some(kind), Some(reason), Some(since)) => Some(Trouble {
            kind,
            reason: reason.clone(),
            since: service.clock.text(since),
        }),
        _ => keys.iter().find_map(|key| key.trouble.clone()),
    }
}

impl SchemaKey {
    fn new(loaded: &Loaded, key: &str, trouble: Option<Trouble>) -> SchemaKey {
        let entry = loaded.config().schemas.subjects.get(key);
        let version = entry.and_then(|entry| entry.version);
        let mut shown = SchemaKey {
            key: key.to_owned(),
            subject: entry.and_then(|entry| entry.subject.clone()),
            version: version.map(|version| match version {
                Version::Number(number) => number.into(),
                Version::Latest => "latest".into(),
            }),
            resolved_version: None,
            passed_over: loaded.encoder.passed_over(key).map(|newer| PassedOver {
                version: newer.newest,
                reason: newer.reason,
            }),
            destination: loaded.destination(key).to_owned(),
            problem: None,
            problem_kind: None,
            trouble,
        };
        match loaded.keys.state(key) {
            KeyState::Usable { version } => shown.resolved_version = version,
            KeyState::Unusable { kind, problem } => {
                shown.problem = Some(problem);
                shown.problem_kind = Some(kind);
            }
        }
        shown
    }
}
