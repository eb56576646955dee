//! The probes on interrupts. Each accounting implements `Interrupted` for [`Host`].

use core::ops::Range;

use agent_common::{
    Features, MAX_EVENTS,
    interrupts::{Counters, HandlerRun, InterruptKind, InterruptTuning, Interrupts},
};
use aya_ebpf::{
    btf_maps::PerCpuArray,
    macros::{btf_map, raw_tracepoint},
    programs::RawTracePointContext,
};

use crate::{read, windows};

#[btf_map]
static INTERRUPTS: PerCpuArray<Interrupts, 1> = PerCpuArray::new();
#[btf_map]
static IRQ_TUNING: PerCpuArray<InterruptTuning, 1> = PerCpuArray::new();

#[inline(always)]
pub fn state() -> Option<&'static Interrupts> {
    INTERRUPTS.get(0)
}

pub struct Host;

impl Counters for Host {
    #[inline(always)]
    fn events(&self) -> Range<usize> {
        0..(setting!(Features, events) as usize).min(MAX_EVENTS)
    }

    #[inline(always)]
    fn read(&self, event: usize) -> u64 {
        read::count(event)
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        windows::now()
    }

    #[inline(always)]
    fn tuning(&self) -> Option<&InterruptTuning> {
        IRQ_TUNING.get(0)
    }

    #[inline(always)]
    fn has_windows(&self) -> bool {
        setting!(Features, windows) != 0
    }

    #[inline(always)]
    fn log(&self, kind: InterruptKind, start: u64, end: u64) {
        if windows::has_room() {
            windows::log(HandlerRun { start, end, cpu: read::cpu(), kind: kind as u32 });
        }
    }
}

/// Each kind has programs of its own, because the kernel skips one that is running already.
macro_rules! probes {
    ($kind:expr, $begin:ident, $end:ident) => {
        #[raw_tracepoint]
        fn $begin(_: RawTracePointContext) -> u32 {
            state().map(|state| state.begin(&Host, $kind));
            0
        }

        #[raw_tracepoint]
        fn $end(_: RawTracePointContext) -> u32 {
            state().inspect(|state| state.end(&Host, $kind));
            0
        }
    };
}

probes!(InterruptKind::Soft, spe_soft_begin, spe_soft_end);
probes!(InterruptKind::Hard, spe_hard_begin, spe_hard_end);
