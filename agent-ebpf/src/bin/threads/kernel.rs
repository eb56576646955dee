//! Gives the accounting its maps and helpers.

use core::{cell::Cell, ffi::c_void, mem::MaybeUninit, ops::Range, ptr};

use agent_common::{
    Features, MAX_EVENTS, Odds, Reading, SampleRng, Tuning,
    interrupts::Interrupts,
    threads::{
        CallKey, Edge, EdgeKind, FrameIndex, FrameKey, Innermost, MAX_DEPTH, MAX_LANES, MAX_SLOTS,
        PointIndex, RecordOwner, Shaped, Sighting, SpanPoint, StackId, ThreadFrame, ThreadKernel,
        ThreadRecord, ThreadSettings, ThreadTotals, VacancySearch, abandon_step, point_step,
        sweep_step,
    },
};
use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    btf_maps::{Array, HashMap, PerCpuArray},
    helpers::{
        bpf_get_current_pid_tgid, bpf_probe_read_kernel,
        generated::{
            bpf_get_func_arg, bpf_loop, bpf_map_lookup_percpu_elem, bpf_perf_event_read_value,
        },
    },
    macros::btf_map,
};

use crate::{filter, histogram, interrupts, read, registers::Registers, sampling::Target, windows};

/// The agent sizes these. It cuts their values short to the lanes and slots in use, and the verifier
/// holds us to that.
#[btf_map]
static THREADS: Array<ThreadRecord, 1, { BPF_F_MMAPABLE as usize }> = Array::new();
#[btf_map]
static CALLS: Array<ThreadFrame, 1, { BPF_F_MMAPABLE as usize }> = Array::new();
#[btf_map]
static INNERMOST: Array<Innermost, 1> = Array::new();
#[btf_map]
static TOTALS: PerCpuArray<ThreadTotals, 1> = PerCpuArray::new();
#[btf_map]
static HOLDERS: HashMap<RecordOwner, StackId, 1> = HashMap::new();
#[btf_map]
static LAST_FOUND: PerCpuArray<Cell<StackId>, 1> = PerCpuArray::new();
#[btf_map]
static POINTS: Array<SpanPoint, 1> = Array::new();

#[derive(Default)]
pub struct Kernel {
    /// The user address at which an entry probe fired.
    pub entry: u64,
    /// The context of an fentry probe.
    pub trampoline: Option<*mut c_void>,
}

#[derive(Clone, Copy)]
struct Settings;

/// Tells the compiler that `setting` is at most `limit`, to save a check that the verifier makes.
#[inline(always)]
fn at_most(limit: usize, setting: u64) -> usize {
    // SAFETY: a larger one would lead out of a map's value, and the program would be refused.
    unsafe { core::hint::assert_unchecked(setting as usize <= limit) };
    setting as usize
}

impl Shaped for Settings {
    #[inline(always)]
    fn events(self) -> Range<usize> {
        0..at_most(MAX_EVENTS, setting!(Features, events))
    }

    #[inline(always)]
    fn is_timed(self) -> bool {
        setting!(ThreadSettings, timed) != 0
    }

    #[inline(always)]
    fn is_sampled(self) -> bool {
        setting!(Features, sampled) != 0
    }

    #[inline(always)]
    fn wall(self) -> u64 {
        setting!(ThreadSettings, wall)
    }

    #[inline(always)]
    fn instructions(self) -> u64 {
        setting!(ThreadSettings, instructions)
    }

    #[inline(always)]
    fn first_of_probes(self) -> usize {
        at_most(5 * MAX_EVENTS, setting!(ThreadSettings, first_of_probes))
    }

    #[inline(always)]
    fn lanes(self) -> usize {
        at_most(MAX_LANES, setting!(ThreadSettings, lanes))
    }
}

impl ThreadKernel for Kernel {
    #[inline(always)]
    fn shape(&self) -> impl Shaped {
        Settings
    }

    #[inline(always)]
    fn opaque(&self, mut number: usize) -> usize {
        // SAFETY: it changes nothing. An empty one would give two source lines one address, which
        // the kernel refuses.
        unsafe { core::arch::asm!("{0} += 0", inout(reg) number, options(nomem, nostack)) };
        number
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
    fn peek(&self, frame_key: FrameKey) -> u64 {
        read_word(frame_key.stack)
    }

    #[inline(always)]
    fn seal(&self, frame_key: FrameKey) -> u64 {
        let mut argument = 0;
        let context = self.trampoline.filter(|_| setting!(ThreadSettings, peek) != 0);
        // SAFETY: the helper takes the program's context. It fails for a function without arguments.
        let is_known =
            context.is_some_and(|it| unsafe { bpf_get_func_arg(it, 0, &raw mut argument) } == 0);
        if is_known { argument } else { self.peek(frame_key) }
    }

    #[inline(always)]
    fn ids(&self) -> u64 {
        if setting!(Features, windows) == 0 {
            return 0;
        }
        // The agent looks the process up, and compares the thread with SPE's, which is the host's id.
        filter::ids() >> 32 << 32 | u64::from(bpf_get_current_pid_tgid() as u32)
    }

    #[inline(always)]
    fn sighting(&self) -> Option<Sighting> {
        if setting!(ThreadSettings, sights) == 0 { None } else { Some(Registers::sighting()) }
    }

    #[inline(always)]
    fn stacks(&self) -> u32 {
        at_most(u16::MAX.into(), setting!(ThreadSettings, stacks)) as u32
    }

    #[inline(always)]
    fn thread(&self, id: StackId) -> Option<&ThreadRecord> {
        THREADS.get(id.0)
    }

    #[inline(always)]
    fn frame(&self, index: FrameIndex) -> Option<&ThreadFrame> {
        CALLS.get(index.0.into())
    }

    #[inline(always)]
    fn innermost(&self, id: StackId, slot: u32) -> Option<&Cell<FrameIndex>> {
        let slots = INNERMOST.get(id.0)?;
        let slot = self.opaque(slot as usize);
        (slot < at_most(MAX_SLOTS, setting!(ThreadSettings, slots))).then(|| &slots[slot])
    }

    #[inline(always)]
    fn last_found(&self) -> Option<&Cell<StackId>> {
        LAST_FOUND.get(0)
    }

    #[inline(always)]
    fn compare_exchange(&self, word: &Cell<u64>, old: u64, new: u64) -> bool {
        let found: u64;
        // SAFETY: it writes only the cell. `core` has no such operation for BPF.
        unsafe {
            core::arch::asm!(
                "r0 = cmpxchg_64({0} + 0, r0, {1})", in(reg) word.as_ptr(), in(reg) new, inout("r0") old => found
            );
        }
        found == old
    }

    #[inline(always)]
    fn held_by(&self, holder: RecordOwner) -> Option<StackId> {
        // SAFETY: the value is copied at once, and its record's owner is checked.
        unsafe { HOLDERS.get(holder) }.copied()
    }

    #[inline(always)]
    fn add_holder(&self, holder: RecordOwner, id: StackId) -> bool {
        HOLDERS.insert(holder, id, 0).is_ok()
    }

    #[inline(always)]
    fn remove_holder(&self, holder: RecordOwner) -> bool {
        HOLDERS.remove(holder).is_ok()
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
        // The kernel inlines only the look-up for this CPU.
        if cpu == self.cpu() {
            return TOTALS.get(slot);
        }
        // SAFETY: the key and the value are the map's.
        unsafe {
            let value = bpf_map_lookup_percpu_elem(erased(&TOTALS), erased(&slot), cpu);
            value.cast::<ThreadTotals>().as_ref()
        }
    }

    #[cfg(feature = "details")]
    #[inline(always)]
    fn details(&self) -> &impl agent_common::threads::DetailKernel {
        self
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
    fn log(
        &self,
        kind: EdgeKind,
        key: CallKey,
        thread: &ThreadRecord,
        frame: Option<&ThreadFrame>,
    ) {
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

    /// Uses `bpf_loop`, so that the verifier need not walk every iteration.
    #[inline(always)]
    fn sweep<const CLOSES: bool>(&self, thread: &ThreadRecord) {
        let step = if CLOSES { spe_close } else { spe_abandon };
        // SAFETY: the helper passes its third argument to its second, and keeps neither.
        unsafe { bpf_loop(MAX_DEPTH, step as *mut c_void, erased(&thread), 0) };
    }

    #[inline(always)]
    fn search(&self, search: &VacancySearch) {
        // SAFETY: as above.
        unsafe { bpf_loop(VacancySearch::TRIES, spe_search as *mut c_void, erased(search), 0) };
    }

    #[inline(always)]
    fn point(&self, index: PointIndex) -> Option<&SpanPoint> {
        POINTS.get(index.0)
    }

    #[inline(always)]
    fn pass(&self, thread: &ThreadRecord) {
        // SAFETY: as above.
        unsafe { bpf_loop(SpanPoint::ACTIONS as u32, spe_pass as *mut c_void, erased(&thread), 0) };
    }

    #[inline(always)]
    fn abandon_spans(&self, thread: &ThreadRecord) {
        // SAFETY: as above.
        unsafe { bpf_loop(MAX_SLOTS as u32, spe_lose_span as *mut c_void, erased(&thread), 0) };
    }

    #[inline(always)]
    fn interrupt(&self) -> u64 {
        let state = (setting!(Features, interrupts) != 0).then(interrupts::state).flatten();
        state.map_or(0, Interrupts::running)
    }
}

#[cfg_attr(feature = "spans", unsafe(no_mangle))]
extern "C" fn spe_pass(round: u64, thread: &&ThreadRecord) -> u64 {
    u64::from(!point_step(&Kernel::default(), thread, round as usize))
}

#[cfg_attr(feature = "spans", unsafe(no_mangle))]
extern "C" fn spe_lose_span(_round: u64, thread: &&ThreadRecord) -> u64 {
    u64::from(!abandon_step(&Kernel::default(), thread))
}

/// Not mangled, since a mangled name would depend on where the standard library was built.
#[unsafe(no_mangle)]
extern "C" fn spe_close(_round: u64, thread: &&ThreadRecord) -> u64 {
    u64::from(!sweep_step::<true>(&Kernel::default(), thread))
}

#[unsafe(no_mangle)]
extern "C" fn spe_abandon(_round: u64, thread: &&ThreadRecord) -> u64 {
    u64::from(!sweep_step::<false>(&Kernel::default(), thread))
}

#[unsafe(no_mangle)]
extern "C" fn spe_search(_round: u64, search: &VacancySearch) -> u64 {
    u64::from(!search.step(&Kernel::default()))
}

/// Reads a word of kernel memory, or gives 0 if it cannot be read.
#[inline(always)]
pub fn read_word(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    let read = || unsafe { bpf_probe_read_kernel(address as *const u64) }.unwrap_or(0);
    if setting!(ThreadSettings, peek) == 0 { 0 } else { read() }
}

#[inline(always)]
pub fn erased<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}
