//! The `avropub` command. It is built on the library's public API alone.

mod cli;
#[cfg(feature = "server")]
mod server;

/// Bodies are allocated on one thread and freed on another. This makes encoding 5% quicker, and a stream 10%.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main().into()
}
