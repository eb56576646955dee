//! Finds a recording's contended cache lines.

use anyhow::{Result, ensure};

use super::{
    Counted, Crew, Findings, Outcome, Piece, Query, Recording, SortKey, Stage, Table,
    census::Census,
    detail::{ClueIndex, Clues, Details, Finder, require_chains},
    locator::Locator,
    names::UNKNOWN,
    replay,
    sites::{Sites, Spot},
    store::Store,
    survey::Extent,
    walker::{Hit, Source, Visitor, Walker},
};
use crate::{
    profile::drill::{Access, Contended, Contention, Label, Ranking, Traffic},
    spe::{Kind, Level},
};

pub struct Cachelines {
    /// Best first.
    pub lines: Vec<Contended>,
    pub total: Traffic,
    pub dropped: Traffic,
}

#[derive(Default)]
struct Worker {
    locator: Locator,
    sites: Sites,
    finder: Finder,
    census: Census,
    extent: Extent,
}

pub fn contend(recording: Recording<'_>, query: &Query) -> Result<Counted> {
    let (catalog, crew) = (recording.catalog, Crew::<(Walker, Worker)>::new());
    let (clues, mut contention) = (&Clues::default(), Contention::default());
    let (header, trouble, scene) = replay(recording, query.scene(), |stage, batch| {
        require_chains(query, stage.header.events.have_chains())?;
        let gather = |(walker, own): &mut (Walker, Worker), piece: &Piece| {
            own.locator.begin(stage, piece);
            let mut gathering = Gathering { stage, query, clues, own, accesses: Vec::new() };
            walker.walk(stage.header, piece, &mut gathering);
            (gathering.accesses, own.locator.reached(piece))
        };
        // In turn, so that the order of the file decides what is dropped.
        crew.stream(batch, gather, |accesses| {
            for access in accesses {
                contention.add(access);
            }
            Ok(())
        })
    })?;

    let (store, mut findings, mut extents) = (Store::<()>::new(), Findings::default(), Vec::new());
    for (walker, worker) in crew.disband() {
        store.add_census(worker.census);
        findings = findings + walker.findings + worker.locator.findings;
        extents.push(worker.extent);
    }
    let stage = Stage { header: &header, scene: &scene, catalog };
    let mut table =
        Table::new(stage, &Query { ranking: query.ranking, ..Query::default() }, store)?;
    let (total, dropped) = (contention.total(), contention.dropped());
    ensure!(
        total != Traffic::default() || table.total.records + table.total.samples() == 0,
        "--sort cacheline needs loads and stores with their addresses, and no sample is one; record with SPE or with `perf c2c record`"
    );

    let hits = contention.weighted_sites().map(|(&clue, count)| (clue, count));
    let (details, gaps) = Details::name(stage, query, clues, hits);
    let lines = contention.ranked(query.ranking.unwrap_or(Ranking::Latency), |_, _, &clue| {
        let name = |key| details.of(details.merged(clue), key);
        let text = |key| name(key).map_or(UNKNOWN, |name| &name.text).to_owned();
        let line =
            name(SortKey::Line).filter(|name| name.gap.is_none()).map(|it| it.text.to_string());
        Label { data: text(SortKey::Data), sym: text(SortKey::Sym), line }
    });
    (table.gaps, table.cachelines) = (gaps, Some(Cachelines { lines, total, dropped }));
    Ok(Counted {
        table,
        outcome: Outcome { header, trouble, findings, unverified: scene.files.unverified() },
        extent: Extent::of_all(extents.into_iter()),
    })
}

struct Gathering<'a> {
    stage: Stage<'a>,
    query: &'a Query,
    clues: &'a Clues,
    own: &'a mut Worker,
    accesses: Vec<Access<ClueIndex>>,
}

impl Visitor for Gathering<'_> {
    fn visit(&mut self, hit: &Hit<'_>) {
        let Self { stage, query, clues, .. } = *self;
        let Worker { locator, sites, finder, census, extent } = self.own;
        extent.include(hit.time);
        if !locator.admit(stage, &query.filter, hit) {
            return;
        }
        let spot = hit.pc.map_or(Spot::UNMAPPED, |pc| locator.spot(stage, hit, pc, hit.mode));
        if sites.find(stage, &query.filter, query.filter.depth(), spot).is_none() {
            return locator.findings.filtered_out += 1;
        }
        let Some(site) = finder.find(stage, query, clues, locator, hit) else { return };
        census.visit(hit);
        let (who, (kind, is_atomic, latency)) = (locator.who(), operation(hit));
        let (space, thread, cpu) = (who.process, who.thread, who.cpu);
        let access =
            |address| Access { space, address, kind, is_atomic, latency, thread, cpu, site };
        self.accesses.extend(hit.data_address.map(access));
    }
}

/// Its kind, whether it is atomic, and its latency.
fn operation(hit: &Hit<'_>) -> (Kind, bool, Option<u64>) {
    let kind = hit.category.kind();
    match hit.source {
        Source::Spe(record) => (kind, record.is_atomic(), record.total_latency.map(u64::from)),
        Source::Sample(sample) => {
            let Some(source) = sample.data_source else { return (kind, false, None) };
            // Without a snoop that says so, it counts as any other miss.
            let is_far = matches!(kind.level(), Some(Level::Peer | Level::Remote));
            let is_quiet = is_far && !source.is_contended();
            (
                if is_quiet { Kind::load(Level::Dram) } else { kind },
                source.is_locked(),
                sample.weight,
            )
        }
    }
}
