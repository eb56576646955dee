//! A recording's mappings, as far as they are needed to name data addresses. Pure.

use hashbrown::DefaultHashBuilder;
use indexmap::IndexSet;

use super::mapping::{DataMappingIndex, DsoIndex, RecordedMapping};
use crate::{perfdata::MapRecord, symbol::Datum};

#[derive(PartialEq, Eq, Hash)]
pub struct DataMapping {
    /// The name for an address that no variable covers.
    pub datum: Datum,
    /// The file whose variables may be here, and the bias from an address to a place in it.
    pub image: Option<(DsoIndex, u64)>,
}

#[derive(Default)]
pub struct DataMappings {
    all: IndexSet<DataMapping, DefaultHashBuilder>,
    /// Whether the recording has told of any mapping that is not code.
    pub has_data: bool,
}

impl DataMappings {
    /// Adds a process's mapping. `below` is the mapping that ends where `mapped` starts.
    pub fn of_process(
        &mut self,
        mapped: &MapRecord,
        file: Option<RecordedMapping>,
        below: Option<RecordedMapping>,
    ) -> DataMappingIndex {
        self.has_data |= mapped.is_data;
        let datum = Datum::of_mapping(&mapped.name);
        let own = file.map(|mapping| (mapping.file, mapping.bias));
        let image = datum.image(own, || self.get(below?.data)?.image);
        self.add(DataMapping { datum, image })
    }

    pub fn of_map(&mut self, mapped: &MapRecord) -> DataMappingIndex {
        self.add(DataMapping { datum: Datum::of_mapping(&mapped.name), image: None })
    }

    pub fn get(&self, index: DataMappingIndex) -> Option<&DataMapping> {
        self.all.get_index(index.0 as usize)
    }

    fn add(&mut self, data_mapping: DataMapping) -> DataMappingIndex {
        DataMappingIndex(self.all.insert_full(data_mapping).0 as u32)
    }
}
