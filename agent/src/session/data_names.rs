//! Resolves the data addresses of a live run to variables and BPF maps.

use std::time::Instant;

use crate::{
    base::{Address, Process, Ticks},
    output::Notes,
    probe::{self, BpfMapRange},
    symbol::{Datum, LiveSymbolizer, RELOAD_EVERY, Variables},
};

pub struct DataNames {
    variables: Variables,
    maps: Vec<BpfMapRange>,
    /// When `maps` was read. `None` once it may be out of date.
    maps_found: Option<Instant>,
}

impl DataNames {
    pub fn load(notes: &mut Notes) -> Self {
        let maps = probe::map_ranges().unwrap_or_else(|error| {
            notes.note(format_args!("BPF maps will show as [kernel]: {error:#}"));
            Vec::new()
        });
        Self { variables: Variables::of_running_kernel(), maps, maps_found: Some(Instant::now()) }
    }

    pub fn forget_maps(&mut self) {
        self.maps_found = None;
    }

    pub fn of(
        &mut self,
        process: Option<Process>,
        address: Address,
        time: Ticks,
        symbolizer: &mut LiveSymbolizer,
    ) -> Datum {
        if !address.is_kernel() {
            let locate = |process| symbolizer.locate_data(process, address, time);
            return process.map_or(Datum::Unknown, locate);
        }
        if self.maps_found.is_none_or(|found| found.elapsed() >= RELOAD_EVERY) {
            if let Ok(maps) = probe::map_ranges() {
                self.maps = maps;
            }
            self.maps_found = Some(Instant::now());
        }
        let map = BpfMapRange::find(&self.maps, address).map(|map| map.name.as_str());
        Datum::in_kernel(map, || self.variables.at(address.0))
    }
}
