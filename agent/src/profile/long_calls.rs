//! Charges a call to the intervals in which it runs, and not all to the one in which it ends.
//!
//! The probes add a call to the totals when it returns. So each interval is charged what the calls
//! in flight have spent in it, and those charges are subtracted from the interval in which they
//! end.

use std::mem;

use agent_common::threads::{CallId, OpenCall, Shape, Shaped};
use hashbrown::{HashMap, HashSet};

use super::{TotalsDelta, change::add_lanes};
use crate::base::Cpu;

/// One target's calls that span intervals.
#[derive(Default)]
pub struct LongCalls {
    charged: HashMap<CallId, Spent>,
    ended: Vec<Spent>,
    /// Kernel calls that may have ended unseen, since the kernel skipped one of the target's exits.
    doubted: HashSet<CallId>,
}

/// The counts (lanes) of one call, and the CPU on which it began.
pub struct Spent {
    pub cpu: Cpu,
    pub lanes: Vec<[u64; 2]>,
}

/// An interval's charges for calls in flight, and the earlier charges for calls that ended in it.
#[derive(Default)]
pub struct Advances {
    pub gained: Vec<Spent>,
    pub repaid: Vec<Spent>,
}

impl LongCalls {
    /// Finds the calls that have been charged and have ended. Returns whether there are new ones.
    pub fn find_ended(&mut self, is_open: impl Fn(&CallId) -> bool) -> bool {
        let before = self.ended.len();
        self.ended.extend(self.charged.extract_if(|id, _| !is_open(id)).map(|(_, spent)| spent));
        self.doubted.retain(&is_open);
        self.ended.len() > before
    }

    /// The calls in flight will never be seen to end, and keep what they have been charged.
    pub fn abandon(&mut self) {
        self.charged.clear();
    }

    /// `open` are the calls that were in flight throughout the last reading of the totals, and
    /// `interval` is what the totals have gained.
    pub fn end_interval(
        &mut self,
        open: Vec<OpenCall>,
        has_skipped_exits: bool,
        (interval, shape): (&TotalsDelta, Shape),
    ) -> Advances {
        let mut gained = Vec::new();
        for OpenCall { id, cpu, is_user, spent, .. } in open {
            if has_skipped_exits && !is_user || self.doubted.contains(&id) {
                self.doubted.insert(id);
                continue;
            }
            let (cpu, mut lanes) = (Cpu(cpu), spent.clone());
            if let Some(earlier) = self.charged.get(&id) {
                subtract(&mut lanes, &earlier.lanes);
            }
            // A thread that woke while the records were read has only an older reading in its
            // record.
            if shape.events().any(|event| lanes[shape.of_event(event)][0].cast_signed() < 0) {
                continue;
            }
            self.charged.insert(id, Spent { cpu, lanes: spent });
            gained.push(Spent { cpu, lanes });
        }
        Advances { gained, repaid: measured(mem::take(&mut self.ended), interval, shape) }
    }
}

/// Drops the ended calls that exceed the interval's totals, and so must be among the lost ones.
fn measured(mut ended: Vec<Spent>, interval: &TotalsDelta, shape: Shape) -> Vec<Spent> {
    let (mut lost, mut left) = (0, vec![[0; 2]; shape.summed_lanes()]);
    for (position, seen) in interval.cpus.iter().enumerate() {
        lost += seen.lost;
        add_lanes(&mut left, interval.lanes_of(position, shape));
    }
    let counts = shape.events().map(|event| shape.of_event(event));
    ended.sort_by_key(|call| call.lanes[0][0].cast_signed());
    ended.retain(|call| {
        let exceeds = |lane: usize| call.lanes[lane][0].cast_signed() > left[lane][0].cast_signed();
        let is_lost = lost > 0 && counts.clone().any(exceeds);
        if is_lost {
            lost -= 1;
        } else {
            subtract(&mut left, &call.lanes);
        }
        !is_lost
    });
    ended
}

fn subtract(lanes: &mut [[u64; 2]], less: &[[u64; 2]]) {
    let words = lanes.as_flattened_mut().iter_mut().zip(less.as_flattened());
    words.for_each(|(word, less)| *word = word.wrapping_sub(*less));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_reading_of_a_call_does_not_charge_it_twice() {
        let (shape, mut calls) = (Shape { events: 1, ..Shape::default() }, LongCalls::default());
        let gains = [100, 20, 130].map(|spent| {
            let open = OpenCall { spent: vec![[spent; 2]], ..OpenCall::default() };
            let advances = calls.end_interval(vec![open], false, (&TotalsDelta::default(), shape));
            advances.gained.iter().map(|gain| gain.lanes[0][0]).sum::<u64>()
        });
        assert_eq!(gains, [100, 0, 30]);
    }
}
