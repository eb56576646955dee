//! Reports calls that began before the run, which would otherwise make a busy function look idle.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::Session;
use crate::{
    base::Slot,
    model::Report,
    output::Notes,
    targets::{TargetKind, first_few, threads_inside},
};

/// Bounds the search of stacks, which delays the interval's report.
const LONGEST_SEARCH: Duration = Duration::from_millis(200);

impl Session {
    /// Only functions without a call are looked for, since a stack does not tell when a call began.
    pub(super) fn find_earlier_calls(&mut self, notes: &mut Notes) -> Result<()> {
        let mut silent: Vec<_> = (self.attached_targets.iter_mut())
            .filter(|it| {
                it.hook.is_some()
                    && !it.was_called()
                    && matches!(it.target.code, TargetKind::Kernel(_) | TargetKind::User(_))
            })
            .collect();
        let Some(threads) = self.counting.backend.threads() else { return Ok(()) };
        if silent.is_empty() || self.filter.command {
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
            notes.note(format_args!(
                "{} seems to have been entered before counting began, by thread {}; such a call is not \
                 counted, so name a function that it calls, or start the program under spe-agent",
                silent[position].target.label,
                first_few(threads, ", ")
            ));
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
