//! Operations by kind.

use recording::Operation;
use spe_agent::internals::Level;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub loads: [u64; Level::ALL.len()],
    pub stores: u64,
    pub branch_misses: u64,
    pub tlb_misses: u64,
    pub all: u64,
}

impl Counts {
    pub fn count(&mut self, operation: Operation) {
        self.all += 1;
        match operation {
            Operation::Load { level, tlb_miss } => {
                let place = Level::ALL.iter().position(|known| known.name() == level.name());
                self.loads[place.unwrap()] += 1;
                self.tlb_misses += u64::from(tlb_miss);
            }
            Operation::Store => self.stores += 1,
            Operation::Branch { missed } => self.branch_misses += u64::from(missed),
            Operation::Other => {}
        }
    }
}
