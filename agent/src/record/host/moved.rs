//! Records code that a process moves out of a file as a mapping of that file, which perf can name too.
//!
//! Only the live process shows whether anonymous code is such a copy, or JIT code at the address of
//! an unloaded library.

use nix::libc::PROT_EXEC;
use rangemap::RangeSet;

use super::maps_line::mapping;
use crate::{
    base::Address,
    record::encode::Mmap2,
    symbol::{ProcMaps, may_be_copy},
};

const MOST_RANGES: usize = 1 << 16;

/// The address ranges at which any process has mapped a file's code. A JIT compiler can map
/// thousands of times a second, so `/proc` is read only for mappings in these ranges.
#[derive(Default)]
pub struct MovedCode(RangeSet<u64>);

impl MovedCode {
    /// Remembers the mapping's range, if it is a file's code.
    pub fn notice(&mut self, mapping: &Mmap2) {
        if is_code(mapping) && !may_be_copy(&mapping.name) {
            if self.0.len() == MOST_RANGES {
                self.0.clear();
            }
            self.0.insert(mapping.range.clone());
        }
    }

    /// If a mapping that the kernel has just reported is moved code, rewrites it as its file's.
    pub fn restore(&mut self, new: &mut Mmap2) {
        if is_code(new)
            && may_be_copy(&new.name)
            && self.0.overlaps(&new.range)
            && let Some(task) = new.task
            && let Ok(maps) = ProcMaps::of(task.process)
        {
            match maps.moved_code(&(Address(new.range.start)..Address(new.range.end))) {
                Some(line) => *new = mapping(task, &line),
                None => self.0.remove(new.range.clone()),
            }
        }
        self.notice(new);
    }
}

fn is_code(mapping: &Mmap2) -> bool {
    mapping.protection & PROT_EXEC != 0 && !mapping.range.is_empty()
}
