//! Rows as the probes keep them, through to the blocks of a report.

use std::{collections::BTreeMap, time::Duration};

use agent_common::{
    Skips,
    threads::{Caller, RowKey, Shape, ThreadCalls},
};

use super::*;
use crate::{
    base::{Cpu, CpuSet, Slot},
    event::{Event, EventCode, EventId, Modifiers, Unit},
    model::{Bias, KeyValue, Method, PartKey, TargetStats},
    symbol::Location,
};

const SHAPE: Shape = Shape {
    events: 1,
    is_timed: true,
    is_sampled: false,
    has_interrupts: false,
    has_waits: false,
    wall: 0,
    instructions: 0,
    hooks: 1,
};
const LAYOUT: MapLayout = MapLayout { owner: Owner::Thread, shape: SHAPE };
const PROBE_COST: u64 = 100;

/// Totals of calls that have all returned, and done this much work together.
fn totals(calls: u64, work: u64) -> Vec<u64> {
    let header =
        ThreadCalls { entries: calls, exits: calls, observed: calls, ..Default::default() };
    // The count, its paused part and its times; the switches, and the probes inside and outside.
    let lanes = [work + calls * PROBE_COST, 0, calls, calls, 0, calls, 0].map(|sum| [sum; 2]);
    [&[0], bytemuck::cast_slice(&[header]), lanes.as_flattened()].concat()
}

fn key(address: u64, cpu: u32) -> RowKey {
    RowKey { caller: Caller::user(address, 1), cpu, ..RowKey::default() }
}

struct Run {
    parts: PartLedger,
    target: Ledger,
    cpus: CpuSet,
    whole_host: bool,
}

impl Run {
    fn new() -> Self {
        // Numbers and positions differ.
        let cpus: CpuSet = [Cpu(0), Cpu(2)].into_iter().collect();
        Self {
            parts: PartLedger::new(LAYOUT, &cpus),
            target: Ledger::new(LAYOUT, false),
            cpus,
            whole_host: true,
        }
    }

    fn see(&mut self, key: RowKey, name: &str, calls: u64, work: u64) {
        let place = Some(key.caller.address);
        let call = Location { place, function: Ok(name.into()), ..Location::UNMAPPED };
        self.parts
            .advance(key, &totals(calls, work), || PartKey::Values(vec![KeyValue::caller(call)]));
    }

    /// `left_over` are the target's own totals on the first CPU.
    fn interval(&mut self, left_over: &[u64], skipped: u64) -> TargetStats {
        let places = Places { events: vec![Some(EventId(0))], turns: vec![1], starved: Vec::new() };
        let mut class = CoreClass::new(self.cpus.clone(), places);
        let biases = [((1, 0), Bias { per_call: PROBE_COST as f64, noise: 0.0 })].into();
        class.learn(BpfStats::Off, vec![Calibration { biases, ..Calibration::default() }]);
        let cores = Cores::new(&self.cpus, vec![class]);
        let view = CpuView { cpus: self.cpus.clone(), whole_host: self.whole_host, apart: None };
        let pools = Pools::new(&cores, &view, SHAPE, &Times::new());
        let event = Event {
            label: "cycles".to_owned(),
            kind: EventCode::CYCLES.kind,
            config: [0; 5],
            modifiers: Modifiers::empty(),
            cpus: self.cpus.clone(),
            unit: Unit::Count,
            meaning: None,
            group: None,
        };
        let merge = Merge {
            cores: &cores,
            pools: &pools,
            events: &[event],
            view: &view,
            method: Method { scale: true, raw: false },
            owner: Owner::Thread,
            detached: None,
        };

        let (mut snapshot, mut change) =
            ([left_over, &totals(0, 0)].concat(), TotalsDelta::default());
        self.parts.complete(Slot(0), &mut snapshot);
        self.target.advance(&snapshot, Skips { entries: skipped, exits: 0 }, &mut change);
        let stratum = Stratum { every: Some(1), turn: Some(MuxGroup(0)) };
        self.parts.sort_into(Slot(0), stratum);
        let last = (stratum, &change, Duration::ZERO);
        let pooled = pools.pool(&Strata::default(), last, self.target.in_flight());
        let mut blocks = merge.blocks(&pooled, 0.0);
        self.parts.add_to(&mut blocks, (Slot(0), &pooled), &merge, 0.0);
        blocks.remove(&None).unwrap()
    }
}

/// The calls and the work of the target, and of each caller.
fn figures(block: &TargetStats) -> BTreeMap<&str, (u64, Option<u64>)> {
    let of = |block: &TargetStats| {
        (block.calls, block.counts[&EventId(0)].value().map(|work| work as u64))
    };
    let callers = block.parts.iter().map(|(caller, part)| match caller {
        PartKey::Values(values) if let [KeyValue::Caller(call)] = &values[..] => {
            (call.function.as_deref().unwrap(), of(part))
        }
        PartKey::Other => ("[other]", of(part)),
        _ => ("[unknown]", of(part)),
    });
    callers.chain([("target", of(block))]).collect()
}

#[test]
fn places_and_cpus_of_one_function_add_up_without_the_probes_cost() {
    let mut run = Run::new();
    run.see(key(0x10, 0), "parse", 3, 30);
    run.see(key(0x10, 2), "parse", 4, 40);
    run.see(key(0x18, 2), "parse", 1, 10);
    run.see(key(0x90, 0), "flush", 2, 900);
    let expected = [
        ("parse", (8, Some(80))),
        ("flush", (2, Some(900))),
        ("[other]", (5, Some(7))),
        ("target", (15, Some(987))),
    ];
    assert_eq!(figures(&run.interval(&totals(5, 7), 0)), expected.into());
}

#[test]
fn an_interval_has_what_has_moved_also_in_rows_that_were_removed() {
    let mut run = Run::new();
    run.see(key(0x10, 0), "parse", 3, 30);
    run.see(key(0x90, 0), "flush", 2, 900);
    let mut whole = run.interval(&totals(5, 7), 0);

    run.see(key(0x90, 0), "flush", 2, 900);
    run.see(key(0x10, 0), "parse", 4, 45);
    run.parts.forget(&key(0x10, 0));
    run.see(key(0x10, 0), "newcomer", 1, 6);
    let second = run.interval(&totals(5, 7), 0);
    let expected =
        [("parse", (1, Some(15))), ("newcomer", (1, Some(6))), ("target", (2, Some(21)))];
    assert_eq!(figures(&second), expected.into());

    whole += second;
    assert_eq!(
        [figures(&whole)["parse"], figures(&whole)["target"]],
        [(4, Some(45)), (12, Some(958))]
    );
}

#[test]
fn a_skipped_entry_has_an_unknown_caller_and_no_count() {
    let mut run = Run::new();
    run.see(key(0x10, 0), "parse", 8, 80);
    let block = run.interval(&totals(0, 0), 2);
    let expected =
        [("parse", (8, Some(80))), ("[unknown]", (2, None)), ("target", (10, Some(100)))];
    assert_eq!((figures(&block), block.parts[&PartKey::Unknown].lost), (expected.into(), 2));
}

#[test]
fn a_key_is_a_lower_bound_if_calls_got_no_row_on_a_cpu_where_it_has_none() {
    let (mut run, named) =
        (Run::new(), |name: &str| PartKey::Values(vec![KeyValue::Text(name.to_owned())]));
    for (name, value, cpu) in [("both", 1, 0), ("both", 1, 2), ("second", 2, 2)] {
        let key = RowKey { cpu, values: [value; _], ..RowKey::default() };
        run.parts.advance(key, &totals(3, 30), || named(name));
    }
    let mut whole = run.interval(&totals(5, 7), 0);
    let is_whole = |block: &TargetStats| {
        ["both", "second"].map(|it| block.parts[&named(it)].gaps().is_empty())
    };
    assert_eq!(is_whole(&whole), [true, false]);
    whole += run.interval(&totals(9, 11), 0);
    assert_eq!(is_whole(&whole), [false, false]);
}

#[test]
fn skips_on_an_unknown_cpu_are_calls_of_the_host_and_the_margin_of_a_part_of_it() {
    let [whole, part] = [true, false].map(|whole_host| {
        let block = Run { whole_host, ..Run::new() }.interval(&totals(10, 100), 3);
        (block.calls, block.calls_margin)
    });
    assert_eq!([whole, part], [(13, 0), (10, 3)]);
}
