//! Gives each sample, with its names, to something that writes rows.

use anyhow::Result;
use hashbrown::HashMap;

use super::{
    Machine, Recording, ReplayContext, SampleFilter, WorkItem, WorkerPool,
    depth::Depth,
    locator::Locator,
    mapping::DsoIndex,
    replay,
    site::{CodeSite, DsoOffset},
    sites::Sites,
    walker::{Visitor, Walker},
};
use crate::{
    base::Address,
    model::{
        Outcome,
        export::{Code, ExportRow, ExportedBranch, Exporter, What},
    },
    perfdata::Mode,
    profile::{Sample, Source},
    spe::{Events, Kind},
    symbol::FunctionIndex,
};

#[derive(Default)]
struct ExportWorker {
    walker: Walker,
    namer: ExportNamer,
}

#[derive(Default)]
struct ExportNamer {
    locator: Locator,
    sites: Sites,
    /// The sites in call chains, to which no filter applies.
    sites_of_callers: Sites,
    names: HashMap<(DsoIndex, FunctionIndex), String>,
}

pub fn export<E: Exporter>(
    recording: Recording<'_>,
    filter: &SampleFilter,
    exporter: &mut E,
) -> Result<Outcome> {
    let pool = WorkerPool::<ExportWorker>::new();
    let (header, trouble, machine) =
        replay(recording, Some(Machine::default()), |context, batch| {
            let fill = |ExportWorker { walker, namer }: &mut ExportWorker, piece: &WorkItem| {
                let mut part = E::Part::default();
                namer.locator.begin(context, piece);
                let take = &mut |row: &ExportRow<'_>| E::add(&mut part, row);
                walker.walk(
                    context.header,
                    piece,
                    &mut RowSender {
                        context,
                        filter,
                        namer,
                        take,
                        wants_branches: E::WANTS_BRANCHES,
                    },
                );
                (part, namer.locator.reached(piece))
            };
            pool.stream(batch, fill, |part| exporter.write(part, context.header))
        })?;
    let findings =
        pool.into_workers().map(|it| it.walker.findings + it.namer.locator.findings).sum();
    Ok(Outcome { header, trouble, findings, unverified: machine.files.unverified() })
}

struct RowSender<'a> {
    context: ReplayContext<'a>,
    filter: &'a SampleFilter,
    namer: &'a mut ExportNamer,
    wants_branches: bool,
    take: &'a mut dyn FnMut(&ExportRow<'_>),
}

impl Visitor for RowSender<'_> {
    fn visit(&mut self, sample: &Sample<'_>) {
        let Self { context, filter, .. } = *self;
        let ExportNamer { locator, sites, sites_of_callers, names } = self.namer;
        if !locator.admit(context, filter, sample) {
            return;
        }
        let spot = sample
            .pc
            .map_or(DsoOffset::UNMAPPED, |pc| locator.spot(context, sample, pc, sample.mode));
        let Some(site) = sites.find(context, filter, Depth::Function, spot) else {
            return locator.findings.filtered_out += 1;
        };
        let mut find = |pc: Address| {
            let mode = if let Source::Sample(record) = sample.source {
                record.mode_of(pc)
            } else {
                Mode::of_address(pc)
            };
            let spot = locator.spot(context, sample, pc, mode);
            Some((
                Some(pc),
                sites_of_callers.find(context, &SampleFilter::default(), Depth::Function, spot)?,
                spot,
            ))
        };
        let mut callers = Vec::new();
        if let Source::Sample(record) = sample.source {
            callers.extend(record.callers().filter_map(&mut find));
        }
        let branches = if self.wants_branches { branches_of(sample) } else { Vec::new() };
        let branches = branches
            .into_iter()
            .filter_map(|(from, to, missed)| Some((find(from)?, to.and_then(&mut find), missed)));
        let branches: Vec<_> = branches.collect();
        let ends = branches.iter().flat_map(|(from, to, _)| to.iter().chain([from]));
        let functions =
            callers.iter().chain(ends).map(|it| it.1).chain([site]).flat_map(CodeSite::function);
        for (file, function) in functions {
            names.entry((file, function)).or_insert_with(|| context.functions(file).name(function));
        }

        let code = |(pc, site, spot): (_, CodeSite, DsoOffset)| Code {
            pc,
            linked: site.file().and_then(|file| context.functions(file).address_of(spot.place)),
            dso: site.file().map(|file| context.machine.files.name(file)),
            function: site.function().map(|(file, function)| {
                (&*names[&(file, function)], context.functions(file).offset(function, spot.place))
            }),
        };
        let callers: Vec<_> = callers.into_iter().map(code).collect();
        let branch = |(from, to, is_mispredicted): (_, Option<_>, _)| ExportedBranch {
            from: code(from),
            to: to.map(code),
            is_mispredicted,
        };
        let branches: Vec<_> = branches.into_iter().map(branch).collect();
        let what = match sample.source {
            Source::Spe(record) => What::Spe(record),
            Source::Sample(record) => {
                let event =
                    sample.category().event().map_or("", |event| context.header.events.name(event));
                What::Sample { event, sample: record, callers: &callers }
            }
        };
        let who = locator.who();
        (self.take)(&ExportRow {
            time: sample.time,
            cpu: who.cpu,
            process: who.process,
            thread: who.thread,
            comm: who.comm.map(|comm| context.machine.tasks.name(comm)),
            code: code((sample.pc, site, spot)),
            category: sample.category(),
            what,
            branches: &branches,
        });
    }
}

/// Each branch's source, its target if it was taken, and whether it was mispredicted.
fn branches_of(sample: &Sample<'_>) -> Vec<(Address, Option<Address>, bool)> {
    match sample.source {
        Source::Sample(record) => {
            record.branches().map(|(from, to, missed)| (from, Some(to), missed)).collect()
        }
        Source::Spe(record) => {
            let is_taken = !sample.events.contains(Events::NOT_TAKEN);
            let is_known = sample.kind == Kind::BRANCH
                && record.has_retired()
                && (!is_taken || sample.branch_target.is_some());
            let from = sample.pc.filter(|_| is_known);
            let (to, missed) = (
                sample.branch_target.filter(|_| is_taken),
                sample.events.contains(Events::MISPREDICTED),
            );
            Vec::from_iter(from.map(|from| (from, to, missed)))
        }
    }
}
