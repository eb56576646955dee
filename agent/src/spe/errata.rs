//! Faults of CPU models that bend what the agent shows.

use super::Midr;

const NEOVERSE_N1: (u64, u64) = (0x41, 0xd0c);
const AMPERE_ONE: [(u64, u64); 2] = [(0xc0, 0xac3), (0xc0, 0xac4)];

/// The numbers of Arm's events `STALL_FRONTEND`, `STALL` and `STALL_SLOT_FRONTEND`.
const FRONTEND_STALL_EVENTS: [u64; 3] = [0x23, 0x3c, 0x3e];

impl Midr {
    /// The `rNpM` of the model, as (N, M).
    fn revision(self) -> (u64, u64) {
        (self.0 >> 20 & 0xf, self.0 & 0xf)
    }

    /// Whether SPE samples a branch's target more often than the instructions after it, as in
    /// Arm's erratum 1694299. Counts by function hold, and those by instruction or line do not.
    pub fn favours_branch_targets(self) -> bool {
        self.core() == NEOVERSE_N1 && self.revision() < (4, 1)
    }

    /// The erratum by which the core's PMU miscounts the event of this number, if there is one.
    pub fn erratum_of_event(self, number: u64) -> Option<&'static str> {
        let is_wrong = AMPERE_ONE.contains(&self.core()) && FRONTEND_STALL_EVENTS.contains(&number);
        is_wrong.then_some("AC03_CPU_29")
    }
}

#[test]
fn the_bias_is_that_of_neoverse_n1_before_r4p1() {
    let [graviton2, r4p0, r4p1, v1] = [0x413f_d0c1, 0x414f_d0c0, 0x414f_d0c1, 0x411f_d401];
    let biased = [graviton2, r4p0, r4p1, v1].map(|midr| Midr(midr).favours_branch_targets());
    assert_eq!(biased, [true, true, false, false]);
}
