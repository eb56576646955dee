//! The map that says which spans begin and end at each point.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard},
};

use agent_common::threads::{PointIndex, SpanAction, SpanPoint};
use anyhow::{Context, Result, ensure};

use crate::{
    base::Slot,
    sys::bpf::{Array, Unlinked},
};

#[derive(Clone)]
pub struct PointTable(Arc<Mutex<PointEntries>>);

struct PointEntries {
    map: Array<SpanPoint>,
    /// A point keeps its index for the whole run, since a uprobe may outlast the spans at it.
    indices: HashMap<String, PointIndex>,
    /// In the order in which they are carried out, so that one span ends where the next begins.
    actions: BTreeMap<PointIndex, BTreeSet<PointAction>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PointAction {
    End(Slot),
    Begin(Slot),
    /// Begins a span and ends it at once, for calibration.
    Both(Slot),
}

/// Actions that are in the table until this is dropped.
pub struct PointActions {
    table: PointTable,
    taken: Vec<(PointIndex, PointAction)>,
}

impl PointTable {
    pub fn create(object: &mut Unlinked) -> Result<Self> {
        let map = object.array("POINTS", PointIndex::COUNT)?;
        Ok(Self(Arc::new(
            PointEntries { map, indices: HashMap::new(), actions: BTreeMap::new() }.into(),
        )))
    }

    /// The index of the point that `key` stands for.
    pub fn index_of(&self, key: String) -> Result<PointIndex> {
        let indices = &mut self.lock().indices;
        let next = PointIndex(PointIndex::FIRST_FREE.0 + indices.len() as u32);
        let index = *indices.entry(key).or_insert(next);
        let room = PointIndex::COUNT - PointIndex::FIRST_FREE.0;
        ensure!(
            index.0 < PointIndex::COUNT,
            "the spans of a run can have {room} places; name fewer"
        );
        Ok(index)
    }

    pub fn no_actions(&self) -> PointActions {
        PointActions { table: self.clone(), taken: Vec::new() }
    }

    fn lock(&self) -> MutexGuard<'_, PointEntries> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl PointActions {
    pub fn add(&mut self, index: PointIndex, action: PointAction) -> Result<()> {
        let mut entries = self.table.lock();
        entries.actions.entry(index).or_default().insert(action);
        self.taken.push((index, action));
        entries.write(index)
    }
}

impl Drop for PointActions {
    fn drop(&mut self) {
        let mut entries = self.table.lock();
        for (index, action) in &self.taken {
            entries.actions.entry(*index).or_default().remove(action);
            // An array takes any value at an index that it has.
            _ = entries.write(*index);
        }
    }
}

impl PointEntries {
    fn write(&self, index: PointIndex) -> Result<()> {
        self.write_as(index, &self.actions[&index])?;
        let of_system_calls = self.actions.range(..PointIndex::FIRST_FREE);
        let any = of_system_calls.map(|(_, actions)| actions).find(|actions| !actions.is_empty());
        self.write_as(PointIndex::OTHER_SYSTEM_CALLS, any.unwrap_or(&BTreeSet::new()))
    }

    fn write_as(&self, index: PointIndex, actions: &BTreeSet<PointAction>) -> Result<()> {
        let steps = actions.iter().flat_map(|&action| {
            let (slot, begins): (_, &[bool]) = match action {
                PointAction::End(slot) => (slot, &[false]),
                PointAction::Begin(slot) => (slot, &[true]),
                PointAction::Both(slot) => (slot, &[true, false]),
            };
            begins.iter().map(move |&begins| SpanAction::new(slot.0, begins))
        });
        let (steps, mut point) = (steps.collect::<Vec<_>>(), SpanPoint::default());
        let places = point.actions.get_mut(..steps.len()).with_context(|| {
            format!(
                "at most {} spans can begin or end at one point; name fewer",
                SpanPoint::ACTIONS
            )
        })?;
        places.copy_from_slice(&steps);
        self.map.set(index.0, point).context("cannot steer the probes")
    }
}
