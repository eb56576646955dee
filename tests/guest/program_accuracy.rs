//! BPF programs against the JIT's output, in an arm64 guest where instruction counts repeat exactly.

use std::fs;

use vm_tests::program::Program;

use crate::{
    agent::{Results, assert_near, load, stat_during, tell},
    truth::{assert_mean, assert_median, jitted_instructions, timed_instructions},
};

/// Enough that one more interrupt moves the mean by a fraction of an instruction.
const CALLS: u32 = 20_000;
const HIST: &str = "--hist instructions";

/// Programs and their true instructions per call.
pub struct Known(Vec<(Program, u32, f64)>);

impl Known {
    pub fn straight(names: &[&str]) -> Self {
        let programs = names.iter().map(|name| load(name));
        Self(programs.map(|(program, id)| (program, id, jitted_instructions(id))).collect())
    }

    pub fn three_lengths() -> Self {
        Self::straight(&["short", "short_plus_100", "short_plus_1000"])
    }

    pub fn with_helper_calls(name: &str) -> Self {
        let (program, id) = load(name);
        let truth = timed_instructions(&program, 200);
        Self(vec![(program, id, truth)])
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|(_, id, _)| *id)
    }

    fn flag(&self) -> String {
        format!("-b {}", self.ids().map(|id| id.to_string()).collect::<Vec<_>>().join(","))
    }

    fn run(&self, calls: u32) {
        self.0.iter().for_each(|(program, ..)| program.run(calls).unwrap());
    }

    /// Counts them, and checks each mean, and each median if `flags` ask for a histogram.
    pub fn check(&self, flags: &str) -> Results {
        let results = stat_during(&format!("{} {flags}", self.flag()), |_| self.run(CALLS));
        tell(&format!("\n    {flags}: "));
        self.check_totals(&results, flags.contains(HIST));
        results
    }

    fn check_totals(&self, results: &Results, has_histogram: bool) {
        for &(_, id, truth) in &self.0 {
            assert_eq!(results.calls(id), (CALLS.into(), 0));
            let mean = results.per_call(id, "instructions");
            tell(&format!("(truth {truth:.0}, mean {mean:.1}) "));
            assert_mean(mean, truth);
            if has_histogram {
                let median = results.total(id, "p50-instructions").count.unwrap();
                tell(&format!("(p50 {median}) "));
                assert_median(median, truth);
            }
        }
    }
}

/// The kernel's run-time statistics, which lengthen the way from one probe to the other.
struct Statistics;

impl Statistics {
    const SWITCH: &str = "/proc/sys/kernel/bpf_stats_enabled";

    fn switch_on() -> Self {
        fs::write(Self::SWITCH, "1").unwrap();
        Self
    }
}

impl Drop for Statistics {
    fn drop(&mut self) {
        fs::write(Self::SWITCH, "0").unwrap();
    }
}

#[test]
fn the_jits_output_and_the_clock_agree_on_the_truth() {
    let (program, id) = load("short_plus_1000");
    assert_near(timed_instructions(&program, 200), jitted_instructions(id), 1.0);
}

#[test]
fn medians_and_means_hold_with_one_two_and_four_events_in_any_order() {
    let known = Known::three_lengths();
    for events in ["instructions", "cycles,instructions", "cs,instructions,cycles,cpu-clock"] {
        known.check(&format!("--no-mem -e {events} {HIST}"));
    }
}

/// The verifier distrusts such a type, and the trampoline then saves five arguments.
#[test]
fn a_program_whose_context_is_only_declared_reads_its_length() {
    let program = Program::with_declared_context(2).unwrap();
    let id = program.id().unwrap();
    let (truth, typed) = (jitted_instructions(id), Known::straight(&["short"]));
    let known = Known(vec![(program, id, truth)]);
    let arguments = format!("{} {} --no-mem -e instructions {HIST}", known.flag(), typed.flag());
    let results = stat_during(&arguments, |_| [&known, &typed].iter().for_each(|it| it.run(CALLS)));
    known.check_totals(&results, false);
    typed.check_totals(&results, true);
    let median = results.total(id, "p50-instructions");
    tell(&format!("(p50 {:?}) ", median.count));
    assert_near(median.count.unwrap(), truth, 2.0);
}

#[test]
fn means_hold_without_a_histogram() {
    let known = Known::three_lengths();
    for events in ["instructions", "instructions,cycles", "cycles,cpu-clock,faults,instructions"] {
        known.check(&format!("--no-mem -e {events}"));
    }
}

#[test]
fn a_single_target_holds_too() {
    let known = Known::straight(&["short"]);
    known.check("--no-mem -e instructions");
    known.check(&format!("--no-mem -e instructions,r8,cycles,cs {HIST}"));
}

#[test]
fn means_hold_when_statistics_are_switched_on_in_mid_run() {
    let known = Known::three_lengths();
    let mut statistics = None;
    let results = stat_during(&format!("{} --no-mem -e instructions", known.flag()), |_| {
        known.run(CALLS / 2);
        statistics = Some(Statistics::switch_on());
        known.run(CALLS / 2);
    });
    known.check_totals(&results, false);
}

#[test]
fn every_interval_holds_while_statistics_are_switched_on_and_off() {
    const QUARTER: u32 = 2500;
    let known = Known::three_lengths();
    let arguments = format!("{} --no-mem -e instructions {HIST} -I 500", known.flag());
    let results = stat_during(&arguments, |agent| {
        // Most calls of the first interval come after its switch, and of the third before it.
        agent.wait_for_fresh_interval();
        known.run(QUARTER);
        let statistics = Statistics::switch_on();
        known.run(3 * QUARTER);
        agent.wait_for_fresh_interval();
        known.run(4 * QUARTER);
        agent.wait_for_fresh_interval();
        known.run(3 * QUARTER);
        drop(statistics);
        known.run(QUARTER);
        agent.wait_for_fresh_interval();
        known.run(4 * QUARTER);
        agent.wait_for_fresh_interval();
    });
    for &(_, id, truth) in &known.0 {
        let [means, medians] =
            ["instructions", "p50-instructions"].map(|event| results.busy_intervals(id, event));
        tell(&format!("\n    truth {truth}: "));
        for (mean, median) in means.iter().zip(&medians) {
            let (mean, median) = (mean.per_call.unwrap(), median.count.unwrap());
            tell(&format!("(mean {mean:.1}, p50 {median}) "));
            assert_mean(mean, truth);
            assert_median(median, truth);
        }
        let stale: Vec<_> = medians.iter().map(|row| row.has_status("stale-calibration")).collect();
        assert_eq!(stale, [true, false, true, false]);
    }
}
