//! Gives the accounting its maps and helpers.

use core::{cell::Cell, ffi::c_void, mem::MaybeUninit, ptr};

use agent_common::{
    Dice, Features, Odds, Reading, Tuning,
    threads::{
        CallKey, Edge, EdgeKind, Host, MAX_CALLS, MAX_DEPTH, MAX_THREADS, Mark, Shape, Sweep, Task,
        Thread, ThreadFrame, ThreadSettings, ThreadTotals,
    },
};
use aya_ebpf::{
    btf_maps::{Array, HashMap, PerCpuArray},
    helpers::{
        bpf_get_current_pid_tgid, bpf_probe_read_kernel,
        generated::{
            bpf_loop, bpf_map_lookup_percpu_elem, bpf_map_update_elem, bpf_perf_event_read_value,
        },
    },
    macros::btf_map,
};

use crate::{filter, histogram, read, sampling::Target, windows};

/// The agent cuts these values short to the lanes in use, and the verifier holds us to that.
#[btf_map]
static THREADS: HashMap<Task, Thread, { MAX_THREADS as usize }> = HashMap::new();
#[btf_map]
static CALLS: HashMap<CallKey, ThreadFrame, { MAX_CALLS as usize }> = HashMap::new();
#[btf_map]
static TOTALS: PerCpuArray<ThreadTotals, 1> = PerCpuArray::new();
/// How many of the threads in `THREADS` have each [`Task::bin`].
#[btf_map]
static BINS: Array<u64, { Task::BINS as usize }> = Array::new();

/// The value of a new thread, frame or row.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.blank")]
pub static BLANK: [u8; size_of::<Thread>()] = [0; _];
const _: () = assert!(size_of::<ThreadFrame>() <= size_of::<Thread>());
const _: () = assert!(size_of::<ThreadTotals>() <= size_of::<Thread>());

pub struct Kernel {
    /// The user address at which an entry probe fired.
    pub entry: u64,
}

impl Host for Kernel {
    #[inline(always)]
    fn shape(&self) -> Shape {
        Shape {
            events: setting!(Features, events) as usize,
            is_timed: setting!(ThreadSettings, timed) != 0,
            is_sampled: setting!(Features, sampled) != 0,
            wall: setting!(ThreadSettings, wall) as u32,
            hooks: setting!(ThreadSettings, hooks) as usize,
        }
    }

    #[inline(always)]
    fn cpu(&self) -> u32 {
        read::cpu()
    }

    #[inline(always)]
    fn read(&self, event: usize) -> Reading {
        if setting!(ThreadSettings, timed) == 0 {
            return Reading { count: read::count(event), enabled: 0, running: 0 };
        }
        let (mut reading, size) = (MaybeUninit::<Reading>::uninit(), size_of::<Reading>() as u32);
        let (map, index) = (erased(&read::COUNTERS), read::index_of(event));
        // SAFETY: `Reading` has the layout that the helper fills in, which it does even if it fails.
        unsafe {
            let error = bpf_perf_event_read_value(map, index, reading.as_mut_ptr().cast(), size);
            let reading = reading.assume_init();
            Reading { count: reading.count | error.cast_unsigned(), ..reading }
        }
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        windows::now()
    }

    #[inline(always)]
    fn peek(&self, mark: Mark) -> u64 {
        read_word(mark.stack)
    }

    #[inline(always)]
    fn thread(&self, task: Task) -> Option<&Thread> {
        bin(task).filter(|threads| threads.get() != 0)?;
        // SAFETY: only the thread's own probes use its record, and none after it is removed.
        unsafe { THREADS.get(task) }
    }

    #[inline(always)]
    fn add_thread(&self, task: Task) -> Option<&Thread> {
        // First, so that a probe which interrupts this one finds the record as soon as it is there.
        let threads = bin(task)?;
        self.add(threads, 1);
        if add_blank(&THREADS, &task).is_none() {
            self.add(threads, u64::MAX);
            return None;
        }
        self.thread(task).inspect(|thread| thread.ids.set(bpf_get_current_pid_tgid()))
    }

    #[inline(always)]
    fn remove_thread(&self, task: Task) {
        if THREADS.remove(task).is_err() {
            self.thread(task).inspect(|thread| thread.release());
        } else if let Some(threads) = bin(task) {
            self.add(threads, u64::MAX);
        }
    }

    #[inline(always)]
    fn frame(&self, key: CallKey) -> Option<&ThreadFrame> {
        // SAFETY: as for its thread's record.
        unsafe { CALLS.get(key) }
    }

    #[inline(always)]
    fn add_frame(&self, key: CallKey) -> Option<&ThreadFrame> {
        add_blank(&CALLS, &key)?;
        self.frame(key)
    }

    #[inline(always)]
    fn remove_frame(&self, key: CallKey) {
        // A frame that stays is replaced by the thread's next at that depth.
        let _ = CALLS.remove(key);
    }

    #[inline(always)]
    fn is_target(&self, slot: u32) -> bool {
        u64::from(slot) < setting!(ThreadSettings, targets)
    }

    #[inline(always)]
    fn admits(&self, slot: u32) -> bool {
        filter::admits(slot)
    }

    #[inline(always)]
    fn is_thinned(&self, slot: u32) -> bool {
        setting!(Features, sampled) != 0 && Target(|| slot).every() > 1
    }

    #[inline(always)]
    fn draws(&self, slot: u32, countdown: &Cell<u64>) -> bool {
        setting!(Features, sampled) == 0 || agent_common::draws(countdown, &Target(|| slot))
    }

    #[inline(always)]
    fn histogram(&self) -> Option<&Tuning> {
        histogram::tuning()
    }

    #[inline(always)]
    fn record(&self, slot: u32, cpu: u32, value: u64) {
        histogram::record(slot, cpu, value, |sum, amount| self.add(sum, amount));
    }

    #[inline(always)]
    fn totals(&self, slot: u32, cpu: u32) -> Option<&ThreadTotals> {
        // SAFETY: the key and the value are the map's.
        unsafe {
            let value = bpf_map_lookup_percpu_elem(erased(&TOTALS), erased(&slot), cpu);
            value.cast::<ThreadTotals>().as_ref()
        }
    }

    #[cfg(feature = "callers")]
    #[inline(always)]
    fn row(&self, key: &agent_common::threads::RowKey) -> Option<&ThreadTotals> {
        crate::rows::find(key)
    }

    #[cfg(feature = "callers")]
    #[inline(always)]
    fn add_row(&self, key: &agent_common::threads::RowKey) -> Option<&ThreadTotals> {
        crate::rows::add(key)
    }

    #[inline(always)]
    fn add(&self, total: &Cell<u64>, amount: u64) {
        // SAFETY: it writes only the cell. `core` has no atomic addition for BPF.
        unsafe {
            core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) total.as_ptr(), in(reg) amount);
        }
    }

    #[inline(always)]
    fn draw_window(&self, slot: u32) -> Option<Odds> {
        if setting!(Features, windows) == 0 { None } else { windows::draw(slot) }
    }

    #[inline(always)]
    fn log(&self, kind: EdgeKind, key: CallKey, thread: &Thread, frame: Option<&ThreadFrame>) {
        if setting!(Features, windows) != 0 {
            windows::log(Edge {
                time: self.now(),
                key,
                entry: self.entry,
                process: (thread.ids.get() >> 32) as u32,
                thread: thread.ids.get() as u32,
                cpu: self.cpu(),
                slot: frame.map_or(0, |frame| frame.slot.get()),
                kind,
                odds: frame.map_or(Odds::NEVER, |frame| frame.odds.get()),
            });
        }
    }

    /// Through a helper, so that the verifier need not walk every round.
    #[inline(always)]
    fn repeat(&self, sweep: &Sweep<'_>) {
        // SAFETY: the helper passes its third argument to its second, and keeps neither.
        unsafe { bpf_loop(MAX_DEPTH, spe_sweep as *mut c_void, erased(sweep), 0) };
    }
}

/// A mangled name would hold a hash of where the standard library was built.
#[unsafe(no_mangle)]
extern "C" fn spe_sweep(_round: u64, sweep: &Sweep<'_>) -> u64 {
    u64::from(!sweep.step(&Kernel { entry: 0 }))
}

/// 0 if it cannot be read.
#[inline(always)]
pub fn read_word(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    let read = || unsafe { bpf_probe_read_kernel(address as *const u64) }.unwrap_or(0);
    if setting!(ThreadSettings, peek) == 0 { 0 } else { read() }
}

#[inline(always)]
fn bin(task: Task) -> Option<&'static Cell<u64>> {
    // SAFETY: a `Cell` has the layout of what it holds.
    BINS.get_ptr_mut(task.bin()).map(|threads| unsafe { &*threads.cast() })
}

#[inline(always)]
fn add_blank<K, V, const N: usize>(map: &HashMap<K, V, N>, key: &K) -> Option<()> {
    // SAFETY: the key is the map's, and `BLANK` is as long as any value.
    let error = unsafe { bpf_map_update_elem(erased(map), erased(key), erased(&BLANK), 0) };
    (error == 0).then_some(())
}

#[inline(always)]
pub fn erased<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}
