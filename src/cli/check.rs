//! `check`, `doctor` and `test`.

use avropub::{Encoder, Publisher};

use super::exit::{Ended, Exit};
use super::findings;
use super::global::Global;

pub async fn check(global: &Global) -> Ended {
    let found = Encoder::open(global.config()?)?.check().await;
    findings::show(global, &found, Exit::Stopped)
}

pub async fn doctor(global: &Global) -> Ended {
    let found = Publisher::doctor(&global.config()?).await;
    findings::show(global, &found, Exit::Stopped)
}

pub async fn test(global: &Global) -> Ended {
    let found = Encoder::open(global.config()?)?.test().await;
    if found.is_empty() {
        tracing::warn!("no builder has `tests:`");
    }
    let exit = findings::show(global, &found, Exit::Dead)?;
    // A test that could not be run has not passed.
    if found.iter().any(|finding| finding.skipped.is_some()) {
        return Ok(Exit::Dead);
    }
    Ok(exit)
}
