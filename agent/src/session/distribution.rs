//! One target's histogram, from the probes' map to the blocks of a report.

use std::{collections::BTreeMap, mem};

use anyhow::Result;

use super::counting::Counting;
use crate::{
    base::{Cpu, Slot},
    model::{Count, Histogram, HistogramTotals, Status, TargetStats},
    probe::Hook,
    profile::{BpfStats, of_arguments},
};

/// The share of an interval's calls that may have had the wrong cost taken out, without moving p99.
const STALE_TOLERATED: f64 = 0.005;

#[derive(Default)]
pub struct Distribution {
    last: BTreeMap<Option<Cpu>, HistogramTotals>,
    interval: BTreeMap<Option<Cpu>, Histogram>,
}

impl Distribution {
    /// Adds the calls since the last reading, of which one in `every` was measured.
    pub fn gather(&mut self, slot: Slot, every: u32, counting: &mut Counting) -> Result<()> {
        if counting.selection.histogram.is_empty() {
            return Ok(());
        }
        counting.backend.read_histogram(slot, &mut counting.snapshot)?;
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (&(cpu, _), words) in
            counting.cores.cpus.iter().zip(counting.snapshot.chunks(HistogramTotals::WORDS))
        {
            if let Some(place) = counting.view.place_of(cpu) {
                places.entry(place).or_default().push(words);
            }
        }
        let weight = if counting.method.scale { every.into() } else { 1.0 };
        for (place, cpus) in places {
            let now = HistogramTotals::of(cpus.into_iter());
            *self.interval.entry(place).or_default() += now.since(self.last.get(&place), weight);
            self.last.insert(place, now);
        }
        Ok(())
    }

    pub fn discard(&mut self) {
        self.interval.clear();
    }

    /// Ends an interval, and adds its histograms to `blocks`. The probes were `tuned` for one state
    /// of BPF statistics, and the kernel kept those for the share `timed` of the calls.
    pub fn add_to(
        &mut self,
        blocks: &mut BTreeMap<Option<Cpu>, TargetStats>,
        (hook, arguments): (Option<Hook>, Option<u32>),
        (tuned, timed): (BpfStats, f64),
        counting: &Counting,
    ) {
        let stale = if tuned == BpfStats::On { 1.0 - timed } else { timed };
        let stale = if counting.method.raw { 0.0 } else { stale };
        for (place, mut histogram) in mem::take(&mut self.interval) {
            let Some(block) = blocks.get_mut(&place) else { continue };
            // Calls cannot be told apart afterwards, so the cost is made to suit most of them.
            let step = hook.map_or(0.0, |hook| {
                let cost = |state| counting.own_cost(hook, state, &counting.selection.histogram);
                cost(tuned) - cost(tuned.other())
            });
            // The probes take out only what calibration's trampoline adds.
            let event = &counting.selection.events[counting.selection.histogram[0].0];
            if let Some(arguments) = arguments.filter(|_| !counting.method.raw) {
                histogram.shift(-of_arguments(event, arguments).per_call);
            }
            if stale > 0.5 {
                histogram.shift(step);
            }
            if stale.min(1.0 - stale) > STALE_TOLERATED {
                (histogram.margin, histogram.status) = (step.abs(), Status::STALE_CALIBRATION);
            }
            if counting.method.scale {
                let counts =
                    counting.selection.histogram.iter().filter_map(|id| block.counts.get(id));
                histogram.scale_to(counts.map(Count::due).fold(0.0, f64::max));
            }
            block.histogram = Some(histogram);
        }
    }
}
