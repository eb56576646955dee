//! Turns places in code into names, for a live run and a recording alike.

use std::{hash::Hash, sync::Arc};

use hashbrown::HashMap;

use super::{DsoId, Frames, LabelledLine, LineLabels, Location, Unknown};

pub type FoundLine = Result<Arc<LabelledLine>, Unknown>;

/// The required methods say where a DSO's tables come from: the files that processes have mapped, or
/// those that a recording's paths and build ids lead to. The provided ones are the same for both.
pub trait Symbolizer {
    /// A place in a DSO that is cheap to count by. The places of one DSO sort together.
    type Place: Copy + Ord + Hash;

    /// The DSO and the offset or address in it. `None` if no mapping held the place.
    fn dso_at(&mut self, place: Self::Place) -> Option<(DsoId, Option<u64>)>;

    /// The demangled name of the function.
    fn function_at(&mut self, place: Self::Place) -> Result<String, Unknown>;

    /// Calls `found` for each of `places`. They are sorted, so that each file is read only once.
    fn each_frames(
        &mut self,
        places: &[Self::Place],
        found: impl FnMut(Self::Place, Result<Frames, Unknown>),
    );

    /// The location of `place`, without its source line.
    fn location(&mut self, place: Self::Place) -> Location {
        let Some((dso, offset)) = self.dso_at(place) else { return Location::UNMAPPED };
        let function = self.function_at(place).map(Arc::from);
        Location { dso: Some(dso.into()), place: offset, function, line: None }
    }

    fn location_with_line(&mut self, place: Self::Place, labels: &mut LineLabels) -> Location {
        Location { line: self.lines([place], labels).remove(&place), ..self.location(place) }
    }

    /// The source line of each place. Places on the same line share it.
    fn lines(
        &mut self,
        places: impl IntoIterator<Item = Self::Place>,
        labels: &mut LineLabels,
    ) -> HashMap<Self::Place, FoundLine> {
        let mut places = Vec::from_iter(places);
        places.sort_unstable();
        places.dedup();
        let (mut by_label, mut lines) = (HashMap::new(), HashMap::new());
        self.each_frames(&places, |place, frames| {
            // A generic function's line is one line, whatever its instances are called.
            let line = frames.map(|frames| {
                let line = by_label.entry(Arc::<str>::from(labels.of(&frames)));
                let label = line.key().clone();
                line.or_insert_with(|| Arc::new(LabelledLine { label, frames })).clone()
            });
            lines.insert(place, line);
        });
        lines
    }
}
