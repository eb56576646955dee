//! Has guests measure their cases.

use std::{collections::BTreeSet, fmt, path::PathBuf, thread, time::Instant};

use anyhow::{Context, Result, ensure};

use super::{
    case::{Answer, Case, Figure, Tool},
    tools,
};
use crate::{
    arch::Arch,
    cross,
    vm::{Guest, Kernel},
};

/// Only there to end a hang.
const TIMEOUT_SECONDS: u64 = 1800;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lab {
    Main,
    /// Has the stand-in for SPE.
    Spe,
    /// Has no fentry for kernel functions.
    Kprobes,
    /// Has software events only.
    Amd64,
}

impl Lab {
    fn guest(self) -> Guest {
        let guest = match self {
            Self::Main => Guest::new(Arch::Arm64, Kernel::DEFAULT),
            Self::Spe => Guest { spe: true, ..Guest::new(Arch::Arm64, "no-read-value") },
            Self::Kprobes => Guest::new(Arch::Arm64, "6.1"),
            Self::Amd64 => Guest::new(Arch::Amd64, "latest"),
        };
        Guest { exact: true, timeout: TIMEOUT_SECONDS, ..guest }
    }
}

impl fmt::Display for Lab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Guest { arch, kernel, .. } = self.guest();
        write!(f, "{arch} {}", kernel.version.split(['+', '-']).next().unwrap_or_default())
    }
}

pub struct Results(Vec<(Lab, Case, Answer)>);

impl Results {
    /// Nothing if the case was not in the plan.
    pub fn get(&self, lab: Lab, case: Case, figure: Figure) -> Option<f64> {
        let (.., answer) = self.0.iter().find(|result| (result.0, result.1) == (lab, case))?;
        answer.iter().find(|(name, _)| *name == figure).map(|&(_, value)| value)
    }
}

/// A guest's clock counts its own instructions, so they can all run at once.
pub fn measure(plan: &[(Lab, Case)]) -> Result<Results> {
    let labs: BTreeSet<_> = plan.iter().map(|&(lab, _)| lab).collect();
    thread::scope(|scope| {
        let mut runs = Vec::new();
        for lab in labs {
            let cases: Vec<_> =
                plan.iter().filter(|item| item.0 == lab).map(|item| item.1).collect();
            let arch = lab.guest().arch;
            let (tests, files) = (cross::build_tests(arch)?, tools_for(&cases, arch)?);
            runs.push(scope.spawn(move || run(lab, cases, &tests, files)));
        }
        let results = runs.into_iter().map(|run| run.join().expect("no guest's thread panics"));
        Ok(Results(results.collect::<Result<Vec<_>>>()?.concat()))
    })
}

fn tools_for(cases: &[Case], arch: Arch) -> Result<Vec<PathBuf>> {
    let uses =
        |tool| cases.iter().any(|case| matches!(case, Case::Cost(_, used, _) if *used == tool));
    let bpftool = uses(Tool::Bpftool).then(tools::bpftool);
    let perf = uses(Tool::Perf).then(|| tools::perf(arch));
    [Some(tools::pairs()), bpftool, perf].into_iter().flatten().collect()
}

fn run(
    lab: Lab,
    cases: Vec<Case>,
    tests: &cross::Tests,
    mut files: Vec<PathBuf>,
) -> Result<Vec<(Lab, Case, Answer)>> {
    files.push(tests.bench.clone());
    let script = format!("echo '{}' | ./spe-bench", serde_json::to_string(&cases)?);
    let started = Instant::now();
    let mut output = Vec::new();
    let status = lab.guest().run(&tests.programs, &files, &script, &mut output)?;
    let output = String::from_utf8_lossy(&output);
    ensure!(status == 0, "the benchmark failed in {lab}:\n{output}");

    let answers = output.lines().map(serde_json::from_str).collect::<Result<Vec<Answer>, _>>();
    let answers = answers.ok().filter(|answers| answers.len() == cases.len());
    let answers = answers.with_context(|| format!("{lab} did not answer each case:\n{output}"))?;
    eprintln!("xtask: {lab} measured {} cases in {} s", cases.len(), started.elapsed().as_secs());
    Ok(cases.into_iter().zip(answers).map(|(case, answer)| (lab, case, answer)).collect())
}
