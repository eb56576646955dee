//! What `stat --format html` asks of a run.

use std::{
    env,
    io::{self, IsTerminal},
};

use anyhow::{Result, ensure};
use nix::sys::utsname::uname;

use crate::{
    output::html,
    session::{OverheadPolicy, Schedule},
};

/// Rejects an output that cannot take a page, before the run is wasted on it.
pub fn check(to_file: bool, append: bool) -> Result<()> {
    ensure!(!append, "a page cannot be added to a file; leave out --append");
    ensure!(to_file || !io::stdout().is_terminal(), html::NOT_FOR_A_TERMINAL);
    Ok(())
}

pub fn prepare(
    page: &mut html::RunPage,
    schedule: &mut Schedule,
    overhead_policy: OverheadPolicy,
) -> Result<()> {
    let is_thinned = overhead_policy.every > 1 || overhead_policy.budget.is_some();
    // The runs of -r are its batches, which intervals would cut up.
    if schedule.runs == 1 {
        schedule.interval.get_or_insert(html::RunPage::interval(schedule.timeout, is_thinned));
    }
    schedule.summary = true;

    let host = uname()?;
    let words: Vec<_> = env::args_os().map(|word| word.display().to_string()).collect();
    let facts = [
        ("hostname", host.nodename().display().to_string()),
        ("os release", host.release().display().to_string()),
        ("arch", host.machine().display().to_string()),
        ("command line", words.join(" ")),
        ("started", format!("{:.0}", jiff::Timestamp::now())),
    ];
    page.facts = facts.map(|(name, value)| (name.to_owned(), value)).into();
    Ok(())
}
