//! Ctrl-C is how people end `perf record -o - | spe-agent report -i -`, and it reaches both.

use std::{process, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

use crate::output::log;

/// Survives the first SIGINT, and exits on the second. No other thread may have started yet.
pub fn spare_once() -> Result<()> {
    let interrupt = SigSet::from(Signal::SIGINT);
    interrupt.thread_block()?;
    thread::spawn(move || {
        let _ = interrupt.wait();
        log("note: reading what is left in the pipe; interrupt again to quit\n");
        let _ = interrupt.wait();
        process::exit(128 + Signal::SIGINT as i32);
    });
    Ok(())
}
