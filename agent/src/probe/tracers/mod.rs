//! Finds other tracers on the targets, whose cost no calibration of ours can see.

mod links;
mod perf_events;
mod place;
mod tracefs;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use links::Links;
use perf_events::PerfEvents;
use place::LinkPoint;
use tracefs::DefinedProbes;

use crate::{
    base::{ProgramId, Slot},
    sys::bpf::LinkTarget,
    targets::{Program, TargetKind},
};

#[derive(Default)]
pub struct OtherProbes {
    /// The targets' code, with which the links have been compared.
    places: TargetPlaces,
    links: Links,
    perf_events: PerfEvents,
    defined: DefinedProbes,
}

#[derive(Default, PartialEq)]
struct TargetPlaces(Vec<(Slot, LinkPoint)>);

/// Another process's probe on some of the targets.
#[derive(Clone)]
struct Tracer {
    name: String,
    slots: Vec<Slot>,
}

impl OtherProbes {
    /// Names the tracers that are now on each target. A target without any has no entry.
    pub fn scan<'a>(
        &mut self,
        targets: impl Iterator<Item = (Slot, &'a TargetKind)>,
        is_last: bool,
    ) -> Result<BTreeMap<Slot, Vec<String>>> {
        let places =
            TargetPlaces(targets.map(|(slot, code)| (slot, LinkPoint::of(code))).collect());
        if places != self.places {
            // A link that has been passed over may be on the new code.
            (self.places, self.links) = (places, Links::default());
        }
        let mut tracers = self.links.scan(&self.places)?;
        if self.places.has_kernel() || self.places.has_user() {
            tracers.extend(self.perf_events.scan(&self.places, is_last));
        }
        tracers.extend(self.defined.scan(&self.places));

        let mut names = BTreeMap::<Slot, BTreeSet<&String>>::new();
        for Tracer { name, slots } in &tracers {
            for &slot in slots {
                names.entry(slot).or_default().insert(name);
            }
        }
        let listed = |(slot, names): (_, BTreeSet<_>)| (slot, names.into_iter().cloned().collect());
        Ok(names.into_iter().map(listed).collect())
    }
}

impl TargetPlaces {
    fn matching(&self, matches: impl Fn(&LinkPoint) -> bool) -> Vec<Slot> {
        self.0.iter().filter(|(_, place)| matches(place)).map(|&(slot, _)| slot).collect()
    }

    /// The targets that a probe is on.
    fn under(&self, probe: &LinkTarget) -> Vec<Slot> {
        self.matching(|place| place.has(probe))
    }

    fn has_kernel(&self) -> bool {
        self.0.iter().any(|(_, place)| matches!(place, LinkPoint::Kernel { .. }))
    }

    fn has_user(&self) -> bool {
        self.0.iter().any(|(_, place)| matches!(place, LinkPoint::User { .. }))
    }
}

impl Tracer {
    fn program(id: ProgramId, slots: Vec<Slot>) -> Self {
        let program = Program::from_id(id).ok().flatten();
        let name = program.as_ref().map_or("unnamed", |program| &program.label.name);
        Self { name: format!("{name} (prog {id})"), slots }
    }
}
