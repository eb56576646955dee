//! Finds other tracers' programs on the targets, whose cost no calibration of ours can see.
//!
//! Only links show: a program that was attached with a perf `ioctl` has none, nor has ftrace.

mod place;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use place::LinkPoint;

use crate::{
    base::{ProgramId, Slot},
    sys::bpf::{LinkId, LinkLookup},
    targets::{Program, TargetKind},
};

#[derive(Default)]
pub struct OtherProbes {
    /// The targets' code, with which the links have been compared.
    places: Vec<(Slot, LinkPoint)>,
    /// The last link examined. The kernel gives ids in ascending order.
    newest: LinkId,
    /// The links that were still being attached when they were examined.
    unsettled: Vec<LinkId>,
    tracers: BTreeMap<LinkId, Tracer>,
}

/// Another process's link to some of the targets.
struct Tracer {
    name: String,
    slots: Vec<Slot>,
}

impl OtherProbes {
    /// Names the programs that are now on each target. A target without any has no entry.
    pub fn scan<'a>(
        &mut self,
        targets: impl Iterator<Item = (Slot, &'a TargetKind)>,
    ) -> Result<BTreeMap<Slot, Vec<String>>> {
        let places: Vec<_> = targets.map(|(slot, code)| (slot, LinkPoint::of(code))).collect();
        if places != self.places {
            // A link that has been passed over may be on the new code.
            *self = Self { places, ..Self::default() };
        }
        self.meet_new_links().context("cannot list BPF links")?;
        self.tracers.retain(|id, _| id.may_exist());

        let mut names = BTreeMap::<Slot, BTreeSet<&String>>::new();
        for Tracer { name, slots } in self.tracers.values() {
            for &slot in slots {
                names.entry(slot).or_default().insert(name);
            }
        }
        let listed = |(slot, names): (_, BTreeSet<_>)| (slot, names.into_iter().cloned().collect());
        Ok(names.into_iter().map(listed).collect())
    }

    /// Examines the new and unsettled links. After an error, the next call examines them again.
    fn meet_new_links(&mut self) -> Result<()> {
        let new = self.newest.later_ones()?;
        let (mut on_targets, mut unsettled) = (Vec::new(), Vec::new());
        for &id in self.unsettled.iter().chain(&new) {
            match id.look_up()? {
                LinkLookup::Found { program, target } => {
                    let hit = self.places.iter().filter(|(_, place)| place.has(&target));
                    let slots: Vec<_> = hit.map(|&(slot, _)| slot).collect();
                    if !slots.is_empty() {
                        on_targets.push((id, program, slots));
                    }
                }
                LinkLookup::Unsettled => unsettled.push(id),
                LinkLookup::Unavailable => {}
            }
        }
        if !on_targets.is_empty() {
            let own = LinkId::held_by_this_process()?;
            for (id, program, slots) in on_targets {
                if !own.contains(&id) {
                    self.tracers.insert(id, Tracer { name: name_of(program), slots });
                }
            }
        }
        self.unsettled = unsettled;
        self.newest = new.last().copied().unwrap_or(self.newest);
        Ok(())
    }
}

fn name_of(id: ProgramId) -> String {
    let program = Program::from_id(id).ok().flatten();
    format!("{} (prog {id})", program.as_ref().map_or("unnamed", |program| &program.label.name))
}
