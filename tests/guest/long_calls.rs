//! Calls that outlast an interval, or the run.

use std::{thread, time::Duration};

use crate::{
    agent::{Running, assert_near, stat, stat_during},
    running::repeat_until,
    workload::{MARKS, Workload, functions, system_call},
};

fn start() -> (Workload, String) {
    let mut workload = Workload::start("exec long");
    workload.expect("done");
    let arguments = format!("{} -p {}", functions("long", &["lasting"]), workload.pid());
    (workload, arguments)
}

/// The marks of all intervals, once those have all that has happened.
fn marks_so_far(agent: &Running) -> u64 {
    agent.wait_for_intervals(3);
    let printed = agent.printed();
    let intervals = printed.rows("lasting", MARKS, "total").filter_map(|row| row.count);
    intervals.sum::<f64>() as u64
}

#[test]
fn a_call_is_charged_as_it_runs_and_not_again_when_it_ends() {
    let (mut workload, arguments) = start();
    let results = stat_during(&format!("{arguments} -e {MARKS} -I 100 --summary"), |agent| {
        for (line, marks) in
            [("enter", 0), ("mark", 100), ("short", 101), ("mark", 201), ("return", 201)]
        {
            workload.request(line);
            assert_eq!(marks_so_far(agent), marks, "after {line}");
        }
    });
    assert_eq!((results.calls("lasting"), results.count("lasting", MARKS)), ((2, 0), 201));
    assert_near(results.per_call("lasting", MARKS), 100.5, 0.0);
}

#[test]
fn a_call_that_longjmp_has_left_is_charged_no_further() {
    let (mut workload, arguments) = start();
    stat_during(&format!("{arguments} -e {MARKS} -I 100"), |agent| {
        workload.request("enter");
        workload.request("mark");
        assert_eq!(marks_so_far(agent), 100);
        for line in ["jump", "deeper"] {
            workload.request(line);
            workload.request("mark");
            assert_eq!(marks_so_far(agent), 100, "after {line}");
        }
    });
}

#[test]
fn the_cpu_time_of_a_call_that_outlasts_the_run_is_in_its_intervals() {
    let (mut workload, arguments) = start();
    let results = stat_during(&format!("{arguments} -e cpu-clock -I 100 --summary"), |agent| {
        // After the first interval, the search for earlier calls can delay the second.
        agent.wait_for_intervals(2);
        for line in ["short", "enter", "burn"] {
            workload.request(line);
        }
    });
    // The thread's own clock includes interrupts.
    let time = |event| results.total("lasting", event).count.unwrap();
    assert_near(time("cpu-clock") + time("cpu-clock:interrupts"), 1e9, 1e8);
    let intervals = results.rows("lasting", "cpu-clock", "total").filter(|row| row.time.is_some());
    // No interval gets all of it.
    let largest = intervals.filter_map(|row| row.count).fold(0.0, f64::max);
    assert!(largest < 8e8, "{largest}");
}

#[test]
fn the_wall_time_of_a_system_call_that_sleeps_through_the_runs_end() {
    let ((mut workload, _), read) = (start(), system_call("read"));
    let arguments = format!("-k {read} -p {} -e duration_time -I 100 --summary", workload.pid());
    let results = stat_during(&arguments, |agent| {
        workload.request("mark");
        agent.wait_for_intervals(6);
    });
    assert_eq!(results.calls(&*read), (1, 0));
    // At least four whole intervals lie in the call.
    assert!(results.count(&*read, "duration_time") > 300_000_000);
}

#[test]
fn a_call_that_began_before_the_run_is_told_of() {
    const NOTE: &str = "seems to have been entered before counting began, by thread";
    // On x86 the system call's own function ends in a tail call, and so is not on the stack.
    let ((mut workload, arguments), read) = (start(), "vfs_read");
    let told = |pid| {
        let notes = stat(&format!("{arguments} -k {read} --timeout 100")).notes;
        let notes: Vec<_> =
            notes.lines().filter(|it| it.contains(&format!("{NOTE} {pid};"))).collect();
        ["lasting", read].map(|name| notes.iter().any(|note| note.contains(name)))
    };
    assert_eq!(told(workload.pid()), [false, true]);
    workload.request("enter");
    assert_eq!(told(workload.pid()), [true, true]);
    let row = stat(&format!("{arguments} --timeout 100")).rows.pop().unwrap();
    assert!(row.count.is_none() && row.has_status("in-flight"), "{row:?}");
    workload.send("spin");
    // It is seen only if it has a CPU at that moment.
    repeat_until("a note of the running thread", || {}, || told(workload.pid()) == [true, false]);
}

#[test]
fn an_earlier_call_is_told_of_beside_later_ones_and_a_later_one_is_not() {
    let told = |is_earlier| {
        let ((mut long, flags), (mut short, _)) = (start(), start());
        if is_earlier {
            long.request("enter");
        }
        let results = stat_during(&format!("{flags},{}", short.pid()), |_| {
            if !is_earlier {
                long.request("enter");
            }
            short.request("short");
            long.send("spin");
            thread::sleep(Duration::from_millis(300));
        });
        results.notes.contains(&format!("entered before counting began, by thread {};", long.pid()))
    };
    assert!(!told(false));
    // It is seen only if it keeps its CPU meanwhile.
    repeat_until("a note of the running thread", || {}, || told(true));
}
