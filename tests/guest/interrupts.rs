//! Calls under a storm of timer interrupts, in an arm64 guest where instruction counts repeat exactly.

use vm_tests::program::Program;

use crate::{
    agent::{Results, assert_near, load, stat, stat_during, tell},
    truth::{jitted_instructions, timed_instructions},
    workload::{Workload, functions},
};

const LENGTH: f64 = 200_000.0;
const FLAGS: &str = "--no-mem -e cycles,instructions";

/// Has a timer take a tenth of the CPU, whatever an interrupt costs on this kernel.
fn start_timer() -> Workload {
    // In nanoseconds, and so in instructions.
    const FIRST_PERIOD: f64 = 20_000.0;
    let start = |period: f64| {
        let mut timer = Workload::start(&format!("exec ticks {period:.0}"));
        timer.expect("ticking");
        timer
    };
    let mut spinner = Workload::timed(0);
    let mut share = |timer| {
        let least = (0..9).map(|_| spinner.time("spin_200000", 10)).fold(f64::INFINITY, f64::min);
        (1.0 - 10.0 * LENGTH / least, timer)
    };
    let first = share(start(FIRST_PERIOD)).0;
    let (share, timer) = share(start(FIRST_PERIOD * first / 0.1));
    assert_near(share, 0.1, 0.01);
    timer
}

#[track_caller]
fn check(results: &Results, name: &str, truth: f64, tolerance: f64) {
    let [read, interrupts] =
        ["instructions", "instructions:interrupts"].map(|it| results.per_call(name, it));
    tell(&format!("(truth {truth:.0}, read {read:.1}, interrupts {interrupts:.0}) "));
    assert_near(read, truth, tolerance);
    assert!(interrupts > 0.1 * truth, "{interrupts}");
}

#[test]
fn a_user_function_is_within_2_percent() {
    let (mut timed, _timer) = (Workload::timed(0), start_timer());
    let arguments = format!("{FLAGS} {} -p {}", functions("timed", &["spin_200000"]), timed.pid());
    let results = stat_during(&arguments, |_| _ = timed.time("spin_200000", 200));
    check(&results, "spin_200000", LENGTH, 0.02 * LENGTH);
}

fn check_program(program: &Program, name: &str, flags: &str, truth: f64, tolerance: f64) {
    let _timer = start_timer();
    // One long run would fall into step with the timer.
    let run = |_: &_| (0..200).for_each(|_| program.run(100).unwrap());
    let results = stat_during(&format!("{FLAGS} {flags}"), run);
    check(&results, name, truth, tolerance);
}

#[test]
fn a_program_is_within_2_percent_by_cpu_and_by_thread() {
    let (program, id) = load("short_plus_1000");
    let truth = jitted_instructions(id);
    for flags in [format!("-b {id}"), format!("-b {id} -p {}", std::process::id())] {
        check_program(&program, "short_plus_1000", &flags, truth, 0.02 * truth);
    }
}

#[test]
fn a_short_program_is_not_swamped_by_the_interrupts_in_its_probes() {
    let (program, id) = load("short");
    check_program(&program, "short", &format!("-b {id}"), timed_instructions(&program, 200), 8.0);
}

#[test]
fn a_function_that_runs_in_an_interrupt_or_dispatches_it_keeps_its_work() {
    let names = ["handle_percpu_devid_irq", "arch_timer_handler_virt", "hrtimer_interrupt"];
    let results = stat(&format!("{FLAGS} -k {} --timeout 500", names.join(" -k ")));
    let [dispatcher, handler, callee] = names.map(|name| results.per_call(name, "instructions"));
    tell(&format!("({dispatcher:.0}, {handler:.0}, {callee:.0}) "));
    assert!(dispatcher > handler && handler > callee && callee > 500.0);
}
