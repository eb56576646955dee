//! Ordinary samples.

use crate::{
    Event, ReadFormat, SampleType, Stamp,
    event::id,
    wire::{Kind, is_kernel, misc_of, pair, record, words},
};

/// Fills the fields that a report has no use for. It would be noticed in any other.
const FILLER: u64 = 0x5555_5555_5555_5555;

/// The event's `sample_type` says which of these are written.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// An index into the recording's events.
    pub event: usize,
    pub stamp: Stamp,
    pub pc: u64,
    pub period: u64,
    pub data_address: u64,
    pub physical_address: u64,
    pub data_source: u64,
    pub weight: u32,
    /// The running totals of the event and of those that follow it in its group.
    pub counts: Vec<u64>,
    /// Where the interrupt came, and then return addresses. It is `pc` twice if this is empty.
    pub chain: Vec<u64>,
    /// The source, target and flags of two branches.
    pub branches: [[u64; 3]; 2],
}

impl Sample {
    pub(crate) fn encode(&self, event: &Event) -> Vec<u8> {
        let id = id(self.event, self.stamp.cpu);
        let filler = |words: u32| vec![FILLER; words as usize];
        let registers = |mask: u64| [vec![2], filler(mask.count_ones())].concat();
        let fields = [
            (SampleType::IDENTIFIER, vec![id]),
            (SampleType::IP, vec![self.pc]),
            (SampleType::TID, vec![self.stamp.task.word()]),
            (SampleType::TIME, vec![self.stamp.time]),
            (SampleType::ADDR, vec![self.data_address]),
            (SampleType::ID, vec![id]),
            (SampleType::STREAM_ID, vec![id]),
            (SampleType::CPU, vec![self.stamp.cpu.into()]),
            (SampleType::PERIOD, vec![self.period]),
            (SampleType::READ, self.read(event.read_format)),
            (SampleType::CALLCHAIN, self.call_chain()),
            (SampleType::RAW, vec![pair(12, FILLER as u32), FILLER]),
            (
                SampleType::BRANCH_STACK,
                [vec![2], filler(event.branch_index.into()), self.branches.concat()].concat(),
            ),
            (SampleType::REGS_USER, registers(Event::USER_REGISTERS)),
            (SampleType::STACK_USER, vec![16, FILLER, FILLER, 8]),
            (SampleType::WEIGHT, vec![self.weight.into()]),
            (SampleType::WEIGHT_STRUCT, vec![pair(self.weight, FILLER as u32)]),
            (SampleType::DATA_SRC, vec![self.data_source]),
            (SampleType::TRANSACTION, filler(1)),
            (SampleType::REGS_INTR, registers(Event::INTERRUPT_REGISTERS)),
            (SampleType::PHYS_ADDR, vec![self.physical_address]),
            (SampleType::CGROUP, filler(1)),
            (SampleType::DATA_PAGE_SIZE, vec![4096]),
            (SampleType::CODE_PAGE_SIZE, vec![4096]),
            (SampleType::AUX, vec![8, 0]),
        ];
        let present = fields.into_iter().filter(|&(field, _)| event.sample_type.contains(field));
        let body: Vec<_> = present.flat_map(|(_, values)| values).collect();
        record(Kind::Sample, misc_of(self.pc), &words(&body))
    }

    fn call_chain(&self) -> Vec<u64> {
        const KERNEL_FRAMES: i64 = -128;
        const USER_FRAMES: i64 = -512;
        const USER_DEFERRED: i64 = -640;
        let mut chain = if self.chain.is_empty() { vec![self.pc; 2] } else { Vec::new() };
        // The marker of deferred user frames, and its cookie, end a chain as they are.
        let deferred = self.chain.iter().position(|&word| word as i64 == USER_DEFERRED);
        let (own, deferred) = self.chain.split_at(deferred.unwrap_or(self.chain.len()));
        for frames in own.chunk_by(|&a, &b| is_kernel(a) == is_kernel(b)) {
            chain.push(if is_kernel(frames[0]) { KERNEL_FRAMES } else { USER_FRAMES } as u64);
            chain.extend(frames);
        }
        chain.extend(deferred);
        [vec![chain.len() as u64], chain].concat()
    }

    fn read(&self, format: ReadFormat) -> Vec<u64> {
        let with = |field, value| format.contains(field).then_some(value);
        let times =
            [ReadFormat::TIME_ENABLED, ReadFormat::TIME_RUNNING].map(|time| with(time, FILLER));
        let identity = |member| {
            [
                with(ReadFormat::ID, id(self.event + member, self.stamp.cpu)),
                with(ReadFormat::LOST, 0),
            ]
        };
        let mut values = Vec::new();
        if format.contains(ReadFormat::GROUP) {
            values.push(Some(self.counts.len() as u64));
            values.extend(times);
            for (member, &count) in self.counts.iter().enumerate() {
                values.push(Some(count));
                values.extend(identity(member));
            }
        } else {
            values.push(self.counts.first().copied());
            values.extend(times);
            values.extend(identity(0));
        }
        values.into_iter().flatten().collect()
    }
}
