//! What `diff` compares of a recording.

use anyhow::Result;

use super::{Counted, Query, Recording, SampleFilter, count::count, export::export};
use crate::model::{
    CategoryCount, Dimension, Header, Outcome, Profile, UNKNOWN, Value,
    compare::SampleShares,
    export::{Code, ExportRow, Exporter, What},
};

const SPE: &str = "arm_spe";

/// Reads the recording once for its functions, once for its lines and once for its branches.
pub fn shares<'a>(open: impl Fn() -> Result<Recording<'a>>) -> Result<(SampleShares, Outcome)> {
    let mut shares = SampleShares::default();
    let mut add = |by, key: Dimension| {
        let Counted { table, outcome, .. } =
            count(open()?, &Query { keys: vec![key], ..Query::default() })?;
        // Without the file's name, which a rebuild may change.
        let named = table.group_by(|line| {
            if let Value::Text(text) = line.value(key) { text.to_owned() } else { String::new() }
        });
        for (name, counts) in
            named.into_iter().filter(|it| key == Dimension::Sym || it.0 != UNKNOWN)
        {
            if counts.records > 0 {
                shares.add(
                    by,
                    SPE,
                    name.clone(),
                    CategoryCount { count: counts.records, ..CategoryCount::default() },
                );
            }
            counts.sampled.iter().for_each(|(&event, &amount)| {
                shares.add(by, outcome.header.events.name(event), name.clone(), amount);
            });
        }
        anyhow::Ok(outcome)
    };
    let outcome = add("functions", Dimension::Sym)?;
    add("lines", Dimension::Line)?;
    if outcome.header.has_spe || outcome.header.events.have_branch_stacks() {
        let mut paths = BranchPaths::default();
        export(open()?, &SampleFilter::default(), &mut paths)?;
        for ((by, event, name), count) in paths.0 {
            shares.add(by, &event, name, CategoryCount { count, ..CategoryCount::default() });
        }
    }
    Ok((shares, outcome))
}

/// The taken branches, and the chains of functions that branch stacks have gone through.
#[derive(Default)]
struct BranchPaths(Profile<(&'static str, String, String), u64>);

impl Exporter for BranchPaths {
    type Part = Self;
    const WANTS_BRANCHES: bool = true;

    fn add(part: &mut Self, row: &ExportRow<'_>) {
        let event = if let What::Sample { event, .. } = row.what { event } else { SPE };
        let place = |code: &Code<'_>| {
            code.function
                .map_or_else(|_| UNKNOWN.to_owned(), |(name, offset)| format!("{name}+{offset:#x}"))
        };
        let taken = || row.branches.iter().rev().filter_map(|it| Some([&it.from, it.to.as_ref()?]));
        for [from, to] in taken() {
            part.0.add(
                ("branches", event.to_owned(), format!("{} -> {}", place(from), place(to))),
                1,
            );
        }
        let mut chain: Vec<_> =
            taken().flatten().map(|code| code.function.map_or(UNKNOWN, |it| it.0)).collect();
        chain.dedup();
        if row.branches.len() > 1 {
            part.0.add(("chains", event.to_owned(), chain.join(" > ")), 1);
        }
    }

    fn write(&mut self, part: Self, _: &Header) -> Result<()> {
        self.0 += part.0;
        Ok(())
    }
}
