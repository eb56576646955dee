//! Finds a recording's contended cache lines.

use anyhow::{Result, ensure};

use super::{
    Counted, Query, Recording, ReplayContext, WorkItem, WorkerPool,
    category_counts::CategoryCounts,
    detail::{DetailKeyFinder, DetailKeyIndex, DetailKeys, RecordedDetails, require_chains},
    locator::Locator,
    replay,
    site::DsoOffset,
    sites::Sites,
    store::Store,
    survey::TimeRange,
    walker::{Visitor, Walker},
};
use crate::{
    model::{
        Cachelines, Dimension, Outcome, RecordingProfile, SampleFindings, UNKNOWN,
        drill::{AccessLabel, Contention, Ranking, SampledAccess, Traffic},
    },
    profile::Sample,
};

#[derive(Default)]
struct ContentionWorker {
    locator: Locator,
    sites: Sites,
    finder: DetailKeyFinder,
    category_counts: CategoryCounts,
    extent: TimeRange,
}

pub fn contend(recording: Recording<'_>, query: &Query) -> Result<Counted> {
    let (loader, pool) = (recording.loader, WorkerPool::<(Walker, ContentionWorker)>::new());
    let (detail_keys, mut contention) = (&DetailKeys::default(), Contention::default());
    let (header, trouble, machine) = replay(recording, query.machine(), |context, batch| {
        require_chains(query, context.header.events.have_chains())?;
        let gather = |(walker, own): &mut (Walker, ContentionWorker), piece: &WorkItem| {
            own.locator.begin(context, piece);
            let mut gathering =
                Gathering { context, query, detail_keys, own, accesses: Vec::new() };
            walker.walk(context.header, piece, &mut gathering);
            (gathering.accesses, own.locator.reached(piece))
        };
        // Accesses are added serially, so that the order of the file decides what is dropped.
        pool.stream(batch, gather, |accesses| {
            for access in accesses {
                contention.add(access);
            }
            Ok(())
        })
    })?;

    let (store, mut findings, mut extents) =
        (Store::<()>::new(), SampleFindings::default(), Vec::new());
    for (walker, worker) in pool.into_workers() {
        store.add_census(worker.category_counts);
        findings = findings + walker.findings + worker.locator.findings;
        extents.push(worker.extent);
    }
    let context = ReplayContext { header: &header, machine: &machine, loader };
    let mut table = RecordingProfile::new(
        context,
        &Query { ranking: query.ranking, ..Query::default() },
        store,
    )?;
    let (total, dropped) = (contention.total(), contention.dropped());
    ensure!(
        total != Traffic::default() || table.total.records + table.total.samples() == 0,
        "--sort cacheline needs loads and stores with their addresses, and no sample is one; record with SPE or with `perf c2c record`"
    );

    let samples = contention.weighted_sites().map(|(&detail_key, count)| (detail_key, count));
    let (details, gaps) = RecordedDetails::name(context, query, detail_keys, samples);
    let lines = contention.ranked(query.ranking.unwrap_or(Ranking::Stall), |_, _, &detail_key| {
        let name = |key| details.sorted.get(details.merged(detail_key).0 as usize)?.name(key);
        let text = |key| name(key).map_or(UNKNOWN, |name| &name.text).to_owned();
        let line =
            name(Dimension::Line).filter(|name| name.gap.is_none()).map(|it| it.text.to_string());
        AccessLabel { data: text(Dimension::Data), sym: text(Dimension::Sym), line }
    });
    (table.gaps, table.cachelines) = (gaps, Some(Cachelines { lines, total, dropped }));
    Ok(Counted {
        table,
        outcome: Outcome { header, trouble, findings, unverified: machine.files.unverified() },
        extent: TimeRange::of_all(extents.into_iter()),
    })
}

struct Gathering<'a> {
    context: ReplayContext<'a>,
    query: &'a Query,
    detail_keys: &'a DetailKeys,
    own: &'a mut ContentionWorker,
    accesses: Vec<SampledAccess<DetailKeyIndex>>,
}

impl Visitor for Gathering<'_> {
    fn visit(&mut self, sample: &Sample<'_>) {
        let Self { context, query, detail_keys, .. } = *self;
        let ContentionWorker { locator, sites, finder, category_counts, extent } = self.own;
        extent.include(sample.time);
        if !locator.admit(context, &query.filter, sample) {
            return;
        }
        let spot = sample
            .pc
            .map_or(DsoOffset::UNMAPPED, |pc| locator.spot(context, sample, pc, sample.mode));
        if sites.find(context, &query.filter, query.filter.depth(), spot).is_none() {
            return locator.findings.filtered_out += 1;
        }
        let Some(site) = finder.find(context, query, detail_keys, locator, sample) else { return };
        category_counts.visit(sample);
        let (who, (kind, is_atomic, latency)) = (locator.who(), sample.access());
        let (space, thread, cpu) = (who.process, who.thread, who.cpu);
        let access = |address| SampledAccess {
            space,
            address,
            kind,
            is_atomic,
            latency,
            stall: sample.timed().stall(),
            thread,
            cpu,
            site,
        };
        self.accesses.extend(sample.data_address.map(access));
    }
}
