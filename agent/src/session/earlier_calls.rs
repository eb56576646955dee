//! Reports calls that began before the run, which would otherwise make a busy function look idle.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use agent_common::threads::Sighting;
use anyhow::Result;

use super::{Session, attached::AttachedTarget};
use crate::{
    base::{Slot, Thread},
    model::Report,
    output::Notes,
    targets::{SampledFiles, TargetKind, first_few, runs_in, threads_inside},
};

/// Bounds the search of stacks, which delays the interval's report.
const LONGEST_SEARCH: Duration = Duration::from_millis(200);
/// A short call can end between a sighting and the look at the probes' records, but not this often.
const SIGHTINGS: usize = 16;

impl Session {
    /// To be called after the first interval, whose `report` this is.
    pub(super) fn find_earlier_calls(&mut self, report: &Report, notes: &mut Notes) -> Result<()> {
        if !self.filter.command {
            self.find_among_later_calls(report, notes)?;
            self.find_in_silent_targets(notes)?;
        }
        Ok(())
    }

    /// A stack does not tell when a call began. So in a target that has had calls, look for a thread
    /// that keeps running inside it, while the probes know of no such call.
    fn find_among_later_calls(&self, report: &Report, notes: &mut Notes) -> Result<()> {
        let Some(threads) = self.counting.backend.threads() else { return Ok(()) };
        // The probes may not know of a call that they have passed over or missed.
        let has_gap = |slot| {
            let mut blocks = report.blocks.iter().filter(|((own, _), _)| *own == slot);
            blocks.any(|(_, it)| {
                it.was_detached() || !it.gaps().is_empty() || it.lost > 0 || it.measured().is_some()
            })
        };
        let called = self.attached_targets.iter().filter(|it| it.was_called() && !has_gap(it.slot));
        let called: Vec<_> = (called.filter_map(|it| match &it.target.code {
            TargetKind::User(function) => Some((it, function)),
            _ => None,
        }))
        .collect();
        if called.is_empty() {
            return Ok(());
        }
        let (mut files, deadline) = (SampledFiles::default(), Instant::now() + LONGEST_SEARCH);
        let mut running = threads.sightings(&self.hotplug.online)?;
        running.retain(|it| {
            let (process, thread) = Thread::with_process(it.ids);
            process.0 != std::process::id() && self.filter.takes(process, thread)
        });
        let pairs = running.iter().flat_map(|it| called.iter().map(move |target| (it, target)));
        for (first, (attached, function)) in pairs.take_while(|_| Instant::now() < deadline) {
            let mut is_unseen = |sighting: &Sighting| {
                !threads.has_call_of(sighting, attached.slot)
                    && runs_in(function, sighting, &mut files)
            };
            // Each further sighting interrupts every CPU.
            if !is_unseen(first) {
                continue;
            }
            let mut still_is = || {
                let running = threads.sightings(&self.hotplug.online).unwrap_or_default();
                running.iter().find(|it| it.ids == first.ids).is_some_and(&mut is_unseen)
            };
            if (0..SIGHTINGS).all(|_| still_is()) {
                tell(attached, [Thread::with_process(first.ids).1.0], notes);
            }
        }
        Ok(())
    }

    /// Any thread that is inside a function without calls has entered it before the run.
    fn find_in_silent_targets(&mut self, notes: &mut Notes) -> Result<()> {
        let mut silent: Vec<_> = (self.attached_targets.iter_mut())
            .filter(|it| {
                it.hook.is_some()
                    && !it.was_called()
                    && matches!(it.target.code, TargetKind::Kernel(_) | TargetKind::User(_))
            })
            .collect();
        let Some(threads) = self.counting.backend.threads() else { return Ok(()) };
        if silent.is_empty() {
            return Ok(());
        }
        let has_user_functions =
            silent.iter().any(|attached| attached.target.code.user().is_some());
        let running =
            if has_user_functions { threads.sightings(&self.hotplug.online)? } else { Vec::new() };
        let codes: Vec<_> = silent.iter().map(|attached| &attached.target.code).collect();
        let deadline = Instant::now() + LONGEST_SEARCH;
        let processes = self.filter.candidates().into_iter();
        let others = processes.filter(|process| process.0 != std::process::id());
        let mut inside = BTreeMap::<_, Vec<_>>::new();
        for process in others.take_while(|_| Instant::now() < deadline) {
            for (position, thread) in threads_inside(process, &codes, &running) {
                inside.entry(position).or_default().push(thread.0);
            }
        }
        for (position, threads) in inside {
            tell(silent[position], threads, notes);
            silent[position].assume_called();
            silent[position].has_earlier_call = true;
        }
        Ok(())
    }

    /// Marks the targets with such a call as running, since what it spends is unknown. Its end
    /// cannot be seen, so a new call is taken as the sign of it.
    pub(super) fn mark_earlier_calls(&mut self, report: &mut Report) {
        for attached in
            self.attached_targets.iter_mut().filter(|attached| attached.has_earlier_call)
        {
            let own = (attached.slot, None)..(Slot(attached.slot.0 + 1), None);
            attached.has_earlier_call =
                report.blocks.range(own.clone()).all(|(_, it)| it.calls == 0);
            report.blocks.range_mut(own).for_each(|(_, block)| block.is_running = true);
        }
    }
}

fn tell(attached: &AttachedTarget, threads: impl IntoIterator<Item = u32>, notes: &mut Notes) {
    notes.note(format_args!(
        "{} seems to have been entered before counting began, by thread {}; such a call is not \
         counted, so name a function that it calls, or start the program under spe-agent",
        attached.target.label,
        first_few(Vec::from_iter(threads), ", ")
    ));
}
