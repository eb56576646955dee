//! What a recorded event's `perf_event_attr` says about its records.

use perf_event_open_sys::bindings::{
    PERF_ATTR_SIZE_VER0, PERF_SAMPLE_ADDR, PERF_SAMPLE_CPU, PERF_SAMPLE_ID, PERF_SAMPLE_IDENTIFIER,
    PERF_SAMPLE_IP, PERF_SAMPLE_STREAM_ID, PERF_SAMPLE_TID, PERF_SAMPLE_TIME,
};

use super::fields::{ByteOrder, Fields, Stamp, known};
use crate::base::{Cpu, Process, Thread, Time};

const FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCKID: u64 = 1 << 25;
const CONTEXT_SWITCH: u64 = 1 << 26;

/// The `sample_id` fields, which end every record other than a sample.
const TRAILER: u32 = PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_ID
    | PERF_SAMPLE_STREAM_ID
    | PERF_SAMPLE_CPU
    | PERF_SAMPLE_IDENTIFIER;

#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are the attr's bits")]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// Whether a later config word is set. For SPE, those filter by event and by latency.
    pub has_further_config: bool,
    /// `None` in frequency mode, where the kernel varies the period.
    pub period: Option<u64>,
    pub sample_type: u32,
    pub read_format: u32,
    pub branch_sample_type: u32,
    pub user_registers: u32,
    pub interrupt_registers: u32,
    pub has_trailers: bool,
    pub has_own_clock: bool,
    pub has_switches: bool,
    pub order: ByteOrder,
    /// Whether the kernel's addresses lack the top bit, as on 32-bit hosts and s390.
    pub has_low_kernel: bool,
}

impl Attr {
    /// The attr of an event that this process has opened.
    pub fn of_own(bytes: &[u8]) -> Self {
        Self::parse(Fields(bytes, ByteOrder::Little)).expect("the struct is whole")
    }

    /// Accepts any version of the attr: missing fields are zero, and unknown ones are ignored.
    pub fn parse(fields @ Fields(bytes, order): Fields<'_>) -> Option<Self> {
        let word = |index| fields.all_words().nth(index).unwrap_or(0);
        // A big-endian compiler fills bit fields from the top.
        let flags = if order == ByteOrder::Big { word(5).reverse_bits() } else { word(5) };
        (bytes.len() >= PERF_ATTR_SIZE_VER0 as usize).then_some(Self {
            order,
            has_low_kernel: false,
            kind: { fields }.u32()?,
            config: word(1),
            has_further_config: word(7) | word(8) | word(16) != 0,
            period: (flags & FREQUENCY == 0).then_some(word(2)),
            sample_type: word(3) as u32,
            read_format: word(4) as u32,
            branch_sample_type: word(9) as u32,
            user_registers: word(10).count_ones(),
            interrupt_registers: word(12).count_ones(),
            has_trailers: flags & SAMPLE_ID_ALL != 0,
            has_own_clock: flags & USE_CLOCKID != 0,
            has_switches: flags & CONTEXT_SWITCH != 0,
        })
    }

    /// The `size` field of the attr at the start of `fields`.
    pub fn size_of(mut fields: Fields<'_>) -> Option<u64> {
        let (_kind, size) = (fields.u32()?, fields.u32()?);
        Some(if size == 0 { PERF_ATTR_SIZE_VER0 } else { size }.into())
    }

    pub fn has(&self, fields: u32) -> bool {
        self.sample_type & fields != 0
    }

    fn words_of(&self, fields: u32) -> usize {
        (self.sample_type & fields).count_ones() as usize
    }

    /// The event id in a sample. All events of a recording have it in the same place.
    pub fn id_of_sample(&self, body: &[u8]) -> Option<u64> {
        let before = if self.has(PERF_SAMPLE_IDENTIFIER) {
            0
        } else {
            self.has(PERF_SAMPLE_ID).then_some(())?;
            self.words_of(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)
        };
        Fields(body.get(8 * before..)?, self.order).u64()
    }

    pub fn id_in_trailer(&self, rest: &[u8]) -> Option<u64> {
        let after = if self.has(PERF_SAMPLE_IDENTIFIER) {
            0
        } else {
            self.has(PERF_SAMPLE_ID).then_some(())?;
            self.words_of(PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU)
        };
        Fields(&rest[rest.len().checked_sub(8 * (after + 1))?..], self.order).u64()
    }

    /// Parses the `sample_id` at the end of `rest`, which is what follows a record's own fields.
    pub fn stamp(&self, rest: &[u8]) -> Option<Stamp> {
        let start = rest.len().checked_sub(8 * self.words_of(TRAILER));
        let mut fields = Fields(&rest[start.filter(|_| self.has_trailers)?..], self.order);
        let mut stamp = Stamp::default();
        self.read_task_and_time(&mut fields, &mut stamp)?;
        self.read_cpu(&mut fields, &mut stamp)?;
        Some(stamp)
    }

    #[inline]
    pub fn read_task_and_time(&self, fields: &mut Fields<'_>, stamp: &mut Stamp) -> Option<()> {
        if self.has(PERF_SAMPLE_TID) {
            stamp.process = known(fields.u32()?).map(Process);
            stamp.thread = known(fields.u32()?).map(Thread);
        }
        if self.has(PERF_SAMPLE_TIME) {
            stamp.time = Some(Time(fields.u64()?)).filter(|&time| time != Time::MAX);
        }
        Some(())
    }

    /// Skips the id and the stream id, and reads the CPU.
    #[inline]
    pub fn read_cpu(&self, fields: &mut Fields<'_>, stamp: &mut Stamp) -> Option<()> {
        fields.words(self.words_of(PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID) as u64)?;
        if self.has(PERF_SAMPLE_CPU) {
            stamp.cpu = known(fields.words(1)?.u32()?).map(Cpu);
        }
        Some(())
    }
}
