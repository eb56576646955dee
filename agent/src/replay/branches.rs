//! Gathers the branches of one file, and works out the straight runs between them.
//!
//! A branch stack has the runs, from one entry's target to the next one's source. SPE has single
//! branches. But each one is followed by the code up to the next, from its target if it was taken and
//! otherwise from where it is, so that run has been sampled as often as the branch.

use anyhow::{Result, ensure};

use crate::{
    base::Address,
    disassembly::{Text, outline},
    model::{
        BranchProfile, Header, Profile,
        export::{Code, ExportRow, Exporter, What},
    },
    symbol::Binary,
};

/// No straight run is longer than this.
const LONGEST_RUN: u64 = 1 << 16;
const PAGE: u64 = 4096;
/// If fewer of the sampled branches are branches in the file, it is another build.
const LEAST_MATCHING: f64 = 0.95;

/// Each file's branches, by its name.
#[derive(Default)]
pub struct SampledBranchCounts(pub Profile<String, FileBranches>);

#[derive(Default, derive_more::AddAssign)]
pub struct FileBranches {
    taken: Profile<[u64; 2], u64>,
    mispredicted: Profile<[u64; 2], u64>,
    runs: Profile<[u64; 2], u64>,
    /// Where SPE's branches have led, and those that were not taken.
    landings: Profile<u64, u64>,
    not_taken: Profile<u64, u64>,
}

impl Exporter for SampledBranchCounts {
    type Part = Self;
    const WANTS_BRANCHES: bool = true;

    fn add(part: &mut Self, row: &ExportRow<'_>) {
        let mut count = |place: Option<&Code<'_>>, update: &dyn Fn(&mut FileBranches, u64)| {
            if let Some((dso, linked)) = place.and_then(|it| it.dso.zip(it.linked)) {
                update(part.0.entry(dso.to_owned()).or_default(), linked);
            }
        };
        let beside = |code: &Code<'_>, other: Option<&Code<'_>>| {
            other.filter(|it| it.dso == code.dso)?.linked
        };
        for (index, branch) in row.branches.iter().enumerate() {
            let (from, to) = (&branch.from, branch.to.as_ref());
            if let Some(target) = beside(from, to) {
                count(Some(from), &|file, source| {
                    file.taken.add([source, target], 1);
                    file.mispredicted.add([source, target], branch.is_mispredicted.into());
                });
            }
            let earlier = row.branches.get(index + 1).and_then(|it| beside(from, it.to.as_ref()));
            match (&row.what, earlier) {
                (What::Spe(_), _) if to.is_some() => {
                    count(to, &|file, target| file.landings.add(target, 1));
                }
                (What::Spe(_), _) => {
                    count(Some(from), &|file, source| file.not_taken.add(source, 1));
                }
                (_, Some(start)) => count(Some(from), &|file, end| file.runs.add([start, end], 1)),
                (_, None) => {}
            }
        }
    }

    fn write(&mut self, part: Self, _: &Header) -> Result<()> {
        self.0 += part.0;
        Ok(())
    }
}

impl FileBranches {
    pub fn profile(self, binary: &Binary) -> Result<BranchProfile> {
        let Self { taken, mispredicted, mut runs, landings, not_taken } = self;
        let code = |start: u64, most: u64| {
            let end = binary
                .end_of_code(Address(start))
                .map_or(start, |end| end.0.min(start.saturating_add(most)));
            let bytes = binary
                .offset_of(Address(start))
                .and_then(|at| binary.read(at..at + (end - start)).ok());
            outline(binary.architecture(), start, &bytes.unwrap_or_default())
        };
        // Most runs are short.
        let end_of = |start| {
            [256, LONGEST_RUN]
                .into_iter()
                .find_map(|most| {
                    // The last instruction may be cut off.
                    code(start, most)
                        .into_iter()
                        .take_while(|it| it.0 + it.1 + 15 < start + most)
                        .find(|it| it.2)
                })
                .map(|it| it.0)
        };
        let branch_at = |address| code(address, 16).first().copied().filter(|it| it.2);
        let sources = || {
            taken
                .iter()
                .map(|(&[source, _], &count)| (source, count))
                .chain(not_taken.iter().map(|(&at, &count)| (at, count)))
        };
        let matching: u64 = sources().filter(|it| branch_at(it.0).is_some()).map(|it| it.1).sum();
        ensure!(
            matching as f64 >= LEAST_MATCHING * sources().map(|it| it.1).sum::<u64>() as f64,
            "{} has no branches where the recording has them; name the very build that was recorded",
            binary.path().display()
        );
        // An interrupt between two entries of a stack makes a run that never was.
        runs.retain(|&[start, end], _| {
            end.checked_sub(start).is_some_and(|length| length < LONGEST_RUN)
        });
        runs += landings
            .into_iter()
            .filter_map(|(start, count)| Some(([start, end_of(start)?], count)))
            .collect();
        let after = |(branch, count)| {
            let next = branch + branch_at(branch)?.1;
            Some(([branch, next, end_of(next)?], count))
        };
        let base = binary.code().next().map_or(0, |code| code.start.0 / PAGE * PAGE);
        Ok(BranchProfile {
            runs_after: not_taken.into_iter().filter_map(after).collect(),
            taken,
            mispredicted,
            runs,
            base,
        })
    }
}
