//! A counter or timer that writes a sample when it overflows, as every host has one.

use anyhow::Result;
use nix::errno::Errno;
use perf_event_open_sys::bindings::{self, perf_event_attr};

use super::{
    group::{UNSUPPORTED, event_attributes},
    limits::setting,
    perf_event::{PerfEvent, explain},
};
use crate::{
    base::Thread,
    event::{Modifiers, Precision, SampleRate, SampledEvent},
    perfdata::{Attr, SampleRecord},
    symbol::StackCopy,
};

/// The frame pointer, on arm64 the link register, the stack pointer and the PC, by perf's numbers.
const REGISTERS: u64 = if cfg!(target_arch = "aarch64") { 0b1111 << 29 } else { 0b111 << 6 };
const COPIED_BYTES: u32 = 8 << 10;

/// What a sample tells beside its place, task, time and period.
#[derive(Clone, Copy, Default)]
pub struct SampleFields {
    pub stack: SampledStack,
    /// The data's address, source and latency.
    pub has_access: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SampledStack {
    #[default]
    None,
    /// The kernel follows frame pointers.
    Chain,
    /// The kernel's own frames alone.
    Kernel,
    /// The kernel's own frames, and the top of the user stack, for code without frame pointers.
    Copy,
}

pub struct SampledCounter {
    pub sampled: SampledEvent,
    pub(super) attr: perf_event_attr,
}

impl SampledCounter {
    /// Finds attributes that the kernel takes. `None` if this host cannot sample the event.
    pub fn try_new(sampled: SampledEvent, fields: SampleFields) -> Result<Option<Self>> {
        let Some(cpu) = sampled.event.cpus.iter().next() else { return Ok(None) };
        let mut attr = attributes(&sampled, fields);
        let levels = match sampled.precision {
            Precision::Level(level) => level..=level,
            Precision::Highest => 0..=Precision::MOST,
        };
        // Some PMUs can exclude nothing, so guests are left out only where that is possible.
        let names_guests = sampled.event.modifiers.intersects(Modifiers::GUEST | Modifiers::HOST);
        let guests = [attr.exclude_guest(), attr.exclude_guest() & u64::from(names_guests)];
        for (level, excludes_guests) in
            levels.rev().flat_map(|it| guests.map(|guests| (it, guests)))
        {
            attr.set_precise_ip(level.into());
            attr.set_exclude_guest(excludes_guests);
            match PerfEvent::open_for(attr, Thread(0), cpu) {
                Ok(_) => return Ok(Some(Self { sampled, attr })),
                Err(errno) if errno == Errno::ENODATA || UNSUPPORTED.contains(&errno) => {}
                Err(errno) => return Err(explain(errno, &sampled.event.label, cpu)),
            }
        }
        Ok(None)
    }

    pub fn samples_kernel(&self) -> bool {
        self.attr.exclude_kernel() == 0
    }

    /// The most samples a second that the kernel allows. It lowers this when they take too long.
    pub fn highest_frequency() -> Result<u64> {
        Ok(setting("perf_event_max_sample_rate")?.max(1) as u64)
    }
}

pub(super) fn attributes(sampled: &SampledEvent, fields: SampleFields) -> perf_event_attr {
    let mut attr = event_attributes(&sampled.event);
    let (SampleRate::PerSecond(number) | SampleRate::OneIn(number)) = sampled.rate;
    attr.__bindgen_anon_1.sample_period = number;
    attr.set_freq(matches!(sampled.rate, SampleRate::PerSecond(_)).into());
    attr.set_disabled(1);
    // With a fixed period and this field, a software event would be sampled on every occurrence.
    let period = if attr.freq() == 1 { bindings::PERF_SAMPLE_PERIOD } else { 0 };
    let mut wanted = bindings::PERF_SAMPLE_IP | period;
    if fields.has_access {
        wanted |= bindings::PERF_SAMPLE_ADDR
            | bindings::PERF_SAMPLE_DATA_SRC
            | bindings::PERF_SAMPLE_WEIGHT_STRUCT;
    }
    if fields.stack != SampledStack::None {
        wanted |= bindings::PERF_SAMPLE_CALLCHAIN;
    }
    if fields.stack == SampledStack::Copy {
        wanted |= bindings::PERF_SAMPLE_REGS_USER | bindings::PERF_SAMPLE_STACK_USER;
        (attr.sample_regs_user, attr.sample_stack_user) = (REGISTERS, COPIED_BYTES);
    }
    attr.set_exclude_callchain_user(
        matches!(fields.stack, SampledStack::Kernel | SampledStack::Copy).into(),
    );
    attr.sample_type = wanted.into();
    attr
}

/// The user stack in a sample of [`SampledStack::Copy`]. `None` for a kernel thread or a 32-bit program.
pub fn stack_copy<'a>(record: &SampleRecord<'a>) -> Option<StackCopy<'a>> {
    let registers = bytemuck::try_cast_slice(record.user_registers).ok()?;
    let &[frame_pointer, ref link @ .., stack_pointer, pc] = registers else { return None };
    let words =
        bytemuck::try_cast_slice(&record.user_stack[..record.user_stack.len() & !7]).ok()?;
    Some(StackCopy { pc, stack_pointer, frame_pointer, link: link.first().copied(), words })
}

/// The sample that `words` of a ring hold, unless they are a record of another type.
pub fn sample_in<'a>(attr: &Attr, words: &'a [u64]) -> Option<SampleRecord<'a>> {
    (*words.first()? as u32 == bindings::PERF_RECORD_SAMPLE).then_some(())?;
    SampleRecord::parse(attr, bytemuck::cast_slice(words))
}
