//! The flags that say what is counted.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    event::{Modifiers, Pmus, RATIOS, RankingFlags, Resolver, Selection, TOPDOWN},
    perf::fit_together,
};

const DEFAULT_EVENTS: &str = "cycles,instructions";
const EVENTS_WITHOUT_PMU: &str = "cpu-clock";
/// What each `-d` adds. A cache's two events give its ratio, and so are counted together if they can be.
const DETAILED: [&str; 3] = [
    "{L1-dcache-loads,L1-dcache-load-misses}:W,{LLC-loads,LLC-load-misses}:W",
    "{L1-icache-loads,L1-icache-load-misses}:W,{dTLB-loads,dTLB-load-misses}:W,{iTLB-loads,iTLB-load-misses}:W",
    "{L1-dcache-prefetches,L1-dcache-prefetch-misses}:W",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Events and metrics")]
pub struct EventArgs {
    /// Events in perf's syntax [default: cycles,instructions, or cpu-clock without a PMU]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Metrics or groups of `spe-agent list metrics`, or NAME=FORMULA over events and calls
    #[arg(short = 'M', long, alias = "metric", value_name = "METRICS")]
    metrics: Vec<String>,
    /// Divide each target's issue slots into useful work, wrong guesses, front end and back end
    #[arg(long)]
    topdown: bool,
    /// Count the data caches too; -dd adds the instruction cache and TLBs, and -ddd prefetches
    #[arg(short, long, action = clap::ArgAction::Count)]
    detailed: u8,
    /// Count only in user mode, where an event does not say
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Count only in the kernel, where an event does not say
    #[arg(long)]
    all_kernel: bool,
    /// A vendor's JSON file of further events or metrics
    #[arg(long, value_name = "FILE")]
    event_file: Vec<PathBuf>,
}

/// What a subcommand adds to the events.
#[derive(Clone, Copy, Default)]
pub struct MoreEvents<'a> {
    pub histogram: Option<&'a str>,
    pub ranking: Option<RankingFlags<'a>>,
    /// Whether the ratios that the events have are to be metrics.
    pub needs_metrics: bool,
}

impl EventArgs {
    pub fn pmus(&self) -> Result<Pmus> {
        Pmus::of_host()?.with_files(&self.event_file)
    }

    /// The events to count, and those to count if the host supports none of them.
    pub fn select(
        &self,
        resolver: &Resolver<'_>,
        more: MoreEvents<'_>,
    ) -> Result<(Selection, Option<Selection>)> {
        let named: Vec<_> = self.events.iter().map(String::as_str).collect();
        let has_metrics = self.topdown || !self.metrics.is_empty();
        if !named.is_empty()
            || has_metrics && !self.resolve(resolver, &[], MoreEvents::default())?.events.is_empty()
        {
            return Ok((self.resolve(resolver, &named, more)?, None));
        }
        let [usual, without_pmu] =
            [DEFAULT_EVENTS, EVENTS_WITHOUT_PMU].map(|it| self.resolve(resolver, &[it], more));
        Ok((usual?, Some(without_pmu?)))
    }

    fn resolve(
        &self,
        resolver: &Resolver<'_>,
        lists: &[&str],
        more: MoreEvents<'_>,
    ) -> Result<Selection> {
        let detailed = &DETAILED[..DETAILED.len().min(self.detailed.into())];
        let mut selection = resolver.resolve(&[lists, detailed].concat())?;
        if let Some(event) = more.histogram {
            resolver.add_histogram(&mut selection, event)?;
        }
        if let Some(flags) = more.ranking {
            resolver.add_ranking(&mut selection, flags)?;
        }
        let mut metrics: Vec<_> = self
            .topdown
            .then(|| TOPDOWN.to_owned())
            .into_iter()
            .chain(self.metrics.clone())
            .collect();
        if metrics.is_empty() && more.needs_metrics {
            let is_counted = |code| selection.events.iter().any(|it| it.meaning == Some(code));
            let ratios = RATIOS
                .iter()
                .filter(|it| it.formula.leaves().into_iter().all(|&code| is_counted(code)));
            // Each is over the events as they were named, with their modifiers.
            let label = |&code| {
                selection
                    .events
                    .iter()
                    .find(|it| it.meaning == Some(code))
                    .map(|it| it.label.replace('/', "@"))
            };
            let defined = ratios.filter_map(|it| {
                let [Some(part), Some(whole)] = [0, 1].map(|at| label(it.formula.leaves()[at]))
                else {
                    return None;
                };
                let text = format!("{part} / {whole}");
                Some(if text == it.text {
                    it.name.clone()
                } else {
                    format!("{}={}{text}", it.name, if it.is_percentage { "100 * " } else { "" })
                })
            });
            metrics = defined.collect();
        }
        resolver.add_metrics(&mut selection, &metrics, &fit_together)?;
        selection.restrict(match (self.all_user, self.all_kernel) {
            (true, _) => Modifiers::USER,
            (_, true) => Modifiers::KERNEL,
            _ => Modifiers::empty(),
        });
        Ok(selection)
    }
}
