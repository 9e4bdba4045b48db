//! A handler's standard output, read in lines.

use std::io;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;

use super::answer::{Answer, quote};
use super::inlet::has_unread;
use crate::cli::exec::MAX_OUTPUT_MIB;

const READ_BYTES: usize = 16 * 1024;

pub struct Printed {
    pipe: ChildStdout,
    /// What has been read and not yet used.
    bytes: Vec<u8>,
}

impl Printed {
    pub fn new(pipe: ChildStdout) -> Printed {
        Printed {
            pipe,
            bytes: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Reads all that has been printed so far.
    pub async fn catch_up(&mut self) -> io::Result<()> {
        while has_unread(&self.pipe)? {
            self.read_more().await?;
        }
        Ok(())
    }

    /// Returns false at the end. Nothing is lost if the future is dropped.
    async fn read_more(&mut self) -> io::Result<bool> {
        if self.bytes.len() > MAX_OUTPUT_MIB * 1024 * 1024 {
            return Err(io::Error::other(format!(
                "the handler printed more than {MAX_OUTPUT_MIB} MiB"
            )));
        }
        self.bytes.reserve(READ_BYTES);
        Ok(self.pipe.read_buf(&mut self.bytes).await? > 0)
    }

    /// Keeps the pipe from filling up. It completes only with an error.
    pub async fn keep_reading(&mut self) -> io::Error {
        loop {
            match self.read_more().await {
                Ok(true) => {}
                Ok(false) => std::future::pending().await,
                Err(cause) => return cause,
            }
        }
    }

    /// Reads until it has a whole line that is not blank. Returns false if the output ends first.
    pub async fn read_line(&mut self) -> io::Result<bool> {
        let mut searched = 0;
        loop {
            let blank = self.bytes.len() - self.bytes.trim_ascii_start().len();
            self.bytes.drain(..blank);
            if memchr::memchr(b'\n', &self.bytes[searched..]).is_some() {
                return Ok(true);
            }
            searched = self.bytes.len();
            if !self.read_more().await? {
                // The last line needs no newline.
                return Ok(!self.bytes.is_empty());
            }
        }
    }

    pub fn take_line(&mut self) -> Vec<u8> {
        let end = memchr::memchr(b'\n', &self.bytes).map_or(self.bytes.len(), |at| at + 1);
        let rest = self.bytes.split_off(end);
        std::mem::replace(&mut self.bytes, rest)
    }

    pub fn has_answer(&self) -> bool {
        self.bytes.split(|byte| *byte == b'\n').any(Answer::is_one)
    }

    /// Logs and forgets what was printed while the handler had no message. If that includes an
    /// answer, it returns the start of that.
    pub fn put_aside(&mut self) -> Option<String> {
        let bytes = std::mem::take(&mut self.bytes);
        let mut extra = None;
        for line in bytes.split(|byte| *byte == b'\n') {
            if Answer::is_one(line) {
                extra.get_or_insert_with(|| quote(line));
            } else if !line.trim_ascii().is_empty() {
                let text = quote(line);
                tracing::warn!("a handler printed this while it had no message: {text}");
            }
        }
        extra
    }
}
