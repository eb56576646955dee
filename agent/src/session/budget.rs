//! Adds up what the probes have done on each CPU, for the governor's next look.

use std::{collections::BTreeMap, mem};

use tokio::time::Instant;

use super::{OverheadPolicy, Session, attached::AttachedTarget, backend::Backend};
use crate::{
    base::{Cpu, Slot},
    probe::{Hook, ThreadBackend},
    profile::{Cores, CpuLoad, Effort, Governor, Order, ProbeCost, ProbeLoad, Probed, TotalsDelta},
    targets,
};

/// The cost of a hook that could not be calibrated: several times a kprobe's on a server.
const ASSUMED_COST: ProbeCost =
    ProbeCost { measured: 4000.0, passed_over: 2000.0, inner: 0.0, window: 0.0 };
/// Before this kernel version, each uprobe hit takes per-process or global locks.
const LOCKLESS_UPROBES: (u32, u32) = (7, 3);

pub struct Budget {
    pub governor: Governor,
    cpus: BTreeMap<Cpu, CostTotals>,
    has_lockless_uprobes: bool,
    /// When attaching last failed.
    pub failed: Option<Instant>,
}

#[derive(Default)]
struct CostTotals {
    class: Option<usize>,
    shared_time: f64,
    efforts: BTreeMap<Slot, Effort>,
}

impl Budget {
    /// `None` if the policy sets no budget.
    pub fn of(policy: OverheadPolicy, targets: usize, backend: &dyn Backend) -> Option<Self> {
        let mut governor = Governor::new(policy.budget?, targets, policy.interval, policy.every);
        governor.has_breakpoints = backend.hooks().iter().any(|hook| hook.is_uprobe());
        governor.ranks_calls = policy.ranks_calls;
        // A perf event's uprobe takes a lock on any kernel.
        let has_lockless_uprobes = backend.threads().is_some_and(ThreadBackend::has_uprobe_sets)
            && targets::kernel_series() >= Some(LOCKLESS_UPROBES);
        Some(Self { governor, cpus: BTreeMap::new(), has_lockless_uprobes, failed: None })
    }

    pub fn add_shared_time(&mut self, cpu: Cpu, time: f64) {
        self.cpus.entry(cpu).or_default().shared_time += time;
    }

    pub fn add_change(&mut self, slot: Slot, change: &TotalsDelta, cores: &Cores) {
        for (seen, &(cpu, class)) in change.cpus.iter().zip(&cores.cpus) {
            if seen.effort.calls() > 0 {
                let tally = self.cpus.entry(cpu).or_default();
                tally.class = class;
                *tally.efforts.entry(slot).or_default() += seen.effort;
            }
        }
    }
}

impl Session {
    /// Asks the governor what to do next. `None` without a budget.
    pub(super) fn consult(&mut self) -> Option<Order> {
        let Budget { cpus, has_lockless_uprobes, .. } = self.budget.as_mut()?;
        let (tallies, are_contended) = (mem::take(cpus), !*has_lockless_uprobes);
        let cpus = tallies.values().map(|tally| self.load_of(tally, are_contended)).collect();
        let targets =
            self.attached_targets.iter().map(|attached| self.how_probed(attached)).collect();
        let governor = &mut self.budget.as_mut()?.governor;
        governor.targets = targets;
        Some(governor.look(self.start.elapsed(), cpus, fastrand::f64()))
    }

    fn how_probed(&self, attached: &AttachedTarget) -> Probed {
        let user = self.user.as_ref().filter(|_| attached.target.code.user().is_some());
        if attached.probes().is_none() {
            Probed::Not
        } else if user.is_none_or(|user| user.can_go_alone(attached.slot)) {
            Probed::Alone
        } else {
            Probed::WithOthers
        }
    }

    fn load_of(&self, tally: &CostTotals, uprobes_are_contended: bool) -> CpuLoad {
        let mut cpu =
            CpuLoad { spent: tally.shared_time, fixed: tally.shared_time, ..CpuLoad::default() };
        for attached in &*self.attached_targets {
            let effort = tally.efforts.get(&attached.slot).copied().unwrap_or_default();
            let mut cost = self.cost_of(attached, tally.class);
            cpu.spent += cost.of(effort);
            let fixed = cost.passed_over * effort.left_out as f64;
            cpu.fixed += fixed;
            if uprobes_are_contended && attached.hooks().any(Hook::is_uprobe) {
                cpu.contended += cost.passed_over * effort.calls() as f64;
            }
            cost.measured += cost.inner * effort.inner as f64 / effort.measured.max(1) as f64;
            cpu.targets.push(ProbeLoad {
                calls: effort.measured + effort.passed_over,
                cost,
                fixed,
            });
        }
        cpu
    }

    fn cost_of(&self, attached: &AttachedTarget, class: Option<usize>) -> ProbeCost {
        if attached.hooks().any(|hook| !self.calibrating.knows(hook)) {
            return ASSUMED_COST;
        }
        let mut cost = self.counting.cost(attached.outer_hooks(), class);
        // As if every measured call logged a window, which most do until they are very many.
        if self.sampler.is_some() && attached.logs_windows() {
            cost.measured += cost.window;
        }
        cost
    }
}
