//! Where the packets of one kind of record lie.
//!
//! The headers alone decide how bytes split into packets. So any record that has the same headers
//! and padding at the same offsets can be read without splitting it.

use std::mem;

use super::{
    AddressKind, Events, LatencyKind, Operation, Packet, Packets, RawAddress, Record,
    packet::payload_size,
};
use crate::base::{Thread, Ticks};

/// The length in bytes of the longest record that gets a layout.
const WIDTH: usize = 64;

/// The bytes from a record's start on. A word at any `u8` offset is in bounds, and needs no check.
pub type RecordBytes = [u8; u8::MAX as usize + size_of::<u64>()];

/// The headers and payload offsets of one kind of record. It is aligned, with its arrays first, for
/// vector instructions. Its size is then a power of two.
#[repr(C, align(256))]
pub struct Layout {
    /// All ones at each byte that is no payload.
    mask: [u8; WIDTH],
    headers: [u8; WIDTH],
    pub length: u8,
    payloads: Payloads,
    /// The operation for each payload byte, in the class that the operation packet's header gives.
    operations: &'static [Option<Operation>; 256],
}

/// The offsets of a few header bytes that tell some layouts apart.
#[derive(Clone, Copy, Default)]
pub struct Telltales([u8; 3]);

/// Where the payload of each field of a [`Record`] lies.
#[derive(Default)]
struct Payloads {
    pc: PayloadPosition,
    operation: PayloadPosition,
    events: PayloadPosition,
    source: PayloadPosition,
    total_latency: PayloadPosition,
    issue_latency: PayloadPosition,
    translation_latency: PayloadPosition,
    data_address: PayloadPosition,
    physical_address: PayloadPosition,
    branch_target: PayloadPosition,
    previous_branch_target: PayloadPosition,
    thread: PayloadPosition,
    time: PayloadPosition,
}

/// Where one packet's payload lies. An absent packet's reads as zero, which takes no branch.
#[derive(Clone, Copy, Default)]
struct PayloadPosition {
    is_present: bool,
    offset: u8,
    mask: u64,
}

impl Layout {
    /// A placeholder layout that fits no frame.
    pub fn none() -> Self {
        Self {
            mask: [0; WIDTH],
            headers: [1; WIDTH],
            length: 0,
            payloads: Payloads::default(),
            operations: &[None; _],
        }
    }

    /// The layout of the record that starts `frame`. `None` if the record is too long or damaged,
    /// or has an alignment packet, whose length depends on where it is.
    pub fn of(frame: &RecordBytes) -> Option<Self> {
        let mut layout = Self { headers: [0; WIDTH], ..Self::none() };
        for (packet, bytes) in Packets::new(&frame[..WIDTH]) {
            let size = match packet {
                Packet::Padding if bytes[0] == 0 => 0,
                Packet::Padding | Packet::Bad => return None,
                Packet::End => 0,
                _ if packet.is_pc() && layout.payloads.pc.is_present => return None,
                _ => payload_size(bytes),
            };
            let start = usize::from(layout.length);
            let header = start..start + bytes.len() - size;
            layout.mask[header.clone()].fill(u8::MAX);
            layout.headers[header.clone()].copy_from_slice(&frame[header.clone()]);
            layout.length += bytes.len() as u8;
            if size > 0 {
                let mask = u64::MAX >> (64 - 8 * size);
                let payload = PayloadPosition { is_present: true, offset: header.end as u8, mask };
                layout.payloads.place(packet, payload);
            }
            if let Packet::Operation(_) = packet {
                layout.operations = Operation::table(bytes[0] & 3);
            }
            if packet.ends_record() {
                return Some(layout);
            }
        }
        None
    }

    /// Has no early exit, so that it compiles to a few vector instructions.
    #[inline]
    pub fn fits(&self, frame: &RecordBytes) -> bool {
        (0..WIDTH).fold(0, |odd, at| odd | frame[at] & self.mask[at] ^ self.headers[at]) == 0
    }

    #[expect(clippy::inline_always, reason = "the fields that a caller ignores then cost nothing")]
    #[inline(always)]
    pub fn read(&self, frame: &RecordBytes) -> Record {
        let payloads = &self.payloads;
        let value = |payload: PayloadPosition| payload.is_present.then_some(payload.read(frame));
        let address = |payload| value(payload).map(|it| RawAddress(it).canonical());
        let cycles = |payload| value(payload).map(|it| it as u16);
        Record {
            pc: address(payloads.pc),
            operation: self.operations[usize::from(frame[usize::from(payloads.operation.offset)])],
            events: Events::from_bits_retain(payloads.events.read(frame)),
            source: value(payloads.source),
            total_latency: cycles(payloads.total_latency),
            issue_latency: cycles(payloads.issue_latency),
            translation_latency: cycles(payloads.translation_latency),
            data_address: address(payloads.data_address),
            physical_address: value(payloads.physical_address).map(|it| RawAddress(it).physical()),
            branch_target: address(payloads.branch_target),
            previous_branch_target: address(payloads.previous_branch_target),
            thread: value(payloads.thread).map(|id| Thread(id as u32)),
            time: value(payloads.time).map(Ticks),
        }
    }
}

impl Telltales {
    pub fn of(layouts: &[&Layout]) -> Self {
        let told_apart = |telltales: Self| {
            let mut seen = [false; 256];
            let signatures = layouts.iter().map(|layout| telltales.signature(&layout.headers));
            signatures.filter(|&it| !mem::replace(&mut seen[usize::from(it)], true)).count()
        };
        let is_header = |at: &u8| layouts.iter().all(|layout| layout.mask[usize::from(*at)] != 0);
        // Every record starts with a header, so offset 0 does no harm.
        let mut best = Self::default();
        for nth in 0..best.0.len() {
            if told_apart(best) == layouts.len() {
                break;
            }
            let tries = (0..WIDTH as u8).filter(is_header).map(|at| {
                let mut tried = best;
                tried.0[nth] = at;
                tried
            });
            best = tries.max_by_key(|&tried| told_apart(tried)).unwrap_or(best);
        }
        best
    }

    /// Hashes the telltale bytes: equal for all records of a layout, and seldom for two layouts.
    #[inline]
    pub fn signature(self, record: &[u8]) -> u8 {
        self.0.iter().fold(0, |sum, &at| sum.wrapping_mul(5).wrapping_add(record[usize::from(at)]))
    }
}

impl Payloads {
    fn place(&mut self, packet: Packet, payload: PayloadPosition) {
        let field = match packet {
            Packet::Operation(_) => &mut self.operation,
            Packet::Timestamp(_) => &mut self.time,
            Packet::Events(_) => &mut self.events,
            Packet::DataSource(_) => &mut self.source,
            Packet::Context { register: 0 | 1, .. } => &mut self.thread,
            Packet::Latency { kind, .. } => match kind {
                LatencyKind::Total => &mut self.total_latency,
                LatencyKind::Issue => &mut self.issue_latency,
                LatencyKind::Translation => &mut self.translation_latency,
                LatencyKind::AlternateIssue | LatencyKind::Other(_) => return,
            },
            Packet::Address { kind, .. } => match kind {
                AddressKind::Instruction => &mut self.pc,
                AddressKind::BranchTarget => &mut self.branch_target,
                AddressKind::DataVirtual => &mut self.data_address,
                AddressKind::DataPhysical => &mut self.physical_address,
                AddressKind::PreviousBranchTarget => &mut self.previous_branch_target,
                AddressKind::Other(_) => return,
            },
            Packet::Context { .. } | Packet::Padding | Packet::End | Packet::Bad => return,
        };
        *field = payload;
    }
}

impl PayloadPosition {
    #[inline]
    fn read(self, frame: &RecordBytes) -> u64 {
        let word = frame[usize::from(self.offset)..].first_chunk();
        word.map_or(0, |&word| u64::from_le_bytes(word)) & self.mask
    }
}
