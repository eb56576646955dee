//! An ordinary sample: one that the kernel wrote when a counter overflowed.

use std::mem;

use perf_event_open_sys::bindings as abi;

use super::{
    attr::Attr,
    data_source::DataSource,
    fields::{ByteOrder, Fields, RecordHeader, Stamp},
};
use crate::base::Address;

/// Whose address space an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Kernel,
    User,
    /// A guest's or the hypervisor's, of which the host's mappings say nothing.
    Foreign,
}

impl Mode {
    #[inline]
    pub fn of_address(address: Address) -> Self {
        if address.is_kernel() { Self::Kernel } else { Self::User }
    }

    /// The cpumode in a record's `misc`, or `None` if it is unknown.
    pub(super) fn of_misc(misc: u32) -> Option<Self> {
        match misc & abi::PERF_RECORD_MISC_CPUMODE_MASK {
            abi::PERF_RECORD_MISC_CPUMODE_UNKNOWN => None,
            abi::PERF_RECORD_MISC_KERNEL => Some(Self::Kernel),
            abi::PERF_RECORD_MISC_USER => Some(Self::User),
            _ => Some(Self::Foreign),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SampleRecord<'a> {
    pub stamp: Stamp,
    pub pc: Option<Address>,
    is_foreign: bool,
    /// Whether it is from a kernel whose addresses look like those of user code.
    is_in_low_kernel: bool,
    order: ByteOrder,
    /// How many events the sample stands for.
    pub period: Option<u64>,
    /// A load's latency in cycles.
    pub weight: Option<u64>,
    pub data_address: Option<Address>,
    pub physical_address: Option<u64>,
    pub data_source: Option<DataSource>,
    /// The `PERF_SAMPLE_READ` values. Each counter has a value, an id, and perhaps more.
    counters: &'a [u8],
    counter_words: usize,
    id_word: usize,
    chain: &'a [u8],
    branches: &'a [u8],
    /// The registers of a 64-bit program, and the copy of its stack.
    pub user_registers: &'a [u8],
    pub user_stack: &'a [u8],
    pub(super) deferral: Option<Deferral>,
}

/// The end of a call chain whose user frames come in a later record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deferral {
    pub cookie: u64,
    /// The offsets in the sample's record of the chain's length, and of the end of its frames.
    pub length_at: usize,
    pub end: usize,
    pub order: ByteOrder,
}

impl<'a> SampleRecord<'a> {
    /// `record` starts with its header.
    #[expect(
        clippy::inline_always,
        reason = "each caller then drops the fields that it does not use"
    )]
    #[inline(always)]
    pub fn parse(attr: &Attr, record: &'a [u8]) -> Option<Self> {
        let fields = &mut Fields(record, attr.order);
        let RecordHeader { misc, .. } = fields.record_header()?;
        let word = |fields: &mut Fields<'_>, field| {
            if attr.has(field) { fields.u64().map(Some) } else { Some(None) }
        };
        // The kernel writes zero for an address or a weight that it does not have.
        let given = |value: Option<u64>| value.filter(|&value| value != 0);

        let mut sample = Self {
            is_foreign: Mode::of_misc(misc) == Some(Mode::Foreign),
            is_in_low_kernel: attr.has_low_kernel && Mode::of_misc(misc) == Some(Mode::Kernel),
            order: attr.order,
            ..Self::default()
        };
        word(fields, abi::PERF_SAMPLE_IDENTIFIER)?;
        sample.pc = word(fields, abi::PERF_SAMPLE_IP)?.map(Address);
        attr.read_task_and_time(fields, &mut sample.stamp)?;
        sample.data_address = given(word(fields, abi::PERF_SAMPLE_ADDR)?).map(Address);
        attr.read_cpu(fields, &mut sample.stamp)?;
        sample.period = word(fields, abi::PERF_SAMPLE_PERIOD)?.or(attr.period);
        if attr.has(abi::PERF_SAMPLE_READ) {
            sample.read_counters(attr.read_format, fields)?;
        }
        if let Some(length) = word(fields, abi::PERF_SAMPLE_CALLCHAIN)? {
            let length_at = record.len() - fields.0.len() - 8;
            sample.chain = fields.words(length)?.0;
            if let Some((frames, last)) = sample.chain.split_last_chunk::<16>()
                && let mut last = Fields(last, attr.order)
                && last.u64() == Some(abi::PERF_CONTEXT_USER_DEFERRED)
                && let Some(cookie) = last.u64()
            {
                let end = length_at + 8 + frames.len();
                (sample.chain, sample.deferral) =
                    (frames, Some(Deferral { cookie, length_at, end, order: attr.order }));
            }
        }
        if attr.has(abi::PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size.into())?;
        }
        if let Some(branches) = word(fields, abi::PERF_SAMPLE_BRANCH_STACK)? {
            let has = |field| u64::from(attr.branch_sample_type & field != 0);
            fields.words(has(abi::PERF_SAMPLE_BRANCH_HW_INDEX))?;
            sample.branches = fields.words(branches.checked_mul(3)?)?.0;
            fields.words(branches * has(abi::PERF_SAMPLE_BRANCH_COUNTERS))?;
        }
        if let Some(kind) = given(word(fields, abi::PERF_SAMPLE_REGS_USER)?) {
            let registers = fields.words(attr.user_registers.into())?.0;
            let is_wide = kind == u64::from(abi::PERF_SAMPLE_REGS_ABI_64);
            sample.user_registers = if is_wide { registers } else { &[] };
        }
        if let Some(size) = given(word(fields, abi::PERF_SAMPLE_STACK_USER)?) {
            let (room, filled) = (fields.bytes(size)?, fields.u64()?);
            sample.user_stack = room.get(..filled as usize).unwrap_or_default();
        }
        let weight = word(fields, abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_WEIGHT_STRUCT)?;
        let bits = if attr.has(abi::PERF_SAMPLE_WEIGHT) { u64::MAX } else { u32::MAX.into() };
        sample.weight = given(weight.map(|weight| weight & bits));
        sample.data_source = word(fields, abi::PERF_SAMPLE_DATA_SRC)?.map(DataSource);
        word(fields, abi::PERF_SAMPLE_TRANSACTION)?;
        if given(word(fields, abi::PERF_SAMPLE_REGS_INTR)?).is_some() {
            fields.words(attr.interrupt_registers.into())?;
        }
        sample.physical_address = given(word(fields, abi::PERF_SAMPLE_PHYS_ADDR)?);
        Some(sample)
    }

    fn read_counters(&mut self, format: u32, fields: &mut Fields<'a>) -> Option<()> {
        let words = |wanted: u32| (format & wanted).count_ones() as usize;
        let times =
            words(abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING);
        // A group has its times once, at the start. A lone counter has them after its value.
        let (count, own_times) = if format & abi::PERF_FORMAT_GROUP == 0 {
            (1, times)
        } else {
            (fields.words(1 + times as u64)?.u64()?, 0)
        };
        self.id_word = 1 + own_times;
        self.counter_words = self.id_word + words(abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST);
        let counters = fields.words(count.checked_mul(self.counter_words as u64)?)?.0;
        self.counters = if format & abi::PERF_FORMAT_ID == 0 { &[] } else { counters };
        Some(())
    }

    pub(super) fn has_counters(&self) -> bool {
        !self.counters.is_empty()
    }

    /// The id and the value of each counter that the sample read.
    pub(super) fn counters(&self) -> impl Iterator<Item = (u64, u64)> {
        self.counters.chunks(8 * self.counter_words.max(1)).filter_map(|counter| {
            let word = |index| Fields(counter, self.order).all_words().nth(index);
            word(self.id_word).zip(word(0))
        })
    }

    /// Goes by the address, not the cpumode: with skid, the interrupt can come in another mode.
    #[inline]
    pub fn mode_of(&self, address: Address) -> Mode {
        if self.is_foreign {
            Mode::Foreign
        } else if self.is_in_low_kernel && self.is_kernel_frame(address) {
            Mode::Kernel
        } else {
            Mode::of_address(address)
        }
    }

    /// Whether `address` is the PC, or in one of the calls that the chain has before its user part.
    #[cold]
    fn is_kernel_frame(&self, address: Address) -> bool {
        let words = Fields(self.chain, self.order).all_words();
        let mut in_kernel = words.take_while(|&word| word != abi::PERF_CONTEXT_USER);
        self.pc == Some(address) || in_kernel.any(|word| word.wrapping_sub(address.0) <= 1)
    }

    /// The branch stack: each one's source and target, and whether it was mispredicted.
    pub fn branches(&self) -> impl Iterator<Item = (Address, Address, bool)> {
        // A big-endian compiler fills bit fields from the top.
        let mispredicted = if self.order == ByteOrder::Big { 1 << 63 } else { 1 };
        self.branches.chunks(3 * 8).filter_map(move |entry| {
            let mut words = Fields(entry, self.order).all_words();
            let (from, to) = (words.next().filter(|&from| from != 0)?, words.next()?);
            Some((Address(from), Address(to), words.next()? & mispredicted != 0))
        })
    }

    pub fn has_chain(&self) -> bool {
        !self.chain.is_empty()
    }

    /// An address in each call that led to the sample, innermost first. A return address would
    /// not do: after a call that never returns, it is in the next function.
    #[inline]
    pub fn calls(&self) -> impl Iterator<Item = Address> + Clone {
        let is_kernel =
            |at: Address| at.is_kernel() || self.is_in_low_kernel && self.is_kernel_frame(at);
        let began_there = self.pc.is_none_or(is_kernel);
        let (mut after_marker, mut is_first) = (false, true);
        self.chain.as_chunks().0.iter().filter_map(move |&word| {
            let at = Address(u64::from_le_bytes(self.order.arrange(word)));
            // A context marker starts each mode's frames, whose first is a PC and no return address.
            let is_marker = at.0 >= abi::PERF_CONTEXT_MAX;
            let has_stopped_here = mem::replace(&mut after_marker, is_marker);
            // With a precise event, the interrupt comes later than the PC, and perhaps in the kernel.
            if is_marker || at.0 == 0 || !began_there && is_kernel(at) {
                return None;
            }
            let is_own = mem::take(&mut is_first)
                && (Some(at) == self.pc || has_stopped_here && is_kernel(at) == began_there);
            (!is_own).then(|| Address(at.0 - u64::from(!has_stopped_here)))
        })
    }

    /// An address in each of the kernel's functions on the stack, innermost first.
    pub fn kernel_frames(&self) -> impl Iterator<Item = Address> + Clone {
        self.pc.into_iter().chain(self.calls()).take_while(|address| address.is_kernel())
    }

    /// The return addresses, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = Address> + Clone {
        let frames =
            Fields(self.chain, self.order).all_words().filter(|&word| word < abi::PERF_CONTEXT_MAX);
        let mut frames = frames.map(Address).peekable();
        frames.next_if(|&first| Some(first) == self.pc);
        frames
    }
}
