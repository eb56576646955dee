//! Chooses the functions that are worth probing, from sampled stacks. Pure.
//!
//! A probe costs the same for each call, so the cheap ones to probe are those whose calls are long.
//! Samples show no calls, but they show *runs*: samples of a thread, one after the other, that all have
//! the function on their stacks. Short calls make as many runs as chance would, and long ones far fewer.

use std::{cmp::Reverse, collections::BTreeMap};

/// The least share of the samples for a function with long calls, and for one with short calls beside it.
const LEAST_SHARE: f64 = 0.02;
const LEAST_SHARE_OF_SHORT: f64 = 0.1;
const MOST_LONG: usize = 8;
const MOST_SHORT: usize = 3;
/// Calls are long if chance would make this many times their runs, and enough runs to tell.
const FEWER_THAN_CHANCE: f64 = 3.0;
const FEWEST_BY_CHANCE: f64 = 16.0;
/// A function with more runs than this in each of a caller's is in a loop of that caller.
const MOST_RUNS_IN_A_CALL: f64 = 1.5;

/// The functions of one sample, innermost first. `None` is code that is in no known function.
pub type SampledFrames<F> = Vec<Option<F>>;

#[derive(Debug, PartialEq)]
pub struct Costly<F> {
    pub function: F,
    pub share: f64,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// The share includes its callees, and its runs have this many samples on average.
    LongCalls(f64),
    /// The share is that of its own code, outside all functions with long calls.
    OwnCode,
}

/// A bit for each function that has enough samples.
type FunctionBits = u128;

/// `threads` has each thread's samples in order of time. The costliest function comes first.
pub fn costliest<F: Copy + Ord>(
    threads: &[Vec<SampledFrames<F>>],
    mut can_probe: impl FnMut(F) -> bool,
) -> Vec<Costly<F>> {
    let total = threads.iter().map(Vec::len).sum::<usize>() as f64;
    let frequent = innermost_first(threads, total);
    let bits: BTreeMap<F, FunctionBits> =
        frequent.iter().zip(0..).map(|(&it, bit)| (it, 1 << bit)).collect();
    let set_of = |frames: &SampledFrames<F>| {
        frames.iter().flatten().filter_map(|it| bits.get(it)).fold(0, |set, bit| set | bit)
    };
    let mut left: Vec<Vec<_>> = threads.iter().map(|it| it.iter().map(set_of).collect()).collect();
    let (mut chosen, mut taken) = (Vec::new(), 0);
    for (position, &function) in frequent.iter().enumerate() {
        let (bit, outer) = (bits[&function], frequent[position + 1..].iter().map(|it| bits[it]));
        let runs = SampleRuns::of(&left, bit, 0);
        let is_in_loop_of = |caller| {
            let within = SampleRuns::of(&left, bit, caller);
            within.runs > MOST_RUNS_IN_A_CALL * within.of_caller
                && !within.are_long()
                && SampleRuns::of(&left, caller, 0).are_long()
        };
        if chosen.len() < MOST_LONG
            && runs.samples >= LEAST_SHARE * total
            && runs.are_long()
            && !outer.clone().any(is_in_loop_of)
            && can_probe(function)
        {
            let evidence = Evidence::LongCalls(runs.samples / runs.runs);
            chosen.push(Costly { function, share: runs.samples / total, evidence });
            // Its callers are judged by what else they do.
            for samples in &mut left {
                samples.retain(|set| set & bit == 0);
            }
            taken |= bit;
        }
    }

    let rest = threads.iter().flatten().filter(|frames| set_of(frames) & taken == 0);
    let least = if chosen.is_empty() { LEAST_SHARE } else { LEAST_SHARE_OF_SHORT };
    let short = ranked(rest.filter_map(|frames| *frames.first()?)).into_iter();
    let short = short.map(|(function, samples)| Costly {
        function,
        share: samples as f64 / total,
        evidence: Evidence::OwnCode,
    });
    chosen.extend(short.filter(|it| it.share >= least && can_probe(it.function)).take(MOST_SHORT));
    chosen.sort_by(|a, b| b.share.total_cmp(&a.share));
    chosen
}

/// Each function with the number of times that it occurs, the most frequent first.
fn ranked<F: Copy + Ord>(functions: impl Iterator<Item = F>) -> Vec<(F, usize)> {
    let mut counts = BTreeMap::new();
    functions.for_each(|function| *counts.entry(function).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts
}

/// The functions that have enough samples. A callee has no more than its only caller, and lies deeper.
fn innermost_first<F: Copy + Ord>(threads: &[Vec<SampledFrames<F>>], total: f64) -> Vec<F> {
    let mut seen = BTreeMap::<F, (usize, usize)>::new();
    for frames in threads.iter().flatten() {
        // Of a recursive function's frames, the outermost counts.
        let heights: BTreeMap<_, _> =
            frames.iter().enumerate().filter_map(|(height, it)| Some(((*it)?, height))).collect();
        for (function, height) in heights {
            let (samples, sum) = seen.entry(function).or_default();
            (*samples, *sum) = (*samples + 1, *sum + height);
        }
    }
    let enough =
        seen.into_iter().filter(|(_, (samples, _))| *samples as f64 >= LEAST_SHARE * total);
    let mut enough: Vec<_> = enough.collect();
    enough.sort_by_key(|&(_, (samples, _))| Reverse(samples));
    enough.truncate(FunctionBits::BITS as usize);
    enough.sort_by_key(|&(_, samples_and_heights)| samples_and_heights);
    enough.into_iter().map(|(function, _)| function).collect()
}

/// The runs of a function among the samples that also have a caller.
#[derive(Default)]
struct SampleRuns {
    samples: f64,
    runs: f64,
    /// How many runs there would be if the samples were shuffled.
    by_chance: f64,
    /// How many of the caller's runs have the function.
    of_caller: f64,
}

impl SampleRuns {
    /// `caller` is 0 for all samples.
    fn of(threads: &[Vec<FunctionBits>], function: FunctionBits, caller: FunctionBits) -> Self {
        let mut all = Self::default();
        for samples in threads {
            let (mut inside, mut outside) = (0.0_f64, 0.0);
            for call in samples.split(|set| set & caller != caller) {
                let runs = call.split(|set| set & function == 0).filter(|run| !run.is_empty());
                let (count, length) =
                    runs.fold((0, 0), |(count, sum), run| (count + 1, sum + run.len()));
                all.runs += f64::from(count);
                all.of_caller += f64::from(count.min(1));
                inside += length as f64;
                outside += (call.len() - length) as f64;
            }
            all.samples += inside;
            all.by_chance += inside * outside / (inside + outside).max(1.0);
        }
        all
    }

    fn are_long(&self) -> bool {
        self.by_chance >= FEWEST_BY_CHANCE.max(FEWER_THAN_CHANCE * self.runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples whose stacks, written outermost first, are drawn with these weights.
    fn drawn(
        random: &mut fastrand::Rng,
        count: usize,
        stacks: &[(usize, &'static str)],
    ) -> Vec<SampledFrames<&'static str>> {
        let urn: Vec<_> = stacks.iter().flat_map(|&(weight, stack)| vec![stack; weight]).collect();
        (0..count).map(|_| random.choice(&urn).unwrap().rsplit(' ').map(Some).collect()).collect()
    }

    const TRAFFIC: [(usize, &str); 4] =
        [(1, "main read call get"), (1, "main read parse"), (1, "main reply"), (1, "main")];

    /// A server that spends a fifth of its time in 20 slow commands, which loop over short calls.
    fn server(seed: u64) -> Vec<SampledFrames<&'static str>> {
        let random = &mut fastrand::Rng::with_seed(seed);
        let slow = [(17, "main read call keys match step"), (3, "main read call keys")];
        (0..20)
            .flat_map(|_| [drawn(random, 160, &TRAFFIC), drawn(random, 40, &slow)].concat())
            .collect()
    }

    fn long_ones(chosen: &[Costly<&'static str>]) -> Vec<&'static str> {
        chosen.iter().filter(|it| it.evidence != Evidence::OwnCode).map(|it| it.function).collect()
    }

    #[test]
    fn a_slow_command_is_chosen_and_neither_its_loop_nor_its_callers() {
        for seed in 0..20 {
            let chosen = costliest(&[server(seed)], |_| true);
            let keys = Costly { function: "keys", share: 0.2, evidence: Evidence::LongCalls(40.0) };
            assert!(long_ones(&chosen) == ["keys"] && chosen.contains(&keys), "{chosen:?}");
        }
    }

    #[test]
    fn short_calls_go_by_their_own_code_and_a_refused_function_is_passed_over() {
        let stacks = [(60, "main hash"), (30, "main lock"), (9, "main"), (1, "main log")];
        let samples = drawn(&mut fastrand::Rng::with_seed(1), 4000, &stacks);
        let chosen = costliest(&[samples], |function| function != "main");
        assert_eq!(chosen.iter().map(|it| it.function).collect::<Vec<_>>(), ["hash", "lock"]);
        assert!(long_ones(&chosen).is_empty() && (chosen[0].share - 0.6).abs() < 0.03);
    }

    #[test]
    fn a_thread_that_stays_in_one_function_shows_no_long_calls() {
        let random = &mut fastrand::Rng::with_seed(2);
        let threads =
            [drawn(random, 500, &[(1, "worker a"), (1, "worker b")]), drawn(random, 500, &TRAFFIC)];
        assert_eq!(long_ones(&costliest(&threads, |_| true)), [""; 0]);
        assert_eq!(costliest::<u32>(&[], |_| true), []);
    }
}
