//! Finds how the latencies of a recording's loads are distributed.

use anyhow::Result;

use super::{
    Query, Recording, ReplayContext, WorkerPool,
    depth::Depth,
    detail::{DetailKeyFinder, DetailKeys},
    locator::Locator,
    replay,
    site::DsoOffset,
    sites::Sites,
    walker::{Visitor, Walker},
};
use crate::{model::Latencies, profile::Sample};

#[derive(Default)]
struct LatencyWorker {
    locator: Locator,
    sites: Sites,
    finder: DetailKeyFinder,
    latencies: Latencies,
}

/// Each record or sample that the query takes counts once.
pub fn latencies(recording: Recording<'_>, query: &Query) -> Result<Latencies> {
    let (pool, detail_keys, depth) =
        (WorkerPool::<(Walker, LatencyWorker)>::new(), &DetailKeys::default(), query.depth());
    replay(recording, query.machine(), |context, batch| {
        Ok(pool.map(batch, |(walker, own), piece| {
            own.locator.begin(context, piece);
            walker.walk(
                context.header,
                piece,
                &mut LatencyPass { context, query, detail_keys, depth, own },
            );
            own.locator.reached(piece)
        }))
    })?;
    let mut all = Latencies::default();
    pool.into_workers().for_each(|(_, own)| all += own.latencies);
    Ok(all)
}

struct LatencyPass<'a> {
    context: ReplayContext<'a>,
    query: &'a Query,
    detail_keys: &'a DetailKeys,
    depth: Depth,
    own: &'a mut LatencyWorker,
}

impl Visitor for LatencyPass<'_> {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, sample: &Sample<'_>) {
        let Self { context, query, detail_keys, depth, .. } = *self;
        let filter = &query.filter;
        let LatencyWorker { locator, sites, finder, latencies } = self.own;
        let level = sample.kind.level().filter(|_| sample.latency.is_some());
        let Some(level) = level.filter(|_| locator.admit(context, filter, sample)) else { return };
        if depth >= Depth::File {
            let spot = sample
                .pc
                .map_or(DsoOffset::UNMAPPED, |pc| locator.spot(context, sample, pc, sample.mode));
            if sites.find(context, filter, depth, spot).is_none() {
                return;
            }
        }
        if query.parent.is_none()
            || finder.find(context, query, detail_keys, locator, sample).is_some()
        {
            latencies.add(level, sample.amount().cycles, 1.0);
        }
    }
}
