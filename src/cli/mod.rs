//! The command line: its arguments, and which file runs each command.

mod bus;
mod check;
mod consume;
mod decode;
mod dlq;
mod encode;
mod exec;
mod exit;
mod init;
mod inputs;
mod outbox;
mod process_group;
mod publish;
mod schema;
mod sending;
#[cfg(feature = "server")]
mod serve;
mod setup;
mod signals;
mod terminal;
mod work;

use std::path::PathBuf;

use avropub::Config;
use clap::{Args, CommandFactory, Parser, Subcommand};

use exit::{Ended, Exit};
use terminal::LogFormat;

/// Turns records into Avro messages and gets them to RabbitMQ.
#[derive(Parser)]
#[command(name = "avropub", version, after_help = exit::HELP)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The config file [default: $AVROPUB_CONFIG, else config/avropub.yml]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The section to use, if the config has one for each environment [default: $AVROPUB_ENV]
    #[arg(long, global = true, value_name = "NAME")]
    env: Option<String>,
    /// Print the result as JSON on standard output
    #[arg(long, global = true)]
    json: bool,
    /// The form of logs on standard error; RUST_LOG sets their level
    #[arg(
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
}

impl Global {
    fn config(&self) -> avropub::Result<Config> {
        let from_variable = std::env::var_os("AVROPUB_CONFIG")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        Config::load_env(
            self.config
                .clone()
                .or(from_variable)
                .unwrap_or("config/avropub.yml".into()),
            self.env.as_deref(),
        )
    }
}

#[derive(Subcommand)]
enum Command {
    /// Write a working config, schemas and sample data; it never overwrites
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
    /// Publish aliquots' volumes: `publish volume_tracking`
    #[command(after_help = "Example:\n  avropub publish-volumes examples/aliquots.jsonl")]
    PublishVolumes(publish::Options),
    /// Write the messages to standard output as a PMSG stream, with no broker
    #[command(
        after_help = "Example:\n  avropub encode volume_tracking aliquots.jsonl > aliquots.pmsg"
    )]
    Encode(encode::Options),
    /// Print a PMSG stream, or one raw, hex or base64 body, as JSON Lines
    #[command(after_help = "Example:\n  avropub decode aliquots.pmsg")]
    Decode(decode::Options),
    /// Check the config, and every template against its schema, offline
    #[command(after_help = "Example:\n  avropub check --env production")]
    Check,
    /// Run the tests that are written beside the builders
    #[command(after_help = "Example:\n  avropub test")]
    Test,
    /// Check the state directory, the registry and the broker, and say what would mend each failure
    #[command(after_help = "Example:\n  avropub doctor --config config/rabbitmq.yml")]
    Doctor,
    /// Keep the schemas directory and the registry in step
    #[command(subcommand, after_help = "Example:\n  avropub schema pull")]
    Schema(schema::Command),
    /// Declare the exchange and amqp.queues
    #[command(after_help = "Example:\n  RABBITMQ_URL=amqp://guest:guest@localhost avropub setup")]
    Setup,
    /// Look after held messages
    #[command(subcommand, after_help = "Example:\n  avropub outbox flush")]
    Outbox(outbox::Command),
    /// Look after dead letters
    #[command(subcommand, after_help = "Example:\n  avropub dlq list")]
    Dlq(dlq::Command),
    /// Print a queue's messages as JSON Lines, and acknowledge them
    #[command(after_help = "Example:\n  avropub consume volume-tracking --timeout 1s")]
    Consume(consume::Consume),
    /// Watch messages go by, without taking them from any queue
    #[command(after_help = "Example:\n  avropub tail 'crud.#'")]
    Tail(consume::Tail),
    /// Run a command on each message of a queue, and publish what it prints
    #[command(
        after_help = "Example:\n  avropub work volume-tracking --exec './restock.py' --to restock_request"
    )]
    Work(work::Options),
    /// Run the HTTP service and its page
    #[cfg(feature = "server")]
    #[command(after_help = "Example:\n  avropub serve --listen 127.0.0.1:8420")]
    Serve(serve::Options),
    /// Look after the local bus's subscriptions
    #[command(subcommand, after_help = "Example:\n  avropub bus list")]
    Bus(bus::Command),
    /// Print completions for a shell
    #[command(
        after_help = "Example:\n  avropub completions bash > ~/.local/share/bash-completion/completions/avropub"
    )]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> Exit {
    let Cli { global, command } = Cli::parse();
    terminal::start_logging(global.log_format);
    // One thread wakes least. Reading, encoding and the state directory have threads of their own.
    let ended = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let ended = runtime.block_on(run(&global, command));
            // A thread may still be waiting on a pipe or a name look-up.
            runtime.shutdown_background();
            ended
        });
    ended.unwrap_or_else(exit::Failure::report)
}

async fn run(global: &Global, command: Command) -> Ended {
    match command {
        Command::Publish { key, options } => publish::run(global, &key, options).await,
        Command::PublishVolumes(options) => publish::run(global, "volume_tracking", options).await,
        Command::Encode(options) => encode::run(global, options).await,
        Command::Decode(options) => decode::run(global, options).await,
        Command::Check => check::check(global).await,
        Command::Test => check::test(global).await,
        Command::Doctor => check::doctor(global).await,
        Command::Init(options) => init::run(global, options).await,
        Command::Schema(command) => schema::run(global, command).await,
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "avropub", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script).map(|()| Exit::Fine)?)
        }
        Command::Setup => setup::run(global).await,
        Command::Outbox(command) => outbox::run(global, command).await,
        Command::Dlq(command) => dlq::run(global, command).await,
        Command::Consume(options) => consume::consume(global, options).await,
        Command::Tail(options) => consume::tail(global, options).await,
        Command::Work(options) => work::run(global, options).await,
        #[cfg(feature = "server")]
        Command::Serve(options) => serve::run(global, options).await,
        Command::Bus(command) => bus::run(global, command).await,
    }
}
