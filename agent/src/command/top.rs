//! `spe-agent top`

use std::{env, time::Duration};

use anyhow::Result;
use clap::value_parser;

use super::measure::{MeasureArgs, SubcommandOptions};
use crate::{
    output::top::{TABS, TopSettings},
    profile::Limits,
    session::Listings,
    sys::bpf,
    top::{self, FunctionSet, ProgramSet},
};

#[derive(clap::Args)]
#[command(
    after_help = "Without targets, it watches all loaded BPF programs, or with -p or -t ranks the functions by their samples. \
                        --max-overhead is 1 by default, and 100 lifts the budget."
)]
pub struct TopArgs {
    /// Refresh every MS milliseconds
    #[arg(short = 'I', long, alias = "interval-print", value_name = "MS", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u64).range(100..=3_600_000))]
    interval: u64,
    /// Changes nothing, since all processes are counted unless a filter is given
    #[arg(short, long, hide = true)]
    all_cpus: bool,

    #[command(flatten)]
    measure: MeasureArgs,
}

pub fn run(args: &TopArgs) -> Result<()> {
    top::require_terminal()?;
    bpf::show_log(false);
    let interval = Duration::from_millis(args.interval);
    let purpose = SubcommandOptions {
        by: &TABS,
        listings: Listings::Quoted,
        interval: Some(interval),
        ..SubcommandOptions::default()
    };
    let filter = args.measure.filter(&purpose)?;
    let budget = args.measure.standing_budget();
    let sets = match &args.measure {
        measure if measure.names_targets() => (None, None),
        measure if measure.names_tasks() => {
            (None, Some(FunctionSet::new(filter.clone(), measure.may_use_spe())))
        }
        _ => (Some(ProgramSet::of_host()?), None),
    };
    let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    top::run(TopSettings { interval, budget, has_colour }, sets, |chosen| {
        let mut plan = args.measure.plan_for(&purpose, filter.clone(), chosen)?;
        plan.overhead_policy.budget = budget.and_then(Limits::firm);
        Ok(plan)
    })
}
