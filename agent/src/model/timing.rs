//! What the latency counters say of a sampled operation.

/// The most cycles from issue to completion that an ordinary hit in L1 takes. On Neoverse N1, 91%
/// of such hits take 4, and 96% take no more than this.
pub const HIT_CYCLES: u64 = 6;

/// SPE's counters have 12 or 16 bits, and stop at their greatest value.
const SATURATED_AT: [u64; 2] = [(1 << 12) - 1, (1 << 16) - 1];

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Timing: u8 {
        /// The operation has a total latency.
        const TIMED = 1;
        /// A load whose issue and translation latencies are known too.
        const SPLIT = 1 << 1;
        /// A load that took longer than a hit after it was issued.
        const SLOW = 1 << 2;
        /// A load that took at least as long as the counter can count.
        const SATURATED = 1 << 3;
    }
}

/// The latencies of one operation in cycles, of which those that are not known are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timed {
    pub timing: Timing,
    /// From dispatch to completion.
    pub total: u64,
    /// The part of `total` in which the operation waited for its operands and its turn.
    pub issue: u16,
    /// The part of `total` in which its address was translated.
    pub translation: u16,
}

#[expect(
    clippy::needless_bitwise_bool,
    reason = "kinds and latencies come in no order, so a branch would be mispredicted"
)]
impl Timed {
    /// An ordinary sample's weight is counted from the load's issue, and never saturates.
    #[inline]
    pub fn of_weight(is_load: bool, weight: Option<u64>) -> Self {
        let total = weight.unwrap_or(0);
        let timing = flag(Timing::TIMED, weight.is_some())
            | flag(Timing::SLOW, is_load & (total > HIT_CYCLES));
        Self { timing, total, ..Self::default() }
    }

    #[inline]
    pub fn of_spe(is_load: bool, [total, issue, translation]: [Option<u16>; 3]) -> Self {
        let (is_timed, total) = (total.is_some(), u64::from(total.unwrap_or(0)));
        let is_saturated = is_load & ((total == SATURATED_AT[0]) | (total == SATURATED_AT[1]));
        // In a pointer chase both counters saturate, and their difference would hide the miss.
        let has_parts = is_load & is_timed & !is_saturated;
        let is_split = has_parts & issue.is_some() & translation.is_some();
        let [issue, translation] =
            [issue, translation].map(|it| it.unwrap_or(0) * u16::from(has_parts));
        let timing = flag(Timing::TIMED, is_timed)
            | flag(Timing::SPLIT, is_split)
            | flag(Timing::SLOW, is_load & (total > u64::from(issue) + HIT_CYCLES))
            | flag(Timing::SATURATED, is_saturated);
        Self { timing, total, issue, translation }
    }

    /// The cycles that a load took beyond a hit, once it was issued.
    #[inline]
    pub fn stall(self) -> u64 {
        self.timing.stall(1, self.total, self.issue.into())
    }
}

impl Timing {
    /// The stall of `count` operations of this timing, from the sums of their latencies.
    #[inline]
    pub fn stall(self, count: u64, total: u64, issue: u64) -> u64 {
        total.saturating_sub(issue + count * HIT_CYCLES) * u64::from(self.contains(Self::SLOW))
    }
}

#[inline]
fn flag(flag: Timing, is_set: bool) -> Timing {
    Timing::from_bits_retain(flag.bits() * u8::from(is_set))
}

#[test]
fn a_stall_leaves_out_the_wait_for_operands_and_the_time_of_a_hit() {
    let load = |total, issue| Timed::of_spe(true, [Some(total), Some(issue), Some(1)]);
    let stalls = [load(9, 5), load(504, 500), load(358, 4), load(4095, 4095)].map(Timed::stall);
    assert_eq!(stalls, [0, 0, 348, 4089]);
    assert!(load(4095, 4095).timing.contains(Timing::SATURATED));
    assert_eq!(Timed::of_spe(false, [Some(4095), Some(1), None]).timing, Timing::TIMED);
    assert_eq!(
        [Some(106), Some(5), None].map(|it| Timed::of_weight(true, it).stall()),
        [100, 0, 0]
    );
}
