//! Gathers packets into records.

use std::iter;

use super::{Access, AddressKind, BranchRole, Events, LatencyKind, Operation, Packet, Packets};
use crate::base::{Address, Thread, Ticks};

/// One sampled operation. Any packet may be absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub pc: Option<Address>,
    pub operation: Option<Operation>,
    pub events: Events,
    pub source: Option<u64>,
    pub total_latency: Option<u16>,
    pub issue_latency: Option<u16>,
    pub translation_latency: Option<u16>,
    pub data_address: Option<Address>,
    pub physical_address: Option<u64>,
    pub branch_target: Option<Address>,
    pub previous_branch_target: Option<Address>,
    pub thread: Option<Thread>,
    pub time: Option<Ticks>,
}

/// What a buffer held besides whole records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign)]
pub struct Damage {
    /// Bytes that started no whole packet.
    pub bytes: u64,
    /// Records that were damaged or unfinished.
    pub records: u64,
}

/// Yields the whole records of a buffer.
///
/// A record with a bad byte is dropped up to its end, since what follows the damage may be payload
/// read as headers. That end may be false too, so only a record that looks complete shows that the
/// damage is over. A record cut off by the buffer's end or by the next record's PC is dropped too.
pub struct Records<'a> {
    packets: Packets<'a>,
    pub damage: Damage,
}

impl<'a> Records<'a> {
    pub fn new(buffer: &'a [u8]) -> Self {
        Self { packets: Packets::new(buffer), damage: Damage::default() }
    }

    /// Starts at `offset`, which must lie between two records.
    pub(super) fn resume(buffer: &'a [u8], offset: usize) -> Self {
        let mut records = Self::new(buffer);
        records.packets.offset = offset;
        records
    }

    pub fn offset(&self) -> usize {
        self.packets.offset
    }
}

impl Iterator for Records<'_> {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        let mut record = Record::default();
        let (mut started, mut damaged, mut follows_damage) = (false, false, false);
        for (packet, bytes) in &mut self.packets {
            match packet {
                Packet::Padding => continue,
                Packet::Bad => {
                    self.damage.bytes += bytes.len() as u64;
                    damaged = true;
                }
                _ if packet.is_pc() && record.pc.is_some() && !damaged => {
                    self.damage.records += 1;
                    (record, follows_damage) = (Record::default(), true);
                    record.take(packet);
                }
                _ => record.take(packet),
            }
            started = true;
            if packet.ends_record() {
                if !damaged && (!follows_damage || record.looks_complete()) {
                    return Some(record);
                }
                self.damage.records += u64::from(!follows_damage || record.looks_complete());
                (record, started, damaged, follows_damage) =
                    (Record::default(), false, false, true);
            }
        }
        self.damage.records += u64::from(started && (!follows_damage || record.looks_complete()));
        None
    }
}

/// An offset between two records, in a buffer that may start anywhere.
///
/// The stream has no marker, but payload that is read as headers soon falls into step with the real
/// ones. An aligned offset is preferred, because the length of an alignment packet depends on that.
pub fn boundary(buffer: &[u8]) -> Option<usize> {
    const RECORDS_IN_STEP: usize = 8;
    const ALIGNMENT: usize = 16;

    let (mut records, mut in_step) = (Records::new(buffer), 0);
    while in_step < RECORDS_IN_STEP {
        let before = records.damage;
        let is_sound = records.next()?.pc.is_some() && records.damage == before;
        in_step = if is_sound { in_step + 1 } else { 0 };
    }
    let first = records.offset();
    let ends = iter::successors(Some(first), |_| records.next().map(|_| records.offset()));
    let aligned = ends.take(2 * ALIGNMENT).find_map(|end| {
        let aligned = end.next_multiple_of(ALIGNMENT);
        buffer.get(end..aligned)?.iter().all(|&byte| byte == 0).then_some(aligned)
    });
    aligned.or(Some(first))
}

impl Record {
    pub fn is_atomic(&self) -> bool {
        use Operation::{Load, Store};
        let Some(Load(access) | Store(access)) = self.operation else { return false };
        matches!(access, Access::Ordered { atomic: true, .. })
    }

    /// Where the operation went, if it could be a call or a tail call. A conditional branch to a
    /// function's first instruction is a loop.
    pub fn call_target(&self) -> Option<Address> {
        let Some(Operation::Branch { conditional: false, role, .. }) = self.operation else {
            return None;
        };
        self.branch_target.filter(|_| role != BranchRole::Return && self.has_retired())
    }

    /// An operation on a mispredicted path is sampled too, and then discarded.
    pub fn has_retired(&self) -> bool {
        self.events.contains(Events::RETIRED)
    }

    fn looks_complete(&self) -> bool {
        self.pc.is_some() && self.operation.is_some()
    }

    #[inline]
    fn take(&mut self, packet: Packet) {
        match packet {
            Packet::Timestamp(time) => self.time = Some(time),
            Packet::Events(events) => self.events = events,
            Packet::DataSource(source) => self.source = Some(source),
            Packet::Context { register: 0 | 1, thread } => self.thread = Some(thread),
            Packet::Operation(operation) => self.operation = Some(operation),
            Packet::Latency { kind, cycles } => match kind {
                LatencyKind::Total => self.total_latency = Some(cycles),
                LatencyKind::Issue => self.issue_latency = Some(cycles),
                LatencyKind::Translation => self.translation_latency = Some(cycles),
                LatencyKind::AlternateIssue | LatencyKind::Other(_) => {}
            },
            Packet::Address { kind, value } => match kind {
                AddressKind::Instruction => self.pc = Some(value.canonical()),
                AddressKind::BranchTarget => self.branch_target = Some(value.canonical()),
                AddressKind::DataVirtual => self.data_address = Some(value.canonical()),
                AddressKind::DataPhysical => self.physical_address = Some(value.physical()),
                AddressKind::PreviousBranchTarget => {
                    self.previous_branch_target = Some(value.canonical());
                }
                AddressKind::Other(_) => {}
            },
            Packet::Context { .. } | Packet::Padding | Packet::End | Packet::Bad => {}
        }
    }
}
