//! Tells when a process takes breakpoints for code or data of its own: when it puts a copy in its
//! code's place, when it runs a copy elsewhere, and when it maps a probed file to read it.

use core::ops::Range;

shared! {
    /// The settings of the probes that hold a thread for the agent.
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
        /// The agent's PID namespace, or 0 for the host's.
        pub namespace_device: u32,
        pub namespace_inode: u32,
        /// The agent's process id. Nobody would continue it.
        pub agent: u32,
        /// Zero if the agent can continue only the processes of this user.
        pub signals_all: u32,
        pub user: u32,
    }

    /// The agent maps a file at `address` and unmaps it, and the probe gives the file's inode.
    pub struct InodeQuery {
        pub address: u64,
        pub inode: u64,
    }

    pub struct ProbedFile {
        pub index: u64,
        /// The offsets of its first and its last uprobe.
        pub first: u64,
        pub last: u64,
    }

    /// A thread that waits for the agent to become its tracer.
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
    /// In the place of a file. The process's mappings show which files it reads, and where.
    pub const READ: u32 = u32::MAX;
}

impl ProbedFile {
    #[inline(always)]
    pub fn may_have_uprobes(&self, offset: u64, length: u64) -> bool {
        offset <= self.last && self.first < offset.wrapping_add(length)
    }
}

/// What one probe remembers of a thread for the next.
#[derive(Clone, Copy)]
pub enum Stage {
    /// It is mapping a probed file to read it, and may be given breakpoints.
    Reading = 1,
    /// The agent has been told of it.
    Held,
    /// It has breakpoints of its own, which are none of the agent's business.
    Spared,
}

impl Stage {
    /// Threads share the places of an array, which needs no cleaning up when they end.
    pub const PLACES: u32 = 4096;

    #[inline(always)]
    pub fn place(thread: u32) -> u32 {
        thread % Self::PLACES
    }

    /// The value in a thread's place.
    #[inline(always)]
    pub fn of(self, thread: u32) -> u64 {
        (u64::from(thread) << 32) | self as u64
    }
}

/// The system calls that change the mappings of a process that goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syscall {
    Mmap,
    Mremap,
    Munmap,
    Shmat,
    /// Such as `mprotect`, which can only split one.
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
    /// The part of the mapping `code` that it takes away, unless it is unloading a whole library.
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

    /// Whether a mapping that it makes or splits is only to be read. The kernel sets breakpoints anew
    /// in both halves of a split. glibc's loader also maps code as data at first, but gives itself away.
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
