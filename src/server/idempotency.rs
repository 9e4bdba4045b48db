//! Gives a repeated `Idempotency-Key` the first answer that accepted something.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use avropub::Store;
use avropub::store::Answer;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::sync::{mpsc, oneshot};

use super::answer::Reply;
use super::refusal::{Refusal, internal};
use super::{guard, lock};

const LONGEST_KEY: usize = 255;

type Turn = Arc<tokio::sync::Mutex<()>>;
/// An answer under its name. The sender is dropped when the commit is over.
type Keep = ((String, Answer), oneshot::Sender<()>);

pub struct Idempotency {
    store: Store,
    life: Duration,
    /// The names that calls are using now. Calls with one name take turns.
    turns: Mutex<HashMap<String, Turn>>,
    keeper: mpsc::UnboundedSender<Keep>,
}

/// What a call's answer is kept under, if it has an idempotency key. Each schema key has its own names.
pub fn name(schema_key: &str, headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    match guard::text(headers, "idempotency-key") {
        Some(key) if key.is_empty() || key.len() > LONGEST_KEY => Err(Refusal::bad_request(
            format!("expected an Idempotency-Key of 1 to {LONGEST_KEY} ASCII characters"),
        )),
        key => Ok(key.map(|key| format!("{schema_key}\n{key}"))),
    }
}

impl Idempotency {
    pub fn new(store: Store, life: Duration) -> Idempotency {
        let (keeper, waiting) = mpsc::unbounded_channel();
        tokio::spawn(keep(store.clone(), life, waiting));
        Idempotency {
            store,
            life,
            turns: Mutex::default(),
            keeper,
        }
    }

    /// Runs `call` unless `name` has an answer. What it answers is on disk when this returns.
    /// If the future is dropped, the call may have been made and its answer not kept.
    pub async fn once(
        &self,
        name: String,
        digest: String,
        call: impl Future<Output = Result<Reply, Refusal>>,
    ) -> Result<Response, Refusal> {
        let place = Place::take(&self.turns, &name);
        let _turn = place.turn.lock().await;
        match self.store.answer(&name, self.life).await? {
            Some(first) if first.digest == digest => replay(first),
            Some(_) => Err(Refusal::new(
                StatusCode::CONFLICT,
                "this Idempotency-Key was used with another body",
            )),
            None => {
                let reply = call.await?;
                if reply.accepted {
                    let bytes = [reply.status.as_str().as_bytes(), &reply.json].concat();
                    let (done, kept) = oneshot::channel();
                    let _ = self
                        .keeper
                        .send(((name.clone(), Answer { digest, bytes }), done));
                    let _ = kept.await;
                }
                Ok(reply.into_response())
            }
        }
    }
}

/// A kept answer is the three digits of its status, and then its body.
fn replay(answer: Answer) -> Result<Response, Refusal> {
    let mut json = Bytes::from(answer.bytes);
    let status = StatusCode::from_bytes(&json.split_to(json.len().min(3))).map_err(internal)?;
    metrics::counter!("avropub_http_replays_total").increment(1);
    Ok((
        [("idempotent-replayed", "true")],
        Reply {
            status,
            json,
            accepted: true,
        },
    )
        .into_response())
}

/// Answers that come in during a commit share the next one.
async fn keep(store: Store, life: Duration, mut waiting: mpsc::UnboundedReceiver<Keep>) {
    let mut group = Vec::new();
    while waiting.recv_many(&mut group, usize::MAX).await > 0 {
        let (answers, _callers): (Vec<_>, Vec<_>) = group.drain(..).unzip();
        // Their records are safe, and the callers must hear that: a refusal would make them send again.
        if let Err(cause) = store.keep_answers(answers, life).await {
            tracing::error!(
                "cannot keep the answers to idempotency keys, so a repeat would publish again: {cause}"
            );
        }
    }
}

/// A place in the queue for a name. The last to leave takes the name away.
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
        drop(std::mem::take(&mut self.turn));
        if turns
            .get(self.name)
            .is_some_and(|turn| Arc::strong_count(turn) == 1)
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
        let (first, second) = (Place::take(&turns, "a"), Place::take(&turns, "a"));
        drop(first);
        let third = Place::take(&turns, "a");
        assert!(Arc::ptr_eq(&second.turn, &third.turn));
        drop((second, third));
        assert!(lock(&turns).is_empty());
    }
}
