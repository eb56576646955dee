//! From a place in a file to its function, with one look-up for each distinct place.
//!
//! Waiting for memory is most of a report's time, so these types are packed.

use bytemuck::Contiguous;
use hashbrown::HashMap;

use super::{Filter, Stage, files::FileIndex, locator::Depth};
use crate::symbol::{FunctionIndex, Unknown};

/// Over all threads. One that has its share starts afresh.
const MOST_SPOTS: usize = 7 << 16;
const FIRST_REASON: u32 = u32::MAX - 256;
const REFUSED: u32 = u32::MAX;

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Spot {
    pub place: u64,
    pub file: FileIndex,
}

impl Spot {
    pub const UNMAPPED: Self = Self { place: 0, file: FileIndex::NONE };
}

/// A function in a file, or the reason why it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    file: FileIndex,
    function: u32,
}

impl Site {
    pub const UNMAPPED: Self = Self::new(FileIndex::NONE, Err(Unknown::Unmapped));

    const fn new(file: FileIndex, function: Result<FunctionIndex, Unknown>) -> Self {
        let function = match function {
            Ok(function) => function.0,
            Err(reason) => FIRST_REASON + reason as u32,
        };
        Self { file, function }
    }

    pub fn file(self) -> Option<FileIndex> {
        (self.file != FileIndex::NONE).then_some(self.file)
    }

    pub fn function(self) -> Result<(FileIndex, FunctionIndex), Unknown> {
        let reason =
            self.function.checked_sub(FIRST_REASON).and_then(|it| Unknown::from_integer(it as u8));
        reason.map_or(Ok((self.file, FunctionIndex(self.function))), Err)
    }
}

#[derive(Default)]
pub struct Sites(HashMap<Spot, u32>);

impl Sites {
    /// Gives nothing if the filter refuses it. The filter and the depth must not change.
    #[inline]
    pub fn find(
        &mut self,
        stage: Stage<'_>,
        filter: &Filter,
        depth: Depth,
        spot: Spot,
    ) -> Option<Site> {
        let spot = Spot { place: if depth == Depth::Function { spot.place } else { 0 }, ..spot };
        let function = match self.0.get(&spot) {
            Some(&function) => function,
            None => self.learn(stage, filter, depth, spot),
        };
        (function != REFUSED).then_some(Site { file: spot.file, function })
    }

    #[cold]
    fn learn(&mut self, stage: Stage<'_>, filter: &Filter, depth: Depth, spot: Spot) -> u32 {
        let Spot { place, file } = spot;
        let site = match depth {
            Depth::Function if file != FileIndex::NONE => {
                Site::new(file, stage.functions(file).find(place))
            }
            _ => Site { file, ..Site::UNMAPPED },
        };
        if self.0.len() >= MOST_SPOTS / rayon::current_num_threads().next_power_of_two().min(16) {
            self.0.clear();
        }
        let function = if filter.takes_site(stage, site) { site.function } else { REFUSED };
        self.0.insert(spot, function);
        function
    }
}
