//! Finds the function at a place in a DSO, through a cache that spares hot places the look-up.

use hashbrown::HashMap;

use super::{
    ReplayContext, SampleFilter,
    depth::Depth,
    site::{CodeSite, DsoOffset},
};
use crate::model::IndexOrReason;

const SPOTS: usize = 1 << 14;

pub struct Sites {
    /// A direct-mapped cache. Hot code fits, and a larger one would be slower than a new look-up.
    known: Box<[(DsoOffset, IndexOrReason); SPOTS]>,
    /// The filter's verdict on each site, cached because it has to build the function's name.
    verdicts: HashMap<CodeSite, bool>,
}

impl Default for Sites {
    fn default() -> Self {
        let never = DsoOffset { place: u64::MAX, ..DsoOffset::UNMAPPED };
        Self {
            known: vec![(never, IndexOrReason::REFUSED); SPOTS].try_into().expect("of that length"),
            verdicts: HashMap::new(),
        }
    }
}

impl Sites {
    /// `None` if the filter refuses the site. `filter` and `depth` must not change between calls.
    #[inline]
    pub fn find(
        &mut self,
        context: ReplayContext<'_>,
        filter: &SampleFilter,
        depth: Depth,
        spot: DsoOffset,
    ) -> Option<CodeSite> {
        let spot =
            DsoOffset { place: if depth == Depth::Function { spot.place } else { 0 }, ..spot };
        let index = slot(spot.place, spot.file.0, SPOTS);
        if self.known[index].0 != spot {
            self.known[index] = (spot, self.look_up(context, filter, depth, spot));
        }
        let function = self.known[index].1;
        (function != IndexOrReason::REFUSED).then_some(CodeSite { file: spot.file, function })
    }

    fn look_up(
        &mut self,
        context: ReplayContext<'_>,
        filter: &SampleFilter,
        depth: Depth,
        spot: DsoOffset,
    ) -> IndexOrReason {
        let site = match depth {
            Depth::Function => CodeSite::at(context, spot),
            _ => CodeSite { file: spot.file, ..CodeSite::UNMAPPED },
        };
        let passes = filter.depth() < Depth::File
            || *self.verdicts.entry(site).or_insert_with(|| filter.takes_site(context, site));
        if passes { site.function } else { IndexOrReason::REFUSED }
    }
}

/// Hashes `owner` and `place` to an index in a cache of `size` entries, a power of two.
#[inline]
pub fn slot(place: u64, owner: u32, size: usize) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    ((place ^ u64::from(owner) << 32).wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - size.ilog2()))
        as usize
}
