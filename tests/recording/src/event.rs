//! What was recorded: `perf_event_attr`.

use bitflags::bitflags;

use crate::{
    Stamp,
    wire::{pair, words},
};

pub const SPE_PMU: u32 = 8;

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SampleType: u64 {
        const IP = 1;
        const TID = 1 << 1;
        const TIME = 1 << 2;
        const ADDR = 1 << 3;
        const READ = 1 << 4;
        const CALLCHAIN = 1 << 5;
        const ID = 1 << 6;
        const CPU = 1 << 7;
        const PERIOD = 1 << 8;
        const STREAM_ID = 1 << 9;
        const RAW = 1 << 10;
        const BRANCH_STACK = 1 << 11;
        const REGS_USER = 1 << 12;
        const STACK_USER = 1 << 13;
        const WEIGHT = 1 << 14;
        const DATA_SRC = 1 << 15;
        const IDENTIFIER = 1 << 16;
        const TRANSACTION = 1 << 17;
        const REGS_INTR = 1 << 18;
        const PHYS_ADDR = 1 << 19;
        const AUX = 1 << 20;
        const CGROUP = 1 << 21;
        const DATA_PAGE_SIZE = 1 << 22;
        const CODE_PAGE_SIZE = 1 << 23;
        const WEIGHT_STRUCT = 1 << 24;
    }

    #[derive(Clone, Copy, Debug)]
    pub struct ReadFormat: u64 {
        const TIME_ENABLED = 1;
        const TIME_RUNNING = 1 << 1;
        const ID = 1 << 2;
        const GROUP = 1 << 3;
        const LOST = 1 << 4;
    }
}

impl SampleType {
    /// What perf asks for with a buffer on each CPU.
    pub const PER_CPU: Self = Self::UNTIMED.union(Self::TIME).union(Self::CPU);
    /// What perf asks for with `--per-thread`.
    pub const UNTIMED: Self = Self::IP.union(Self::TID).union(Self::IDENTIFIER);
}

#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    pub pmu: u32,
    pub config: u64,
    pub period: u64,
    pub sample_type: SampleType,
    pub read_format: ReadFormat,
    /// Branch stacks start with the hardware's index.
    pub branch_index: bool,
    /// Whether other records than samples end with a task, a time and so on.
    pub sample_id_all: bool,
    pub context_switch: bool,
}

impl Event {
    pub(crate) const USER_REGISTERS: u64 = 0b1011;
    pub(crate) const INTERRUPT_REGISTERS: u64 = 0b11_0111;

    /// A generic hardware event, such as `cycles` with the `config` 0.
    pub fn hardware(name: &str, config: u64, sample_type: SampleType) -> Self {
        Self {
            name: name.to_owned(),
            pmu: 0,
            config,
            period: 4096,
            sample_type,
            read_format: ReadFormat::ID,
            branch_index: false,
            sample_id_all: true,
            context_switch: false,
        }
    }

    pub fn spe(sample_type: SampleType) -> Self {
        let timestamps = sample_type.contains(SampleType::TIME).into();
        let sample_type = sample_type | SampleType::DATA_SRC;
        Self { pmu: SPE_PMU, ..Self::hardware("arm_spe_0//", timestamps, sample_type) }
    }

    /// The software event that perf adds to carry the sideband.
    pub fn dummy(sample_type: SampleType) -> Self {
        Self { pmu: 1, period: 1, ..Self::hardware("dummy:u", 9, sample_type) }
    }

    pub(crate) fn attr(&self, size: usize) -> Vec<u8> {
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        const CONTEXT_SWITCH: u64 = 1 << 26;
        const ANY_BRANCH: u64 = 1 << 3;
        const BRANCH_INDEX: u64 = 1 << 17;
        let with = |field, value| if self.sample_type.contains(field) { value } else { 0 };
        let branches = ANY_BRANCH | if self.branch_index { BRANCH_INDEX } else { 0 };
        let mut attr = words(&[
            pair(self.pmu, size as u32),
            self.config,
            self.period,
            self.sample_type.bits(),
            self.read_format.bits(),
            (SAMPLE_ID_ALL * u64::from(self.sample_id_all))
                | (CONTEXT_SWITCH * u64::from(self.context_switch)),
            0,
            0,
            0,
            with(SampleType::BRANCH_STACK, branches),
            with(SampleType::REGS_USER, Self::USER_REGISTERS),
            with(SampleType::STACK_USER, 64),
            with(SampleType::REGS_INTR, Self::INTERRUPT_REGISTERS),
        ]);
        attr.resize(size, 0);
        attr
    }

    /// What ends each record but a sample.
    pub(crate) fn sample_id(&self, id: u64, stamp: Stamp) -> Vec<u8> {
        let fields = [
            (SampleType::TID, stamp.task.word()),
            (SampleType::TIME, stamp.time),
            (SampleType::ID, id),
            (SampleType::STREAM_ID, id),
            (SampleType::CPU, stamp.cpu.into()),
            (SampleType::IDENTIFIER, id),
        ];
        let present = |field| self.sample_id_all && self.sample_type.contains(field);
        let values = fields.into_iter().filter(|&(field, _)| present(field));
        values.flat_map(|(_, value)| value.to_le_bytes()).collect()
    }
}

/// Each event has an id on each CPU.
pub fn id(event: usize, cpu: u32) -> u64 {
    (event as u64 + 1) * 1000 + u64::from(cpu)
}
