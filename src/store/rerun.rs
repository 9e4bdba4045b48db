//! Decides where a run starts in a file that an earlier run has been over.

use crate::error::{Result, error};

/// What a run does with a file that an earlier run has been over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rerun {
    /// It goes on with work that was left undone, and sends a delivered file again.
    Auto,
    /// It goes on from every checkpoint, so it sends nothing of a finished file.
    Resume,
    /// It starts over, with new ids.
    Restart,
}

/// How far the earlier run got with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// It is still at work on the file.
    UnderWay,
    /// It stopped before the file's end.
    Unfinished,
    /// It reached the end, and some of the file's messages are in the outbox.
    Held,
    /// It reached the end, and the broker has all the file's messages.
    Delivered,
}

/// What is known of the earlier run over a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Earlier {
    pub progress: Progress,
    pub settled: u64,
    pub has_file_changed: bool,
    /// Whether the pipeline or the input settings differ now.
    pub have_settings_changed: bool,
    /// Whether a purge has deleted the last of the file's held messages.
    pub is_purged: bool,
    /// Whether the checkpoint's checksum fails, so that nothing else here can be trusted.
    pub is_damaged: bool,
}

impl Earlier {
    fn is_finished(&self) -> bool {
        matches!(self.progress, Progress::Held | Progress::Delivered)
    }

    /// Whether the earlier run left work undone in this file. Running the same command again then
    /// completes that run.
    pub fn is_left_undone(&self) -> bool {
        let is_undelivered = self.progress == Progress::Held || self.is_purged;
        !self.is_finished() || (is_undelivered && !self.has_file_changed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// At the checkpoint, with the same message ids.
    AtCheckpoint,
    /// At the first record, with new ids.
    Over,
}

/// Where a run starts in a file, and what the user is told about it.
#[derive(Debug)]
pub(super) struct Decision {
    pub start: Start,
    note: Option<String>,
}

impl Decision {
    fn silent(start: Start) -> Decision {
        Decision { start, note: None }
    }

    fn noted(start: Start, note: String) -> Decision {
        Decision {
            start,
            note: Some(note),
        }
    }

    /// Starting over may send records twice, so that is a warning.
    pub fn log(&self) {
        match (&self.note, self.start) {
            (Some(note), Start::Over) => tracing::warn!("{note}"),
            (Some(note), Start::AtCheckpoint) => tracing::info!("{note}"),
            (None, _) => {}
        }
    }
}

impl Rerun {
    /// `completes_run` says that the earlier run left work undone in this file or in another that
    /// is named now.
    pub(super) fn decide(
        self,
        name: &str,
        earlier: Option<Earlier>,
        completes_run: bool,
    ) -> Result<Decision> {
        let Some(earlier) = earlier else {
            if self == Rerun::Resume {
                let note = format!(
                    "{name} has no earlier run to this destination, so it starts from its first \
                     record"
                );
                return Ok(Decision::noted(Start::Over, note));
            }
            return Ok(Decision::silent(Start::Over));
        };
        if self != Rerun::Restart
            && earlier.progress == Progress::UnderWay
            && !earlier.has_file_changed
        {
            return Err(error!(
                Input,
                "another run is sending {name} now; wait for it to end, or give --restart to send \
                 it a second time"
            ));
        }
        match self {
            Rerun::Auto => Ok(auto(name, earlier, completes_run)),
            Rerun::Resume => resume(name, earlier),
            Rerun::Restart => Ok(start_over(name, earlier, "--restart was given")),
        }
    }
}

fn auto(name: &str, earlier: Earlier, completes_run: bool) -> Decision {
    if earlier.is_damaged {
        let note =
            format!("the checkpoint of {name} is damaged, so all of it is sent, with new ids");
        return Decision::noted(Start::Over, note);
    }
    if earlier.has_file_changed {
        return start_over(name, earlier, "the file has changed");
    }
    if earlier.have_settings_changed {
        return start_over(
            name,
            earlier,
            "the pipeline or the input settings have changed",
        );
    }
    if earlier.is_purged {
        return start_over(name, earlier, "its held messages were purged");
    }
    let settled = earlier.settled;
    let note = match earlier.progress {
        Progress::Delivered if !completes_run => return Decision::silent(Start::Over),
        Progress::Delivered => {
            format!("{name} was delivered by the run that this one completes, so it is passed over")
        }
        Progress::Held => {
            format!("an earlier run read all of {name}, so only its held messages are sent")
        }
        Progress::Unfinished | Progress::UnderWay if settled == 0 => {
            return Decision::silent(Start::AtCheckpoint);
        }
        Progress::Unfinished | Progress::UnderWay => {
            format!(
                "an unfinished run of {name} had settled {settled} records, so this one goes on \
                 from there"
            )
        }
    };
    Decision::noted(
        Start::AtCheckpoint,
        format!("{note}; --restart sends all of it again"),
    )
}

fn resume(name: &str, earlier: Earlier) -> Result<Decision> {
    if earlier.is_damaged {
        return Err(error!(
            Input,
            "cannot resume {name}: its checkpoint is damaged; --restart sends all of it"
        ));
    }
    if !earlier.has_file_changed {
        return Ok(Decision::silent(Start::AtCheckpoint));
    }
    if !earlier.is_finished() {
        let settled = earlier.settled;
        return Err(error!(
            Input,
            "cannot resume {name}: it has changed since the run that settled {settled} of its \
             records"
        ));
    }
    let note =
        format!("{name} has changed since it was finished, so all of it is sent, with new ids");
    Ok(Decision::noted(Start::Over, note))
}

fn start_over(name: &str, earlier: Earlier, reason: &str) -> Decision {
    let before = match earlier.progress {
        Progress::Held => format!("messages from an earlier run of {name} are still held"),
        Progress::Unfinished | Progress::UnderWay if earlier.settled > 0 => {
            format!(
                "an unfinished run of {name} had settled {} records",
                earlier.settled
            )
        }
        _ => return Decision::silent(Start::Over),
    };
    Decision::noted(
        Start::Over,
        format!("{before}; this one starts over with new ids, as {reason}"),
    )
}
