//! Windows that move between CPUs, recurse and are lost. One tick is one nanosecond.

use agent_common::{
    Odds,
    interrupts::HandlerRun,
    threads::{CallKey, Edge, EdgeKind, StackId},
};

use super::*;
use crate::{
    base::{Address, Cpu, Level, Monotonic, Slot, Ticks},
    model::{Scope, WindowsFor},
    spe::Kind,
    symbol::LivePlace,
};

const TARGET: Slot = Slot(0);
const WINDOWS: WindowsFor = WindowsFor { own: true, callees: true };
/// The target is linked at 0x1000 and loaded here.
const OWN: Address = Address(0x5555_1000);
const CALLEE: Address = Address(0xffff << 48);
const STEPPED: Address = Address(0xffff_ffff_f008);

/// Joins at each of `cuts`, and gives the records of `self` and `total`, and the windows.
fn join(
    edges: &[(u64, u32, u32, EdgeKind)],
    samples: &[(u64, u32, Address)],
    cuts: &[u64],
) -> [u64; 3] {
    let mut clock = ClockMap::new(ClockPair { time: Monotonic(0), ticks: Ticks(0) });
    clock.push(ClockPair { time: Monotonic(1000), ticks: Ticks(1000) });
    let (mut joiner, mut follower) = (Joiner::new([], []), ThreadWindowJoin::default());
    // The calls enter the second implementation of an IFUNC.
    let own_code =
        [(0x840, 0x848), (0x1000, 0x1100)].map(|(start, end)| Address(start)..Address(end)).into();
    follower.follow(
        TARGET,
        Followed {
            own_code,
            entries: vec![Address(0x840), Address(0x1000)],
            windows: WINDOWS,
            serves_interrupts: false,
        },
    );
    for &(time, cpu, depth, kind) in edges {
        let key = CallKey { stack: StackId(1), depth };
        let edge =
            Edge { time, key, entry: OWN.0, cpu, kind, odds: Odds::ALWAYS, ..Edge::default() };
        follower.add_edge(edge, &clock);
    }
    for &(time, cpu, pc) in samples {
        let (time, kind) = (Ticks(time), Kind::load(Level::L1));
        let sample = PackedSample::new(
            pc,
            time,
            kind,
            crate::model::Timed::default(),
            crate::spe::Events::empty(),
        );
        joiner.samples(Cpu(cpu)).push(sample);
    }
    let locate = |_, pc, _| if pc == STEPPED { LivePlace::Uprobes } else { LivePlace::Unknown };
    for &cut in cuts {
        follower.join(&mut joiner, Ticks(cut), locate);
        joiner.join(Ticks(cut));
    }
    let found = joiner.take().remove(&(TARGET, Cpu(0))).unwrap_or_default();
    let at_pcs: u64 = found.callee_pcs().map(|(_, records)| records).sum();
    let memory = found.estimate(1.0, 1, WINDOWS, |_| String::new());
    let [own, total] = [Scope::Own, Scope::Total].map(|scope| memory.stats(scope).all.records);
    assert_eq!(own + at_pcs, total);
    [own, total, memory.windows]
}

#[test]
fn a_call_that_moves_has_the_samples_of_its_own_stretches_however_they_are_cut() {
    let edges = [
        (100, 0, 1, EdgeKind::OPEN),
        (200, 0, 1, EdgeKind::LEAVE),
        (300, 1, 1, EdgeKind::RESUME),
        (400, 1, 1, EdgeKind::CLOSE),
    ];
    let inside = [(110, 0, OWN), (190, 0, CALLEE), (350, 1, CALLEE)];
    let outside = [(90, 0, OWN), (150, 1, CALLEE), (250, 0, OWN), (350, 0, OWN), (410, 1, OWN)];
    for cuts in [&[999][..], &[120, 260, 360, 999]] {
        assert_eq!(join(&edges, &[&inside[..], &outside].concat(), cuts), [1, 3, 1]);
    }
}

#[test]
fn the_page_in_which_uprobes_step_is_no_callee() {
    let edges = [(100, 0, 1, EdgeKind::OPEN), (400, 0, 1, EdgeKind::CLOSE)];
    assert_eq!(
        join(&edges, &[(150, 0, STEPPED), (250, 0, OWN), (350, 0, CALLEE)], &[999]),
        [1, 2, 1]
    );
}

#[test]
fn a_lost_call_gives_nothing_and_a_later_one_inside_it_is_whole() {
    let edges = [
        (100, 0, 1, EdgeKind::OPEN),
        (200, 0, 2, EdgeKind::OPEN),
        (300, 0, 2, EdgeKind::CLOSE),
        (400, 0, 1, EdgeKind::DROP),
    ];
    assert_eq!(join(&edges, &[(150, 0, OWN), (250, 0, OWN), (350, 0, CALLEE)], &[999]), [1, 1, 1]);
}

#[test]
fn a_recursive_call_that_was_not_chosen_is_a_hole() {
    let edges = [
        (100, 0, 1, EdgeKind::OPEN),
        (200, 0, 2, EdgeKind::HOLE),
        (300, 0, 2, EdgeKind::CLOSE),
        (400, 0, 1, EdgeKind::CLOSE),
    ];
    assert_eq!(join(&edges, &[(150, 0, OWN), (250, 0, OWN), (350, 0, CALLEE)], &[999]), [1, 2, 1]);
}

#[test]
fn a_forgotten_call_gives_nothing_even_if_its_end_comes() {
    let clock = |at| ClockMap::new(ClockPair { time: Monotonic(at), ticks: Ticks(at) });
    let (mut joiner, mut follower) = (Joiner::new([], []), ThreadWindowJoin::default());
    let mut windows_after = |time, kind, forget| {
        let key = CallKey { stack: StackId(1), depth: 1 };
        follower.add_edge(Edge { time, key, kind, ..Edge::default() }, &clock(time));
        follower.join(&mut joiner, Ticks(time + 1), |_, _, _| unreachable!());
        if forget {
            follower.forget_calls();
        }
        joiner.take().values().map(|found| found.windows).sum::<u64>()
    };
    for (start, forget, windows) in [(100, true, 0), (300, false, 1)] {
        windows_after(start, EdgeKind::OPEN, forget);
        assert_eq!(windows_after(start + 100, EdgeKind::CLOSE, false), windows);
    }
}

#[test]
fn an_interrupt_is_no_callee_and_a_call_in_it_does_not_end_the_window_below() {
    const HANDLER: Slot = Slot(1);
    let mut clock = ClockMap::new(ClockPair { time: Monotonic(0), ticks: Ticks(0) });
    clock.push(ClockPair { time: Monotonic(1000), ticks: Ticks(1000) });
    let (mut joiner, mut follower) = (Joiner::new([], []), ThreadWindowJoin::default());
    for (slot, start, end) in [(TARGET, 100, 900), (HANDLER, 400, 500)] {
        let target = Followed {
            own_code: Vec::new(),
            entries: Vec::new(),
            windows: WINDOWS,
            serves_interrupts: false,
        };
        follower.follow(slot, target);
        for (time, kind) in [(start, EdgeKind::OPEN), (end, EdgeKind::CLOSE)] {
            let (key, odds) = (CallKey { stack: StackId(slot.0), depth: 1 }, Odds::ALWAYS);
            follower
                .add_edge(Edge { time, key, slot: slot.0, kind, odds, ..Edge::default() }, &clock);
        }
    }
    joiner.add_interrupt(HandlerRun { start: 300, end: 600, cpu: 0, kind: 0 }, &clock);
    for time in [150, 250, 350, 450, 550, 650, 750] {
        let (kind, events) = (Kind::load(Level::L1), crate::spe::Events::empty());
        joiner.samples(Cpu(0)).push(PackedSample::new(
            CALLEE,
            Ticks(time),
            kind,
            crate::model::Timed::default(),
            events,
        ));
    }
    follower.join(&mut joiner, Ticks(999), |_, _, _| unreachable!());
    let found = joiner.take();
    let records = |slot| found[&(slot, Cpu(0))].callee_pcs().map(|it| it.1).sum::<u64>();
    assert_eq!([TARGET, HANDLER].map(records), [4, 1]);
}
