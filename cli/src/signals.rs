//! Ctrl-C and SIGTERM. The first asks a run to stop; a second ends the process at once, which is safe too.

use std::sync::OnceLock;

use rustix::process::{Signal, set_parent_process_death_signal};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use spanwise_engine::{Error, Result, Stop};

static RECEIVED: OnceLock<i32> = OnceLock::new();

pub fn stop_on_signal(stop: &Stop) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(|error| Error::io("cannot handle signals", error))?;
    let stop = stop.clone();
    std::thread::spawn(move || {
        for signal in &mut signals {
            if RECEIVED.set(signal).is_err() {
                pass_on();
            }
            stop.request();
        }
    });
    Ok(())
}

/// Ends the process by the signal that it got, if any, so that a calling script stops too.
pub fn pass_on() {
    if let Some(signal) = RECEIVED.get() {
        let _ = emulate_default_handler(*signal);
    }
}

pub fn end_with_parent() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(|error| Error::io("cannot follow the server", error))
}
