//! Per-call figures without the interrupts: the median over short bursts, each in its own interval.

use crate::agent::{Results, Target, stat_during};

pub const BURSTS: u32 = 15;

/// A burst should take well under the 4 ms between the kernel's ticks.
pub fn count_bursts(arguments: &str, mut burst: impl FnMut()) -> Results {
    // No multiple of the tick, which therefore cannot land in every burst.
    stat_during(&format!("{arguments} -I 23 --summary"), |agent| {
        for _ in 0..BURSTS {
            agent.wait_for_fresh_interval();
            burst();
        }
    })
}

pub fn typical(results: &Results, target: impl Target, event: &str) -> f64 {
    typical_in_scope(results, target, event, "total")
}

pub fn typical_in_scope(results: &Results, target: impl Target, event: &str, scope: &str) -> f64 {
    let bursts = results.rows(target, event, scope).filter(|row| row.time.is_some());
    let mut per_call: Vec<_> = bursts.filter_map(|row| row.per_call).collect();
    assert!(2 * per_call.len() > BURSTS as usize, "{event} of {target} in {:#?}", results.rows);
    per_call.sort_by(f64::total_cmp);
    per_call[per_call.len() / 2]
}
