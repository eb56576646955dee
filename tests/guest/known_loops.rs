//! The cost of a user function, in a guest where an instruction takes one nanosecond.

use crate::{
    agent::{assert_near, stat_command, tell},
    workload::functions,
};

/// As in `loops.c`.
const INSTRUCTIONS: f64 = 10e6;
const SLEEP_NS: f64 = 20e6;

#[test]
fn a_known_loop_reads_its_length_also_when_it_sleeps_beside_a_busy_process() {
    let names = ["known_loop", "sleeping_loop"];
    let has_pmu = cfg!(target_arch = "aarch64");
    let events = if has_pmu { "instructions:u,cpu-clock" } else { "cpu-clock" };
    let arguments = format!("{} --no-mem -e {events},duration_time", functions("loops", &names));
    let results = stat_command(&arguments, "loops", "done");
    if !has_pmu {
        tell("(this guest has no PMU: instructions:u is not checked) ");
    }
    for name in names {
        assert_eq!(results.calls(name), (5, 0), "{name}");
        if has_pmu {
            let instructions = results.per_call(name, "instructions:u");
            assert_near(instructions, INSTRUCTIONS, 0.01 * INSTRUCTIONS);
        }
        // The clock also runs through the timer's interrupts and the system call.
        assert_near(results.per_call(name, "cpu-clock"), INSTRUCTIONS, 0.03 * INSTRUCTIONS);
    }
    assert!(results.per_call("sleeping_loop", "duration_time") >= INSTRUCTIONS + SLEEP_NS);
}

#[test]
fn the_probes_of_a_tail_called_function_are_taken_out_of_its_callers_time() {
    const IN_CALLEES: f64 = 100_000.0;
    // Alone, `caller` still has a probe on the return of `callee`, which it tail-calls.
    for names in [&["caller", "callee"][..], &["caller"]] {
        let arguments = format!("{} --no-mem -e cpu-clock", functions("loops", names));
        let results = stat_command(&arguments, "loops nested", "done");
        assert_eq!(results.calls("caller"), (10, 0));
        let row = results.total("caller", "cpu-clock");
        let (read, raw) = (row.per_call.unwrap(), row.raw_count.unwrap() as f64 / 10.0);
        tell(&format!("(truth {IN_CALLEES}, read {read}, raw {raw}) "));
        assert_near(read, IN_CALLEES, 0.1 * (raw - IN_CALLEES));
    }
}
