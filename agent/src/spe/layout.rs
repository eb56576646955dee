//! Where the packets of one kind of record lie.
//!
//! The headers alone decide how bytes split into packets. So any record that has the same headers
//! and padding at the same offsets can be read without splitting it.

use super::{
    AddressKind, Events, LatencyKind, Operation, Packet, Packets, RawAddress, Record, Thread,
    Ticks, packet::payload_size,
};

/// No longer record gets a layout.
const WIDTH: usize = 64;

/// The bytes from a record's start on, with room to read a whole word at any offset in it.
pub type Frame = [u8; WIDTH + size_of::<u64>()];

pub struct Layout {
    /// All ones at each byte that is no payload.
    mask: [u8; WIDTH],
    headers: [u8; WIDTH],
    pub length: usize,
    payloads: Payloads,
}

/// One for each field of a [`Record`].
#[derive(Default)]
struct Payloads {
    pc: Option<Payload>,
    /// With the class that its header gives.
    operation: Option<(u8, Payload)>,
    events: Option<Payload>,
    source: Option<Payload>,
    total_latency: Option<Payload>,
    issue_latency: Option<Payload>,
    translation_latency: Option<Payload>,
    data_address: Option<Payload>,
    physical_address: Option<Payload>,
    branch_target: Option<Payload>,
    previous_branch_target: Option<Payload>,
    thread: Option<Payload>,
    time: Option<Payload>,
}

#[derive(Clone, Copy)]
struct Payload {
    offset: u8,
    mask: u64,
}

impl Layout {
    /// Gives nothing for a record that is too long or damaged, or that has an alignment packet,
    /// whose length depends on where it is.
    pub fn of(frame: &Frame) -> Option<Self> {
        let (mask, headers, payloads) = ([0; WIDTH], [0; WIDTH], Payloads::default());
        let mut layout = Self { mask, headers, length: 0, payloads };
        for (packet, bytes) in Packets::new(&frame[..WIDTH]) {
            let size = match packet {
                Packet::Padding if bytes[0] == 0 => 0,
                Packet::Padding | Packet::Bad => return None,
                Packet::End => 0,
                _ => payload_size(bytes),
            };
            let header = layout.length..layout.length + bytes.len() - size;
            layout.mask[header.clone()].fill(u8::MAX);
            layout.headers[header.clone()].copy_from_slice(&frame[header.clone()]);
            layout.length += bytes.len();
            if size > 0 {
                let payload =
                    Payload { offset: header.end as u8, mask: u64::MAX >> (64 - 8 * size) };
                layout.payloads.place(packet, bytes[0], payload);
            }
            if packet.ends_record() {
                return Some(layout);
            }
        }
        None
    }

    /// Has no early exit, so that it compiles to a few vector instructions.
    #[inline]
    pub fn fits(&self, frame: &Frame) -> bool {
        (0..WIDTH).fold(0, |odd, at| odd | frame[at] & self.mask[at] ^ self.headers[at]) == 0
    }

    #[expect(clippy::inline_always, reason = "the fields that a caller ignores then cost nothing")]
    #[inline(always)]
    pub fn read(&self, frame: &Frame) -> Record {
        let payloads = &self.payloads;
        let value = |payload: Option<Payload>| Some(payload?.read(frame));
        let address = |payload| Some(RawAddress(value(payload)?).canonical());
        let cycles = |payload| Some(value(payload)? as u16);
        Record {
            pc: address(payloads.pc),
            operation: (payloads.operation)
                .map(|(class, payload)| Operation::decode(class, payload.read(frame) as u8)),
            events: Events::from_bits_retain(value(payloads.events).unwrap_or(0)),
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

impl Payloads {
    fn place(&mut self, packet: Packet, header: u8, payload: Payload) {
        let field = match packet {
            Packet::Operation(_) => return self.operation = Some((header & 3, payload)),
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
        *field = Some(payload);
    }
}

impl Payload {
    #[inline]
    fn read(self, frame: &Frame) -> u64 {
        // The remainder changes nothing, but proves to the compiler that the word is in bounds.
        let word = frame[usize::from(self.offset) % WIDTH..].first_chunk();
        word.map_or(0, |&word| u64::from_le_bytes(word)) & self.mask
    }
}
