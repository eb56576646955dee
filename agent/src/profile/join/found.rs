//! What the join has found for a target.

use std::mem;

use hashbrown::HashMap;

use super::{JoinDetails, KindCounts, Owners, PackedSample, Pick, Subset, pcs::PcCounts};
use crate::{
    base::{Address, Cpu, Process, Thread},
    model::{Loads, Memory, MemoryStats, WindowsFor, share},
    symbol::LivePlace,
};

/// One target's records on one CPU. Those in windows are not yet scaled to the true calls.
#[derive(Default)]
pub struct JoinedRecords {
    pub(in crate::profile) own: MemoryStats,
    /// The target's own records, where a window is needed to attribute them.
    own_in_windows: MemoryStats,
    callees: MemoryStats,
    /// The number of records at each PC in a callee in the kernel.
    pub(in crate::profile) kernel_pcs: PcCounts,
    /// The callees' loads that stalled.
    slow_loads: HashMap<LivePlace, Loads>,
    pub(in crate::profile) details: JoinDetails,
    records_in_windows: u64,
    hook_records: u64,
    pub(in crate::profile) windows: u64,
    pub(in crate::profile) window_weight: f64,
}

/// Samples from a time in which a call had its window open.
pub(in crate::profile) struct Inside<'a> {
    pub samples: &'a [PackedSample],
    pub cpu: Cpu,
    /// Known only with per-thread accounting.
    pub process: Option<Process>,
    pub thread: Thread,
    /// How many operations each sample stands for, in all the calls that the window stands for.
    pub weight: f64,
    /// Which of the samples to count.
    pub wanted: WindowsFor,
}

impl JoinedRecords {
    /// Counts a window's samples. Only slow loads are reported by callee, so `locate` is called for
    /// few other samples. Without `locate`, all code counts as the kernel's.
    #[inline]
    pub(in crate::profile) fn count(
        &mut self,
        &Inside { samples, cpu, process, thread, weight, wanted }: &Inside,
        owners: &Owners,
        take_own: impl for<'a> Fn(&mut Subset<'a>) -> Subset<'a>,
        mut locate: Option<&mut dyn FnMut(&PackedSample) -> LivePlace>,
    ) {
        let (mut own, mut callees) = (KindCounts::default(), KindCounts::default());
        for mut all in Subset::covering(samples) {
            // A task that preempted the call is no callee.
            let mut rest = all.take(|sample| sample.may_be_on(thread));
            self.records_in_windows += rest.count();
            let in_target = take_own(&mut rest);
            self.hook_records += owners.take_hook(&mut rest).count();
            if let Some(locate) = &mut locate {
                let is_stepped = |sample: &PackedSample| locate(sample) == LivePlace::Uprobes;
                self.hook_records += rest.take_few(may_be_stepped, is_stepped).count();
            }
            if wanted.own {
                in_target.members().for_each(|sample| own.count(sample));
            }
            if owners.picks {
                let pick = |&sample| Pick { sample, cpu, process, weight, is_in_window: true };
                if wanted.own {
                    self.details.picks.extend(in_target.members().map(pick));
                }
                if wanted.callees {
                    self.details.picks.extend(rest.members().map(pick));
                }
            }
            if !wanted.callees {
                continue;
            }
            for sample in rest.members() {
                callees.count(sample);
                let in_user_code = locate.as_mut().filter(|_| !sample.pc.is_kernel());
                if in_user_code.is_none() {
                    self.kernel_pcs.count(sample.pc);
                }
                if sample.is_slow_load() {
                    let callee =
                        in_user_code.map_or(LivePlace::Kernel(sample.pc), |locate| locate(sample));
                    self.slow_loads.entry(callee).or_default().add(&sample.bin(), weight);
                }
            }
        }
        if wanted.own {
            own.add_to(&mut self.own_in_windows, weight);
        }
        callees.add_to(&mut self.callees, weight);
    }

    /// Moves in the records of one call's window, and leaves `call` with only its `kernel_pcs`.
    pub(in crate::profile) fn add_window(&mut self, call: &mut Self, weight: f64) {
        self.own_in_windows.take_in(&mut call.own_in_windows);
        self.callees.take_in(&mut call.callees);
        for (callee, loads) in call.slow_loads.drain() {
            *self.slow_loads.entry(callee).or_default() += loads;
        }
        self.details.take_in(&mut call.details);
        self.records_in_windows += mem::take(&mut call.records_in_windows);
        self.hook_records += mem::take(&mut call.hook_records);
        self.windows += 1;
        self.window_weight += weight;
    }

    /// The PCs in the kernel's callees, each with its number of records. They are not kept by CPU:
    /// one of a target's [`JoinedRecords`] has those of all.
    pub fn callee_pcs(&self) -> impl Iterator<Item = (Address, u64)> {
        self.kernel_pcs.iter()
    }

    /// Takes the drill-down details, scaled like the total of [`Self::estimate`].
    pub fn estimate_details(&mut self, calls: u64) -> JoinDetails {
        let mut details = mem::take(&mut self.details);
        details.scale_windows(self.window_factor(calls));
        details
    }

    pub(super) fn operations_in_windows(&self) -> f64 {
        self.own_in_windows.all.operations + self.callees.all.operations
    }

    fn window_factor(&self, calls: u64) -> f64 {
        share(calls as f64, self.window_weight).unwrap_or(1.0)
    }

    /// Makes the windows together stand for `calls`, which also makes up for any that a full ring
    /// dropped. One more record could have stood for as many as `grain` operations.
    pub fn estimate(
        mut self,
        grain: f64,
        calls: u64,
        windows: WindowsFor,
        mut name_of: impl FnMut(LivePlace) -> String,
    ) -> Memory {
        let factor = self.window_factor(calls);
        self.own.grain = grain;
        self.callees.scale(factor);
        self.callees.grain = grain * share(calls as f64, self.windows as f64).unwrap_or(0.0);
        if windows.own {
            self.own = self.own_in_windows;
            self.own.scale(factor);
            self.own.grain = self.callees.grain;
        }
        let mut memory = Memory {
            own: self.own,
            total: self.own,
            needs: windows,
            records_in_windows: self.records_in_windows,
            hook_records: self.hook_records,
            windows: self.windows,
            calls,
            unseen_calls: if windows.any() && self.windows == 0 { calls } else { 0 },
            ..Memory::default()
        };
        memory.total += self.callees;
        for (callee, mut loads) in self.slow_loads {
            loads.scale(factor);
            memory.slow_loads.add(name_of(callee), loads);
        }
        memory
    }
}

/// Whether the PC may be in the uprobes XOL page, where the kernel single-steps a probed
/// instruction in the first free slot.
fn may_be_stepped(sample: &PackedSample) -> bool {
    sample.pc.0 % 4096 < 256 && !sample.pc.is_kernel()
}
