//! What a plan asks of the host, checked before anything is opened.

use anyhow::{Result, ensure};

use super::Plan;
use crate::{
    output::Notes,
    sys::open_files,
    targets::{Exits, Target, TargetKind},
};

/// Enough for 256 targets on 512 CPUs with 16 events. An interval stays in memory until written.
const MOST_ROWS: usize = 2_500_000;
/// `calls` and `lost-calls`
const ROWS_OF_CALLS: usize = 2;

/// Descriptors for the shared maps and programs, calibration, timers and the output.
const SHARED_FILES: usize = 100;
/// Descriptors per CPU besides its counters: SPE, mapping events for SPE and for callers, task
/// events, and the hotplug witness.
const FILES_OF_A_CPU: usize = 5;
/// Descriptors per entry and exit pair: two programs, their links, and a map or two kprobes.
const FILES_OF_A_PAIR: usize = 6;

impl Plan {
    /// Returns how many of the targets have room, which is all unless they are optional.
    pub(super) fn check_needs(&self, notes: &mut Notes) -> Result<usize> {
        let targets = &self.targets.list;
        if let Some(groups) = &self.view.apart {
            check_rows(
                targets.len(),
                groups.places(self.view.cpus.len()),
                self.selection.events.len(),
            )?;
        }
        let for_cpus = self.counted.len() * (self.selection.events.len() + FILES_OF_A_CPU);
        let for_the_rest = open_files::count()? + SHARED_FILES + for_cpus;
        let needed =
            for_the_rest + targets.iter().map(|target| self.files_of(target, false)).sum::<usize>();
        // Reloaded programs and hotplugged CPUs are optional: a note tells if they find no room.
        let followed = targets.iter().filter(|target| target.reload_tracker.is_some()).count();
        let wanted = needed
            + (followed * super::attached::PREDECESSORS_KEPT + self.spare_slots())
                * FILES_OF_A_PAIR
            + (self.topology.possible.len() - self.topology.online.len())
                * (self.selection.events.len() + FILES_OF_A_CPU);
        let (limit, mut least) = (open_files::allow(wanted)?, for_the_rest);
        let has_room = |target: &&Target| {
            least += self.files_of(target, true);
            least <= limit
        };
        let fitting = targets.iter().take_while(has_room).count();
        let may_fit = least <= limit || self.targets.are_optional && fitting > 0;
        match open_files::require(needed, "name fewer targets or events") {
            Err(error) if may_fit => notes.note(error),
            result => result?,
        }
        Ok(fitting)
    }

    /// The descriptors that a target needs. Whether uprobes can share an event or a link
    /// (`are_grouped`) is known only once the probes are loaded.
    fn files_of(&self, target: &Target, are_grouped: bool) -> usize {
        let in_kernel = match &target.code {
            TargetKind::Span(span) if span.is_of_system_calls() => 0,
            TargetKind::Span(span) => span.kernel.len() * FILES_OF_A_PAIR / 2,
            TargetKind::User(_) => 0,
            TargetKind::Program(_) | TargetKind::Kernel(_) => FILES_OF_A_PAIR,
        };
        let Some(function) = target.code.user() else { return in_kernel };
        let own = function.implementations().map(|it| match &it.exits {
            Exits::Instructions(exits) => 1 + exits.len(),
            Exits::Span(points) => 1 + points.len(),
            Exits::ReturnAddress => 2,
        });
        // An event and a link for each uprobe, or at most that for each function.
        in_kernel
            + 2 * if are_grouped { 1 } else { own.sum::<usize>() + function.extra_probes.len() }
                * self.filter.address_spaces.len().max(self.filter.listed().len()).max(1)
    }
}

fn check_rows(targets: usize, cpus: usize, events: usize) -> Result<()> {
    let rows = targets * cpus * (events + ROWS_OF_CALLS);
    ensure!(
        rows <= MOST_ROWS,
        "-A would give {rows} rows of counts in each interval, and the limit is {MOST_ROWS}; \
         narrow -C, or name fewer targets or events"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_rows;

    #[test]
    fn rows_are_limited_above_what_the_largest_hosts_bring() {
        assert!(check_rows(256, 512, 16).is_ok() && check_rows(256, 2048, 2).is_ok());
        let error = check_rows(256, 1024, 16).unwrap_err().to_string();
        assert!(error.contains("4718592 rows") && error.contains("narrow -C"), "{error}");
    }
}
