//! Sends corrected records in place of their dead letters.

use foldhash::HashMap;

use super::Publisher;
use super::letter_encoder::LetterEncoder;
use super::retry::{PAGE, Retried, Retry};
use crate::corrections::Correction;
use crate::error::Result;
use crate::model::dead_letter::CauseKind;
use crate::pipeline::Encoded;
use crate::store::{Filter, Listed, Store};

impl Publisher {
    /// Retries dead letters with corrected records, oldest letter first.
    ///
    /// Each keeps its letter's message id and call properties, and is read with the settings of its
    /// first run. One that fails again stays in its letter, with its new text and reason. A
    /// correction whose letter is [gone](Retried::gone) sends nothing, so a repeat is harmless. The
    /// rest is as for [`retry_dead_letters`](Publisher::retry_dead_letters).
    pub async fn retry_corrected(&self, corrections: &[Correction]) -> Result<Retried> {
        let store = self.store_to_retry()?;
        let mut by_id = HashMap::default();
        for correction in corrections {
            if by_id.insert(correction.id(), correction).is_some() {
                return Err(correction.refusal("it has two corrections"));
            }
        }
        let mut ids: Vec<i64> = by_id.keys().copied().collect();
        ids.sort_unstable();
        if let Some(highest) = ids.last()
            && *highest > store.last_dead_letter_id().await?
        {
            return Err(by_id[highest].refusal("this store has never had a letter of that number"));
        }

        let mut retry = Retry::begin(self, store).await?;
        for some in ids.chunks(PAGE) {
            if retry.retried.stop.is_none()
                && let Err(cause) = send_some(&mut retry, store, some, &by_id).await
            {
                retry.stop(cause);
            }
        }
        Ok(retry.finish(store).await)
    }

    /// What [`retry_corrected`](Publisher::retry_corrected) would send or store for one correction.
    /// It is `None` if the letter is gone.
    pub async fn preview_corrected(&self, correction: &Correction) -> Result<Option<Vec<Encoded>>> {
        let filter = Filter {
            ids: vec![correction.id()],
            ..Filter::default()
        };
        let store = self.store_to_retry()?;
        let Some(mut listed) = store.dead_letters_with_reach(&filter, 1).await?.pop() else {
            return Ok(None);
        };
        correct(&mut listed, correction)?;
        let mut encoder = LetterEncoder::new(self.resolver());
        encoder.encode(listed.letter).await.map(Some)
    }
}

/// `ids` are in order, and each has a correction.
async fn send_some(
    retry: &mut Retry<'_>,
    store: &Store,
    ids: &[i64],
    corrections: &HashMap<i64, &Correction>,
) -> Result<()> {
    let mut rest = Filter {
        ids: ids.to_vec(),
        ..Filter::default()
    };
    let mut unseen = ids.len();
    while retry.retried.stop.is_none() {
        let page = store.dead_letters_with_reach(&rest, PAGE).await?;
        let Some(last) = page.last() else {
            retry.retried.gone += unseen as u64;
            break;
        };
        rest.after = last.letter.id;
        unseen -= page.len();

        let mut corrected = Vec::with_capacity(page.len());
        for mut listed in page {
            let correction = corrections[&listed.letter.id];
            match correct(&mut listed, correction) {
                Ok(()) => corrected.push(listed),
                Err(refusal) => retry.refuse(refusal),
            }
        }
        let done = retry.send(corrected).await;
        store.remove_retried(done).await?;
    }
    Ok(())
}

fn correct(listed: &mut Listed, correction: &Correction) -> Result<()> {
    if listed.letter.cause.kind == CauseKind::Damaged {
        return Err(correction.refusal("it is damaged; publish its record again, and purge it"));
    }
    correction.apply_to(&mut listed.letter)
}
