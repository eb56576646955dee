//! A file's branches, as BOLT and `llvm-profgen` read them.

use crate::model::{BranchProfile, Profile};

/// The lines of `perf2bolt --pa`.
pub fn bolt(profile: &BranchProfile) -> String {
    let taken = profile.taken.iter().map(|(ends @ [from, to], count)| {
        format!("B {from:x} {to:x} {count} {}\n", profile.mispredicted[ends])
    });
    // BOLT learns that a branch fell through from a run that begins before its end.
    let after = profile.runs_after.iter().map(|(&[branch, _, end], count)| ([branch, end], count));
    let runs = profile.runs.iter().map(|(&ends, count)| (ends, count)).chain(after);
    taken
        .chain(runs.map(|([start, end], count)| format!("F {start:x} {end:x} {count}\n")))
        .collect()
}

/// The lines of `llvm-profgen --unsymbolized-profile`.
pub fn llvm(profile: &BranchProfile) -> String {
    let list = |counts: &Profile<[u64; 2], u64>, between: &str| {
        let line = |(ends, count): (&[u64; 2], _)| {
            let [first, second] = ends.map(|address| address.wrapping_sub(profile.base));
            format!("{first:x}{between}{second:x}:{count}\n")
        };
        format!("{}\n{}", counts.len(), counts.iter().map(line).collect::<String>())
    };
    let mut runs = profile.runs_after.group_by(|&[_, start, end]| [start, end]);
    runs += profile.runs.clone();
    list(&runs, "-") + &list(&profile.taken, "->")
}
