//! The `avropub` command. It is built on the library's public API alone.

mod cli;

/// Bodies are allocated on one thread and freed on another, which mimalloc does well. It makes
/// encoding 5% faster, and publishing to a stream 10%.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    avropub::input::set_container_limits();
    cli::main().into()
}
