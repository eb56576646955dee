//! CPUs that go and come in mid-run. The guest has three, of which two are online.

use std::{thread, time::Duration};

use super::{l2_records, load_sampled, work};
use crate::{
    agent::{Results, Running, Target, assert_contains, load, on_cpu, stat_during, succeed},
    cpus::{Unplugged, plug},
    rings::run_for_records,
    workload::MARKS,
};

const MISSED: u32 = 30;
const SEEN: u32 = 50;

/// Makes some calls on a CPU that has just come online and that the agent cannot know of yet, and
/// more once it does.
fn count(arguments: &str, cpu: u32, call: impl Fn(u32) + Sync) -> Results {
    let offline = (cpu == 2).then(|| Unplugged::new(cpu));
    let results = stat_during(arguments, |agent| {
        agent.while_stopped(|| {
            drop(offline.unwrap_or_else(|| Unplugged::new(cpu)));
            on_cpu(cpu as usize, || call(MISSED));
        });
        await_return(agent, cpu, 1);
        on_cpu(cpu as usize, || call(SEEN));
    });
    plug(2, false);
    results
}

fn await_return(agent: &Running, cpu: u32, times: usize) {
    let note = format!("CPU {cpu} came online, and is counted");
    agent.wait_for(&note, || agent.notes().matches(&note).count() == times);
}

#[track_caller]
fn assert_gap_is_told(results: &Results, target: impl Target, event: &str) {
    assert_eq!(results.calls(target), ((MISSED + SEEN).into(), MISSED.into()));
    let row = results.total(target, event);
    assert_eq!(row.observed_pct, Some(62.5), "{row:?}");
    assert!(row.has_status("hotplug") && row.raw_count > Some(0), "{row:?}");
}

fn call_work(calls: u32) {
    succeed(&format!("requests {calls}"));
}

#[test]
fn by_cpu_counting_resumes_on_an_old_cpu_and_begins_on_a_new_one() {
    let (program, id) = load("caller");
    for (cpu, events) in [(1, ""), (2, ""), (1, "-e cpu-clock"), (2, "-e cpu-clock -A")] {
        let mut results =
            count(&format!("--no-mem -b {id} {events}"), cpu, |calls| program.run(calls).unwrap());
        results.rows.retain(|row| row.cpu.is_none_or(|own| own == cpu));
        let has_cycles = results.rows.iter().any(|row| row.event == "cycles");
        assert_gap_is_told(&results, id, if has_cycles { "cycles" } else { "cpu-clock" });
    }
}

#[test]
fn a_cpu_that_returns_just_as_counting_begins_is_found_at_once() {
    let (program, id) = load("caller");
    let command = "sh -c 'kill -STOP $PPID; echo stopped >&2; exec cat'";
    let line = format!("--format csv --no-mem -b {id} -e cpu-clock -- {command}");
    let mut agent = None;
    // On one CPU and with this policy, the command runs before the agent takes another step.
    on_cpu(0, || {
        vm_tests::run_first_in_first_out().unwrap();
        agent = Some(Running::spawn(&line));
    });
    let agent = agent.unwrap();
    agent.wait_for_note("stopped\n");
    agent.while_stopped(|| {
        drop(Unplugged::new(1));
        on_cpu(1, || program.run(MISSED).unwrap());
    });
    await_return(&agent, 1, 1);
    on_cpu(1, || program.run(SEEN).unwrap());
    assert_gap_is_told(&agent.results(), id, "cpu-clock");
}

#[test]
fn by_thread_too_and_callers_keep_their_names() {
    for cpu in [1, 2] {
        let results =
            count(&format!("--no-mem -a {} -e {MARKS} --by caller", work()), cpu, call_work);
        assert_gap_is_told(&results, "work", MARKS);
        let marks = results.total("work", MARKS);
        assert_eq!((marks.raw_count, marks.per_call), (Some((3 * SEEN).into()), Some(3.0)));
        // The process that ran in the gap was gone before its mappings could be read.
        let callers = results.parts("work", "caller", "calls");
        let named = callers.iter().filter(|row| row.key.as_ref().unwrap().ends_with("[requests]"));
        assert_eq!(named.map(|row| row.count.unwrap()).sum::<f64>() as u32, SEEN, "{callers:?}");
    }
}

#[test]
#[cfg_attr(not(target_arch = "aarch64"), ignore = "only arm64 guests have a PMU")]
fn events_that_do_not_fit_take_their_turns_there_again() {
    let events: Vec<_> = (0..9).map(|index| format!("cycles/name=c{index}/")).collect();
    let flags = format!("--no-mem -a -e {}", events.join(","));
    let (program, id) = load("caller");
    let check = |results: Results, label: &str| {
        assert_eq!(results.count(label, "calls"), u64::from(MISSED + SEEN));
        let rows = || (0..9).map(|index| results.total(label, &format!("c{index}")));
        assert!(rows().all(|row| row.has_status("hotplug")), "{:#?}", results.rows);
        assert!(rows().any(|row| row.raw_count > Some(0)), "{:#?}", results.rows);
        // A reading from an old counter to a new one would wrap around.
        assert!(rows().all(|row| row.raw_count < Some(1 << 40)), "{:#?}", results.rows);
    };
    let run = |calls| program.run(calls).unwrap();
    check(count(&format!("{flags} -b {id}"), 2, spaced(run)), "caller");
    check(count(&format!("{flags} {}", work()), 1, spaced(call_work)), "work");
}

/// One burst could fall wholly between two turns, where no counter runs.
fn spaced(call: impl Fn(u32)) -> impl Fn(u32) {
    move |calls| {
        for _ in 0..calls {
            call(1);
            thread::sleep(Duration::from_millis(5));
        }
    }
}

#[test]
#[cfg_attr(not(target_arch = "aarch64"), ignore = "only arm64 guests have the stand-in")]
fn memory_levels_resume_each_time_with_every_record() {
    let ((program, id), before) = (load_sampled(), l2_records());
    let results = stat_during(&format!("-b {id} --mem -e calls -I 100 --summary"), |agent| {
        for (cpu, times) in [(1, 1), (1, 2), (2, 1)] {
            // The driver resets its write pointer before perf stops the event, so flush first.
            agent.wait_for_intervals(2);
            drop(Unplugged::new(cpu));
            await_return(agent, cpu, times);
            on_cpu(cpu as usize, || run_for_records(&program, 20));
        }
    });
    plug(2, false);
    let row = results.scoped(id, "mem-l2", "self");
    assert_eq!(row.raw_count, Some(l2_records() - before));
    assert!(row.has_status("hotplug") && row.has_status("truncated"), "{row:?}");
}

#[test]
#[cfg_attr(not(target_arch = "aarch64"), ignore = "only arm64 guests have the stand-in")]
fn a_recording_names_the_cpus_that_it_missed() {
    let switch = |cpu, state| format!("echo {state} >/sys/devices/system/cpu/cpu{cpu}/online");
    let command = [switch(1, 0), switch(1, 1), switch(2, 1)].join("; ");
    for (scope, missed) in [("-a", "1-2"), ("", "2")] {
        let (_, notes) =
            succeed(&format!("spe-agent record {scope} -o /tmp/plugged.data -- sh -c '{command}'"));
        plug(2, false);
        assert_contains(&notes, &format!("nothing was recorded on CPUs {missed} after"));
    }
}
