//! Another process's memory, read and written as a debugger does.

use std::{
    fmt::Display,
    fs::{self, File, OpenOptions},
    io, iter,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use memmap2::MmapRaw;
use nix::{
    errno::Errno,
    sys::ptrace,
    unistd::{Pid, Whence, lseek},
};

use super::tracee::Tracee;
use crate::{base::Thread, symbol::MapsLine, sys::page_size};

const CHUNK: u64 = 4 << 20;

pub fn open(thread: impl Display) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(format!("/proc/{thread}/mem"))
}

/// Writes within one word, even if that is not writable. Some kernels allow that only to a tracer,
/// and then `thread` stays a [`Tracee`].
pub fn write(memory: &File, thread: Thread, address: u64, bytes: &[u8]) -> io::Result<()> {
    memory.write_all_at(bytes, address).or_else(|_| Tracee::stopped(thread)?.write(address, bytes))
}

/// Whether [`write`] can work. `address` is read-only memory of the agent's that nothing reads.
pub fn can_write_code(address: u64) -> bool {
    // A seccomp filter would give another error.
    let can_trace =
        || ptrace::detach(Pid::this(), None) == Err(Errno::ESRCH) && ptrace_scope() != 3;
    open("self").and_then(|memory| memory.write_all_at(&[0], address)).is_ok() || can_trace()
}

/// Yama's setting, which is 0 where a user may trace all their own processes.
pub fn ptrace_scope() -> u32 {
    let text = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    text.trim().parse().unwrap_or(0)
}

/// Reads from `start`, and leaves `bytes` as they are where a page of `holder` cannot be read.
pub fn read_what_is_there(holder: &File, start: u64, bytes: &mut [u8]) {
    let (page, mut done) = (page_size() as u64, 0);
    while done < bytes.len() {
        let at = start.wrapping_add(done as u64);
        let read = holder.read_at(&mut bytes[done..], at).ok().filter(|&length| length > 0);
        done += read.unwrap_or((page - at % page) as usize);
    }
}

pub fn file_behind(thread: Thread, MapsLine { range, .. }: &MapsLine) -> PathBuf {
    format!("/proc/{}/map_files/{:x}-{:x}", thread.0, range.start.0, range.end.0).into()
}

/// Writes to a file through a mapping, because hugetlbfs takes no `write`.
pub fn writer_to(path: &Path) -> io::Result<impl Fn(u64, &[u8]) -> io::Result<()> + use<>> {
    let mapping = MmapRaw::map_raw(&OpenOptions::new().read(true).write(true).open(path)?)?;
    let own = open("self")?;
    Ok(move |at, bytes: &[u8]| own.write_all_at(bytes, mapping.as_ptr().addr() as u64 + at))
}

/// Splits a range into pieces that are small enough to be read at once.
pub fn chunks(whole: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    whole.clone().step_by(CHUNK as usize).map(move |start| start..whole.end.min(start + CHUNK))
}

/// Which pages to read, as bits of an entry of `/proc/PID/pagemap`.
#[derive(Clone, Copy)]
pub struct Pages(u64);

impl Pages {
    pub const PRESENT: Self = Self(1 << 63);
    pub const PRESENT_OR_SWAPPED: Self = Self(3 << 62);
}

/// The pieces of `whole` that have such pages. Reading the others would allocate them.
pub fn in_use(
    thread: Thread,
    whole: Range<u64>,
    Pages(wanted): Pages,
) -> io::Result<impl Iterator<Item = Range<u64>>> {
    let (pages, page) = (File::open(format!("/proc/{}/pagemap", thread.0))?, page_size() as u64);
    Ok(chunks(whole).flat_map(move |chunk| {
        let mut entries = vec![0u64; ((chunk.end - chunk.start) / page) as usize];
        _ = pages.read_exact_at(bytemuck::cast_slice_mut(&mut entries), chunk.start / page * 8);
        let (is_used, mut end) = (|entry: &u64| entry & wanted != 0, chunk.start);
        let runs = entries.chunk_by(|a, b| is_used(a) == is_used(b)).map(|run| {
            let start = end;
            end += run.len() as u64 * page;
            // An empty piece lets the caller look at its clock.
            start..if is_used(&run[0]) { end } else { start }
        });
        runs.collect::<Vec<_>>()
    }))
}

/// The pieces of an in-memory file that hold data. Reading its holes would allocate them.
pub fn written(file: &File) -> impl Iterator<Item = Range<u64>> {
    let mut offset = 0;
    let data = iter::from_fn(move || {
        let seek = |from: u64, to| Some(lseek(file, from.cast_signed(), to).ok()?.cast_unsigned());
        let start = seek(offset, Whence::SeekData)?;
        offset = seek(start, Whence::SeekHole)?;
        Some(start..offset)
    });
    data.flat_map(chunks)
}

/// The paths of all that a thread has open.
pub fn open_files(thread: Thread) -> io::Result<impl Iterator<Item = PathBuf>> {
    Ok(fs::read_dir(format!("/proc/{}/fd", thread.0))?.flatten().map(|entry| entry.path()))
}
