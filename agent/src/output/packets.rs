//! SPE packets as text, line for line as `perf report -D` prints them.

use std::fmt::{Result, Write};

use super::labels;
use crate::model::{
    RingOwner,
    spe::{AddressKind, ExecutionUnit, LatencyKind, Operation, Packet, Packets, RawAddress},
};

/// The most bytes on a line.
const WIDTH: usize = 16;
const BLANKS: &str = "                                                 ";
const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// What comes before a payload's packets.
pub fn heading(ring: RingOwner, size: Option<u64>, out: &mut String) -> Result {
    if ring != RingOwner::default() {
        let (thread, cpu) = (ring.thread.map(|thread| thread.0), ring.cpu.map(|cpu| cpu.0));
        let [thread, cpu] = [thread, cpu].map(|id| id.map_or(-1, i64::from));
        writeln!(out, "\nPERF_RECORD_AUXTRACE tid: {thread}  cpu: {cpu}")?;
    }
    match size {
        Some(size) => writeln!(out, ". ... ARM SPE data: size {size:#x} bytes"),
        None => writeln!(out, ". ... ARM SPE data: size unknown"),
    }
}

/// Takes a payload in pieces, and gives the same text wherever those were cut.
#[derive(Default)]
pub struct PacketLines {
    /// The bytes of a line of padding that the next piece may continue.
    padding: Vec<u8>,
    padding_offset: u64,
}

impl PacketLines {
    /// `piece` starts with a packet, at a multiple of 16 in a payload of `size` bytes.
    pub fn add(
        &mut self,
        piece: &[u8],
        offset: u64,
        size: Option<u64>,
        out: &mut String,
    ) -> Result {
        let mut at = 0;
        while let Some((packet, bytes)) = Packets::resume(piece, at).next() {
            let position = offset + at as u64;
            let left = size.unwrap_or(u64::MAX).saturating_sub(position);
            let (packet, bytes) = as_perf_reads(packet, bytes, left);
            if packet == Packet::Padding {
                self.pad(bytes, position, out)?;
            } else {
                self.finish(out)?;
                line(packet, bytes, position, out)?;
            }
            at += bytes.len();
        }
        Ok(())
    }

    /// Writes what was held back, at the end of a payload.
    pub fn finish(&mut self, out: &mut String) -> Result {
        if !self.padding.is_empty() {
            line(Packet::Padding, &self.padding, self.padding_offset, out)?;
            self.padding.clear();
        }
        Ok(())
    }

    fn pad(&mut self, mut bytes: &[u8], mut offset: u64, out: &mut String) -> Result {
        if is_alignment(bytes) {
            self.finish(out)?;
        }
        while !bytes.is_empty() {
            if self.padding.is_empty() {
                self.padding_offset = offset;
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(WIDTH - self.padding.len()));
            self.padding.extend(taken);
            (bytes, offset) = (rest, offset + taken.len() as u64);
            if self.padding.len() == WIDTH {
                self.finish(out)?;
            }
        }
        Ok(())
    }
}

fn is_alignment(padding: &[u8]) -> bool {
    padding[0] != 0
}

/// perf calls one byte bad and reads on if the payload's end cuts a packet off. It does the same
/// for an alignment packet with less than its whole alignment `left`.
fn as_perf_reads(packet: Packet, bytes: &[u8], left: u64) -> (Packet, &[u8]) {
    let lacks_room = packet == Packet::Padding && is_alignment(bytes) && left < 2 << (bytes[0] & 3);
    if packet == Packet::Bad || lacks_room { (Packet::Bad, &bytes[..1]) } else { (packet, bytes) }
}

fn line(packet: Packet, bytes: &[u8], offset: u64, out: &mut String) -> Result {
    write!(out, ".  {offset:08x}: ")?;
    for byte in bytes {
        out.push(' ');
        out.push(DIGITS[usize::from(byte >> 4)].into());
        out.push(DIGITS[usize::from(byte & 15)].into());
    }
    out.push_str(&BLANKS[3 * bytes.len()..]);
    describe(packet, out)?;
    out.write_char('\n')
}

fn describe(packet: Packet, out: &mut String) -> Result {
    match packet {
        Packet::Padding => out.write_str("PAD"),
        Packet::End => out.write_str("END"),
        Packet::Bad => out.write_str("Bad packet!"),
        Packet::Timestamp(ticks) => write!(out, "TS {}", ticks.0.cast_signed()),
        Packet::DataSource(source) => write!(out, "DATA-SOURCE {}", source.cast_signed()),
        Packet::Context { register, thread } => {
            write!(out, "CONTEXT {:#x} el{}", thread.0, register + 1)
        }
        Packet::Events(events) => {
            out.push_str("EV");
            labels::events(events, out)
        }
        Packet::Operation(operation) => {
            out.push_str(class(operation));
            labels::details(operation, out)
        }
        Packet::Latency { kind, cycles } => {
            let label = match kind {
                LatencyKind::Total => "TOT",
                LatencyKind::Issue => "ISSUE",
                LatencyKind::Translation => "XLAT",
                LatencyKind::AlternateIssue | LatencyKind::Other(_) => "",
            };
            write!(out, "LAT {cycles} {label}")
        }
        Packet::Address { kind, value } => address(kind, value, out),
    }
}

fn class(operation: Operation) -> &'static str {
    match operation {
        Operation::Other { unit: ExecutionUnit::Sve(_), .. } => "SVE-OTHER",
        Operation::Other { unit: ExecutionUnit::Sme { .. }, .. } => "SME-OTHER",
        Operation::Other { .. } => "OTHER",
        Operation::Load(_) => "LD",
        Operation::Store(_) => "ST",
        Operation::Branch { .. } => "B",
        Operation::Reserved { .. } => "OP-TYPE",
    }
}

fn address(kind: AddressKind, value: RawAddress, out: &mut String) -> Result {
    let (low, non_secure) = (value.physical(), value.0 >> 63);
    let label = match kind {
        AddressKind::Instruction => "PC",
        AddressKind::BranchTarget => "TGT",
        AddressKind::PreviousBranchTarget => "PBT",
        AddressKind::DataVirtual => return write!(out, "VA {:#x}", value.0),
        AddressKind::DataPhysical => {
            let (checked, tag) = (value.0 >> 62 & 1, value.0 >> 56 & 15);
            return write!(out, "PA {low:#x} ns={non_secure} ch={checked} pat={tag:x}");
        }
        AddressKind::Other(index) => return write!(out, "ADDR {:#x} ({index})", value.0),
    };
    write!(out, "{label} {low:#x} el{} ns={non_secure}", value.exception_level())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn text(payload: &[u8], piece_size: usize) -> String {
        let (mut lines, mut out) = (PacketLines::default(), String::new());
        for (index, piece) in payload.chunks(piece_size).enumerate() {
            lines.add(piece, (index * piece_size) as u64, None, &mut out).unwrap();
        }
        lines.finish(&mut out).unwrap();
        out
    }

    proptest! {
        #[test]
        fn cuts_leave_no_trace(payload in vec(prop_oneof![20 => Just(0u8), 1 => Just(1)], 1..200)) {
            prop_assert_eq!(text(&payload, 16), text(&payload, payload.len()));
        }

        #[test]
        fn every_byte_is_shown_once(payload in vec(any::<u8>(), 1..200)) {
            let text = text(&payload, payload.len());
            let shown = text.lines().flat_map(|line| line[12..62].split_whitespace());
            let shown: Vec<_> = shown.map(|hex| u8::from_str_radix(hex, 16).unwrap()).collect();
            prop_assert_eq!(shown, payload);
        }
    }
}
