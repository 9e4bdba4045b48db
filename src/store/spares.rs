//! Spares: copies of received messages, kept as dead letters in case their queue's delivery limit
//! deletes them.

use super::dead_letters::{self, LETTERS, read_letter};
use super::{DATABASE_FILE, Store, Write, destinations};
use crate::config::Config;
use crate::error::Result;
use crate::model::dead_letter::{CauseKind, DeadLetter};
use crate::model::message::RouteReader;
use crate::support::message_id::MessageId;
use crate::support::sqlite::blocking;

impl Store {
    /// Whether the state directory has a store. A consumer that stores nothing does not create one.
    pub(crate) async fn exists(config: &Config) -> bool {
        let path = config.state_dir.join(DATABASE_FILE);
        blocking(move || Ok(path.exists())).await.unwrap_or(false)
    }

    /// Stores the spares in one commit. One whose message id is stored already is left as it is.
    pub(crate) async fn keep_spares(&self, letters: Vec<DeadLetter>) -> Result<()> {
        self.write(Write::Add, move |transaction, inner| {
            let mut is_stored =
                transaction.prepare_cached("SELECT 1 FROM dead_letters WHERE message_id = ?")?;
            for letter in &letters {
                if !is_stored.exists([letter.message_id.0])? {
                    dead_letters::insert(transaction, inner, std::slice::from_ref(letter))?;
                }
            }
            Ok(())
        })
        .await?;
        self.measure_dead_letters().await;
        Ok(())
    }

    /// Deletes the spares with these message ids. A dead letter of any other cause stays.
    pub(crate) async fn remove_spares(&self, ids: Vec<MessageId>) -> Result<()> {
        self.write(Write::Remove, move |transaction, _| {
            let sql = "DELETE FROM dead_letters WHERE message_id = ? AND cause = 'spare'";
            let mut delete = transaction.prepare_cached(sql)?;
            for id in &ids {
                delete.execute([id.0])?;
            }
            Ok(())
        })
        .await?;
        self.measure_dead_letters().await;
        Ok(())
    }

    /// The oldest sound spare of a queue on this config's broker.
    pub(crate) async fn first_spare(&self, queue: &str) -> Result<Option<DeadLetter>> {
        let queue = queue.to_owned();
        self.read(move |connection, inner| {
            let sql =
                format!("{LETTERS} WHERE cause = 'spare' AND key = ? ORDER BY dead_letters.id");
            let mut statement = connection.prepare_cached(&sql)?;
            let mut rows = statement.query([&queue])?;
            while let Some(row) = rows.next()? {
                if destinations::read(row)?.is_reached(&inner.config, &queue) {
                    let letter = read_letter(row, &mut RouteReader::default())?;
                    if letter.cause.kind == CauseKind::Spare {
                        return Ok(Some(letter));
                    }
                }
            }
            Ok(None)
        })
        .await
    }
}
