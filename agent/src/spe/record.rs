//! Gathers packets into records.

use super::{Address, AddressKind, Events, LatencyKind, Operation, Packet, Packets, Thread, Ticks};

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

/// Yields the whole records of a buffer.
///
/// A record with a bad byte is dropped up to its end, since what follows the damage may be payload
/// read as headers. So is one that the buffer cuts off.
pub struct Records<'a> {
    packets: Packets<'a>,
    /// Bytes that started no packet.
    pub bad_bytes: u64,
    /// Records that were damaged or unfinished.
    pub dropped: u64,
}

impl<'a> Records<'a> {
    pub fn new(buffer: &'a [u8]) -> Self {
        Self { packets: Packets::new(buffer), bad_bytes: 0, dropped: 0 }
    }

    /// `offset` lies between two records.
    pub(super) fn resume(buffer: &'a [u8], offset: usize) -> Self {
        let mut records = Self::new(buffer);
        records.packets.offset = offset;
        records
    }

    pub(super) fn offset(&self) -> usize {
        self.packets.offset
    }
}

impl Iterator for Records<'_> {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        let mut record = Record::default();
        let (mut started, mut damaged) = (false, false);
        for (packet, bytes) in &mut self.packets {
            match packet {
                Packet::Padding => continue,
                Packet::Bad => {
                    self.bad_bytes += bytes.len() as u64;
                    damaged = true;
                }
                _ => record.take(packet),
            }
            started = true;
            if packet.ends_record() {
                if !damaged {
                    return Some(record);
                }
                self.dropped += 1;
                (record, started, damaged) = Default::default();
            }
        }
        self.dropped += u64::from(started);
        None
    }
}

impl Record {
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
