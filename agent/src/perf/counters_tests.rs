//! Counters on PMUs that no guest has, against [`super::fake_pmu`].

use std::{collections::BTreeSet, path::Path};

use super::{
    CpuCounters,
    fake_pmu::{FakeHost, HOST},
};
use crate::{
    base::{Cpu, CpuSet},
    event::{Event, Pmus, Resolver},
    profile::MuxGroup,
};

fn resolve(list: &str, cpus: &str) -> (Vec<Event>, CpuSet) {
    let (sysfs, cpus) = (tempfile::tempdir().unwrap(), cpus.parse().unwrap());
    let pmus = &Pmus::read(sysfs.path()).unwrap();
    let resolver = Resolver { pmus, cpus: &cpus, tracefs: Path::new("/") };
    (resolver.resolve(&[list]).unwrap().events, cpus)
}

/// The indexes of the events that run on `cpu` in some turn.
fn counted(counters: &CpuCounters, cpu: Cpu) -> BTreeSet<usize> {
    let mut counted = BTreeSet::new();
    for turn in 0..counters.turns() {
        counters.take_turn(MuxGroup(turn)).unwrap();
        let readings = counters.read(cpu).unwrap().into_iter().zip(counters.places(cpu).events);
        let running = readings.filter(|(reading, _)| reading.is_some_and(|it| it.count > 0));
        counted.extend(running.filter_map(|(_, event)| Some(event?.0)));
    }
    counted
}

#[test]
fn a_weak_group_that_fills_the_pmu_is_counted_beside_the_nmi_watchdog() {
    FakeHost::install(4, 1);
    let (events, cpus) = resolve("{r1,r2,r3,r4}:W", "0-1");
    for open in [CpuCounters::taking_turns, CpuCounters::aligned] {
        assert_eq!(counted(&open(&events, &cpus).unwrap(), Cpu(1)), (0..4).collect());
    }
}

#[test]
fn a_strict_group_is_refused_only_if_the_watchdog_leaves_it_no_room() {
    let (events, cpus) = resolve("{r1,r2,r3,r4},r5", "0");
    for open in [CpuCounters::taking_turns, CpuCounters::aligned] {
        FakeHost::install(4, 0);
        assert_eq!(counted(&open(&events, &cpus).unwrap(), Cpu(0)), (0..5).collect());
        FakeHost::install(4, 1);
        assert!(open(&events, &cpus).err().unwrap().to_string().contains("add :W"));
    }
}

#[test]
fn top_down_metrics_are_counted_behind_slots_wherever_they_are_listed() {
    FakeHost::install(8, 1);
    for (list, turns) in [
        ("cycles,{r400,r8000,r8100}", 1),
        ("cycles,r400,r8000,r8100", 1),
        ("{r400,r8000},{r400,r8100}", 1),
    ] {
        let (events, cpus) = resolve(list, "0");
        for open in [CpuCounters::taking_turns, CpuCounters::aligned] {
            let counters = open(&events, &cpus).unwrap();
            assert_eq!(
                (counted(&counters, Cpu(0)), counters.turns()),
                ((0..4).collect(), turns),
                "{list}"
            );
        }
    }
    // The second group does not fit in the first turn, nor may it follow `r1` in the next.
    FakeHost::install(2, 0);
    let (events, cpus) = resolve("{r1,r2},r3,{r400,r8000,r4,r5},{r400,r8100,r6}", "0");
    assert_eq!(
        counted(&CpuCounters::taking_turns(&events, &cpus).unwrap(), Cpu(0)),
        (0..10).collect()
    );
}

#[test]
fn a_turn_on_384_cpus_interrupts_each_twice_however_many_groups_there_are() {
    FakeHost::install(4, 1);
    let (events, cpus) = resolve("cs,r1:D,r2,r3,r4,r5,r6,r7", "0-383");
    let counters = CpuCounters::taking_turns(&events, &cpus).unwrap();
    assert_eq!((counters.turns(), counted(&counters, Cpu(383))), (3, (0..8).collect()));
    let before = HOST.with_borrow(|host| host.interrupts);
    counters.take_turn(MuxGroup(0)).unwrap();
    assert_eq!(HOST.with_borrow(|host| host.interrupts) - before, 2 * 384);
}
