//! The `avropub` command. It is built on the library's public API alone.

mod cli;
#[cfg(feature = "server")]
mod server;

/// A message costs a dozen small allocations in the AMQP client, and this halves their price.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main().into()
}
