//! Tracers that hold a BPF link.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{TargetPlaces, Tracer};
use crate::sys::bpf::{LinkId, LinkLookup};

#[derive(Default)]
pub struct Links {
    /// The last link examined. The kernel gives ids in ascending order.
    newest: LinkId,
    /// The links that were still being attached when they were examined.
    unsettled: Vec<LinkId>,
    tracers: BTreeMap<LinkId, Tracer>,
}

impl Links {
    /// `places` must be the same each time.
    pub(super) fn scan(&mut self, places: &TargetPlaces) -> Result<Vec<Tracer>> {
        self.meet_new_links(places).context("cannot list BPF links")?;
        self.tracers.retain(|id, _| id.may_exist());
        Ok(self.tracers.values().cloned().collect())
    }

    /// Examines the new and unsettled links. After an error, the next call examines them again.
    fn meet_new_links(&mut self, places: &TargetPlaces) -> Result<()> {
        let new = self.newest.later_ones()?;
        let (mut on_targets, mut unsettled) = (Vec::new(), Vec::new());
        for &id in self.unsettled.iter().chain(&new) {
            match id.look_up()? {
                LinkLookup::Found { program, target } => {
                    let slots = places.under(&target);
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
                    self.tracers.insert(id, Tracer::program(program, slots));
                }
            }
        }
        self.unsettled = unsettled;
        self.newest = new.last().copied().unwrap_or(self.newest);
        Ok(())
    }
}
