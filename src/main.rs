//! The command line: arguments, progress and printing.

/// Writes a line to standard error. `eprintln!` would panic in mid-rollout once the reader has left.
macro_rules! say {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($line)*);
    }};
}

mod cli;
mod commands;
mod connect;
mod debug_log;
mod events;
mod input;
mod layers;
mod limit;
mod output;
mod plan_view;
mod progress;
mod secrets;
mod sources;
mod terminal;
mod transfers;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

/// musl's own allocator serves one thread at a time, and large inventories are read by many.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // OpenSSH and Helm start Keelson again for an answer.
    let password = keelson_execute::answer_password_prompt().map(|password| Ok(password + "\n"));
    let outcome = match password.or_else(keelson_execute::helm::act_as_post_renderer) {
        Some(answer) => answer.and_then(output::data),
        None => debug_log::start().and_then(|()| cli::Cli::parse().run()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::report(&error),
    }
}

/// Offline commands start no runtime, which keeps them quick and free of threads.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(Box::pin(work));
    // Tasks remove their sockets as they are dropped, but a prompt that was interrupted holds its thread for ever.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}
