//! The limit on open files.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Extra descriptors for the files that symbols are read from, which a run can do without.
const SPARE: usize = 256;

pub fn count() -> Result<usize> {
    Ok(fs::read_dir("/proc/self/fd").context("cannot read /proc; mount it")?.count())
}

/// Raises the soft limit only as far as wanted, as a command inherits it. Returns the hard limit.
pub fn allow(wanted: usize) -> Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, ((wanted + SPARE) as u64).clamp(soft, hard), hard)?;
    Ok(hard as usize)
}

/// Fails unless `needed` files can be open. `otherwise` tells the user how to need fewer.
pub fn require(needed: usize, otherwise: &str) -> Result<()> {
    let hard = allow(needed)?;
    ensure!(
        needed <= hard,
        "this run needs up to {needed} open files, and the hard limit is {hard}; \
         raise it with `ulimit -n {needed}` or systemd's LimitNOFILE, or {otherwise}"
    );
    Ok(())
}
