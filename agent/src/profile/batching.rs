//! Makes a batch of the calls between two readings of the probes' maps.

use std::collections::BTreeMap;

use agent_common::threads::Shape;

use super::{Cores, CpuView, MuxGroup, Sums, TotalsDelta};
use crate::{
    base::Cpu,
    event::EventId,
    model::{Batch, Batches, Profile, Scope, share},
};

/// The batches of each block of a target.
pub type BlockBatches = BTreeMap<Option<Cpu>, Profile<(EventId, Scope), Batches>>;

#[derive(Clone, Copy)]
pub struct Batching<'a> {
    pub cores: &'a Cores,
    pub view: &'a CpuView,
    pub shape: Shape,
    /// `None` while no counter is sure to run.
    pub turn: Option<MuxGroup>,
}

/// What the calls that ended on the CPU at a position in the maps have read.
pub struct EndedCalls<'a> {
    pub position: usize,
    pub observed: u64,
    pub ended: u64,
    pub lanes: &'a [[u64; 2]],
}

impl Batching<'_> {
    pub fn add_change(self, into: &mut BlockBatches, change: &TotalsDelta, scopes: &[Scope]) {
        let cpus = change.cpus.iter().enumerate().map(|(position, seen)| EndedCalls {
            position,
            observed: seen.observed,
            ended: seen.ended(),
            lanes: change.lanes_of(position, self.shape),
        });
        self.add(into, cpus, scopes);
    }

    /// The probes' cost stays in the sums, since it is the same in each batch.
    pub fn add<'b>(
        self,
        into: &mut BlockBatches,
        cpus: impl Iterator<Item = EndedCalls<'b>>,
        scopes: &[Scope],
    ) {
        let mut sums = Profile::<_, Batch>::default();
        for EndedCalls { position, observed, ended, lanes } in cpus.filter(|it| it.observed > 0) {
            let (cpu, class) = self.cores.cpus[position];
            let (Some(block), Some(class), Some(turn)) =
                (self.view.place_of(cpu), class, self.turn)
            else {
                continue;
            };
            let places = &self.cores.classes[class].places;
            let running = places
                .events
                .iter()
                .enumerate()
                .filter(|(place, _)| places.running_in(turn) >> place & 1 != 0);
            for (place, id) in running.filter_map(|(place, id)| Some((place, (*id)?))) {
                for &scope in scopes {
                    let of_scope = Sums { lanes, shape: self.shape, scope };
                    let reading = of_scope.reading(place);
                    let count = reading.count.saturating_sub(of_scope.paused(place)) as f64;
                    let scale = if self.shape.is_timed {
                        share(reading.enabled as f64, reading.running as f64)
                    } else {
                        Some(1.0)
                    };
                    let calls = ended as f64;
                    if let Some(scale) = scale {
                        sums.add(
                            (block, id, scope),
                            Batch { calls, sum: count * scale * calls / observed as f64 },
                        );
                    }
                }
            }
        }
        for ((block, id, scope), batch) in sums {
            into.entry(block).or_default().entry((id, scope)).or_default().push(batch);
        }
    }
}
