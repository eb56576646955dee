//! Takes fields off the front of a byte slice. Each gives `None` if it is too short.

use crate::base::{Cpu, Process, Thread, Time};

#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8], pub ByteOrder);

/// That of the host which recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    #[default]
    Little,
    Big,
}

impl ByteOrder {
    /// Turns the bytes of a number from this order to little-endian, or back.
    #[inline]
    pub fn arrange<const N: usize>(self, mut bytes: [u8; N]) -> [u8; N] {
        if self == Self::Big {
            bytes.reverse();
        }
        bytes
    }
}

/// A `perf_event_header`.
#[derive(Clone, Copy)]
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u32,
    pub size: usize,
}

impl RecordHeader {
    pub const SIZE: usize = 8;
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Self> {
        self.part(count.checked_mul(8)?)
    }

    #[inline]
    pub fn part(&mut self, bytes: u64) -> Option<Self> {
        Some(Self(self.bytes(bytes)?, self.1))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        Some(self.1.arrange(self.bytes(N as u64)?.try_into().ok()?))
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn all_words(mut self) -> impl Iterator<Item = u64> + Clone + use<'a> {
        std::iter::from_fn(move || self.u64())
    }

    #[inline]
    pub fn record_header(&mut self) -> Option<RecordHeader> {
        Some(RecordHeader { kind: self.u32()?, misc: self.u16()?.into(), size: self.u16()?.into() })
    }

    /// Reads a NUL-terminated string, padded to a multiple of 8 bytes.
    pub fn name(&mut self) -> &'a [u8] {
        let name = until_nul(self.0);
        self.0 = self.0.get((name.len() + 1).next_multiple_of(8)..).unwrap_or_default();
        name
    }

    /// Reads a string as perf's header has them: a `u32` length, then the padded text.
    pub fn text(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(String::from_utf8_lossy(until_nul(self.bytes(length.into())?)).into_owned())
    }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The task, time and CPU of a record, as far as it has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub process: Option<Process>,
    pub thread: Option<Thread>,
    pub time: Option<Time>,
    pub cpu: Option<Cpu>,
}

/// `None` for -1, which the kernel writes for a task that is gone, and perf for any task or CPU.
pub fn known(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}
