//! Keeps the calibration current.

use std::mem;

use anyhow::Result;

use super::{
    Phase, Session,
    attached::{AttachedTarget, ProbeFindings},
};
use crate::{
    model::share,
    output::Notes,
    probe::{Hook, ThreadBackend},
    profile::BpfStats,
};

impl Session {
    /// Calibrates again if that is due. Returns for each target the share of its probes' runs for
    /// which the kernel kept statistics.
    pub(super) fn keep_calibrated(
        &mut self,
        findings: &[ProbeFindings],
        notes: &mut Notes,
    ) -> Result<Vec<f64>> {
        let (tuned, now) = (self.counting.statistics, self.counting.backend.statistics()?);
        let shares = self.shares_with_statistics(findings)?;
        let has_run = shares.iter().any(Option::is_some);
        let due = self.calibrating.is_due(
            &self.counting,
            now,
            shares.iter().any(|&share| share > Some(0.0)),
        );
        let due = due.filter(|_| has_run || now != tuned);
        if let Some(state) = due {
            self.recalibrate(state, notes)?;
        }
        if due.is_some() || now != tuned {
            self.counting.statistics = now;
            self.counting.take_turn(self.counting.turn)?;
        }
        if self.phase == Phase::BetweenTurns {
            self.enter(Phase::Measuring)?;
        }
        let settled = |share: Option<f64>| match (tuned, now, share) {
            // The kernel's count and ours are not read at the same moment.
            (BpfStats::On, BpfStats::On, Some(0.5..)) | (BpfStats::On, _, None) => 1.0,
            _ => share.unwrap_or(0.0),
        };
        Ok(shares.into_iter().map(settled).collect())
    }

    fn recalibrate(&mut self, state: BpfStats, notes: &mut Notes) -> Result<()> {
        let is_detached = self.phase == Phase::Detached;
        if is_detached {
            if let Some(threads) = self.counting.backend.threads_mut() {
                threads.follow_switches()?;
            }
        } else if self.is_rotating() {
            self.enter(Phase::BetweenTurns)?;
        }
        self.calibrating.repeat(&mut self.counting, state, notes);
        if is_detached && let Some(threads) = self.counting.backend.threads_mut() {
            threads.ignore_switches()?;
        }
        self.take_timed_uprobes().map(drop)
    }

    /// The share of each target's probe runs that BPF statistics timed. `None` if no call began.
    fn shares_with_statistics(&mut self, findings: &[ProbeFindings]) -> Result<Vec<Option<f64>>> {
        let timed_uprobes = self.take_timed_uprobes()?;
        let calls: Vec<_> = findings.iter().map(|found| found.pooled.effort().calls()).collect();
        // All uprobes share their programs, which run at least twice in a call.
        let is_uprobe = |attached: &AttachedTarget| attached.hook.is_some_and(Hook::is_uprobe);
        let of_uprobes =
            self.attached_targets.iter().zip(&calls).filter(|(attached, _)| is_uprobe(attached));
        let uprobe_runs = 2 * of_uprobes.map(|(_, calls)| calls).sum::<u64>();
        let shares = self.attached_targets.iter().zip(findings).zip(&calls).map(
            |((attached, found), &calls)| {
                let (timed, runs) = if is_uprobe(attached) {
                    (timed_uprobes, uprobe_runs)
                } else {
                    (found.timed, calls)
                };
                share(timed as f64, runs as f64).map(|share| share.min(1.0))
            },
        );
        Ok(shares.collect())
    }

    pub(super) fn take_timed_uprobes(&mut self) -> Result<u64> {
        let now = self.counting.backend.threads().map_or(Ok(0), ThreadBackend::timed_uprobes)?;
        Ok(now - mem::replace(&mut self.timed_uprobes, now))
    }
}
