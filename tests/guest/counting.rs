//! Call counts, on every kernel and architecture.

use std::thread;

use vm_tests::pin_to_cpu;

use crate::{
    agent::{assert_contains, load, on_cpu, stat, stat_during},
    running::wait_until,
    userfault::Trap,
};

#[test]
fn the_default_events_give_exact_calls_and_a_cost() {
    let (_program, id) = load("leaf_of_2000_instructions");
    let results = stat(&format!("-b {id} -- spe-workload run {id} 20000"));
    assert_eq!((results.count(id, "calls"), results.count(id, "lost-calls")), (20_000, 0));

    // QEMU has a cycle counter on arm64, and no PMU at all on amd64.
    let row = results.total(id, if cfg!(target_arch = "aarch64") { "cycles" } else { "cpu-clock" });
    assert!(row.raw_count.unwrap() as f64 > row.count.unwrap(), "{row:?}");
    assert_eq!((row.running_pct, row.observed_pct), (Some(100.0), Some(100.0)));
    assert_contains(&results.notes, "probes took");
    assert_contains(&results.notes, "freplace");
    let lacks_spe = !vm_tests::standin::is_loaded();
    assert_eq!(results.notes.matches("no memory levels").count(), usize::from(lacks_spe));
    let cause = if cfg!(target_arch = "aarch64") { "virtual machine" } else { "no Arm CPU" };
    assert_eq!(results.notes.contains(cause), lacks_spe, "{}", results.notes);
}

#[test]
fn one_pair_reads_sixteen_events() {
    let (_program, id) = load("sleeper");
    let events = format!("{}page-faults,branches", "cs,cpu-clock,".repeat(7));
    let results = stat_during(&format!("-b {id} -e {events}"), |_| {
        // The kernel takes its time to free the probes of calibration and of earlier runs.
        wait_until("a single pair of probes", || {
            let (listing, _) = crate::agent::succeed("bpftool prog");
            ["spe_entry", "spe_exit"].map(|name| listing.matches(name).count()) == [1, 1]
        });
        let program = vm_tests::program::Program::from_id(id).unwrap();
        let present = 1u8;
        (0..100).for_each(|_| program.read_byte_at(&raw const present as u64).unwrap());
    });
    assert_eq!(results.count(id, "calls"), 100);
    assert_eq!(
        results.rows(id, "cpu-clock", "total").filter(|row| row.raw_count > Some(0)).count(),
        7
    );
    assert_eq!(results.count(id, "page-faults"), 0);
    let branches = results.total(id, "branches");
    assert_eq!((branches.count, &*branches.status), (None, "not-supported"));
}

#[test]
fn intervals_add_up_and_idle_ones_read_zero() {
    let (program, id) = load("caller");
    let results = stat_during(&format!("-b {id} -e cpu-clock -I 100 --summary"), |agent| {
        for _ in 0..3 {
            program.run(7000).unwrap();
            agent.wait_for_intervals(3);
        }
    });
    assert_eq!(results.count(id, "calls"), 21_000);
    for event in ["calls", "cpu-clock"] {
        let intervals = results.intervals(id, event);
        assert_eq!(intervals.iter().sum::<u64>(), results.count(id, event));
        assert!(intervals.contains(&0), "{event}: {intervals:?}");
    }
    let raw = results
        .rows(id, "cpu-clock", "total")
        .map(|row| row.raw_count.unwrap())
        .collect::<Vec<_>>();
    let (total, intervals) = raw.split_last().unwrap();
    assert!(*total > 0 && intervals.iter().sum::<u64>() == *total, "{raw:?}");
}

#[test]
fn a_sleeping_call_keeps_its_own_entry_while_others_come_and_go() {
    let (program, id) = load("sleeper");
    let results = stat_during(&format!("-b {id} -e syscalls:sys_enter_getppid"), |_| {
        let mut trap = Trap::new();
        let address = trap.address;
        let mark = |times| (0..times).for_each(|_| _ = std::os::unix::process::parent_id());
        thread::scope(|scope| {
            scope.spawn(|| on_cpu(0, || program.read_byte_at(address).unwrap()));
            trap.wait_for_reader();
            on_cpu(0, || {
                let present = 1u8;
                for _ in 0..50 {
                    mark(3);
                    program.read_byte_at(&raw const present as u64).unwrap();
                }
            });
            drop(trap);
        });
        on_cpu(0, || mark(1000));
    });
    assert_eq!((results.count(id, "calls"), results.count(id, "lost-calls")), (51, 0));
    // 150 marks fall within the sleeping call's wall time, but another thread makes them.
    assert_eq!(results.count(id, "syscalls:sys_enter_getppid"), 0);
}

#[test]
fn preempted_probes_lose_measurements_but_no_calls() {
    let (program, id) = load("sleeper");
    let results = stat_during(&format!("-b {id} -e cpu-clock,cs,faults"), |_| {
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    pin_to_cpu(1).unwrap();
                    let present = 1u8;
                    (0..15_000)
                        .for_each(|_| program.read_byte_at(&raw const present as u64).unwrap());
                });
            }
        });
    });
    let (calls, lost) = (results.count(id, "calls"), results.count(id, "lost-calls"));
    assert_eq!(calls, 45_000);
    let observed = results.total(id, "cpu-clock").observed_pct.unwrap() / 100.0;
    let accounted = (observed * calls as f64).round() as u64 + lost;
    // A call that is joined to a later one also covers those that were lost between them.
    assert!(accounted == calls || accounted > calls && results.has_status(id, "skipped-probes"));
    crate::agent::tell(&format!("({lost} lost, {} covered twice) ", accounted - calls));

    let preemption = std::fs::read_to_string("/sys/kernel/debug/sched/preempt");
    if preemption.is_ok_and(|modes| modes.contains("(full)")) {
        assert!(lost > 0, "the kernel skipped no probe");
    } else {
        crate::agent::tell(
            "(this kernel is not fully preemptible: skipped probes are not checked) ",
        );
    }
}
