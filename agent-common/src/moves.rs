//! Tells when a process puts other memory in the place of its code, as those do that move their
//! code to huge pages.

use core::ops::Range;

shared! {
    /// The settings of the probe on `uprobe_munmap`.
    pub struct MoveSettings {
        /// The offsets of members of `struct vm_area_struct`, and of `struct file`.
        pub vm_start: u32,
        pub vm_end: u32,
        pub vm_pgoff: u32,
        pub vm_flags: u32,
        pub vm_file: u32,
        pub anon_vma: u32,
        pub f_inode: u32,
        pub page_shift: u32,
        /// The agent's PID namespace, or 0 for the host's.
        pub namespace_device: u32,
        pub namespace_inode: u32,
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

    /// Code of a probed file that a process has replaced. The process has been sent `SIGSTOP`.
    pub struct Move {
        pub process: u64,
        /// A [`ProbedFile::index`].
        pub file: u64,
        pub address: u64,
        pub offset: u64,
        pub length: u64,
    }
}

/// The system calls that take a mapping away from a process that goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syscall {
    Mmap,
    Mremap,
    Munmap,
    Shmat,
}

const MAP_FIXED: u64 = 0x10;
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
}

#[cfg(test)]
mod tests {
    use super::*;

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
