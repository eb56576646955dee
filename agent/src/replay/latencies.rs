//! Finds how the latencies of a recording's loads are distributed.

use anyhow::Result;

use super::{
    Crew, Query, Recording, Stage,
    detail::{Clues, Finder},
    locator::{Depth, Locator},
    replay,
    sites::{Sites, Spot},
    walker::{Hit, Visitor, Walker},
};
use crate::profile::Latencies;

#[derive(Default)]
struct Gathered {
    locator: Locator,
    sites: Sites,
    finder: Finder,
    latencies: Latencies,
}

/// Each record or sample that the query takes counts once.
pub fn latencies(recording: Recording<'_>, query: &Query) -> Result<Latencies> {
    let (crew, clues, depth) =
        (Crew::<(Walker, Gathered)>::new(), &Clues::default(), query.depth());
    replay(recording, query.scene(), |stage, batch| {
        Ok(crew.map(batch, |(walker, own), piece| {
            own.locator.begin(stage, piece);
            walker.walk(stage.header, piece, &mut Loads { stage, query, clues, depth, own });
            own.locator.reached(piece)
        }))
    })?;
    let mut all = Latencies::default();
    crew.disband().for_each(|(_, own)| all += own.latencies);
    Ok(all)
}

struct Loads<'a> {
    stage: Stage<'a>,
    query: &'a Query,
    clues: &'a Clues,
    depth: Depth,
    own: &'a mut Gathered,
}

impl Visitor for Loads<'_> {
    #[expect(clippy::inline_always, reason = "see `Visitor`")]
    #[inline(always)]
    fn visit(&mut self, hit: &Hit<'_>) {
        let Self { stage, query, clues, depth, .. } = *self;
        let filter = &query.filter;
        let Gathered { locator, sites, finder, latencies } = self.own;
        let level = hit.category.kind().level().filter(|_| hit.category.is_timed());
        let Some(level) = level.filter(|_| locator.admit(stage, filter, hit)) else { return };
        if depth >= Depth::File {
            let spot = hit.pc.map_or(Spot::UNMAPPED, |pc| locator.spot(stage, hit, pc, hit.mode));
            if sites.find(stage, filter, depth, spot).is_none() {
                return;
            }
        }
        if query.parent.is_none() || finder.find(stage, query, clues, locator, hit).is_some() {
            latencies.add(level, hit.amount.cycles, 1.0);
        }
    }
}
