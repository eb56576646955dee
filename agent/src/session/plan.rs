//! What a run is to measure, and how.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};

use crate::{
    base::{CpuSet, Note, Topic},
    event::{Pmus, Selection},
    model::{Dimension, Method, SampleSource},
    output::Notes,
    perf::SpeOptions,
    profile::{CpuView, Limits},
    symbol::DsoLoader,
    sys::{Topology, tracefs},
    targets::{CallQuery, MAX_IN_ALL, MAX_TARGETS, Target, Targets, ThreadFilter},
};

/// What to measure.
pub struct Plan {
    pub targets: Targets,
    pub filter: ThreadFilter,
    pub accounting: AccountingChoice,
    /// The CPUs that get counters.
    pub counted: CpuSet,
    pub selection: Selection,
    /// The events to count if the host supports none of `selection`.
    pub fallback: Option<Selection>,
    pub pmus: Pmus,
    pub topology: Topology,
    pub view: CpuView,
    pub method: Method,
    pub overhead_policy: OverheadPolicy,
    pub memory: Option<MemoryPlan>,
    /// Loads the kernel's source lines. They can take a gigabyte, so they are read only on request.
    pub kernel_lines: Option<DsoLoader>,
    /// It takes [`Dimension::Symoff`] in `by`.
    pub listings: super::Listings,
    /// What samples are to break each target down by, and what the probes are to read of each call.
    pub by: BTreeSet<Dimension>,
    pub query: CallQuery,
    /// Whether to set uprobes even where they may do harm.
    pub force: bool,
}

/// Whether calls in flight are tracked per CPU or per thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccountingChoice {
    ByCpu,
    ByThread {
        /// Whether the probes log what they do.
        debug: bool,
    },
}

/// How the probes' cost is kept down.
#[derive(Clone, Copy)]
pub struct OverheadPolicy {
    /// At most one call in this many is measured.
    pub every: u32,
    pub budget: Option<Limits>,
    /// The reporting interval, if there is one. The budget's periods are aligned with it.
    pub interval: Option<Duration>,
    /// Whether the slowest calls are wanted, so that thinning is the last resort.
    pub ranks_calls: bool,
}

#[derive(Clone, Copy)]
pub struct MemoryPlan {
    pub options: SpeOptions,
    /// `None` for the best one.
    pub source: Option<SampleSource>,
    /// Whether the run fails without samples, and whether those must have memory levels.
    pub required: bool,
    pub needs_levels: bool,
}

impl Plan {
    /// Slots for targets that are added later. Each makes an interrupt a little slower.
    pub(super) fn spare_slots(&self) -> usize {
        const SPARE: usize = 8;
        let limit = if self.targets.list.len() > MAX_TARGETS { MAX_IN_ALL } else { MAX_TARGETS };
        let room = limit.saturating_sub(self.targets.list.len());
        if self.targets.are_optional { SPARE.min(room) } else { 0 }
    }
}

impl OverheadPolicy {
    /// The default budget of `stat`. `None` if all probes are uprobes confined to the command,
    /// which the user has then chosen to slow down.
    pub fn default_budget(targets: &[Target], filter: &ThreadFilter) -> Option<Limits> {
        let has_only_uprobes = targets.iter().all(|target| target.code.has_only_uprobes());
        (!(has_only_uprobes && can_tie_to_command(filter))).then_some(Limits::DEFAULT)
    }
}

impl AccountingChoice {
    /// Picks the cheaper per-CPU accounting wherever it gives the same figures.
    pub fn choose(targets: &[Target], filter: &ThreadFilter, debug: bool) -> Self {
        let by_cpu =
            |target: &Target| target.code.keeps_its_cpu() && !filter.applies_to(&target.code);
        if !debug && targets.iter().all(by_cpu) { Self::ByCpu } else { Self::ByThread { debug } }
    }
}

impl MemoryPlan {
    /// Without `--mem`, a failure costs only the memory levels.
    pub(super) fn tolerate<T>(self, result: Result<T>, notes: &mut Notes) -> Result<Option<T>> {
        match result.context("no memory levels") {
            Err(error) if !self.required => {
                notes.add(Note::new(Topic::NoMemoryLevels, format_args!("{error:#}")));
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

/// Whether a run's uprobes can be confined to its command's processes.
pub fn can_tie_to_command(filter: &ThreadFilter) -> bool {
    filter.command && tracefs::takes_uprobes()
}
