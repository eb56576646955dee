//! `spe-agent stat` without a target: samples choose the functions.

use std::{env, ffi::OsString};

use anyhow::Result;
use nix::sys::signal::Signal;

use super::measure::{MeasureArgs, SubcommandOptions};
use crate::{
    output::Notes,
    session::{Child, ChosenTargets, Signals, StackSurvey, killed_by, or_never},
    sys::interruption::SetUpInterrupted,
    targets::ThreadFilter,
};

/// Gives `measure` its targets. If no filter names what to sample, the command is `started` for that.
/// Returns its exit status if it has ended meanwhile.
pub async fn choose(
    measure: &mut MeasureArgs,
    (command, narrows_to_command): (&[OsString], bool),
    started: &mut Option<Child>,
    signals: &mut Signals,
    notes: &mut Notes,
) -> Result<Option<u8>> {
    let mut survey = StackSurvey::new();
    let filter_of = |measure: &MeasureArgs| measure.filter(&SubcommandOptions::default());
    if !filter_of(measure)?.is_explicit() {
        *started = Child::start(command)?;
    }
    let followed = started.as_ref().and_then(Child::process).filter(|_| narrows_to_command);
    if let Some(process) = followed {
        measure.follow(process);
    }
    let sample = async { survey.sample(&filter_of(measure)?).await };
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
    let Some(status) = status else {
        let targets = survey.choose(&filter_of(measure)?, notes)?;
        notes.note(format_args!("to repeat this choice: {}", command_line(&targets)));
        measure.add_targets(targets);
        return Ok(None);
    };
    *started = None;
    match survey.choose(&ThreadFilter::default(), notes) {
        Ok(targets) => notes.note(format_args!(
            "the command ended before these could be probed; to count them: {}",
            command_line(&targets)
        )),
        Err(error) => notes.note(format_args!("nothing was counted: {error:#}")),
    }
    notes.release();
    Ok(Some(status))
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
