//! Measures the probes' error and cost in exact guests, beside baselines and other tools.

#[path = "../../../tests/bench/case.rs"]
mod case;
mod check;
mod lab;
mod page;
mod plan;
mod table;
mod tables;
mod targets;
mod tools;

use std::env;

use anyhow::{Result, ensure};

use crate::run::{Run, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// Put the new tables into docs/method/performance.md
    #[arg(long)]
    write: bool,
    /// Measure only our own cost, in one guest, and fail if docs/method/performance.md shows better
    #[arg(long, conflicts_with = "write")]
    check: bool,
    /// Only time `report` beside perf, which needs no guest
    #[arg(long, conflicts_with_all = ["write", "check"])]
    report: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.check {
        return check();
    }
    if args.report {
        return on_host("report");
    }
    let tables = tables::all(&lab::measure(&plan::full())?);
    let markdown = table::to_markdown(&tables);
    println!("{markdown}");
    if args.write {
        page::replace_tables(&markdown)?;
    }
    on_host("*")
}

fn on_host(benchmarks: &str) -> Result<()> {
    cargo()
        .args(["bench", "--locked", "--package=spe-agent", "--bench", benchmarks])
        .env("SPE_AGENT_PERFS", env::join_paths(tools::packaged_perfs()?)?)
        .run()
}

fn check() -> Result<()> {
    let recorded = table::Recorded::parse(&page::tables()?);
    let outcome = check::compare(&tables::all(&lab::measure(&plan::guarded())?), &recorded);
    for (change, lines) in [("same", &outcome.unchanged), ("better", &outcome.improvements)] {
        for line in lines {
            println!("{change}: {line}");
        }
    }
    ensure!(
        outcome.regressions.is_empty(),
        "worse than {}:\n  {}\nIf that is intended, run `cargo xtask bench --write` and commit it.",
        page::PATH,
        outcome.regressions.join("\n  ")
    );
    let compared = outcome.unchanged.len() + outcome.improvements.len();
    println!("All {compared} figures and targets of {} hold (emulated).", page::PATH);
    Ok(())
}
