//! Does the store work of many calls at once, so that they share one hop to a thread and one commit.

use tokio::sync::{mpsc, oneshot};

use crate::error::{Error, Result, error};

/// A queue of jobs for a task that works on one group at a time. A group is whatever has gathered
/// since the last one began, so a job that is alone never waits for company.
///
/// The task ends when this is dropped.
pub struct Grouped<Job, Done> {
    queue: mpsc::UnboundedSender<Queued<Job, Done>>,
}

struct Queued<Job, Done> {
    job: Job,
    reply: oneshot::Sender<Result<Done>>,
}

impl<Job: Send + 'static, Done: Send + 'static> Grouped<Job, Done> {
    /// `work` gives a result for each job, in order, or one error for them all.
    pub fn start<Work>(work: impl Fn(Vec<Job>) -> Work + Send + 'static) -> Self
    where
        Work: Future<Output = Result<Vec<Done>>> + Send,
    {
        let (queue, mut waiting) = mpsc::unbounded_channel::<Queued<Job, Done>>();
        tokio::spawn(async move {
            let mut group = Vec::new();
            while waiting.recv_many(&mut group, usize::MAX).await > 0 {
                let mut jobs = Vec::with_capacity(group.len());
                let mut replies = Vec::with_capacity(group.len());
                for queued in group.drain(..) {
                    jobs.push(queued.job);
                    replies.push(queued.reply);
                }
                answer(replies, work(jobs).await);
            }
        });
        Grouped { queue }
    }

    /// The job is part of a group that begins after this call. If the future is dropped, the job
    /// may still be done.
    pub async fn run(&self, job: Job) -> Result<Done> {
        let (reply, done) = oneshot::channel();
        let queued = Queued { job, reply };
        self.queue.send(queued).map_err(|_| ended())?;
        done.await.map_err(|_| ended())?
    }
}

/// A call that has gone away needs no answer.
fn answer<Done>(replies: Vec<oneshot::Sender<Result<Done>>>, results: Result<Vec<Done>>) {
    match results {
        Ok(results) => {
            for (reply, done) in replies.into_iter().zip(results) {
                let _ = reply.send(Ok(done));
            }
        }
        Err(cause) => {
            for reply in replies {
                let _ = reply.send(Err(cause.clone()));
            }
        }
    }
}

fn ended() -> Error {
    error!(
        Closed,
        "the runtime that the server was started in has ended"
    )
}
