//! Gives the code that looks at single calls its maps and helpers.

use core::{cell::Cell, ffi::c_void};

use agent_common::{
    Tuning,
    threads::{
        self, COMM_WORDS, CallDetail, CallEntry, CallStack, DetailKernel, Fetch, FetchSource,
        FloorSearch, FrameIndex, KeyCells, MAX_FETCHES, MAX_TESTS, RowKey, STRING_WORDS,
        Shortlists, StackId, Test, ThreadFrame, ThreadKernel as _, ThreadRecord, ThreadSettings,
        ThreadTotals, ThreadWaits,
    },
};
use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, HashMap, PerCpuArray, RingBuf},
    helpers::generated::{
        bpf_get_current_cgroup_id, bpf_get_current_comm, bpf_loop, bpf_map_lookup_elem,
        bpf_map_update_elem, bpf_probe_read_kernel, bpf_probe_read_kernel_str, bpf_probe_read_user,
        bpf_probe_read_user_str, bpf_ringbuf_output,
    },
    macros::btf_map,
};

use crate::{
    SWITCHES,
    entries::AtSystemCall,
    filter, kept,
    kernel::{Kernel, erased},
    registers::Registers,
};

/// The value of a new row.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.blank")]
static BLANK: [u8; size_of::<ThreadTotals>()] = [0; _];

/// The agent sizes these. It cuts the rows' keys short, and their values as it does the targets' totals.
#[btf_map]
static ROWS: HashMap<RowKey, ThreadTotals, 1> = HashMap::new();
#[btf_map]
static NEW_ROWS: RingBuf<(), 4096> = RingBuf::new();
#[btf_map]
static FRAME_DETAILS: Array<CallDetail, 1> = Array::new();
#[btf_map]
static THREAD_DETAILS: Array<CallDetail, 1> = Array::new();
#[btf_map]
static FETCHES: Array<Fetch, 1> = Array::new();
#[btf_map]
static TESTS: Array<Test, 1> = Array::new();
#[btf_map]
static SHORTLISTS: Array<Shortlists, 1, { BPF_F_MMAPABLE as usize }> = Array::new();
#[btf_map]
static RANKING: PerCpuArray<Tuning, 1> = PerCpuArray::new();
/// Non-zero for each CPU that `-C` leaves out.
#[btf_map]
static UNREPORTED: Array<u32, 1> = Array::new();
#[btf_map]
static WAITS: Array<ThreadWaits, 1> = Array::new();

impl DetailKernel for Kernel {
    #[inline(always)]
    fn setting<const OFFSET: u32>(&self) -> u64 {
        crate::setting::at::<OFFSET>()
    }

    #[inline(always)]
    fn of_frame(&self, index: FrameIndex) -> Option<&CallDetail> {
        FRAME_DETAILS.get(index.0.into())
    }

    #[inline(always)]
    fn of_thread(&self, id: StackId) -> Option<&CallDetail> {
        THREAD_DETAILS.get(id.0)
    }

    #[inline(always)]
    fn system_call(&self) -> impl CallEntry {
        AtSystemCall
    }

    #[inline(always)]
    fn system_call_result(&self) -> u64 {
        Registers::of_task().result()
    }

    #[inline(always)]
    fn fetch(&self, slot: u32, index: usize) -> Option<&Fetch> {
        FETCHES.get(slot * MAX_FETCHES as u32 + index as u32)
    }

    #[inline(always)]
    fn test(&self, slot: u32, index: usize) -> Option<&Test> {
        TESTS.get(slot * MAX_TESTS as u32 + index as u32)
    }

    #[inline(always)]
    fn fetch_all(&self, detail: &CallDetail) {
        let rounds = setting!(ThreadSettings, fetches) as u32;
        // SAFETY: the helper passes its third argument to its second, and keeps neither.
        unsafe { bpf_loop(rounds, spe_fetch as *mut c_void, erased(&detail), 0) };
    }

    #[inline(always)]
    fn test_all(&self, detail: &CallDetail) {
        // SAFETY: as above.
        unsafe { bpf_loop(MAX_TESTS as u32, spe_test as *mut c_void, erased(&detail), 0) };
    }

    #[inline(always)]
    fn of_task(&self, source: FetchSource) -> u64 {
        match source {
            // SAFETY: the helper has no preconditions.
            FetchSource::CGROUP => unsafe { bpf_get_current_cgroup_id() },
            FetchSource::PROCESS => filter::ids() >> 32,
            _ => u64::from(filter::ids() as u32),
        }
    }

    #[inline(always)]
    fn comm(&self, into: &[Cell<u64>; COMM_WORDS]) {
        // SAFETY: the cells have that size.
        unsafe { bpf_get_current_comm(erased(into), size_of_val(into) as u32) };
    }

    #[inline(always)]
    fn load(&self, address: u64, in_kernel: bool, bytes: usize, into: &Cell<u64>) -> bool {
        let bytes = (self.opaque(bytes.wrapping_sub(1)) % size_of::<u64>() + 1) as u32;
        let (to, from) = (erased(into), address as *const c_void);
        // SAFETY: the cell has room, and the helpers check the address.
        unsafe {
            if may_read_kernel(address, in_kernel) {
                bpf_probe_read_kernel(to, bytes, from) == 0
            } else {
                bpf_probe_read_user(to, bytes, from) == 0
            }
        }
    }

    #[inline(always)]
    fn load_string(&self, address: u64, in_kernel: bool, into: &[Cell<u64>; STRING_WORDS]) -> bool {
        let (to, bytes, from) = (erased(into), size_of_val(into) as u32, address as *const c_void);
        // SAFETY: as above. After a failure, the helpers leave zeros.
        unsafe {
            if may_read_kernel(address, in_kernel) {
                bpf_probe_read_kernel_str(to, bytes, from) > 0
            } else {
                bpf_probe_read_user_str(to, bytes, from) > 0
            }
        }
    }

    #[inline(always)]
    fn row(&self, key: &KeyCells) -> Option<&ThreadTotals> {
        // SAFETY: the cells begin with the map's key. The agent removes only rows that nothing can use.
        unsafe { bpf_map_lookup_elem(erased(&ROWS), erased(key)).cast::<ThreadTotals>().as_ref() }
    }

    #[inline(always)]
    fn add_row(&self, detail: &CallDetail) -> Option<&ThreadTotals> {
        // A probe that has interrupted this one may have added it, and counted a call there.
        let (key, flags) = (erased(&detail.key), BPF_NOEXIST.into());
        // SAFETY: `BLANK` is as long as any value, and the key follows the time.
        unsafe {
            if bpf_map_update_elem(erased(&ROWS), key, erased(&BLANK), flags) == 0 {
                detail.time.set(self.now());
                let bytes = size_of::<u64>() as u64 + setting!(ThreadSettings, key_bytes);
                // If the ring is full, the agent still finds the row, only later.
                let (ring, quietly) = (erased(&NEW_ROWS), BPF_RB_NO_WAKEUP.into());
                bpf_ringbuf_output(ring, erased(&detail.time), bytes, quietly);
            }
        }
        self.row(&detail.key)
    }

    #[inline(always)]
    fn shortlists(&self, slot: u32) -> Option<&Shortlists> {
        SHORTLISTS.get(slot)
    }

    #[inline(always)]
    fn ranking(&self) -> Option<&Tuning> {
        RANKING.get(0)
    }

    #[inline(always)]
    fn reports(&self, cpu: u32) -> bool {
        UNREPORTED.get(cpu) == Some(&0)
    }

    #[inline(always)]
    fn consider(&self, thread: &ThreadRecord, frame: &ThreadFrame, index: FrameIndex) {
        spe_consider(thread, frame, index.0.into());
    }

    #[inline(always)]
    fn find_floor(&self, search: &FloorSearch<'_>, length: usize) {
        // SAFETY: as in `fetch_all`.
        unsafe { bpf_loop(length as u32, spe_floor as *mut c_void, erased(search), 0) };
    }

    #[inline(always)]
    fn keep_drawn(&self, thread: &ThreadRecord, frame: &ThreadFrame, epoch: u64, lot: u64) -> bool {
        kept::drawn(self, thread, frame, epoch, lot)
    }

    #[inline(always)]
    fn keep_slow(
        &self,
        thread: &ThreadRecord,
        frame: &ThreadFrame,
        index: FrameIndex,
        epoch: u64,
    ) -> bool {
        kept::slow(self, thread, frame, index, epoch)
    }

    #[inline(always)]
    fn waits(&self, id: StackId) -> Option<&ThreadWaits> {
        WAITS.get(id.0)
    }

    #[inline(always)]
    fn unwind(&self, into: &Cell<CallStack>) {
        // SAFETY: a cell can be written through its pointer.
        unsafe { kept::unwind(into.as_ptr()) };
    }

    #[inline(always)]
    fn spend(&self, nanoseconds: u64) {
        if let Some(switches) = SWITCHES.get_ptr_mut(0) {
            // SAFETY: a cell has the layout of its value, and the addition is atomic.
            self.add(unsafe { &*(&raw mut (*switches).on_slow_calls).cast() }, nanoseconds);
        }
    }
}

/// A pointer from user code never leads into the kernel, or a process could have its memory printed.
#[inline(always)]
fn may_read_kernel(address: u64, in_kernel: bool) -> bool {
    setting!(ThreadSettings, peek) != 0 && in_kernel && address.cast_signed() < 0
}

/// Not mangled, since a mangled name would depend on where the standard library was built.
#[unsafe(no_mangle)]
extern "C" fn spe_fetch(round: u64, detail: &&CallDetail) -> u64 {
    threads::fetch_step(&Kernel::default(), detail, round as usize);
    0
}

#[unsafe(no_mangle)]
extern "C" fn spe_test(_round: u64, detail: &&CallDetail) -> u64 {
    u64::from(!threads::test_step(&Kernel::default(), detail))
}

#[unsafe(no_mangle)]
extern "C" fn spe_floor(round: u64, search: &FloorSearch<'_>) -> u64 {
    search.step(round as usize);
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spe_consider(thread: &ThreadRecord, frame: &ThreadFrame, index: u64) -> u64 {
    threads::consider(&Kernel::default(), thread, frame, FrameIndex(index as u16)).is_some().into()
}
