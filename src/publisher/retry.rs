//! Gives dead letters another try.

use super::letter_encoder::LetterEncoder;
use super::{Patience, Publisher};
use crate::error::{Error, Result, error};
use crate::model::dead_letter::CauseKind;
use crate::model::outcome::{Counts, Outcome, Skip};
use crate::store::{Filter, Listed, Lock, Revision, Store};
use crate::value::Moment;

/// How many dead letters are read and retried at a time.
pub(super) const PAGE: usize = 5000;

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
    /// The corrections whose letters had already been sent or deleted. The counts leave them out.
    pub gone: u64,
    /// Why some corrections could not be used. Each counts as dead, and its letter is unchanged.
    pub refused: Vec<Error>,
}

impl Publisher {
    /// Retries the dead letters that fit the filter, oldest first, with their message ids.
    ///
    /// A record goes through the current template of the pipeline that it first went through, read
    /// as it was then. A message is sent as it is. An entry is removed only once it is confirmed or
    /// held. A damaged one is never sent, and counts as dead. [Closing](Publisher::close) the
    /// publisher ends it in good order.
    pub async fn retry_dead_letters(&self, filter: &Filter) -> Result<Retried> {
        let store = self.store_to_retry()?;
        let mut retry = Retry::begin(self, store).await?;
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
        Ok(retry.finish(store).await)
    }

    pub(super) fn store_to_retry(&self) -> Result<&Store> {
        self.store()
            .ok_or_else(|| error!(Config, "{}", Skip::Disabled.reason()))
    }
}

/// Whether a letter whose parts had these outcomes can leave the store. A part that is dead has a
/// letter of its own by now. If that is this very letter, it has a new revision, and so it stays.
fn is_superseded(parts: &[Option<Outcome>]) -> bool {
    let is_skipped = |part: &Option<Outcome>| matches!(part, Some(Outcome::Skipped(_)));
    parts.iter().all(Option::is_some) && !parts.iter().all(is_skipped)
}

/// One retry, with or without corrections.
pub(super) struct Retry<'a> {
    publisher: &'a Publisher,
    /// No other process sends a letter while this is held.
    lock: Lock,
    /// What fails after this time, such as a message that a worker fails on again, is not chased.
    began: i64,
    encoder: LetterEncoder,
    pub retried: Retried,
}

impl<'a> Retry<'a> {
    /// Waits until no other retry is running.
    pub async fn begin(publisher: &'a Publisher, store: &Store) -> Result<Retry<'a>> {
        publisher.check_login().await?;
        let lock = store.lock_retries().await?;
        Ok(Retry {
            publisher,
            lock,
            began: Moment::now_micros(),
            encoder: LetterEncoder::new(publisher.resolver()),
            retried: Retried::default(),
        })
    }

    pub async fn finish(self, store: &Store) -> Retried {
        drop(self.lock);
        store.shrink().await;
        store.measure_dead_letters().await;
        self.retried
    }

    /// The first reason to stop is the one that is reported.
    pub fn stop(&mut self, cause: Error) {
        self.retried.stop.get_or_insert(cause);
    }

    /// Leaves a letter as it is, because its correction cannot be used.
    pub fn refuse(&mut self, refusal: Error) {
        self.retried.refused.push(refusal);
        self.count_unsent();
    }

    fn count_unsent(&mut self) {
        self.retried.counts += Counts {
            read: 1,
            dead: 1,
            ..Counts::default()
        };
    }

    /// Retries a page of letters, and returns those that can now leave the store.
    pub async fn send(&mut self, page: Vec<Listed>) -> Vec<Revision> {
        if let Err(cause) = self.lock.check() {
            self.stop(cause);
            return Vec::new();
        }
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
                self.count_unsent();
            } else if !is_reachable {
                self.retried.elsewhere += 1;
            } else if letter.time <= self.began {
                revisions.push(Revision::of(&letter));
                match self.encoder.encode(letter).await {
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
}
