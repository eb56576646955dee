//! Detects when a process mistakes uprobe breakpoints for its own code or data: when it replaces
//! its code with a copy, runs a copy elsewhere, or maps a probed file to read it.

use core::ops::Range;

shared! {
    /// The settings of the probes that hold a thread for the guard.
    pub struct MoveSettings {
        /// The offsets of members of `struct vm_area_struct`, `struct file` and `struct task_struct`.
        pub vm_start: u32,
        pub vm_end: u32,
        pub vm_pgoff: u32,
        pub vm_flags: u32,
        pub vm_file: u32,
        pub anon_vma: u32,
        pub f_inode: u32,
        pub ptrace: u32,
        pub page_shift: u32,
        /// The guard's PID namespace, or 0 for the host's.
        pub namespace_device: u32,
        pub namespace_inode: u32,
        /// The guard's process id. It is never stopped, since nobody would continue it.
        pub guard: u32,
        /// Zero if the guard can send `SIGCONT` only to the processes of `user`.
        pub signals_all: u32,
        pub user: u32,
    }

    /// The guard maps a file at `address` and unmaps it, and the probe gives the file's inode.
    pub struct InodeQuery {
        pub address: u64,
        pub inode: u64,
    }

    pub struct ProbedFile {
        pub index: u64,
        /// The file offsets of the first and the last uprobe.
        pub first: u64,
        pub last: u64,
    }

    /// A thread that waits for the guard to become its tracer.
    pub struct Hold {
        pub process: u32,
        pub thread: u32,
        /// The address of the breakpoint that it has hit, or 0 if it has been sent `SIGSTOP`.
        pub trap: u64,
    }

    /// Code of a probed file that a thread has replaced, or has mapped to read it.
    pub struct Move {
        pub thread: u32,
        /// A [`ProbedFile::index`], or [`Move::READ`].
        pub file: u32,
        pub address: u64,
        pub offset: u64,
        pub length: u64,
    }
}

impl Move {
    /// The `file` of a mapping made for reading. The process's mappings show what it reads.
    pub const READ: u32 = u32::MAX;
}

impl ProbedFile {
    #[inline(always)]
    pub fn may_have_uprobes(&self, offset: u64, length: u64) -> bool {
        offset <= self.last && self.first < offset.wrapping_add(length)
    }
}

/// The per-thread state that one probe leaves for the next.
#[derive(Clone, Copy)]
pub enum Stage {
    /// The thread is mapping a probed file to read it, and the mapping may get breakpoints.
    Reading = 1,
    /// The guard has been sent a [`Hold`] for the thread.
    Held,
    /// The thread has breakpoints of its own, which the guard leaves alone.
    Spared,
}

impl Stage {
    /// The length of the array of stages. Threads share entries, so none needs cleaning up at exit.
    pub const PLACES: u32 = 4096;

    #[inline(always)]
    pub fn place(thread: u32) -> u32 {
        thread % Self::PLACES
    }

    /// The array entry which says that `thread` is at this stage.
    #[inline(always)]
    pub fn of(self, thread: u32) -> u64 {
        (u64::from(thread) << 32) | self as u64
    }
}

/// The system calls that change a process's mappings, other than by exec or exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syscall {
    Mmap,
    Mremap,
    Munmap,
    Shmat,
    /// Any other call, such as `mprotect`, which can only split a mapping.
    Other,
}

const VM_WRITE: u64 = 2;
pub const VM_EXEC: u64 = 4;
const VM_MAYSHARE: u64 = 0x80;
const MAP_FIXED: u64 = 0x10;
const MAP_DENYWRITE: u64 = 0x800;
const MREMAP_FIXED: u64 = 2;
const SHM_REMAP: u64 = 0o40000;

impl Syscall {
    /// The part of the mapping `code` that this call takes away, unless it unloads a whole library.
    #[inline(always)]
    pub fn replaces(self, arguments: [u64; 5], code: &Range<u64>) -> Option<Range<u64>> {
        let [first, second, third, flags, fifth] = arguments;
        let (start, length) = match self {
            Self::Mmap if flags & MAP_FIXED != 0 => (first, second),
            Self::Mremap if flags & MREMAP_FIXED != 0 => (fifth, third),
            Self::Shmat if third & SHM_REMAP != 0 => (second, code.end),
            // `dlclose` unmaps a library's data in the same call.
            Self::Munmap if first >= code.start && first.wrapping_add(second) <= code.end => {
                (first, second)
            }
            _ => return None,
        };
        let part = start.max(code.start)..start.wrapping_add(length).min(code.end);
        (part.start < part.end).then_some(part)
    }

    /// Whether a mapping that the call makes or splits is only read. A split sets breakpoints anew
    /// in both halves. glibc's loader maps code as data first too, but with `MAP_DENYWRITE`.
    #[inline(always)]
    pub fn maps_to_read(self, [_, _, _, flags, _]: [u64; 5], vm_flags: u64) -> bool {
        let is_loader = self == Self::Mmap && flags & MAP_DENYWRITE != 0;
        vm_flags & (VM_WRITE | VM_EXEC | VM_MAYSHARE) == 0 && !is_loader
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loader_is_no_reader() {
        let (read, private) = (1, 2);
        let reads = |vm_flags, flags| Syscall::Mmap.maps_to_read([0, 77, read, flags, 3], vm_flags);
        assert!(reads(read, private));
        assert!(!reads(read, private | MAP_DENYWRITE));
        assert!(!reads(read | VM_EXEC, private));
    }

    #[test]
    fn only_what_lands_on_the_code_replaces_it() {
        let (private, may_move) = (2, 1);
        for (syscall, arguments, expected) in [
            (Syscall::Mmap, [30, 10, 7, private | MAP_FIXED, 0], Some(30..40)),
            (Syscall::Mmap, [10, 90, 7, private | MAP_FIXED, 0], Some(20..60)),
            (Syscall::Mmap, [60, 10, 3, private | MAP_FIXED, 0], None),
            (Syscall::Mmap, [30, 10, 7, private, 0], None),
            (Syscall::Mremap, [900, 10, 10, may_move | MREMAP_FIXED, 50], Some(50..60)),
            (Syscall::Mremap, [30, 10, 10, may_move, 50], None),
            (Syscall::Shmat, [1, 40, SHM_REMAP, 0, 0], Some(40..60)),
            (Syscall::Munmap, [20, 40, 0, 0, 0], Some(20..60)),
            (Syscall::Munmap, [20, 70, 0, 0, 0], None),
        ] {
            assert_eq!(
                syscall.replaces(arguments, &(20..60)),
                expected,
                "{syscall:?} {arguments:?}"
            );
        }
    }
}
