//! The points that spans can have, other than functions and source lines.

use anyhow::{Context, Result};

use crate::{
    output::Listing,
    sys::tracefs,
    targets::{self, Pattern, SystemCall, ThreadFilter, UserSpec},
};

pub fn tracepoints(pattern: Option<&str>) -> Result<Listing> {
    let pattern = Pattern::search(pattern.unwrap_or_default().trim().trim_start_matches("t:"));
    let all = tracefs::tracepoints(tracefs::likely_root(), "*", "*")?;
    let rows = all.into_iter().filter_map(|(subsystem, event)| {
        let name = format!("{subsystem}:{event}");
        let is_refused = targets::is_refused_tracepoint(&subsystem, &event);
        let verdict = if is_refused { "no: it fires in or beside the probes" } else { "yes" };
        (pattern.matches(&name) || pattern.matches(&event)).then(|| vec![name, verdict.to_owned()])
    });
    Ok(Listing::new("Tracepoints", rows).with_columns(&["NAME", "CAN BE A POINT"]))
}

pub fn system_calls(pattern: Option<&str>) -> Listing {
    let pattern = Pattern::search(pattern.unwrap_or_default().trim().trim_start_matches("sys:"));
    let calls = SystemCall::all().filter(|call| pattern.matches(call.name));
    let rows = calls.map(|call| vec![format!("sys:{}", call.name), call.number.to_string()]);
    Listing::new("System calls", rows).with_columns(&["NAME", "NUMBER"])
}

pub fn usdt(pattern: Option<&str>, pids: &[String]) -> Result<Listing> {
    let pattern =
        pattern.context("name a file, as in `list usdt python3` or `list usdt libc:memory`")?;
    let spec = UserSpec::parse(pattern.trim().trim_start_matches("usdt:"))?;
    let probes =
        targets::list_usdt(&spec, &ThreadFilter::parse(pids, &[], &[], false)?.address_spaces)?;
    let rows =
        probes.into_iter().map(|it| vec![format!("{:#x}", it.address.0), it.name, it.verdict]);
    Ok(Listing::new("USDT probes", rows).with_columns(&["ADDRESS", "NAME", "CAN BE PROBED"]))
}
