//! The command line: its arguments, and which file runs each command.

mod bus;
mod check;
mod consume;
mod decode;
mod dlq;
mod dry_run;
mod encode;
mod exec;
mod exit;
mod findings;
mod global;
mod history;
mod init;
mod inputs;
mod logging;
mod operations;
mod outbox;
mod persistent;
mod pick;
mod probes;
mod process_group;
mod progress;
mod publish;
mod relay;
mod schema;
mod sending;
#[cfg(feature = "server")]
mod serve;
mod setup;
mod signals;
mod state;
mod terminal;
mod work;

use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};

use exit::{Ended, Exit};
use global::Global;
use logging::TextFields;

/// Turns records into Avro messages and gets them to RabbitMQ.
#[derive(Parser)]
#[command(name = "avropub", version, after_help = exit::HELP)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a project with a config, schemas and sample data. No file is overwritten
    #[command(after_help = "Examples:\n  avropub init\n  avropub init orders --schema order.avsc")]
    Init(init::Options),
    /// Publish records under a schema key
    #[command(after_help = "Example:\n  avropub publish volume_tracking aliquots.csv --rate 500")]
    Publish {
        /// The schema key, from amqp.schemas.subjects
        key: String,
        #[command(flatten)]
        options: publish::Options,
    },
    /// Publish aliquots' volumes. Short for `publish volume_tracking`
    #[command(after_help = "Example:\n  avropub publish-volumes examples/aliquots.jsonl")]
    PublishVolumes(publish::Options),
    /// Publish the rows that an application inserts into its outbox table
    #[command(after_help = "Examples:\n  avropub relay\n  avropub relay --sql > outbox.sql")]
    Relay(relay::Options),
    /// Encode records without a broker, and write the messages to standard output (PMSG format)
    #[command(
        after_help = "Example:\n  avropub encode volume_tracking aliquots.jsonl > aliquots.pmsg"
    )]
    Encode(encode::Options),
    /// Decode the output of `encode`, or one raw, hex or base64 body, and print JSON Lines
    #[command(after_help = "Example:\n  avropub decode aliquots.pmsg")]
    Decode(decode::Options),
    /// Check the config, and every template against its schema, offline
    #[command(after_help = "Example:\n  avropub check --env production")]
    Check,
    /// Run the tests in the pipeline files
    #[command(after_help = "Example:\n  avropub test")]
    Test,
    /// Check the state directory, the registry, the broker and the database, and suggest fixes
    #[command(after_help = "Example:\n  avropub doctor --config config/rabbitmq.yml")]
    Doctor,
    /// List, compare, pull and push schemas
    #[command(subcommand, after_help = "Example:\n  avropub schema pull")]
    Schema(schema::Command),
    /// Declare the config's exchange, queues and bindings, and create the relay's table
    #[command(after_help = "Example:\n  RABBITMQ_URL=amqp://guest:guest@localhost avropub setup")]
    Setup,
    /// List, send or delete held messages
    #[command(subcommand, after_help = "Example:\n  avropub outbox flush")]
    Outbox(outbox::Command),
    /// Find, export, correct, retry or delete dead letters
    #[command(subcommand, after_help = "Example:\n  avropub dlq list")]
    Dlq(dlq::Command),
    /// Move a state directory's content into PostgreSQL
    #[command(
        subcommand,
        after_help = "Example:\n  avropub state move /var/lib/avropub"
    )]
    State(state::Command),
    /// Find messages that were published, newest first. It needs `history` in the config
    #[command(after_help = "Example:\n  avropub history --search TRAC-2-1 --since 7d")]
    History(history::Options),
    /// Print a queue's messages as JSON Lines, and acknowledge them
    #[command(after_help = "Example:\n  avropub consume volume-tracking --timeout 1s")]
    Consume(consume::Consume),
    /// Watch messages go by, without taking them from any queue
    #[command(after_help = "Example:\n  avropub tail 'crud.#'")]
    Tail(consume::Tail),
    /// Run a command on each message of a queue, and publish what it prints, or the value itself
    #[command(after_help = "Example:\n  \
                      avropub work volume-tracking --exec './restock.py' --to restock_request")]
    Work(work::Options),
    /// Run the HTTP service and its status page
    #[cfg(feature = "server")]
    #[command(after_help = "Example:\n  avropub serve --listen 127.0.0.1:8420")]
    Serve(serve::Options),
    /// List or clean up the local bus's subscriptions
    #[command(subcommand, after_help = "Example:\n  avropub bus list")]
    Bus(bus::Command),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  \
                      avropub completions bash \
                      > ~/.local/share/bash-completion/completions/avropub")]
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// A service's log is searched later, and a file and a line mean little there.
    fn text_fields(&self) -> TextFields {
        match self {
            Command::Work(_) | Command::Relay(_) => TextFields::Names,
            #[cfg(feature = "server")]
            Command::Serve(_) => TextFields::Names,
            _ => TextFields::None,
        }
    }
}

pub fn main() -> Exit {
    let Cli { global, command } = Cli::parse();
    logging::start(global.log_format, command.text_fields());
    match run_to_end(&global, command) {
        Ok(exit) => exit,
        Err(failure) => failure.report(),
    }
}

fn run_to_end(global: &Global, command: Command) -> Ended {
    // One thread needs the fewest wake-ups. Reading, encoding and storing have their own threads.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let ended = runtime.block_on(run(global, command));
    // Dropping the runtime would wait for any thread that is blocked on a pipe or a DNS lookup.
    runtime.shutdown_background();
    ended
}

async fn run(global: &Global, command: Command) -> Ended {
    match command {
        Command::Publish { key, options } => publish::run(global, &key, options).await,
        Command::PublishVolumes(options) => publish::run(global, "volume_tracking", options).await,
        Command::Relay(options) => relay::run(global, options).await,
        Command::Encode(options) => encode::run(global, options).await,
        Command::Decode(options) => decode::run(global, options).await,
        Command::Check => check::check(global).await,
        Command::Test => check::test(global).await,
        Command::Doctor => check::doctor(global).await,
        Command::Init(options) => init::run(global, options).await,
        Command::Schema(command) => schema::run(global, command).await,
        Command::Completions { shell } => print_completions(shell),
        Command::Setup => setup::run(global).await,
        Command::Outbox(command) => outbox::run(global, command).await,
        Command::State(command) => state::run(global, command).await,
        Command::Dlq(command) => dlq::run(global, command).await,
        Command::History(options) => history::run(global, options).await,
        Command::Consume(options) => consume::consume(global, options).await,
        Command::Tail(options) => consume::tail(global, options).await,
        Command::Work(options) => work::run(global, options).await,
        #[cfg(feature = "server")]
        Command::Serve(options) => serve::run(global, options).await,
        Command::Bus(command) => bus::run(global, command).await,
    }
}

fn print_completions(shell: clap_complete::Shell) -> Ended {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "avropub", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Fine)
}
