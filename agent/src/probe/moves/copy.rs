//! Finds the breakpoints in a copy of some code. Pure.

use std::ops::Range;

/// What a uprobe puts in the place of an instruction's first bytes.
pub const BREAKPOINT: &[u8] =
    if cfg!(target_arch = "aarch64") { &[0xa0, 0x00, 0x20, 0xd4] } else { &[0xcc] };
const WIDTH: usize = BREAKPOINT.len();

/// How many bytes on each side identify a copy (`SAMPLE_REACH`), and a breakpoint in it.
pub const SAMPLE_REACH: usize = 128;
const CONTEXT_REACH: usize = 32;
const MOST_SAMPLES: usize = 8;

/// Code as its file has it.
pub struct Original {
    pub bytes: Vec<u8>,
    /// The offsets of our uprobes in `bytes`, in order.
    pub uprobes: Vec<usize>,
}

impl Original {
    /// Pieces of the code as they read with our breakpoints, each with its offset. There are
    /// several, because a copy that is made while uprobes come or go has only some breakpoints.
    pub fn samples(&self) -> Vec<(usize, Vec<u8>)> {
        let sample = |&uprobe: &usize| {
            let range = self.around(uprobe, SAMPLE_REACH);
            let mut bytes = self.bytes[range.clone()].to_vec();
            for &at in self.uprobes.iter().filter(|at| range.contains(at)) {
                bytes[at - range.start..][..WIDTH].copy_from_slice(BREAKPOINT);
            }
            (range.start, bytes)
        };
        let step = self.uprobes.len().div_ceil(MOST_SAMPLES).max(1);
        self.uprobes.iter().step_by(step).map(sample).collect()
    }

    /// Whether `bytes` are the code at `start`, with or without breakpoints.
    pub fn matches(&self, start: usize, bytes: &[u8]) -> bool {
        let mut pairs = bytes.chunks(WIDTH).zip(self.bytes[start..].chunks(WIDTH));
        pairs.all(|(copied, original)| copied == original || copied == BREAKPOINT)
    }

    /// The breakpoints in `copy`. Includes other tracers', as the process can be stopped only once.
    pub fn breakpoints_in(&self, copy: &[u8]) -> Vec<Range<usize>> {
        const BLOCK: usize = 4096;
        let blocks = copy.chunks(BLOCK).zip(self.bytes.chunks(BLOCK)).enumerate();
        let differing = blocks.filter(|(_, (copied, original))| copied != original);
        let places = differing.flat_map(|(index, (copied, _))| {
            (index * BLOCK..).step_by(WIDTH).take(copied.len() / WIDTH)
        });
        let is_breakpoint = |&at: &usize| {
            let context = self.around(at, CONTEXT_REACH);
            // Memory that is filled with traps is no copy.
            let is_mostly_code = || {
                2 * context.clone().filter(|&at| copy[at] == self.bytes[at]).count() > context.len()
            };
            copy[at..][..WIDTH] == *BREAKPOINT
                && self.bytes[at..][..WIDTH] != *BREAKPOINT
                && self.matches(context.start, &copy[context.clone()])
                && (self.uprobes.binary_search(&at).is_ok() || is_mostly_code())
        };
        places.filter(is_breakpoint).map(|at| at..at + WIDTH).collect()
    }

    fn around(&self, at: usize, reach: usize) -> Range<usize> {
        at.saturating_sub(reach)..self.bytes.len().min(at + reach)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code() -> Original {
        let bytes = (0..10_000u32).map(|at| (at * 7 % 199) as u8).collect();
        Original { bytes, uprobes: vec![0, 4, 4096, 9996] }
    }

    fn with_breakpoints(original: &Original, places: &[usize]) -> Vec<u8> {
        let mut copy = original.bytes.clone();
        for &at in places {
            copy[at..][..WIDTH].copy_from_slice(BREAKPOINT);
        }
        copy
    }

    #[test]
    fn our_breakpoints_and_another_tracers_are_found() {
        let (original, places) = (code(), [0, 4, 2000, 4096, 9996]);
        let found = original.breakpoints_in(&with_breakpoints(&original, &places));
        assert_eq!(found, places.map(|at| at..at + WIDTH));
    }

    #[test]
    fn traps_in_other_code_are_left_alone() {
        let original = code();
        let mut other = with_breakpoints(&original, &[4096]);
        other[4104] ^= 1;
        other[6000..7000].copy_from_slice(&BREAKPOINT.repeat(1000 / WIDTH));
        let found = original.breakpoints_in(&other);
        assert!(found.iter().all(|at| (6000..6004).contains(&at.start) || at.start >= 6996));
    }

    #[test]
    fn samples_are_in_a_copy_with_breakpoints_and_not_in_the_file() {
        let original = code();
        let copy = with_breakpoints(&original, &original.uprobes);
        assert_eq!(original.samples().len(), 4);
        for (at, sample) in original.samples() {
            assert!(copy[at..].starts_with(&sample) && !original.bytes[at..].starts_with(&sample));
            assert!(original.matches(at, &sample));
        }
    }
}
