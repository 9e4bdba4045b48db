//! `schema`: list, pull, push and compare schemas.

use avropub::SchemaTools;
use avropub::config::Version;
use avropub::tools::Difference;

use super::exit::{Ended, Exit};
use super::global::Global;
use super::{findings, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List subjects, with their versions in the schemas directory and in the registry
    #[command(after_help = "Example:\n  avropub schema list")]
    List {
        /// Also list the registry's subjects that neither the config nor the directory has
        #[arg(long)]
        all: bool,
    },
    /// Download schemas from the registry to the directory, with their ids and references
    #[command(after_help = "Example:\n  avropub schema pull create-aliquot-in-mlwh --version 2")]
    Pull {
        /// The subjects to pull [default: the configured subjects]
        #[arg(value_name = "SUBJECT")]
        subjects: Vec<String>,
        /// Only this version, or `latest`
        #[arg(long, value_name = "N")]
        version: Option<Version>,
        /// Overwrite files whose schema differs from the registry's
        #[arg(long)]
        force: bool,
    },
    /// Register the directory's schemas, references first, and record their ids
    #[command(after_help = "Example:\n  avropub schema push --dry-run")]
    Push {
        /// The subjects to push [default: every subject of the directory]
        #[arg(value_name = "SUBJECT")]
        subjects: Vec<String>,
        /// Show what would be registered, and register nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Compare two versions, or the directory with the registry. It exits with 1 if they differ
    #[command(
        after_help = "Example:\n  avropub schema diff create-aliquot-in-mlwh 1 2 --require backward"
    )]
    Diff {
        /// The subject to compare [default: every subject of the directory]
        subject: Option<String>,
        /// The old version. With no versions, the directory is compared with the registry
        #[arg(requires = "new")]
        old: Option<Version>,
        /// The new version
        new: Option<Version>,
        /// Exit with 1 only if the change is not compatible in this way
        #[arg(long, value_enum, value_name = "COMPATIBILITY")]
        require: Option<Compatibility>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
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
        Command::List { all } => list(global, &tools, all).await,
        Command::Pull {
            subjects,
            version,
            force,
        } => {
            let pulled = tools.pull(&subjects, version, force).await?;
            findings::show(global, &pulled, Exit::Dead)
        }
        Command::Push { subjects, dry_run } => {
            let pushed = tools.push(&subjects, dry_run).await?;
            findings::show(global, &pushed, Exit::Dead)
        }
        Command::Diff {
            subject,
            old,
            new,
            require,
        } => {
            let differences = match (&subject, old, new) {
                (Some(subject), Some(old), Some(new)) => {
                    vec![tools.compare(subject, old, new).await?]
                }
                _ => tools.drift(subject.as_slice()).await?,
            };
            show_differences(global, &differences, require)
        }
    }
}

async fn list(global: &Global, tools: &SchemaTools, all: bool) -> Ended {
    for listed in tools.list(all).await? {
        if global.json {
            terminal::print_json(&listed)?;
            continue;
        }
        let mut line = listed.subject;
        line += &format!("  directory: {}", version_list(&listed.directory));
        if let Some(versions) = &listed.registry {
            line += &format!("  registry: {}", version_list(versions));
        }
        for key in &listed.keys {
            line += &format!("  key: {key}");
        }
        terminal::print(line)?;
    }
    Ok(Exit::Fine)
}

fn version_list(versions: &[u32]) -> String {
    if versions.is_empty() {
        return "none".to_owned();
    }
    let numbers: Vec<String> = versions.iter().map(u32::to_string).collect();
    numbers.join(" ")
}

fn show_differences(
    global: &Global,
    differences: &[Difference],
    required: Option<Compatibility>,
) -> Ended {
    let mut exit = Exit::Fine;
    for difference in differences {
        if global.json {
            terminal::print_json(difference)?;
        } else {
            terminal::print(describe(difference))?;
        }
        if !is_acceptable(difference, required) {
            exit = Exit::Dead;
        }
    }
    Ok(exit)
}

fn is_acceptable(difference: &Difference, required: Option<Compatibility>) -> bool {
    let is_backward = difference.breaks_backward.is_empty();
    let is_forward = difference.breaks_forward.is_empty();
    match required {
        None => difference.is_empty(),
        Some(Compatibility::Backward) => is_backward,
        Some(Compatibility::Forward) => is_forward,
        Some(Compatibility::Full) => is_backward && is_forward,
    }
}

fn describe(difference: &Difference) -> String {
    if difference.is_empty() {
        return format!("{}: the same", difference.name);
    }
    let mut text = difference.name.clone();
    add_changes(&mut text, "added", &difference.added);
    add_changes(&mut text, "removed", &difference.removed);
    add_changes(&mut text, "changed", &difference.changed);
    add_changes(&mut text, "moved", &difference.moved_symbols);
    add_verdict(&mut text, "backward", &difference.breaks_backward);
    add_verdict(&mut text, "forward", &difference.breaks_forward);
    text
}

fn add_changes(text: &mut String, label: &str, changes: &[String]) {
    for change in changes {
        *text += &format!("\n  {label:<8} {change}");
    }
}

fn add_verdict(text: &mut String, direction: &str, breaks: &[String]) {
    let verdict = if breaks.is_empty() { "yes" } else { "no" };
    *text += &format!("\n  {direction} compatible: {verdict}");
    for reason in breaks {
        *text += &format!("\n    {reason}");
    }
}
