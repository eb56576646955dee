//! Tells when a process takes breakpoints for code or data of its own: when it puts a copy in its
//! code's place, as those do that move to huge pages, and when it maps a probed file to read it.

use core::ops::Range;

shared! {
    /// The settings of the probes on `uprobe_munmap` and `uprobe_write_opcode`.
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

impl Move {
    /// In the place of a file, for a process that maps one in order to read it. The record then has
    /// the address of a breakpoint, and the size of the file.
    pub const READ: u64 = u64::MAX;

    /// A file's size and the place of its first breakpoint in a page are all that tells it from
    /// others, since older kernels do not say into which mapping they write.
    #[inline(always)]
    pub fn key_of_read(size: u64, breakpoint: u64) -> u64 {
        (size << 12) | (breakpoint & 0xfff)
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

const PROT_EXEC: u64 = 4;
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

    /// The length that it maps as data. A reader gives the size of the file. Loaders also map code
    /// as data at first, but glibc's says `MAP_DENYWRITE`, and the others round the length.
    #[inline(always)]
    pub fn maps_to_read(self, [_, length, protection, flags, _]: [u64; 5]) -> Option<u64> {
        (self == Self::Mmap && protection & PROT_EXEC == 0 && flags & MAP_DENYWRITE == 0)
            .then_some(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loader_is_no_reader() {
        let (read, private) = (1, 2);
        let length = |protection, flags| Syscall::Mmap.maps_to_read([0, 77, protection, flags, 3]);
        assert_eq!(length(read, private), Some(77));
        assert_eq!(length(read, private | MAP_DENYWRITE), None);
        assert_eq!(length(read | PROT_EXEC, private), None);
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
