//! `spe-agent stat` without a target: samples choose the functions.

use std::{env, ffi::OsString, time::Instant};

use anyhow::Result;
use nix::sys::signal::Signal;

use super::measure::{MeasureArgs, SubcommandOptions};
use crate::{
    base::Process,
    event::{Pmus, Resolver},
    output::{self, Notes},
    perf::{TotalCounters, TotalScope},
    session::{Child, ChosenTargets, Signals, StackSurvey, SurveyPace, killed_by, or_never},
    sys::{Topology, interruption::SetUpInterrupted, open_files, tracefs},
    targets::ThreadFilter,
};

/// Gives `measure` its targets. If no filter names what to sample, the command is `started` for that.
/// Returns its exit status if it has ended meanwhile.
pub async fn choose(
    measure: &mut MeasureArgs,
    (command, narrows_to_command, prints_totals): (&[OsString], bool, bool),
    started: &mut Option<Child>,
    signals: &mut Signals,
    notes: &mut Notes,
) -> Result<Option<u8>> {
    let mut survey = StackSurvey::new(SurveyPace::BRIEF);
    let filter_of = |measure: &MeasureArgs| measure.filter(&SubcommandOptions::default());
    let (filter, start) = (filter_of(measure)?, Instant::now());
    let is_of_command = narrows_to_command && !command.is_empty();
    let totals = prints_totals.then(|| count_totals(&filter, is_of_command)).transpose()?.flatten();
    if !filter.is_explicit() {
        *started = Child::start(command)?;
    }
    let followed = started.as_ref().and_then(Child::process).filter(|_| narrows_to_command);
    if let Some(process) = followed {
        measure.follow(process);
    }
    let sample = async { survey.sample(&filter_of(measure)?, measure.may_use_spe()).await };
    let status = tokio::select! {
        biased;
        signal = signals.next() => {
            started.take().inspect(|child| child.signal(signal));
            return Err(SetUpInterrupted(signal).into());
        }
        status = or_never(started.as_mut().map(Child::wait)) => Some(status?),
        sampled = sample => match started.as_mut() {
            Some(child) if followed.is_some_and(|it| !it.is_alive()) => Some(child.wait().await?),
            _ => sampled.map(|()| None)?,
        },
    };
    let totals = totals.map(|counters| counters.read());
    if let Some(totals) = totals.filter(|all| all.iter().any(|it| it.count.is_some())) {
        output::log(&output::totals(&totals, start.elapsed()));
    }
    let Some(status) = status else {
        let targets = survey.choose(&filter_of(measure)?, measure.limits(), notes)?;
        notes.note(format_args!("to repeat this choice: {}", command_line(&targets)));
        measure.add_targets(targets);
        return Ok(None);
    };
    *started = None;
    match survey.choose(&ThreadFilter::default(), None, notes) {
        Ok(targets) => notes.note(format_args!(
            "the command ended before these could be probed; to count them: {}",
            command_line(&targets)
        )),
        Err(error) => notes.note(format_args!("nothing was counted: {error:#}")),
    }
    notes.release();
    Ok(Some(status))
}

/// `None` if there are so many threads that opening their counters would hold them up.
fn count_totals(filter: &ThreadFilter, is_of_command: bool) -> Result<Option<TotalCounters>> {
    const MOST_THREADS: usize = 1000;
    let scope = if !filter.is_explicit() {
        if is_of_command { TotalScope::Command } else { TotalScope::Everyone }
    } else if filter.address_spaces.is_empty() {
        TotalScope::Cgroups(filter.cgroups.iter().map(|it| &*it.directory).collect())
    } else {
        let of_process = |process: Process| {
            process.threads().into_iter().flatten().filter(move |&it| filter.takes(process, it))
        };
        let threads: Vec<_> = filter.candidates().into_iter().flat_map(of_process).collect();
        if threads.len() > MOST_THREADS {
            return Ok(None);
        }
        open_files::allow(open_files::count()? + threads.len() * TotalCounters::FILES_OF_A_THREAD)?;
        TotalScope::Threads(threads, filter.threads.is_empty())
    };
    let (pmus, cpus) = (&Pmus::of_host()?, &Topology::online()?);
    TotalCounters::start(&Resolver { pmus, cpus, tracefs: tracefs::likely_root() }, &scope)
        .map(Some)
}

/// A command is not cut short because it cannot be counted.
pub async fn outlast(mut child: Child, signals: &mut Signals) -> Result<u8> {
    let signal: Signal = tokio::select! {
        status = child.wait() => return status,
        signal = signals.next() => signal,
    };
    child.signal(signal);
    Ok(child.wait_briefly().await.unwrap_or(killed_by(signal as i32)))
}

/// The agent's own command line, with `targets` after its subcommand.
fn command_line(ChosenTargets { kernel, user }: &ChosenTargets) -> String {
    let typed: Vec<_> =
        env::args_os().skip(2).map(|it| it.to_string_lossy().into_owned()).collect();
    let flags =
        kernel.iter().flat_map(|it| ["-k", it]).chain(user.iter().flat_map(|it| ["-u", it]));
    let words =
        ["spe-agent", "stat"].into_iter().chain(flags).chain(typed.iter().map(String::as_str));
    shlex::try_join(words).unwrap_or_default()
}
