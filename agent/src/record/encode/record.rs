//! One record, as 64-bit words. The kernel's types end with a `sample_id`: task, time, CPU and id.

use std::ops::Range;

use perf_event_open_sys::bindings as abi;

use super::bytes::ByteWriter;
use crate::{
    base::{Cpu, FileId, Time},
    perfdata::{MapRecord, Sideband, Task},
    symbol::BuildId,
};

const TRAILER_WORDS: usize = 4;
/// perf stores no more bytes of a build id.
const BUILD_ID_SIZE: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerfRecord(Vec<u64>);

/// A borrowed record, which may still be in the kernel's ring buffer.
#[derive(Clone, Copy)]
pub struct RecordView<'a>(pub &'a [u64]);

impl PerfRecord {
    /// `None` if the record is too long for the header's 16-bit size.
    pub fn try_new(kind: u32, misc: u32, body: &ByteWriter) -> Option<Self> {
        let size = u16::try_from(8 + body.0.len().next_multiple_of(8)).ok()?;
        let bytes = ByteWriter::default().u32(kind).u16(misc as u16).u16(size).raw(&body.0);
        Some(Self(bytemuck::pod_collect_to_vec(&bytes.0)))
    }

    /// Panics if the record is too long, so `body` should hold little more than a path.
    pub fn new(kind: u32, misc: u32, body: &ByteWriter) -> Self {
        Self::try_new(kind, misc, body).expect("a path fits in a record")
    }

    /// A synthesized kernel record. Its `sample_id` is zero, which dates it before the recording.
    pub fn stamped(kind: u32, misc: u32, body: ByteWriter) -> Self {
        Self::new(kind, misc, &body.words(&[0; TRAILER_WORDS]))
    }

    #[must_use]
    pub fn at(mut self, time: Time) -> Self {
        if let [.., own, _cpu, _event] = &mut self.0[..] {
            *own = time.0;
        }
        self
    }

    pub fn view(&self) -> RecordView<'_> {
        RecordView(&self.0)
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<'a> RecordView<'a> {
    pub fn kind(self) -> u32 {
        self.0[0] as u32
    }

    pub fn misc(self) -> u32 {
        u32::from((self.0[0] >> 32) as u16)
    }

    /// The words between the header and the `sample_id` trailer.
    pub fn body(self) -> &'a [u64] {
        self.0.get(1..self.0.len().saturating_sub(TRAILER_WORDS)).unwrap_or_default()
    }

    pub fn time(self) -> Time {
        Time(self.in_trailer(1))
    }

    pub fn cpu(self) -> Cpu {
        Cpu(self.in_trailer(2) as u32)
    }

    fn in_trailer(self, index: usize) -> u64 {
        self.0.last_chunk::<TRAILER_WORDS>().map_or(0, |trailer| trailer[index])
    }

    /// The kernel's id of the event, if this is a sample.
    pub fn sampled_by(self) -> Option<u64> {
        self.0.get(1).copied().filter(|_| self.kind() == abi::PERF_RECORD_SAMPLE)
    }

    pub fn sideband(self) -> Option<Sideband> {
        Sideband::of_record(bytemuck::cast_slice(self.0))
    }

    pub fn to_record(self) -> PerfRecord {
        PerfRecord(self.0.to_vec())
    }

    /// The program's id, if this is the `BPF_EVENT` record of a load.
    pub fn loaded_program(self) -> Option<u32> {
        self.program_of(abi::PERF_BPF_EVENT_PROG_LOAD)
    }

    pub fn unloaded_program(self) -> Option<u32> {
        self.program_of(abi::PERF_BPF_EVENT_PROG_UNLOAD)
    }

    fn program_of(self, event: u32) -> Option<u32> {
        let first = *self.body().first().filter(|_| self.kind() == abi::PERF_RECORD_BPF_EVENT)?;
        (u32::from(first as u16) == event).then_some((first >> 32) as u32)
    }
}

/// What an `MMAP2` record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mmap2 {
    /// `None` for the kernel and its modules.
    pub task: Option<Task>,
    pub range: Range<u64>,
    pub file_offset: u64,
    pub file: FileId,
    /// If present, replaces `file` in the record.
    pub build_id: Option<BuildId>,
    /// `protection` and `flags` are `mmap`'s `PROT_*` and `MAP_*` bits.
    pub protection: i32,
    pub flags: i32,
    pub name: Box<[u8]>,
}

impl Mmap2 {
    pub fn parse(record: RecordView<'_>) -> Option<Self> {
        if record.kind() != abi::PERF_RECORD_MMAP2 {
            return None;
        }
        let (task, mapped) = match record.sideband()? {
            Sideband::Mmap(task, mapped) => (Some(task), mapped),
            Sideband::KernelMmap(mapped) => (None, mapped),
            _ => return None,
        };
        let MapRecord { range, file_offset, name, build_id, inode, protection, flags, .. } =
            *mapped;
        let (range, file) = (range.start.0..range.end.0, inode.unwrap_or_default().file);
        Some(Self { task, range, file_offset, file, build_id, protection, flags, name })
    }

    pub fn record(&self) -> PerfRecord {
        let (ids, mut misc) = match self.task {
            Some(task) => ([task.process.0, task.thread.0], abi::PERF_RECORD_MISC_USER),
            None => ([u32::MAX, 0], abi::PERF_RECORD_MISC_KERNEL),
        };
        if self.protection & nix::libc::PROT_EXEC == 0 {
            misc |= abi::PERF_RECORD_MISC_MMAP_DATA;
        }
        let Range { start, end } = self.range;
        let body = ByteWriter::default().u32(ids[0]).u32(ids[1]);
        let body = body.words(&[start, end - start, self.file_offset]);
        let body = if let Some(id) = &self.build_id {
            misc |= abi::PERF_RECORD_MISC_MMAP_BUILD_ID;
            body.u32(id.bytes().len().min(BUILD_ID_SIZE) as u32).fixed(id.bytes(), BUILD_ID_SIZE)
        } else {
            let FileId { device, inode } = self.file;
            body.u32(nix::libc::major(device)).u32(nix::libc::minor(device)).words(&[inode, 0])
        };
        let body = body.u32(self.protection as u32).u32(self.flags as u32);
        // `/proc` can show a longer path than any file can be opened by.
        let name = self.name.get(..nix::libc::PATH_MAX as usize - 1).unwrap_or(&self.name);
        PerfRecord::stamped(abi::PERF_RECORD_MMAP2, misc, body.name(name))
    }
}
