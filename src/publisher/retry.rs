//! Gives dead letters another try.

use std::collections::HashMap;
use std::sync::Arc;

use super::options::add_call_properties;
use super::{Patience, Publisher};
use crate::error::{Error, ErrorKind, Result, error};
use crate::model::dead_letter::{CauseKind, DeadLetter, FirstRun, Payload, RETRIES_HEADER};
use crate::model::message::Header;
use crate::model::outcome::{Counts, Outcome, Skip};
use crate::pipeline::{Encoded, RecordEncoder, Resolver, Target};
use crate::store::{Filter, Listed, Revision};
use crate::value::Moment;

/// How many dead letters are read and retried at a time.
const PAGE: usize = 5000;

/// What became of the dead letters that were retried.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Retried {
    /// Those that are confirmed or held have left the store. The dead and the skipped are still in
    /// it.
    pub counts: Counts,
    /// Those that were left alone, as they are for a destination that this config does not send to.
    pub elsewhere: u64,
    /// Why records were skipped, when the config was the reason.
    pub skip: Option<Skip>,
    /// Why it did not go on to the end, as with a missing exchange. The counts leave out those that
    /// it did not get to.
    pub stop: Option<Error>,
}

impl Publisher {
    /// Retries the dead letters that fit the filter, oldest first, with their message ids.
    ///
    /// A record goes through the current template of the pipeline that it first went through, read
    /// as it was then. A message is sent as it is. An entry is removed only once it is confirmed or
    /// held. A damaged one is never sent, and counts as dead. [Closing](Publisher::close) the
    /// publisher ends it in good order.
    pub async fn retry_dead_letters(&self, filter: &Filter) -> Result<Retried> {
        let store = self
            .store()
            .ok_or_else(|| error!(Config, "{}", Skip::Disabled.reason()))?;
        let mut retry = Retry::new(self);
        self.check_login().await?;
        let mut rest = filter.clone();
        let mut page = store.dead_letters_with_reach(&rest, PAGE).await?;
        let mut done = Vec::new();
        while retry.retried.stop.is_none()
            && let Some(last) = page.last()
        {
            rest.after = last.letter.id;
            // The store's work is done while the broker is busy.
            let turn_page = async {
                store.remove_retried(done).await?;
                store.dead_letters_with_reach(&rest, PAGE).await
            };
            let next_page;
            (done, next_page) = tokio::join!(retry.send(page), turn_page);
            page = next_page.unwrap_or_else(|cause| {
                retry.stop(cause);
                Vec::new()
            });
        }
        if let Err(cause) = store.remove_retried(done).await {
            retry.stop(cause);
        }
        store.shrink().await;
        store.measure_dead_letters().await;
        Ok(retry.retried)
    }
}

/// Whether a letter whose parts had these outcomes can leave the store. A part that is dead has a
/// letter of its own by now. If that is this very letter, it has a new revision, and so it stays.
fn is_superseded(parts: &[Option<Outcome>]) -> bool {
    let is_skipped = |part: &Option<Outcome>| matches!(part, Some(Outcome::Skipped(_)));
    parts.iter().all(Option::is_some) && !parts.iter().all(is_skipped)
}

/// One call of [`Publisher::retry_dead_letters`].
struct Retry<'a> {
    publisher: &'a Publisher,
    resolver: Arc<Resolver>,
    /// What fails after this time, such as a message that a worker fails on again, is not chased.
    began: i64,
    /// By schema key and pipeline.
    targets: HashMap<(String, String), Target>,
    /// The encoder of the last record, which the next most likely shares.
    encoder: Option<CachedEncoder>,
    retried: Retried,
}

struct CachedEncoder {
    key: String,
    first_run: Arc<FirstRun>,
    records: RecordEncoder,
}

impl<'a> Retry<'a> {
    fn new(publisher: &'a Publisher) -> Retry<'a> {
        Retry {
            publisher,
            resolver: publisher.resolver(),
            began: Moment::now_micros(),
            targets: HashMap::new(),
            encoder: None,
            retried: Retried::default(),
        }
    }

    /// The first reason to stop is the one that is reported.
    fn stop(&mut self, cause: Error) {
        self.retried.stop.get_or_insert(cause);
    }

    /// Retries a page of letters, and returns those that can now leave the store.
    async fn send(&mut self, page: Vec<Listed>) -> Vec<Revision> {
        let mut revisions = Vec::new();
        let mut records = Vec::new();
        let mut part_counts = Vec::new();
        for Listed {
            letter,
            is_reachable,
        } in page
        {
            if letter.cause.kind == CauseKind::Damaged {
                tracing::warn!(
                    "dead letter {} is damaged, so it is not sent; publish its record again, \
                     and purge it",
                    letter.id
                );
                self.retried.counts += Counts {
                    read: 1,
                    dead: 1,
                    ..Counts::default()
                };
            } else if !is_reachable {
                self.retried.elsewhere += 1;
            } else if letter.time <= self.began {
                revisions.push(Revision::of(&letter));
                match self.encode(letter).await {
                    Ok(parts) => {
                        part_counts.push(parts.len());
                        records.extend(parts);
                    }
                    Err(cause) => {
                        self.stop(cause);
                        break;
                    }
                }
            }
        }

        let settled = self
            .publisher
            .settle_all(records.into_iter(), Patience::Run)
            .await;
        if let Some(cause) = &settled.stop {
            self.stop(cause.clone());
        }
        for outcome in settled.outcomes.iter().flatten() {
            self.retried.counts.add(outcome);
            if let Outcome::Skipped(skip @ Skip::MissingConfig(_)) = outcome {
                self.retried.skip = Some(skip.clone());
            }
        }
        let mut done = Vec::new();
        for (revision, parts) in revisions.into_iter().zip(settled.by_record(part_counts)) {
            if is_superseded(parts) {
                done.push(revision);
            }
        }
        done
    }

    async fn encode(&mut self, letter: DeadLetter) -> Result<Vec<Encoded>> {
        let (text, first_run) = match letter.payload {
            Payload::Message(mut message) => {
                if message.route.direct {
                    let retries = Header::Int(i64::from(letter.retries) + 1);
                    Arc::make_mut(&mut message.route)
                        .headers
                        .insert(RETRIES_HEADER.into(), retries);
                }
                return Ok(vec![Encoded::Message(message)]);
            }
            Payload::Record(text, first_run) => (text, first_run),
        };
        let mut encoder = match self.encoder.take() {
            Some(encoder) if encoder.key == letter.key && encoder.first_run == first_run => encoder,
            _ => self.new_encoder(letter.key, first_run).await?,
        };
        let first_run = &encoder.first_run;
        let mut parts = encoder
            .records
            .encode_again(&text, first_run, letter.drawn_id);
        for part in &mut parts {
            add_call_properties(part, &first_run.call);
            if let Encoded::Invalid(again) = part {
                again.source.clone_from(&letter.source);
            }
        }
        self.encoder = Some(encoder);
        Ok(parts)
    }

    async fn new_encoder(
        &mut self,
        key: String,
        first_run: Arc<FirstRun>,
    ) -> Result<CachedEncoder> {
        let target = self.target(&key, &first_run.pipeline).await?;
        // A setting that the first run lacked may be the very thing that has been mended.
        let settings = first_run.input.clone().or(&self.resolver.config.input);
        let records = RecordEncoder::new(target, &settings, first_run.layout.lean())?;
        Ok(CachedEncoder {
            key,
            first_run,
            records,
        })
    }

    async fn target(&mut self, key: &str, pipeline: &str) -> Result<Target> {
        let name = (key.to_owned(), pipeline.to_owned());
        if let Some(known) = self.targets.get(&name) {
            return Ok(known.clone());
        }
        let target = match self.resolver.resolve(key, Some(pipeline)).await {
            // A schema that has gone since must not hold up the other letters.
            Err(cause) if cause.kind() == ErrorKind::Schema => {
                Target::Skip(Skip::MissingConfig(cause.to_string().into()))
            }
            resolved => resolved?,
        };
        self.targets.insert(name, target.clone());
        Ok(target)
    }
}
