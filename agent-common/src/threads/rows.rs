//! Splits a target's totals by the keys of `--by`, and leaves out the calls that fail `--filter`.
//!
//! A call is counted and charged in its key's row *in place of* the target's totals, which keep only
//! the calls that got no row. The agent adds the two up, so the parts always make the whole, whenever
//! it reads them.
//!
//! Rows are looked up after a probe's first reading and before its last. So a call reads the same
//! whether its row was there, was added, or did not fit.
//!
//! If a key or the filter needs the result, each call is *deferred*: it is counted only as it ends.

use super::{
    ARGUMENTS, CallDetail, CallEntry, Caller, DetailKernel, FrameIndex, Test, ThreadFrame,
    ThreadKernel, ThreadRecord, ThreadTotals, VALUE_WORDS, detail_kernel::setting,
};

/// Marks a call that got no row. It ends in the target's totals even if room is made meanwhile.
const LEFT_OVER: Caller = Caller { address: 0, process: 1 };

/// Whether the run has keys or a filter.
#[inline(always)]
pub(super) fn has_values(host: &impl ThreadKernel) -> bool {
    setting!(host, has_rows) != 0 || has_filter(host)
}

#[inline(always)]
pub(super) fn has_filter(host: &impl ThreadKernel) -> bool {
    setting!(host, tests) != 0
}

#[inline(always)]
pub(super) fn defers(host: &impl ThreadKernel) -> bool {
    setting!(host, defers) != 0
}

/// Reads a new call's values. Returns the totals that it goes into, or `None` if it is left out.
#[inline(always)]
pub(super) fn admit<'a>(
    host: &'a impl ThreadKernel,
    thread: &ThreadRecord,
    slot: u32,
    entry: &impl CallEntry,
    of_target: &'a ThreadTotals,
) -> Option<&'a ThreadTotals> {
    let detail = host.details().of_thread(thread.id.get())?;
    entry.arguments(&detail.registers);
    let caller = if setting!(host, by_caller) == 0 { Caller::UNKNOWN } else { entry.caller() };
    detail.key.caller.set(caller);
    detail.key.slot.set(slot);
    detail.key.cpu.set(host.cpu());
    detail.unreadable.set(u64::MAX);
    for word in detail.key.values.iter().take(value_words(host)) {
        // Hidden, or the loop would become a `memset` that goes byte by byte.
        word.set(host.opaque(0) as u64);
    }
    fetch(host, detail, false);
    if defers(host) {
        return Some(of_target);
    }
    let totals = place(host, detail, of_target);
    host.add(&of_target.calls.idle_probes, totals.is_none().into());
    totals
}

/// Gives the frame of a call that [`admit`] has seen what its exit needs.
#[inline(always)]
pub(super) fn attach(
    host: &impl ThreadKernel,
    thread: &ThreadRecord,
    index: FrameIndex,
    entry: &impl CallEntry,
) -> Option<()> {
    let detail = host.details().of_frame(index)?;
    if setting!(host, keeps_calls) != 0 {
        entry.arguments(&detail.registers);
    }
    if has_values(host) {
        let from = host.details().of_thread(thread.id.get())?;
        detail.unreadable.set(from.unreadable.get());
        detail.key.caller.set(from.key.caller.get());
        detail.key.slot.set(from.key.slot.get());
        detail.key.cpu.set(from.key.cpu.get());
        detail.key.unreadable.set(from.key.unreadable.get());
        for (to, from) in detail.key.values.iter().zip(&from.key.values).take(value_words(host)) {
            to.set(host.opaque(from.get() as usize) as u64);
        }
    }
    Some(())
}

/// The totals in which a call ends: its row, or else its target's. `None` if it is left out.
#[inline(always)]
pub(super) fn totals_of<'a>(
    host: &'a impl ThreadKernel,
    thread: &ThreadRecord,
    frame: &ThreadFrame,
    index: FrameIndex,
    has_returned: bool,
) -> Option<&'a ThreadTotals> {
    let of_target = host.totals(frame.slot.get(), frame.cpu.get())?;
    if !has_values(host) {
        return Some(of_target);
    }
    let detail = host.details().of_frame(index)?;
    if !defers(host) {
        let row = (setting!(host, has_rows) != 0).then(|| host.details().row(&detail.key));
        return row.flatten().or(Some(of_target));
    }
    if has_returned && let Some(result) = thread.result() {
        detail.registers[ARGUMENTS].set(result);
        fetch(host, detail, true);
    }
    let Some(totals) = place(host, detail, of_target) else {
        host.add(&of_target.calls.rejected, 1);
        frame.calls.update(|calls| calls.saturating_sub(1));
        return None;
    };
    host.add(&totals.calls.entries, 1);
    Some(totals)
}

#[inline(always)]
fn value_words(host: &impl ThreadKernel) -> usize {
    setting!(host, value_words).min(VALUE_WORDS)
}

#[inline(always)]
fn fetch(host: &impl ThreadKernel, detail: &CallDetail, is_at_exit: bool) {
    if setting!(host, fetches) != 0 {
        detail.is_at_exit.set(is_at_exit.into());
        host.details().fetch_all(detail);
    }
}

/// Runs the filter, and finds the row. Calibration pays for both as a target does, but is never
/// left out, and takes no room.
#[inline(always)]
fn place<'a>(
    host: &'a impl ThreadKernel,
    detail: &CallDetail,
    of_target: &'a ThreadTotals,
) -> Option<&'a ThreadTotals> {
    let (kernel, is_target) = (host.details(), host.is_target(detail.key.slot.get()));
    if has_filter(host) {
        detail.next_test.set(0);
        kernel.test_all(detail);
        let verdict = detail.next_test.get();
        if is_target && verdict != Test::ACCEPT {
            host.add(&of_target.calls.undecided, (verdict != Test::REJECT).into());
            return None;
        }
    }
    if setting!(host, has_rows) == 0 {
        return Some(of_target);
    }
    detail.key.unreadable.set(detail.unreadable.get() & setting!(host, key_fetches) as u64);
    let row = kernel.row(&detail.key).or_else(|| is_target.then(|| kernel.add_row(detail))?);
    if row.is_none() {
        detail.key.caller.set(LEFT_OVER);
    }
    row.or(Some(of_target))
}
