//! The `spanwise` command: arguments and printing. All the work is the engine's.

mod arguments;
mod commands;
mod demo;
mod output;
mod progress;
mod signals;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
use spanwise_engine::{Error, ErrorKind, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Whether every job and check passed.
type Succeeded = bool;

fn main() -> ExitCode {
    // A panic fails the work that met it, whose error says so. The default hook would print it a second time.
    if std::env::var_os("SPANWISE_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    // Query planning recurses deeper than a main thread's stack allows.
    let worker = std::thread::Builder::new().stack_size(64 << 20).spawn(|| dispatch(Arguments::parse()));
    let status = match worker.map(std::thread::JoinHandle::join) {
        Ok(Ok(Ok(true))) => ExitCode::SUCCESS,
        Ok(Ok(Err(error))) => {
            output::error(&error);
            ExitCode::from(if matches!(error.kind(), ErrorKind::Usage | ErrorKind::Project) { 2 } else { 1 })
        }
        Ok(Err(panic)) => {
            output::error(&Error::from_panic(&*panic));
            ExitCode::FAILURE
        }
        _ => ExitCode::FAILURE,
    };
    signals::pass_on();
    status
}

fn dispatch(Arguments { global, command }: Arguments) -> Result<Succeeded> {
    match command {
        Command::Demo(arguments) => demo::run(&global, &arguments),
        Command::Init(arguments) => commands::init::run(&global, &arguments),
        Command::Plan(arguments) => commands::plan::run(&global, arguments),
        Command::Run(arguments) => commands::run::run(&global, arguments),
        Command::Rebuild(arguments) => commands::run::rebuild(&global, arguments),
        Command::Sql(arguments) => commands::sql::run(&global, &arguments),
        Command::Status(arguments) => commands::status::run(&global, arguments),
        Command::Log(arguments) => commands::log::run(&global, &arguments),
        Command::Rollback(arguments) => commands::rollback::run(&global, &arguments),
        Command::Vacuum(arguments) => commands::vacuum::run(&global, &arguments),
        Command::Verify(arguments) => commands::verify::run(&global, arguments),
        Command::Serve(arguments) => commands::serve::run(&global, &arguments),
        Command::Cluster(role) => commands::cluster::run(&global, role),
        Command::Accept(arguments) => commands::accept::run(&global, &arguments),
    }
}
