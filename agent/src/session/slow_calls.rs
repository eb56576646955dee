//! Gathers the single calls that the probes hand over, and gives each interval its own.

use std::collections::BTreeMap;

use agent_common::threads::{DRAWN_CALLS, NO_TASK, SlowDetail};
use hashbrown::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{code_names::CodeNames, key_names::KeyNames};
use crate::{
    base::{Cpu, Process, Slot, Ticks},
    event::CallRanking,
    model::{CallCost, CallFacts, LongestBlock, SlowCalls, TargetStats},
    perf,
    probe::{KeptCalls, RawCall},
};

/// With more slow calls in one interval, the cheaper half is dropped.
const MOST_PENDING: usize = 50_000;

pub struct SlowCallAccounting {
    pub maps: KeptCalls,
    ranking: CallRanking,
    /// The lane of the event that calls are ranked by, or of wall time if it has several.
    lane: usize,
    pending: HashMap<Slot, PendingCalls>,
}

#[derive(Default)]
struct PendingCalls {
    /// The epoch of the interval under way. Calls of a later one wait for the next report.
    epoch: u64,
    slow: Vec<(RawCall, CallFacts)>,
    drawn: Vec<RawCall>,
    dropped: u64,
}

impl SlowCallAccounting {
    pub fn new(maps: KeptCalls, ranking: CallRanking, lane: usize) -> Self {
        Self { maps, ranking, lane, pending: HashMap::new() }
    }

    /// Has the probes rank a target's calls afresh. `own_cost` is what they add to each.
    pub fn begin_interval(&mut self, slot: Slot, own_cost: f64) {
        let floor = self.ranking.above.map_or(0, |above| above as u64);
        let epoch = self.maps.begin(slot, floor, own_cost.max(0.0).round() as u64);
        self.pending.entry(slot).or_default().epoch = epoch;
    }

    /// Names the new slow calls, while their processes may still exist.
    pub fn learn(&mut self, new: Vec<RawCall>, names: &mut KeyNames, code: &mut CodeNames) {
        let mut count: usize = self.pending.values().map(|it| it.slow.len()).sum();
        for mut raw in new {
            let pending = self.pending.entry(Slot(raw.call.slot)).or_default();
            let Some(detail) = raw.slow.take() else {
                pending.drawn.push(raw);
                continue;
            };
            let facts = facts(&raw, &detail, names, code);
            pending.slow.push((raw, facts));
            count += 1;
        }
        for pending in self.pending.values_mut() {
            pending.drawn.sort_by_key(|it| (it.call.epoch, std::cmp::Reverse(it.call.lot)));
            let mut seen = BTreeMap::<u64, usize>::new();
            pending.drawn.retain(|it| {
                *seen.entry(it.call.epoch).and_modify(|it| *it += 1).or_insert(1) <= DRAWN_CALLS
            });
            // Only calls that grow dearer and dearer, or a low threshold, bring so many.
            if count > MOST_PENDING {
                let half = pending.slow.len().div_ceil(2).max(self.ranking.slowest.unwrap_or(0));
                pending.slow.sort_by_key(|(it, _)| std::cmp::Reverse(it.lanes[self.lane]));
                let dropped = pending.slow.drain(half.min(pending.slow.len())..).count() as u64;
                pending.dropped += if self.ranking.slowest.is_some() { 0 } else { dropped };
            }
        }
    }

    /// Adds the calls of the interval that has ended to `blocks`. `corrected` gives a call's block and cost.
    pub fn add_to(
        &mut self,
        blocks: &mut BTreeMap<Option<Cpu>, TargetStats>,
        slot: Slot,
        corrected: impl Fn(&RawCall) -> Option<(Option<Cpu>, TargetStats)>,
    ) {
        let (pending, ranking) = (self.pending.entry(slot).or_default(), &self.ranking);
        let cost = |raw: &RawCall| {
            let (place, TargetStats { counts, waits, .. }) = corrected(raw)?;
            let ranked = ranking.by.iter().filter_map(|id| counts.get(id)?.per_call()).sum();
            Some((place, CallCost { ranked, counts, waits: waits.unwrap_or_default() }))
        };
        let (epoch, limit) = (pending.epoch, ranking.slowest.unwrap_or(SlowCalls::MOST));
        let dropped = self.maps.take_dropped(slot) + std::mem::take(&mut pending.dropped);
        let ended = pending.slow.extract_if(.., |(raw, _)| raw.call.epoch < epoch);
        let mut dearest: Vec<_> =
            ended.filter_map(|(raw, facts)| Some((cost(&raw)?, facts))).collect();
        dearest.retain(|((_, cost), _)| ranking.above.is_none_or(|above| cost.ranked > above));
        // The probes rank a target's calls as a whole, so no CPU can have more than its share of those.
        dearest.sort_by(|((_, a), _), ((_, b), _)| b.ranked.total_cmp(&a.ranked));
        dearest.truncate(ranking.slowest.unwrap_or(usize::MAX));
        let mut by_block = BTreeMap::<_, SlowCalls>::new();
        for ((place, cost), facts) in dearest {
            by_block.entry(place).or_default().dearest.push((cost, facts));
        }
        for raw in pending.drawn.extract_if(.., |raw| raw.call.epoch < epoch) {
            if let Some((place, cost)) = cost(&raw) {
                by_block.entry(place).or_default().drawn.push((raw.call.lot, cost));
            }
        }
        for (place, block) in blocks {
            let mut kept =
                SlowCalls { most: limit, dropped, ..by_block.remove(place).unwrap_or_default() };
            kept.trim();
            block.slow = Some(kept);
        }
    }
}

fn facts(
    RawCall { call, .. }: &RawCall,
    detail: &SlowDetail,
    names: &mut KeyNames,
    code: &mut CodeNames,
) -> CallFacts {
    let ids = (detail.ids != NO_TASK).then_some(detail.ids);
    let [pid, tid] = [32, 0].map(|shift| ids.map(|ids| (ids >> shift) as u32));
    let user = |code: &mut CodeNames, returns: &[u64]| {
        let process = pid.filter(|&pid| pid != 0).map(Process);
        process
            .map_or_else(Vec::new, |process| code.user_stack(process, returns, Ticks(call.began)))
    };
    // At a function's return, the frame pointer is its caller's again, so the walk misses that one.
    let stack = match (detail.returns_to, &detail.stack.user[1..]) {
        (0, _) => [code.kernel_stack(&detail.stack), user(code, &detail.stack.user)].concat(),
        (caller, rest) if rest[0] == caller => user(code, rest),
        (caller, rest) => user(code, &[&[caller], rest].concat()),
    };
    let longest_block = (detail.block_lasted > 0).then(|| LongestBlock {
        after_ns: detail.block_began.saturating_sub(call.began),
        ns: detail.block_lasted,
        stack: [code.kernel_stack(&detail.block_stack), user(code, &detail.block_stack.user)]
            .concat(),
    });
    let program = names.programs.get(&Slot(call.slot));
    let (arguments, retval) = program.map(|it| it.registers(detail)).unwrap_or_default();
    let comm = detail.comm.split(|&byte| byte == 0).next().unwrap_or_default();
    let age = SignedDuration::from_nanos(perf::now().0.saturating_sub(call.began).cast_signed());
    CallFacts {
        began: Timestamp::now() - age,
        cpu: Cpu(call.cpu),
        pid,
        tid,
        comm: ids.map(|_| String::from_utf8_lossy(comm).into_owned()),
        cgroup: ids.and_then(|_| names.cgroup(detail.cgroup)),
        arguments,
        retval,
        keys: names.values(&detail.key, code).iter().map(ToString::to_string).collect(),
        stack,
        longest_block,
    }
}
