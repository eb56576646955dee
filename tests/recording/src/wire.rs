//! The pieces that all records are made of.

use bytes::BufMut;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Mmap = 1,
    Lost = 2,
    Comm = 3,
    Exit = 4,
    Fork = 7,
    Sample = 9,
    Mmap2 = 10,
    Aux = 11,
    ItraceStart = 12,
    LostSamples = 13,
    Switch = 14,
    SwitchCpuWide = 15,
    Ksymbol = 17,
    CallchainDeferred = 22,
    Attr = 64,
    BuildId = 67,
    FinishedRound = 68,
    AuxtraceInfo = 70,
    Auxtrace = 71,
    TimeConv = 79,
    Feature = 80,
    Compressed = 81,
    Compressed2 = 83,
}

pub const MISC_KERNEL: u16 = 1;
pub const MISC_USER: u16 = 2;

/// A header and its body.
pub fn record(kind: Kind, misc: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(8 + body.len());
    bytes.put_u32_le(kind as u32);
    bytes.put_u16_le(misc);
    bytes.put_u16_le(u16::try_from(8 + body.len()).expect("a record is under 64 KiB"));
    bytes.put_slice(body);
    bytes
}

pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Two 32-bit fields as one word.
pub fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// Ended by at least one zero, and padded to a whole word.
pub fn terminated(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

pub fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}

pub fn misc_of(address: u64) -> u16 {
    if is_kernel(address) { MISC_KERNEL } else { MISC_USER }
}
