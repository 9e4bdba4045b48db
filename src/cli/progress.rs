//! The progress bar on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

static IS_ALLOWED: AtomicBool = AtomicBool::new(false);
/// It is hidden until a run shows it.
static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Lets runs show the bar. It must not be mixed into JSON logs, so it is off until this is called.
pub fn allow() {
    IS_ALLOWED.store(true, Ordering::Relaxed);
}

/// Takes the bar off the screen while `write` writes to standard error.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    BAR.suspend(write)
}

/// Shows a run's progress on a terminal, until it is dropped.
pub struct Bar;

impl Bar {
    /// `total_bytes` is the size of the input, if that is known.
    pub fn show(total_bytes: Option<u64>) -> Bar {
        if IS_ALLOWED.load(Ordering::Relaxed) && io::stderr().is_terminal() {
            let template = match total_bytes {
                Some(_) => "{bar:24} {percent:>3}% {eta:>4} {wide_msg}",
                None => "{spinner} {wide_msg}",
            };
            if let Ok(style) = ProgressStyle::with_template(template) {
                BAR.set_style(style);
            }
            BAR.set_length(total_bytes.unwrap_or(0));
            BAR.set_draw_target(ProgressDrawTarget::stderr());
        }
        Bar
    }

    pub fn advance(&self, bytes_read: u64, counts: impl Display) {
        if !BAR.is_hidden() {
            BAR.set_message(counts.to_string());
            BAR.set_position(bytes_read);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}
