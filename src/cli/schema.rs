//! `schema`.

use avropub::SchemaTools;
use avropub::config::Version;
use avropub::tools::Difference;

use super::exit::{Ended, Exit};
use super::{Global, check, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the subjects of the config and the directory, with their versions there and in the registry
    #[command(after_help = "Example:\n  avropub schema list")]
    List {
        /// Also every other subject of the registry
        #[arg(long)]
        all: bool,
    },
    /// Write schemas from the registry to the directory, with their ids and references
    #[command(after_help = "Example:\n  avropub schema pull create-aliquot-in-mlwh --version 2")]
    Pull {
        /// [default: the configured subjects]
        #[arg(value_name = "SUBJECT")]
        subjects: Vec<String>,
        /// Only this version, or `latest`
        #[arg(long, value_name = "N")]
        version: Option<Version>,
        /// Replace files that hold another schema than the registry's
        #[arg(long)]
        force: bool,
    },
    /// Register the directory's schemas, references first, and record their ids
    #[command(after_help = "Example:\n  avropub schema push --dry-run")]
    Push {
        /// [default: every subject of the directory]
        #[arg(value_name = "SUBJECT")]
        subjects: Vec<String>,
        /// Only say what would be registered
        #[arg(long)]
        dry_run: bool,
    },
    /// Compare two versions, or the directory with the registry. It exits with 1 if they differ
    #[command(
        after_help = "Example:\n  avropub schema diff create-aliquot-in-mlwh 1 2 --require backward"
    )]
    Diff {
        /// [default: every subject of the directory]
        subject: Option<String>,
        /// With no versions, the directory is compared with the registry
        #[arg(requires = "new")]
        old: Option<Version>,
        new: Option<Version>,
        /// Exit with 1 only if the change is not compatible in this way
        #[arg(long, value_enum, value_name = "COMPATIBILITY")]
        require: Option<Compatibility>,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Compatibility {
    /// The new schema reads what the old one wrote
    Backward,
    /// The old schema reads what the new one writes
    Forward,
    /// Both
    Full,
}

pub async fn run(global: &Global, command: Command) -> Ended {
    let tools = SchemaTools::open(&global.config()?)?;
    match command {
        Command::Pull {
            subjects,
            version,
            force,
        } => check::show(
            global,
            &tools.pull(&subjects, version, force).await?,
            Exit::Dead,
        ),
        Command::Push { subjects, dry_run } => {
            check::show(global, &tools.push(&subjects, dry_run).await?, Exit::Dead)
        }
        Command::List { all } => {
            let numbers = |versions: &[u32]| {
                if versions.is_empty() {
                    "none".into()
                } else {
                    versions
                        .iter()
                        .map(u32::to_string)
                        .collect::<Vec<_>>()
                        .join(" ")
                }
            };
            for listed in tools.list(all).await? {
                let registry = listed
                    .registry
                    .as_deref()
                    .map(|versions| format!("  registry: {}", numbers(versions)))
                    .unwrap_or_default();
                let keys: String = listed
                    .keys
                    .iter()
                    .map(|key| format!("  key: {key}"))
                    .collect();
                let line = format!(
                    "{}  directory: {}{registry}{keys}",
                    listed.subject,
                    numbers(&listed.directory)
                );
                if global.json {
                    terminal::print_json(&listed)?
                } else {
                    terminal::print(line)?
                }
            }
            Ok(Exit::Fine)
        }
        Command::Diff {
            subject,
            old,
            new,
            require,
        } => {
            let differences = match (&subject, old.zip(new)) {
                (Some(subject), Some((old, new))) => vec![tools.compare(subject, old, new).await?],
                _ => tools.drift(subject.as_slice()).await?,
            };
            for difference in &differences {
                if global.json {
                    terminal::print_json(difference)?
                } else {
                    terminal::print(describe(difference))?
                }
            }
            let fails = |difference: &Difference| match require {
                None => !difference.is_empty(),
                Some(kind) => {
                    (kind != Compatibility::Forward && !difference.breaks_backward.is_empty())
                        || (kind != Compatibility::Backward
                            && !difference.breaks_forward.is_empty())
                }
            };
            Ok(if differences.iter().any(fails) {
                Exit::Dead
            } else {
                Exit::Fine
            })
        }
    }
}

fn describe(difference: &Difference) -> String {
    if difference.is_empty() {
        return format!("{}: the same", difference.name);
    }
    let mut text = difference.name.clone();
    for (label, lines) in [
        ("added", &difference.added),
        ("removed", &difference.removed),
        ("changed", &difference.changed),
        ("moved", &difference.moved_symbols),
    ] {
        lines
            .iter()
            .for_each(|line| text += &format!("\n  {label:<8} {line}"));
    }
    for (label, reasons) in [
        ("backward", &difference.breaks_backward),
        ("forward", &difference.breaks_forward),
    ] {
        text += &format!(
            "\n  {label} compatible: {}",
            if reasons.is_empty() { "yes" } else { "no" }
        );
        reasons
            .iter()
            .for_each(|reason| text += &format!("\n    {reason}"));
    }
    text
}
