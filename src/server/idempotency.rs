//! Gives a repeated `Idempotency-Key` the first answer that accepted something.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};

use super::answer::{Effect, Reply};
use super::caller::Caller;
use super::grouped::Grouped;
use super::guard::header_text;
use super::refusal::{Refusal, internal};
use super::{lock, telemetry};
use crate::error::Result;
use crate::store::{Answer, Store};

pub const HEADER: &str = "idempotency-key";
const MAX_KEY_LENGTH: usize = 255;
/// A stored answer is the digits of its status, and then its body.
const STATUS_DIGITS: usize = 3;

type Turn = Arc<tokio::sync::Mutex<()>>;

pub struct Idempotency {
    store: Store,
    /// The names that calls are using now. Calls with the same name take turns.
    turns: Mutex<HashMap<String, Turn>>,
    /// Finds the answer that is stored under a name.
    lookups: Grouped<String, Option<Answer>>,
    /// Stores an answer under a name.
    commits: Grouped<(String, Answer), ()>,
}

/// The name that a call's answer is stored under, if the call has an idempotency key. Each schema
/// key and each caller has its own names.
pub fn answer_name(
    schema_key: &str,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Option<String>, Refusal> {
    let Some(key) = header_text(headers, HEADER) else {
        return Ok(None);
    };
    if key.is_empty() || key.len() > MAX_KEY_LENGTH {
        return Err(Refusal::bad_request(format!(
            "expected an Idempotency-Key of 1 to {MAX_KEY_LENGTH} ASCII characters"
        )));
    }
    Ok(Some(match caller.name() {
        Some(caller) => format!("{schema_key}\n{key}\n{caller}"),
        None => format!("{schema_key}\n{key}"),
    }))
}

impl Idempotency {
    /// It must be called inside a Tokio runtime.
    pub fn new(store: Store, life: Duration) -> Idempotency {
        let reader = store.clone();
        let writer = store.clone();
        Idempotency {
            store,
            turns: Mutex::default(),
            lookups: Grouped::start(move |names| {
                let store = reader.clone();
                async move { store.answers(names, life).await }
            }),
            commits: Grouped::start(move |answers| keep(writer.clone(), answers, life)),
        }
    }

    /// Runs `call` unless `name` has an answer. The answer is stored when this returns.
    ///
    /// It fails if the store cannot say whether there is an answer.
    ///
    /// The future must run to its end, or a repeat could pass before the answer is stored.
    pub async fn once(
        &self,
        name: &str,
        digest: String,
        call: impl Future<Output = Result<Reply, Refusal>>,
    ) -> Result<Reply, Refusal> {
        let place = Place::take(&self.turns, name);
        let _turn = place.turn.lock().await;
        let _among_replicas = self.store.lock_answer(name).await?;
        if let Some(first) = self.lookups.run(name.to_owned()).await? {
            if first.digest != digest {
                return Err(Refusal::new(
                    StatusCode::CONFLICT,
                    "this Idempotency-Key was used with another body",
                ));
            }
            return replay(first);
        }
        let reply = call.await?;
        if reply.effect == Effect::Accepted {
            let bytes = [reply.status.as_str().as_bytes(), &reply.json].concat();
            let answer = Answer { digest, bytes };
            // The records are safe even if this fails, and a refusal would have them sent again.
            let _ = self.commits.run((name.to_owned(), answer)).await;
        }
        Ok(reply)
    }
}

/// Stores a group of answers in one commit.
async fn keep(store: Store, answers: Vec<(String, Answer)>, life: Duration) -> Result<Vec<()>> {
    let count = answers.len();
    if let Err(cause) = store.keep_answers(answers, life).await {
        tracing::error!(
            "cannot keep the answers to idempotency keys, so a repeat would publish again: {cause}"
        );
        return Err(cause);
    }
    Ok(vec![(); count])
}

fn replay(answer: Answer) -> Result<Reply, Refusal> {
    let mut json = Bytes::from(answer.bytes);
    let digits = json.split_to(json.len().min(STATUS_DIGITS));
    let status = StatusCode::from_bytes(&digits).map_err(internal)?;
    telemetry::count_replay();
    Ok(Reply {
        status,
        json,
        effect: Effect::Replayed,
    })
}

/// A place in the queue for a name. The last call to leave removes the name.
struct Place<'a> {
    turns: &'a Mutex<HashMap<String, Turn>>,
    name: &'a str,
    turn: Turn,
}

impl<'a> Place<'a> {
    fn take(turns: &'a Mutex<HashMap<String, Turn>>, name: &'a str) -> Place<'a> {
        Place {
            turns,
            name,
            turn: Arc::clone(lock(turns).entry(name.to_owned()).or_default()),
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut turns = lock(self.turns);
        // This reference is given up under the lock, so that the count below cannot be stale.
        drop(std::mem::take(&mut self.turn));
        if let Some(turn) = turns.get(self.name)
            && Arc::strong_count(turn) == 1
        {
            turns.remove(self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_shared_while_it_is_in_use_and_then_forgotten() {
        let turns = Mutex::default();
        let first = Place::take(&turns, "a");
        let second = Place::take(&turns, "a");
        drop(first);
        let third = Place::take(&turns, "a");
        assert!(Arc::ptr_eq(&second.turn, &third.turn));
        drop(second);
        drop(third);
        assert!(lock(&turns).is_empty());
    }
}
