//! What a recording's mappings are, as homes of data. Pure.

use hashbrown::DefaultHashBuilder;
use indexmap::IndexSet;

use super::{files::FileIndex, spaces::Mapping};
use crate::{datafile::MapRecord, symbol::Datum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HolderIndex(u32);

impl HolderIndex {
    /// It fits a mapping's padding, which an `Option` would not.
    pub const NONE: Self = Self(u32::MAX);
}

#[derive(PartialEq, Eq, Hash)]
pub struct Holder {
    /// For what is no variable.
    pub datum: Datum,
    /// The file whose variables may be here, and what leads from an address to a place in it.
    pub image: Option<(FileIndex, u64)>,
}

#[derive(Default)]
pub struct Holders {
    all: IndexSet<Holder, DefaultHashBuilder>,
    /// Whether the recording has told of any mapping that is not code.
    pub has_data: bool,
}

impl Holders {
    /// `below` ends where this starts.
    pub fn of_process(
        &mut self,
        mapped: &MapRecord,
        file: Option<Mapping>,
        below: Option<Mapping>,
    ) -> HolderIndex {
        self.has_data |= mapped.is_data;
        let datum = Datum::of_mapping(&mapped.name);
        let own = file.map(|mapping| (mapping.file, mapping.bias));
        let image = datum.image(own, || self.get(below?.holder)?.image);
        self.add(Holder { datum, image })
    }

    pub fn of_map(&mut self, mapped: &MapRecord) -> HolderIndex {
        self.add(Holder { datum: Datum::of_mapping(&mapped.name), image: None })
    }

    pub fn get(&self, index: HolderIndex) -> Option<&Holder> {
        self.all.get_index(index.0 as usize)
    }

    fn add(&mut self, holder: Holder) -> HolderIndex {
        HolderIndex(self.all.insert_full(holder).0 as u32)
    }
}
