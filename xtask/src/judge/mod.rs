//! Compares `stat` with an instruction trace, on programs that others have written.

mod jobs;
mod shadow;
mod trace;

use std::{collections::BTreeMap, fmt::Write, path::Path};

use anyhow::{Context, Result, ensure};
use jobs::{JOBS, Job};
use shadow::{Function, Truth};

use crate::{
    arch::Arch,
    cross::{self, Programs},
    host,
    vm::{self, Extra, Guest, Kernel},
};

/// The functions of one run of `stat`, which nest in each other.
const BATCH: usize = 250;
/// Of each job's functions, `--check` takes at most this many.
const CHECKED: usize = 60;
/// Each job is traced this many times, and up to the second number while a reading disagrees.
const TRACES: (usize, usize) = (3, 16);
const LEAST_KNOWN: f64 = 0.95;

#[derive(clap::Args)]
pub struct Args {
    /// Judge only an even sample of each job's functions
    #[arg(long)]
    check: bool,
    /// Run only the jobs whose names contain one of these
    names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Right,
    Unknown,
    Refused,
    Wrong,
}

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    calls: Option<f64>,
    instructions: Option<f64>,
}

pub fn run(args: &Args) -> Result<()> {
    host::install(&["binutils", "golang-go"])?;
    let (tree, programs) = (vm::judged(Arch::Arm64)?, cross::build(Arch::Arm64)?);
    let (mut table, mut all) = (String::new(), Vec::new());
    for job in JOBS
        .iter()
        .filter(|job| args.names.is_empty() || args.names.iter().any(|it| job.name.contains(it)))
    {
        let (mut truths, mut unsteady) = truths(job, &tree)?;
        ensure!(!truths.is_empty(), "the trace of {} shows none of its functions", job.name);
        if args.check {
            truths = truths.iter().step_by(truths.len().div_ceil(CHECKED)).cloned().collect();
        }
        let readings = measure(job, &truths, &tree, &programs)?;
        let reading_of = |function: &Function| readings.get(&(function.file, function.start));
        let verdict_on = |(function, truth): &(Function, Truth)| {
            reading_of(function).map_or(Verdict::Refused, |reading| reading.judge(*truth))
        };
        // A few traces can agree by chance, as they do on a hash table that seldom has a collision.
        for variant in TRACES.0..TRACES.1 {
            if truths.iter().all(|it| verdict_on(it) != Verdict::Wrong) {
                break;
            }
            let other = tally(job, &tree, variant)?;
            let is_refuted = |it: &mut _| verdict_on(it) == Verdict::Wrong && !is_in(&other, it);
            unsteady += truths.extract_if(.., is_refuted).count();
        }
        let mut verdicts = Vec::new();
        for judged @ (function, truth) in &truths {
            let verdict = verdict_on(judged);
            if verdict != Verdict::Right {
                println!(
                    "{}: {verdict:?}: {}: {truth:?}, {:?}",
                    job.name,
                    function.name,
                    reading_of(function).copied().unwrap_or_default()
                );
            }
            verdicts.push(verdict);
        }
        writeln!(table, "{} {unsteady} |", row(job.name, &verdicts))?;
        all.extend(verdicts);
    }
    println!(
        "\n| Code | Functions | Right | Unknown | Refused | Wrong | Left out |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    println!("{table}{} |", row("all", &all));
    let count = |verdict| all.iter().filter(|&&it| it == verdict).count();
    ensure!(count(Verdict::Wrong) == 0, "some figures are wrong");
    let known = count(Verdict::Right) as f64 / all.len() as f64;
    ensure!(known >= LEAST_KNOWN, "only {:.1}% of the functions are known", 100.0 * known);
    Ok(())
}

fn row(name: &str, verdicts: &[Verdict]) -> String {
    let counts = [Verdict::Right, Verdict::Unknown, Verdict::Refused, Verdict::Wrong]
        .map(|verdict| verdicts.iter().filter(|&&it| it == verdict).count().to_string());
    format!("| {name} | {} | {} |", verdicts.len(), counts.join(" | "))
}

/// Those of the functions that ran, and how many more have none: because a call never returned, or
/// because they depend on addresses or random numbers, which differ in a guest.
fn truths(job: &Job, tree: &Path) -> Result<(Vec<(Function, Truth)>, usize)> {
    let others: Vec<_> = (1..TRACES.0).map(|it| tally(job, tree, it)).collect::<Result<_>>()?;
    let is_steady = |judged: &_| others.iter().all(|other| is_in(other, judged));
    let (steady, unsteady): (Vec<_>, Vec<_>) =
        tally(job, tree, 0)?.into_iter().partition(is_steady);
    Ok((steady, unsteady.len()))
}

fn tally(job: &Job, tree: &Path, variant: usize) -> Result<BTreeMap<Function, Truth>> {
    let trace = trace::run(job, tree, variant)?;
    let truths = shadow::tally(&trace.runs, &trace.functions).into_iter();
    let judged = truths.filter(|(function, _)| Job::is_judged(&function.name));
    Ok(judged.map(|(function, truth)| (function.clone(), truth)).collect())
}

/// Whether another trace gives a function the same truth.
fn is_in(trace: &BTreeMap<Function, Truth>, (function, truth): &(Function, Truth)) -> bool {
    trace.get(function).is_some_and(|other| {
        let distance = other.instructions.abs_diff(truth.instructions) as f64;
        !truth.is_open
            && !other.is_open
            && other.calls == truth.calls
            && distance <= tolerance(*truth) / 4.0
    })
}

/// 2%, and 2 instructions a call.
fn tolerance(truth: Truth) -> f64 {
    0.02 * truth.instructions as f64 + 2.0 * truth.calls as f64
}

impl Reading {
    fn judge(self, truth: Truth) -> Verdict {
        let is_off = |read: Option<f64>, truth: u64, by| {
            read.is_some_and(|it| (it - truth as f64).abs() > by)
        };
        if is_off(self.calls, truth.calls, 0.0)
            || is_off(self.instructions, truth.instructions, tolerance(truth))
        {
            Verdict::Wrong
        } else if self.calls.and(self.instructions).is_some() {
            Verdict::Right
        } else {
            Verdict::Unknown
        }
    }
}

/// By file and address. A function that the agent refuses is missing.
fn measure(
    job: &Job,
    truths: &[(Function, Truth)],
    tree: &Path,
    programs: &Programs,
) -> Result<BTreeMap<(usize, u64), Reading>> {
    let folder = tempfile::tempdir()?;
    // The lengths of paths and variables decide which blocks a program allocates, so the guest
    // has the trace's.
    let mut script = format!(
        "set -e; lists=$PWD; tree='{}'; inputs='{}'
         mkdir -p \"$tree/usr\" \"$tree/lib\" \"$inputs\"
         mount --bind /usr \"$tree/usr\"; mount --bind /lib \"$tree/lib\"; mount --bind /jobs \"$inputs\"
         cd \"$inputs\"\n",
        tree.display(),
        trace::inputs().display()
    );
    let (variables, mut files) =
        (trace::environment(job, tree, Path::new("/tmp")).join("' '"), Vec::new());
    for (index, file) in job.files().into_iter().enumerate() {
        let file = if job.is_go() { format!("/usr/bin/{file}") } else { file.to_owned() };
        let own = truths.iter().filter(|(function, _)| function.file == index);
        files.push(folder.path().join(index.to_string()));
        std::fs::write(
            &files[index],
            own.map(|(function, _)| format!("{:#x}", function.start))
                .collect::<Vec<_>>()
                .join("\n"),
        )?;
        writeln!(
            script,
            r#"spe-agent list functions '{file}:*' | awk '!/  no: / {{ print $1 }}' | grep -Fx -f $lists/{index} |
               sort -u | xargs -r -n {BATCH} | while read -r batch; do
                   echo "batch {index} $batch"
                   env -i '{variables}' /usr/local/bin/spe-agent stat --no-mem -e instructions:u -o /tmp/rows.json $(printf -- '-u {file}:%s ' $batch) \
                       -- "$tree"/usr/bin/{} </dev/null >/dev/null 2>/tmp/notes || {{ cat /tmp/notes; exit 1; }}
                   grep -E '"event":"(calls|instructions:u)"' /tmp/rows.json | grep '"scope":"total"'
               done"#,
            job.command
        )?;
    }
    let guest = Guest {
        exact: true,
        extras: vec![Extra::Judged],
        timeout: 1800,
        ..Guest::new(Arch::Arm64, Kernel::DEFAULT)
    };
    let mut output = Vec::new();
    let status = guest.run(programs, &files, &script, &mut output)?;
    let output = String::from_utf8(output)?;
    ensure!(
        status == 0,
        "stat failed on {}:\n{}",
        job.name,
        output.lines().last().unwrap_or_default()
    );

    let mut readings = BTreeMap::new();
    for batch in output.split("batch ").skip(1) {
        let (heading, rows) = batch.split_once('\n').context("a batch has no rows")?;
        let (file, starts) = heading.split_once(' ').context("a batch has no functions")?;
        let count = |row: &str| {
            anyhow::Ok(serde_json::from_str::<serde_json::Value>(row)?["count"].as_f64())
        };
        let counts = rows.lines().map(count).collect::<Result<Vec<_>>>()?;
        ensure!(
            counts.len() == 2 * starts.split(' ').count(),
            "a function of {} has no rows",
            job.name
        );
        for (start, &[calls, instructions]) in starts.split(' ').zip(counts.as_chunks().0) {
            let start = u64::from_str_radix(start.trim_start_matches("0x"), 16)?;
            readings.insert((file.parse()?, start), Reading { calls, instructions });
        }
    }
    Ok(readings)
}
