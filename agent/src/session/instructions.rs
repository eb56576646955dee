//! Names sampled instructions, and lists the code of the functions that hold the most.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;

use crate::{
    disassembly,
    model::{
        Memory,
        drill::{Breakdown, SampledInstruction},
    },
    symbol::{
        CodeReader, FunctionListing, ListingCaveat, LivePlace, LiveSymbolizer, Location, Symbolizer,
    },
};

/// Beyond this many instructions, names and listings are made afresh.
const NAMES_KEPT: usize = 1 << 14;
const LISTED_KEPT: usize = 1 << 17;
const LONGEST_INSTRUCTION: u64 = 16;

/// Whether a run's output shows code.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Listings {
    #[default]
    Off,
    /// With the numbers of source lines alone, for a file that may be passed on.
    Numbered,
    Quoted,
}

#[derive(Default)]
pub struct Instructions {
    listings: Listings,
    named: HashMap<LivePlace, Arc<SampledInstruction>>,
    /// The functions of the `named` instructions.
    starts: HashMap<Location, LivePlace>,
    /// `None` for a function whose code cannot be read.
    listed: HashMap<Location, Option<Arc<FunctionListing>>>,
}

impl Instructions {
    pub fn new(listings: Listings) -> Self {
        Self { listings, ..Self::default() }
    }

    pub fn forget(&mut self) {
        *self = Self::new(self.listings);
    }

    /// To be called before a breakdown is made, so that all of its functions stay known.
    pub fn make_room(&mut self) {
        let listed = self.listed.values().flatten().map(|listing| listing.instructions.len());
        if self.named.len() > NAMES_KEPT || listed.sum::<usize>() > LISTED_KEPT {
            self.forget();
        }
    }

    pub fn at(&mut self, place: LivePlace, reader: &mut LiveSymbolizer) -> Arc<SampledInstruction> {
        let mut name = || {
            let location = reader.location(place);
            let Some((within, function)) =
                reader.place_in_function(place).zip(location.function.as_ref().ok())
            else {
                return SampledInstruction { label: location.to_string(), within: None };
            };
            let (offset, address) = (within.offset, within.start.wrapping_add(within.offset));
            let code = reader.code(place, LONGEST_INSTRUCTION.min(within.size - offset));
            let listed = code.map(|it| disassembly::list(it.architecture, address, &it.bytes));
            let assembly = listed.as_ref().and_then(|all| all.first()).map_or("", |it| &it.text);
            let label = format!("{function}+{offset:#x}  {assembly}").trim_end().to_owned();
            let start = LiveSymbolizer::displaced(place, offset.wrapping_neg());
            let function = reader.location(start);
            self.starts.insert(function.clone(), start);
            SampledInstruction { label, within: Some((function, offset)) }
        };
        Arc::clone(self.named.entry(place).or_insert_with(|| name().into()))
    }

    /// The listings of the costliest functions in a breakdown by instruction.
    pub fn listings(
        &mut self,
        breakdown: &Breakdown,
        reader: &mut LiveSymbolizer,
    ) -> BTreeMap<Location, Arc<FunctionListing>> {
        if self.listings == Listings::Off {
            return BTreeMap::new();
        }
        // A JIT compiler can put other code under the same name and address.
        self.listed.retain(|function, _| {
            !matches!(self.starts.get(function), Some(LivePlace::Anonymous(..)))
        });
        let listing = |(function, _): (&Location, _)| {
            let listing = self.listed.entry(function.clone()).or_insert_with(|| {
                let start = *self.starts.get(function)?;
                let sources = (self.listings == Listings::Quoted).then(|| reader.sources_of(start));
                let listing = reader.listing(start, [], sources)?;
                (!listing.caveats.contains(&ListingCaveat::NoCode)).then(|| listing.into())
            });
            Some((function.clone(), listing.clone()?))
        };
        breakdown.functions().into_iter().take(Memory::LISTINGS).filter_map(listing).collect()
    }
}
