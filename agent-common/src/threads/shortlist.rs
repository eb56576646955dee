//! Decides at a call's exit whether the agent is to see it: as one of the dearest, or as one of a
//! random sample. Most calls only fail two comparisons.

use super::{
    DRAWN_CALLS, DetailKernel, FloorSearch, FrameIndex, MAX_SHORTLIST, Shortlist, ThreadFrame,
    ThreadKernel, ThreadRecord, detail_kernel::setting, spent::with_cost,
};
use crate::Tuning;

#[inline(always)]
pub(super) fn offer(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    index: FrameIndex,
) -> Option<()> {
    (setting!(host, keeps_calls) != 0).then_some(())?;
    let lists = host.details().shortlists(frame.slot.get())?;
    let [dearest, drawn] = &lists.banks[lists.epoch.get() as usize % 2];
    // No correction makes a value higher. An event of several lanes has a setting beyond them all.
    let lane = setting!(host, ranked_lane);
    let reading = thread.lanes.get(lane).zip(frame.lanes.get(lane));
    let reading =
        reading.map_or(u64::MAX, |(to, from)| to.now.get().wrapping_sub(from.start.get()));
    if reading >= dearest.floor.get() || lot(host, thread) > drawn.floor.get() {
        host.details().consider(thread, frame, index);
    }
    Some(())
}

/// A hash of the time at which the call ends, which is never 0.
#[inline(always)]
fn lot(host: &impl ThreadKernel, thread: &ThreadRecord) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let time = thread.lanes.get(setting!(host, wall_lane)).map_or(0, |lane| lane.now.get());
    let mixed = time.wrapping_mul(ODD);
    (mixed ^ mixed >> 32).wrapping_mul(ODD) | 1
}

/// Keeps the call if it belongs on either shortlist.
#[inline(always)]
pub fn consider(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    index: FrameIndex,
) -> Option<()> {
    let (kernel, start) = (host.details(), host.now());
    let lists = kernel.shortlists(frame.slot.get()).filter(|_| kernel.reports(frame.cpu.get()))?;
    let epoch = lists.epoch.get();
    let [dearest, drawn] = &lists.banks[epoch as usize % 2];
    let (reading, cost) = with_cost(host, thread, frame, kernel.ranking()?);
    // One more, so that a call of nothing beats an empty place.
    let value = Tuning::correct(reading, cost).wrapping_add(lists.own_cost.get()).wrapping_add(1);
    if value > dearest.floor.get() {
        if kernel.keep_slow(thread, frame, index, epoch) {
            enlist(host, dearest, value, setting!(host, slowest));
        } else {
            host.add(&lists.dropped, 1);
        }
    }
    let lot = lot(host, thread);
    if lot > drawn.floor.get() && kernel.keep_drawn(thread, frame, epoch, lot) {
        enlist(host, drawn, lot, DRAWN_CALLS);
    }
    kernel.spend(host.now().wrapping_sub(start));
    Some(())
}

/// Puts `value` in the place of the lowest. A list of length 0 keeps its floor.
#[inline(always)]
fn enlist(host: &impl ThreadKernel, list: &Shortlist, value: u64, length: usize) {
    if length != 0 {
        list.values[host.opaque(list.lowest.get() as usize) % MAX_SHORTLIST].set(value);
        let search = FloorSearch { list, lowest: list.lowest.clone() };
        host.details().find_floor(&search, length);
        list.lowest.set(search.lowest.get());
        list.floor.set(search.value(search.lowest.get()));
    }
}

impl FloorSearch<'_> {
    #[inline(always)]
    pub fn step(&self, index: usize) {
        if self.value(index as u64) < self.value(self.lowest.get()) {
            self.lowest.set(index as u64);
        }
    }

    #[inline(always)]
    fn value(&self, index: u64) -> u64 {
        self.list.values[index as usize % MAX_SHORTLIST].get()
    }
}
