//! Gives dead letters another try.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::{Patience, Publisher};
use crate::dead_letter::{DeadLetter, FirstRun, Payload, RETRIES_HEADER};
use crate::error::{Error, ErrorKind, Result, error};
use crate::message::Header;
use crate::outcome::{Counts, Outcome, Skip};
use crate::pipeline::{Encoded, LoneRecords, Target};
use crate::store::Filter;

/// How many dead letters are read and retried at a time.
const PAGE: usize = 5000;

/// What became of the dead letters that were retried.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Retried {
    /// Those that are confirmed or held have left the store. The dead and the skipped are still in it.
    pub counts: Counts,
    /// Those that were left alone, as they are for a destination that this config does not send to.
    pub elsewhere: u64,
    /// Why records were skipped, when the config was the reason.
    pub skip: Option<Skip>,
    /// Why it did not go on to the end, as with a missing exchange. The counts leave out those that it did not get to.
    pub stop: Option<Error>,
}

impl Publisher {
    /// Retries the dead letters that fit the filter, oldest first, with their message ids.
    ///
    /// A record goes through the current template of the pipeline that it first went through, read
    /// as it was then. A message is sent as it is. An entry is removed only once it is confirmed or held.
    /// [Closing](Publisher::close) the publisher ends it in good order.
    pub async fn retry_dead_letters(&self, filter: &Filter) -> Result<Retried> {
        let store = self.store().ok_or_else(|| error!(Config, "{}", Skip::Disabled.reason()))?;
        let (mut filter, mut retried, mut encoders) = (filter.clone(), Retried::default(), Encoders::default());
        // What fails while this runs, such as a message that a worker fails on again, is not chased.
        let began = crate::value::Moment::now_micros();
        self.check_login().await?;
        let (mut page, mut done) = (store.dead_letters_with_reach(&filter, PAGE).await?, Vec::new());
        while let Some((last, _)) = page.last().filter(|_| retried.stop.is_none()) {
            filter.after = last.id;
            let (mut entries, mut records) = (Vec::new(), Vec::new());
            for (letter, is_reachable) in page.into_iter().filter(|(letter, _)| letter.time <= began) {
                retried.elsewhere += u64::from(!is_reachable);
                if is_reachable && retried.stop.is_none() {
                    entries.push((letter.id, letter.time));
                    match encoders.encode(self, letter).await {
                        Ok(record) => records.push(record),
                        Err(cause) => retried.stop = Some(cause),
                    }
                }
            }
            // The store's work is done while the broker is busy.
            let turn_page = async {
                store.remove_retried(std::mem::take(&mut done)).await?;
                store.dead_letters_with_reach(&filter, PAGE).await
            };
            let (settled, next) = tokio::join!(self.settle_all(records.into_iter(), Patience::Run), turn_page);
            retried.stop = retried.stop.or(settled.stop).or(next.as_ref().err().cloned());
            page = next.unwrap_or_default();
            for (entry, outcome) in entries.into_iter().zip(settled.outcomes) {
                outcome.iter().for_each(|outcome| retried.counts.add(outcome));
                match outcome {
                    Some(Outcome::Confirmed { .. } | Outcome::Held { .. }) => done.push(entry),
                    Some(Outcome::Skipped(skip @ Skip::MissingConfig(_))) => retried.skip = Some(skip),
                    _ => {}
                }
            }
        }
        retried.stop = retried.stop.or(store.remove_retried(done).await.err());
        store.shrink().await;
        store.measure_dead_letters().await;
        Ok(retried)
    }
}

#[derive(Default)]
struct Encoders {
    /// By schema key and pipeline.
    targets: HashMap<(String, String), Target>,
    last: Option<(String, Arc<FirstRun>, LoneRecords)>,
}

impl Encoders {
    async fn encode(&mut self, publisher: &Publisher, letter: DeadLetter) -> Result<Encoded> {
        let (text, first_run) = match letter.payload {
            Payload::Message(mut message) => {
                if message.route.direct {
                    Arc::make_mut(&mut message.route)
                        .headers
                        .insert(RETRIES_HEADER.into(), Header::Int(i64::from(letter.retries) + 1));
                }
                return Ok(Encoded::Message(message));
            }
            Payload::Record(text, first_run) => (text, first_run),
        };
        let mut encoder = match self.last.take().filter(|(key, known, _)| *key == letter.key && *known == first_run) {
            Some((.., encoder)) => encoder,
            None => {
                let target = match self.targets.entry((letter.key.clone(), first_run.pipeline.clone())) {
                    Entry::Occupied(known) => known.get().clone(),
                    Entry::Vacant(new) => {
                        let target = match publisher.resolver.resolve(&letter.key, Some(&first_run.pipeline)).await {
                            // A schema that has gone since must not hold up the other letters.
                            Err(cause) if cause.kind() == ErrorKind::Schema => {
                                Target::Skip(Skip::MissingConfig(cause.to_string().into()))
                            }
                            target => target?,
                        };
                        new.insert(target).clone()
                    }
                };
                // A setting that the first run lacked may be the very thing that has been mended.
                LoneRecords::new(
                    &letter.key,
                    target,
                    &first_run.input.clone().or(&publisher.config().input),
                    first_run.layout.lean(),
                )?
            }
        };
        let mut encoded = encoder.encode_text(&text, &first_run.layout, letter.message_id);
        if let Encoded::Invalid(again) = &mut encoded {
            again.source = letter.source;
        }
        self.last = Some((letter.key, first_run, encoder));
        Ok(encoded)
    }
}
