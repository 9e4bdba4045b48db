//! `check`, `doctor` and `test`, and how findings are shown.

use std::io;

use avropub::tools::Finding;
use avropub::{Encoder, Publisher};

use super::exit::{Ended, Exit};
use super::{Global, terminal};

pub async fn check(global: &Global) -> Ended {
    show(
        global,
        &Encoder::open(global.config()?)?.check().await,
        Exit::Stopped,
    )
}

pub async fn doctor(global: &Global) -> Ended {
    show(
        global,
        &Publisher::doctor(&global.config()?).await,
        Exit::Stopped,
    )
}

pub async fn test(global: &Global) -> Ended {
    let findings = Encoder::open(global.config()?)?.test().await;
    if findings.is_empty() {
        tracing::warn!("no builder has `tests:`");
    }
    // A test that could not be run has not passed.
    let exit = show(global, &findings, Exit::Dead)?;
    Ok(
        if findings.iter().any(|finding| finding.skipped.is_some()) {
            Exit::Dead
        } else {
            exit
        },
    )
}

/// Prints the findings and their count. The exit code is `failed` if any has a problem.
pub fn show(global: &Global, findings: &[Finding], failed: Exit) -> Ended {
    for finding in findings {
        let (colour, label, detail) = match (&finding.problem, &finding.skipped) {
            (Some(problem), _) => ("31", "FAILED ", Some(problem)),
            (_, Some(why)) => ("33", "skipped", Some(why)),
            _ if finding.warning.is_some() => ("33", "warning", finding.warning.as_ref()),
            _ => ("32", "ok     ", None),
        };
        let detail = detail
            .map(|detail| format!("\n          {}", detail.replace('\n', "\n          ")))
            .unwrap_or_default();
        let line = terminal::printable(&format!("{}{detail}", finding.name));
        match global.json {
            true => terminal::print_json(finding)?,
            false => io::Write::write_all(
                &mut io::stdout(),
                format!("{} {line}\n", terminal::paint(io::stdout(), colour, label)).as_bytes(),
            )?,
        }
    }
    let problems = findings
        .iter()
        .filter(|finding| finding.problem.is_some())
        .count();
    let skipped = findings
        .iter()
        .filter(|finding| finding.skipped.is_some())
        .count();
    terminal::say(format_args!(
        "{} ok, {problems} failed, {skipped} skipped",
        findings.len() - problems - skipped
    ));
    Ok(if problems > 0 { failed } else { Exit::Fine })
}
