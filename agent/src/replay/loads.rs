//! Finds how a recording's loads are distributed over latencies and over time.

use super::{
    Query, ReplayContext, WorkerPool,
    depth::Depth,
    detail::{DetailKeyFinder, DetailKeys},
    locator::Locator,
    piece::WorkItem,
    site::DsoOffset,
    sites::Sites,
    time_bins::TimeBins,
    walker::{Visitor, Walker},
};
use crate::{
    model::{Intervals, Latencies},
    profile::Sample,
};

/// Each load that the query takes counts once.
pub struct LoadCounter {
    pool: WorkerPool<(Walker, LoadWorker)>,
    detail_keys: DetailKeys,
    /// Those of `-I`.
    asked: Option<Intervals>,
}

#[derive(Default)]
struct LoadWorker {
    locator: Locator,
    sites: Sites,
    finder: DetailKeyFinder,
    latencies: Latencies,
    bins: Option<TimeBins>,
}

impl LoadCounter {
    pub fn new(asked: Option<Intervals>) -> Self {
        Self { pool: WorkerPool::new(), detail_keys: DetailKeys::default(), asked }
    }

    pub fn count(&self, context: ReplayContext<'_>, query: &Query, piece: &WorkItem) {
        self.pool.with_own(|(walker, own)| {
            own.locator.begin(context, piece);
            let pass = &mut LoadPass { context, query, counter: self, depth: query.depth(), own };
            walker.walk(context.header, piece, pass);
        });
    }

    pub fn finish(self) -> (Latencies, TimeBins) {
        let (mut latencies, mut bins) = (Latencies::default(), TimeBins::new(self.asked));
        for (_, own) in self.pool.into_workers() {
            latencies += own.latencies;
            own.bins.into_iter().for_each(|own| bins.take_in(own));
        }
        (latencies, bins)
    }
}

struct LoadPass<'a> {
    context: ReplayContext<'a>,
    query: &'a Query,
    counter: &'a LoadCounter,
    depth: Depth,
    own: &'a mut LoadWorker,
}

impl Visitor for LoadPass<'_> {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, sample: &Sample<'_>) {
        let Self { context, query, counter, depth, .. } = *self;
        let filter = &query.filter;
        let LoadWorker { locator, sites, finder, latencies, bins } = self.own;
        let level = sample.kind.level().filter(|_| locator.admit(context, filter, sample));
        let Some(level) = level else { return };
        if depth >= Depth::File {
            let spot = sample
                .pc
                .map_or(DsoOffset::UNMAPPED, |pc| locator.spot(context, sample, pc, sample.mode));
            if sites.find(context, filter, depth, spot).is_none() {
                return;
            }
        }
        if query.parent.is_some()
            && finder.find(context, query, &counter.detail_keys, locator, sample).is_none()
        {
            return;
        }
        if sample.latency.is_some() {
            latencies.add(level, sample.amount().cycles, 1.0);
        }
        if let Some(time) = sample.time {
            bins.get_or_insert_with(|| TimeBins::new(counter.asked)).add(time, level);
        }
    }
}
