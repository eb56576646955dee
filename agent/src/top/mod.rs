//! Drives `spe-agent top`: keeps a session on the right targets, and its reports on the screen.
//!
//! Programs come and go within a session. A run is a series of rounds, each with a session of its own,
//! because a new program may need other probes. The model of `output::top` outlives them.

mod controls;
mod function_set;
mod policy;
mod program_set;
mod request;
mod screen;
mod terminal;

use std::time::Duration;

use anyhow::Result;
use controls::Controls;
pub use function_set::FunctionSet;
use policy::ScreenPolicy;
pub use program_set::ProgramSet;
use request::TerminalRequest;
use screen::Screen;
pub use terminal::require_terminal;
use tokio::time::Instant;

use crate::{
    output::{
        self, Format, Notes,
        top::{FunctionList, Model, TopSettings},
    },
    session::{Need, Plan, Policy, Supervisor, or_never},
    sys::interruption::SetUpInterrupted,
    targets::Targets,
};

struct Top<P> {
    /// Makes a plan for the targets of one of the sets, or else for those that the user named.
    plan: P,
    program_set: Option<ProgramSet>,
    function_set: Option<FunctionSet>,
    interval: Duration,
    screen: Screen,
    controls: Controls,
    notes: Notes,
}

/// How a round ends.
enum RoundEnd {
    Renewal,
    ProcessesEnded,
    Requested(TerminalRequest),
}

/// No other thread may have started yet.
pub fn run(
    settings: TopSettings,
    (program_set, function_set): (Option<ProgramSet>, Option<FunctionSet>),
    plan: impl Fn(Option<Targets>) -> Result<Plan>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let farewell = runtime.block_on(async {
        let (controls, requests) = Controls::catch()?;
        let mut model = Model::new(settings);
        model.functions = function_set.is_some().then(FunctionList::default);
        let screen = Screen::open(model, requests)?;
        let notes = Notes::new(&Format::Text, false);
        Top {
            plan,
            program_set,
            function_set,
            interval: settings.interval,
            screen,
            controls,
            notes,
        }
        .run()
        .await
    })?;
    output::log(farewell);
    Ok(())
}

impl<P: Fn(Option<Targets>) -> Result<Plan>> Top<P> {
    /// Returns the message to print once the terminal has been restored.
    async fn run(mut self) -> Result<&'static str> {
        loop {
            match self.round().await? {
                RoundEnd::Renewal | RoundEnd::Requested(TerminalRequest::OtherFunctions) => {}
                RoundEnd::ProcessesEnded => return Ok("note: the processes have ended\n"),
                RoundEnd::Requested(TerminalRequest::Quit) => return Ok(""),
                // The probes are detached by now, since a stopped agent enforces no budget.
                RoundEnd::Requested(TerminalRequest::Suspend(whom)) => {
                    terminal::leave();
                    if !self.controls.stop(whom)? {
                        return Ok("");
                    }
                    terminal::enter()?;
                }
            }
        }
    }

    async fn round(&mut self) -> Result<RoundEnd> {
        let Self { plan, program_set, function_set, interval, screen, controls, notes } = self;
        let mut policy = ScreenPolicy { program_set: program_set.as_mut(), screen };
        let attach = || {
            let asked = Instant::now();
            screen.update(|model| model.is_attaching = true);
            let functions = function_set.as_mut().map(|set| set.choose(screen)).transpose()?;
            let plan = plan(functions.or_else(|| policy.choose_programs()))?;
            let has_default_events = plan.fallback.is_some();
            let supervisor = Supervisor::start(plan.attach(notes)?, *interval, Some(asked), notes)?;
            let selection = supervisor.stream.selection().clone();
            screen.update(|model| model.board.set_events(selection, has_default_events));
            policy.adopt(&supervisor.stream, notes).map(|()| supervisor)
        };
        let mut supervisor = match controls::interruptibly(attach) {
            Err(error) if error.is::<SetUpInterrupted>() => {
                return Ok(RoundEnd::Requested(TerminalRequest::Quit));
            }
            supervisor => supervisor?,
        };
        loop {
            let report = tokio::select! {
                biased;
                request = controls.next(screen) => return request.map(RoundEnd::Requested),
                report = supervisor.stream.next(notes) => report?,
                failure = or_never(function_set.as_mut().map(FunctionSet::follow)) => return Err(failure),
            };
            let Some(report) = report else { return Ok(RoundEnd::ProcessesEnded) };
            if let Some(set) = function_set {
                set.show(screen);
            }
            policy.show(&report, notes);
            let idle = match supervisor.need(&mut policy, &report, notes) {
                Some(Need::OtherTargets(idle)) => idle,
                Some(Need::Renewal) => return Ok(RoundEnd::Renewal),
                None => continue,
            };
            let book = &mut |report| screen.update(|model| model.board.add_to_totals(&report));
            match controls::interruptibly(|| supervisor.retarget(&mut policy, &idle, book, notes)) {
                Err(error) if error.is::<SetUpInterrupted>() => {
                    return Ok(RoundEnd::Requested(TerminalRequest::Quit));
                }
                Err(_) => return Ok(RoundEnd::Renewal),
                Ok(()) => {}
            }
        }
    }
}
