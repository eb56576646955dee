//! Functions in the agent's own code whose instructions and loads are known, for the self-test.
//!
//! Each has unwind information, from which `-u` finds its end in a binary without symbols.

#![expect(unsafe_code, reason = "only assembly has a known number of instructions")]

use std::{arch::naked_asm, num::NonZeroU64};

use anyhow::{Context, Result};

pub const LINE_BYTES: usize = 64;
const WORDS_IN_A_LINE: usize = LINE_BYTES / size_of::<u64>();

/// How many instructions `short` runs, including its return.
pub const SHORT_INSTRUCTIONS: u64 = 100;

/// The loads between two branches of a walk. Neoverse N1 samples a branch's target up to four times
/// too often, which among so many loads hardly changes their count.
pub const LOADS_IN_A_ROUND: u64 = 25;

/// The instructions of a walk: each round's loads, subtraction and branch, a move and the return.
pub const fn walk_instructions(rounds: NonZeroU64) -> u64 {
    (LOADS_IN_A_ROUND + 2) * rounds.get() + 2
}

// SAFETY: it changes only a scratch register, and returns.
#[unsafe(naked)]
pub extern "C" fn short() {
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc", ".rept {}", "add x9, x9, 1", ".endr", "ret", ".cfi_endproc",
        const SHORT_INSTRUCTIONS - 1
    );
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc", ".rept {}", "add eax, 1", ".endr", "ret", ".cfi_endproc",
        const SHORT_INSTRUCTIONS - 1
    );
}

/// Replaces `index` by `words[index]`, [`LOADS_IN_A_ROUND`] times in each round, and returns it.
///
/// # Safety
///
/// Each index on the way must be within `words`.
type Walk = unsafe extern "C" fn(index: u64, words: *const u64, rounds: NonZeroU64) -> u64;

macro_rules! walk {
    ($name:ident) => {
        // SAFETY: it keeps to the C calling convention, and reads only what `Walk` allows.
        #[unsafe(naked)]
        unsafe extern "C" fn $name(index: u64, words: *const u64, rounds: NonZeroU64) -> u64 {
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                ".cfi_startproc",
                "mov x9, x2",
                "2:",
                ".rept {}",
                "ldr x0, [x1, x0, lsl 3]",
                ".endr",
                "subs x9, x9, 1",
                "b.ne 2b",
                "ret",
                ".cfi_endproc",
                const LOADS_IN_A_ROUND
            );
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                ".cfi_startproc",
                "mov rax, rdi",
                "2:",
                ".rept {}",
                "mov rax, [rsi + 8 * rax]",
                ".endr",
                "sub rdx, 1",
                "jnz 2b",
                "ret",
                ".cfi_endproc",
                const LOADS_IN_A_ROUND
            );
        }
    };
}

walk!(near_walk);
walk!(far_walk);

/// Two copies of one function, so that each is a target of its own.
#[derive(Clone, Copy)]
pub enum WalkFunction {
    Near,
    Far,
}

impl WalkFunction {
    fn function(self) -> Walk {
        match self {
            Self::Near => near_walk,
            Self::Far => far_walk,
        }
    }

    pub fn code(self) -> *const () {
        self.function() as *const ()
    }
}

/// Cache lines that lead from one to the next in a random order, which no prefetcher can guess.
/// They hold indices, since some prefetchers follow what looks like a pointer.
pub struct Chain {
    /// Each word holds the index of another word.
    words: Vec<u64>,
    at: u64,
}

impl Chain {
    /// Builds a chain that goes through all of its lines before it comes back to any.
    pub fn new(bytes: usize) -> Result<Self> {
        let lines = (bytes / LINE_BYTES).max(1);
        let mut words = Vec::new();
        words.try_reserve_exact(lines * WORDS_IN_A_LINE).context("memory is short")?;
        let mut random = fastrand::Rng::new();
        // Each new line goes after a random earlier one, which keeps them in a single cycle.
        for line in 0..lines {
            let new = words.len();
            words.extend_from_slice(&[new as u64; WORDS_IN_A_LINE]);
            words.swap(new, random.usize(..line.max(1)) * WORDS_IN_A_LINE);
        }
        Ok(Self { words, at: 0 })
    }

    /// Goes on from where the last walk ended.
    pub fn walk(&mut self, walker: WalkFunction, rounds: NonZeroU64) {
        // SAFETY: `at` and each of the words are indices of words.
        self.at = unsafe { walker.function()(self.at, self.words.as_ptr(), rounds) };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_chain_visits_each_line_once_in_a_round_and_keeps_no_stride() {
        const LINES: usize = 1000;
        let mut chain = Chain::new(LINES * LINE_BYTES).unwrap();
        let step = |_| {
            chain.at = chain.words[chain.at as usize];
            chain.at as i64 / WORDS_IN_A_LINE as i64
        };
        let lines: Vec<_> = (0..LINES).map(step).collect();
        assert_eq!(lines.iter().collect::<BTreeSet<_>>().len(), LINES);
        let strides: BTreeSet<_> = lines.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(strides.len() > LINES / 2);

        chain.walk(WalkFunction::Far, NonZeroU64::MIN);
        assert_eq!(chain.at as i64, lines[LOADS_IN_A_ROUND as usize - 1] * WORDS_IN_A_LINE as i64);
        let rest = NonZeroU64::new(LINES as u64 / LOADS_IN_A_ROUND - 1).unwrap();
        chain.walk(WalkFunction::Near, rest);
        assert_eq!(chain.at, 0);
    }
}
