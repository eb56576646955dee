//! Synthesized records: perf's own types, and the kernel's for what preceded the recording.

use std::ops::Range;

use perf_event_open_sys::bindings as abi;

use super::{PerfRecord, bytes::ByteWriter, features::Feature};
use crate::{
    base::{Address, Cpu},
    perf::TimeConversion,
    perfdata::{
        Task,
        format::{AUX_OF_SPE, kind},
    },
    spe::Midr,
    symbol::BPF_MAP_PREFIX,
};

/// `TASK_COMM_LEN`, without the NUL.
const NAME_SIZE: usize = 15;
const CPU_BLOCK_MAGIC: u64 = 0x1010_1010_1010_1010;

/// A `COMM` record. With `by_exec`, it also tells readers to drop the process's mappings.
pub fn name(task: Task, name: &[u8], by_exec: bool) -> PerfRecord {
    let misc = if by_exec { abi::PERF_RECORD_MISC_COMM_EXEC } else { 0 };
    let body = ByteWriter::default().u32(task.process.0).u32(task.thread.0);
    PerfRecord::stamped(
        abi::PERF_RECORD_COMM,
        misc,
        body.name(name.get(..NAME_SIZE).unwrap_or(name)),
    )
}

/// A `KSYMBOL` record for a BPF function or trampoline.
pub fn bpf_symbol(code: &Range<Address>, name: &str) -> PerfRecord {
    let body = ByteWriter::default().u64(code.start.0).u32((code.end.0 - code.start.0) as u32);
    let body = body.u16(abi::PERF_RECORD_KSYMBOL_TYPE_BPF as u16).u16(0).name(name.as_bytes());
    PerfRecord::stamped(abi::PERF_RECORD_KSYMBOL, 0, body)
}

pub fn bpf_program(id: u32, tag: u64) -> PerfRecord {
    let body = ByteWriter::default().u16(abi::PERF_BPF_EVENT_PROG_LOAD as u16).u16(0).u32(id);
    PerfRecord::stamped(abi::PERF_RECORD_BPF_EVENT, 0, body.raw(&tag.to_be_bytes()))
}

/// A kernel `MMAP` record for a BPF map's memory. perf ignores one with such a name.
pub fn bpf_map(range: &Range<Address>, name: &str) -> PerfRecord {
    let body = ByteWriter::default().u32(u32::MAX).u32(0);
    let body = body.words(&[range.start.0, range.end.0 - range.start.0, 0]);
    let misc = abi::PERF_RECORD_MISC_KERNEL | abi::PERF_RECORD_MISC_MMAP_DATA;
    PerfRecord::stamped(
        abi::PERF_RECORD_MMAP,
        misc,
        body.name(format!("{BPF_MAP_PREFIX}{name}").as_bytes()),
    )
}

pub fn time_conversion(conversion: TimeConversion) -> PerfRecord {
    let TimeConversion { shift, multiplier, zero, cycles, mask, is_short } = conversion;
    let body = ByteWriter::default().words(&[shift.into(), multiplier.into(), zero, cycles, mask]);
    PerfRecord::new(kind::TIME_CONV, 0, &body.raw(&[1, is_short.into()]))
}

/// A CPU that is sampled.
#[derive(Clone, Copy)]
pub struct RecordedCpu {
    pub cpu: Cpu,
    pub model: Option<Midr>,
    /// The perf event `type` of its SPE PMU.
    pub pmu: u32,
    pub min_interval: u64,
}

/// `AUXTRACE_INFO`, which says that the AUX data is SPE's. There is at least one core.
///
/// Version 1 has no models, but is all that perf knows up to 6.12: it takes the first word for the
/// PMU's type, and finds no sample if no event has that type. So version 2 is only for mixed
/// models, and then has the type where the version belongs. Later perfs tell the two by their size.
pub fn spe_info(cores: &[RecordedCpu]) -> PerfRecord {
    let pmu = cores[0].pmu.into();
    let model = |core: &RecordedCpu| core.model.unwrap_or(Midr(0));
    let start = ByteWriter::default().u64(AUX_OF_SPE.into()).u64(pmu);
    if cores.iter().all(|core| model(core).is_same_core(model(&cores[0]))) {
        return PerfRecord::new(kind::AUXTRACE_INFO, 0, &start.u64(1));
    }
    // 4 is the header's length in words, and 3 is that of the rest of a CPU's block.
    let header = start.words(&[4, pmu, cores.len() as u64]);
    let body = cores.iter().fold(header, |body, core| {
        let body = body.words(&[CPU_BLOCK_MAGIC, core.cpu.0.into(), 3]);
        body.words(&[model(core).0, core.pmu.into(), core.min_interval])
    });
    PerfRecord::try_new(kind::AUXTRACE_INFO, 0, &body).unwrap_or_else(|| spe_info(&cores[..1]))
}

/// An `AUXTRACE` record. `size` bytes of the CPU's AUX data follow it, a multiple of 8.
pub fn aux_data(cpu: Cpu, position: u64, size: usize) -> PerfRecord {
    let (reference, ring, any_thread) = (0, cpu.0, u32::MAX);
    let body = ByteWriter::default().words(&[size as u64, position, reference]);
    PerfRecord::new(kind::AUXTRACE, 0, &body.u32(ring).u32(any_thread).u32(cpu.0).u32(0))
}

/// A `FINISHED_ROUND` record, which says that each ring has been drained once more.
pub fn round() -> PerfRecord {
    PerfRecord::new(kind::FINISHED_ROUND, 0, &ByteWriter::default())
}

/// A feature as a pipe-mode record, or `None` if it is too large for one.
pub fn feature(feature: &Feature) -> Option<PerfRecord> {
    PerfRecord::try_new(
        kind::FEATURE,
        0,
        &ByteWriter::default().u64(feature.id).raw(&feature.bytes),
    )
}
