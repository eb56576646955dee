//! Finds the function at a place in a DSO, through a cache that spares hot places the look-up.
//!
//! Waiting for memory is most of a report's time, so these types are packed.

use bytemuck::Contiguous;
use hashbrown::HashMap;

use super::{Filter, ReplayContext, files::DsoIndex, locator::Depth};
use crate::symbol::{FunctionIndex, Unknown};

const SPOTS: usize = 1 << 14;

/// A place in a DSO: a file offset, or an address for the kernel and JIT code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Spot {
    pub place: u64,
    pub file: DsoIndex,
}

impl Spot {
    pub const UNMAPPED: Self = Self { place: 0, file: DsoIndex::NONE };
}

/// An index, or the reason why there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexOrReason(u32);

impl IndexOrReason {
    const FIRST_REASON: u32 = u32::MAX - 256;
    const REFUSED: Self = Self(u32::MAX);

    pub const fn new(index: Result<u32, Unknown>) -> Self {
        Self(match index {
            Ok(index) => index,
            Err(reason) => Self::FIRST_REASON + reason as u32,
        })
    }

    pub fn get(self) -> Result<u32, Unknown> {
        let reason =
            self.0.checked_sub(Self::FIRST_REASON).and_then(|it| Unknown::from_integer(it as u8));
        reason.map_or(Ok(self.0), Err)
    }

    /// A sort key: the index, or one value above every index for all reasons.
    pub fn order(self) -> u32 {
        self.0.min(Self::FIRST_REASON)
    }
}

/// A function in a file, or the reason why it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    file: DsoIndex,
    function: IndexOrReason,
}

impl Site {
    pub const UNMAPPED: Self =
        Self { file: DsoIndex::NONE, function: IndexOrReason::new(Err(Unknown::Unmapped)) };

    pub fn at(context: ReplayContext<'_>, Spot { place, file }: Spot) -> Self {
        if file == DsoIndex::NONE {
            return Self::UNMAPPED;
        }
        let function = context.functions(file).find(place).map(|function| function.0);
        Self { file, function: IndexOrReason::new(function) }
    }

    pub fn file(self) -> Option<DsoIndex> {
        (self.file != DsoIndex::NONE).then_some(self.file)
    }

    pub fn function(self) -> Result<(DsoIndex, FunctionIndex), Unknown> {
        Ok((self.file, FunctionIndex(self.function.get()?)))
    }
}

pub struct Sites {
    /// A direct-mapped cache. Hot code fits, and a larger one would be slower than a new look-up.
    known: Box<[(Spot, IndexOrReason); SPOTS]>,
    /// The filter's verdict on each site, cached because it has to build the function's name.
    verdicts: HashMap<Site, bool>,
}

impl Default for Sites {
    fn default() -> Self {
        let never = Spot { place: u64::MAX, ..Spot::UNMAPPED };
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
        filter: &Filter,
        depth: Depth,
        spot: Spot,
    ) -> Option<Site> {
        let spot = Spot { place: if depth == Depth::Function { spot.place } else { 0 }, ..spot };
        let index = slot(spot.place, spot.file.0, SPOTS);
        if self.known[index].0 != spot {
            self.known[index] = (spot, self.look_up(context, filter, depth, spot));
        }
        let function = self.known[index].1;
        (function != IndexOrReason::REFUSED).then_some(Site { file: spot.file, function })
    }

    fn look_up(
        &mut self,
        context: ReplayContext<'_>,
        filter: &Filter,
        depth: Depth,
        spot: Spot,
    ) -> IndexOrReason {
        let site = match depth {
            Depth::Function => Site::at(context, spot),
            _ => Site { file: spot.file, ..Site::UNMAPPED },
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
