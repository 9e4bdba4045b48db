//! Shows the findings of `check`, `test`, `doctor`, `schema pull` and `schema push`.

use std::io::{self, Write};

use avropub::tools::Finding;

use super::exit::{Ended, Exit};
use super::global::Global;
use super::logging::say;
use super::terminal::{self, Colour, paint, printable};

const DETAIL_INDENT: &str = "          ";

/// Prints the findings and their counts. The exit code is `on_failure` if any has a problem.
pub fn show(global: &Global, findings: &[Finding], on_failure: Exit) -> Ended {
    let mut ok = 0;
    let mut failed = 0;
    let mut skipped = 0;
    for finding in findings {
        if global.json {
            terminal::print_json(finding)?;
        } else {
            print(finding)?;
        }
        if finding.problem.is_some() {
            failed += 1;
        } else if finding.skipped.is_some() {
            skipped += 1;
        } else {
            ok += 1;
        }
    }
    say(format_args!("{ok} ok, {failed} failed, {skipped} skipped"));
    Ok(if failed > 0 { on_failure } else { Exit::Fine })
}

fn print(finding: &Finding) -> io::Result<()> {
    let name = &finding.name;
    if let Some(problem) = &finding.problem {
        print_labelled(Colour::Red, "FAILED", name, Some(problem))
    } else if let Some(reason) = &finding.skipped {
        print_labelled(Colour::Yellow, "skipped", name, Some(reason))
    } else if let Some(warning) = &finding.warning {
        print_labelled(Colour::Yellow, "warning", name, Some(warning))
    } else {
        print_labelled(Colour::Green, "ok", name, None)
    }
}

fn print_labelled(colour: Colour, label: &str, name: &str, detail: Option<&str>) -> io::Result<()> {
    let mut text = name.to_owned();
    if let Some(detail) = detail {
        for line in detail.split('\n') {
            text += &format!("\n{DETAIL_INDENT}{line}");
        }
    }
    let label = paint(io::stdout(), colour, &format!("{label:<7}"));
    writeln!(io::stdout(), "{label} {}", printable(&text))
}
