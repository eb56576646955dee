//! Splits a buffer into packets.

use super::Operation;
use crate::base::{Address, Thread, Ticks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    /// A run of padding, or an alignment packet with the bytes that it skips.
    Padding,
    End,
    Timestamp(Ticks),
    Events(Events),
    DataSource(u64),
    /// `register` is 0 for `CONTEXTIDR_EL1` and 1 for `CONTEXTIDR_EL2`.
    Context {
        register: u8,
        thread: Thread,
    },
    Operation(Operation),
    Latency {
        kind: LatencyKind,
        cycles: u16,
    },
    Address {
        kind: AddressKind,
        value: RawAddress,
    },
    /// A byte that starts no packet, or a packet cut off by the end of the buffer.
    Bad,
}

impl Packet {
    pub(super) fn ends_record(self) -> bool {
        matches!(self, Self::End | Self::Timestamp(_))
    }

    pub(super) fn is_pc(self) -> bool {
        matches!(self, Self::Address { kind: AddressKind::Instruction, .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LatencyKind {
    /// From dispatch to completion, which includes the wait for operands.
    Total,
    Issue,
    Translation,
    AlternateIssue,
    Other(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    Instruction,
    BranchTarget,
    DataVirtual,
    DataPhysical,
    PreviousBranchTarget,
    Other(u8),
}

/// 56 bits of address, under a byte whose meaning depends on the kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawAddress(pub u64);

impl RawAddress {
    /// Bit 55 tells kernel from user addresses. This also strips a pointer's tag.
    #[inline]
    pub fn canonical(self) -> Address {
        Address(((self.0 << 8).cast_signed() >> 8).cast_unsigned())
    }

    #[inline]
    pub fn physical(self) -> u64 {
        self.0 << 8 >> 8
    }

    /// The exception level, which only the address of an instruction carries.
    pub fn exception_level(self) -> u8 {
        (self.0 >> 61 & 3) as u8
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Events: u64 {
        const EXCEPTION = 1;
        const RETIRED = 1 << 1;
        const L1_ACCESS = 1 << 2;
        const L1_MISS = 1 << 3;
        const TLB_ACCESS = 1 << 4;
        const TLB_MISS = 1 << 5;
        const NOT_TAKEN = 1 << 6;
        const MISPREDICTED = 1 << 7;
        const LLC_ACCESS = 1 << 8;
        const LLC_MISS = 1 << 9;
        const REMOTE = 1 << 10;
        const MISALIGNED = 1 << 11;
        const TRANSACTIONAL = 1 << 16;
        const PARTIAL_PREDICATE = 1 << 17;
        const EMPTY_PREDICATE = 1 << 18;
        const L2_ACCESS = 1 << 19;
        const L2_MISS = 1 << 20;
        const HIT_MODIFIED = 1 << 21;
        const RECENTLY_FETCHED = 1 << 22;
        const SNOOPED = 1 << 23;
        const STREAMING_SVE = 1 << 24;
        const SHARED_SME_UNIT = 1 << 25;
    }
}

/// Yields each packet with its bytes. The buffer must start where the ring is aligned.
pub struct Packets<'a> {
    buffer: &'a [u8],
    pub(super) offset: usize,
}

impl<'a> Packets<'a> {
    pub fn new(buffer: &'a [u8]) -> Self {
        Self::resume(buffer, 0)
    }

    /// Starts at `offset`, whose byte is taken to be a packet's header.
    pub fn resume(buffer: &'a [u8], offset: usize) -> Self {
        Self { buffer, offset }
    }
}

impl<'a> Iterator for Packets<'a> {
    type Item = (Packet, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = &self.buffer[self.offset..];
        let (packet, length) = match *rest {
            [] => return None,
            [0x00, ..] => (Packet::Padding, rest.iter().take_while(|&&byte| byte == 0).count()),
            [0x01, ..] => (Packet::End, 1),
            [first @ 0x20..=0x23, 0x00, ..] => {
                let alignment = 2 << (first & 3);
                (Packet::Padding, (alignment - self.offset % alignment).min(rest.len()))
            }
            [first @ 0x20..=0x23, header @ (0x98..=0x9f | 0xb0..=0xb7), ref payload @ ..] => {
                let (packet, length) = with_payload(header, (first & 3) << 3, payload);
                (packet, length + 1)
            }
            [header, ref payload @ ..] => with_payload(header, 0, payload),
        };
        self.offset += length;
        Some((packet, &rest[..length]))
    }
}

/// The packet that `header` starts, and its length. `high_index` comes from an extended header.
#[inline]
fn with_payload(header: u8, high_index: u8, following: &[u8]) -> (Packet, usize) {
    let size = size_after(header);
    let value = match following.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes) & u64::MAX >> (64 - 8 * size),
        None => following.iter().take(size).rfold(0, |value, &byte| value << 8 | u64::from(byte)),
    };
    let index = high_index | header & 7;
    let packet = match header {
        0x71 => Packet::Timestamp(Ticks(value)),
        0x42 | 0x52 | 0x62 | 0x72 => Packet::Events(Events::from_bits_retain(value)),
        0x43 | 0x53 | 0x63 | 0x73 => Packet::DataSource(value),
        0x64..=0x67 => Packet::Context { register: header & 3, thread: Thread(value as u32) },
        0x48..=0x4b => Packet::Operation(Operation::decode(header & 3, value as u8)),
        0x98..=0x9f => Packet::Latency { kind: latency_kind(index), cycles: value as u16 },
        0xb0..=0xb7 => Packet::Address { kind: address_kind(index), value: RawAddress(value) },
        _ => return (Packet::Bad, 1),
    };
    if following.len() < size { (Packet::Bad, 1 + following.len()) } else { (packet, 1 + size) }
}

/// The size of the payload, given all the bytes of a packet that has one.
pub(super) fn payload_size(packet: &[u8]) -> usize {
    match *packet {
        [0x20..=0x23, header, ..] | [header, ..] => size_after(header),
        [] => 0,
    }
}

fn size_after(header: u8) -> usize {
    1 << (header >> 4 & 3)
}

fn latency_kind(index: u8) -> LatencyKind {
    match index {
        0 => LatencyKind::Total,
        1 => LatencyKind::Issue,
        2 => LatencyKind::Translation,
        4 => LatencyKind::AlternateIssue,
        _ => LatencyKind::Other(index),
    }
}

fn address_kind(index: u8) -> AddressKind {
    match index {
        0 => AddressKind::Instruction,
        1 => AddressKind::BranchTarget,
        2 => AddressKind::DataVirtual,
        3 => AddressKind::DataPhysical,
        4 => AddressKind::PreviousBranchTarget,
        _ => AddressKind::Other(index),
    }
}
