//! The default budget, and `--max-overhead` while the call rate jumps 100-fold, in a guest of one CPU with an exact clock.
//!
//! The probes' share is the time by which the workload's own clock says that it was slowed.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use crate::{
    agent::{Results, Row, Running, Target, assert_near, load, stat_during, tell},
    workload::{Workload, functions, system_call},
};

/// The time from one burst of calls to the next. It does not keep step with the tick or the agent.
const STEP: Duration = Duration::from_micros(1730);
const INTERVAL: Duration = Duration::from_millis(400);
/// The load rises in the middle of the first of these intervals, and falls in that of the last.
const BUSY: [usize; 2] = [1, 4];
const INTERVALS: usize = 8;

/// Calls a target, and says how many nanoseconds of its own time that took.
type Burst<'a> = &'a mut dyn FnMut(u32) -> f64;

struct Load<'a, T> {
    target: T,
    flags: String,
    /// The calls of a burst while the load is low.
    few: u32,
    burst: Burst<'a>,
}

/// What the workload saw of one interval.
struct Seen {
    calls: u32,
    probes_pct: f64,
    length: Duration,
}

impl<T: Target> Load<'_, T> {
    fn mean_time(&mut self, calls: u32) -> f64 {
        // The first burst may fault pages in.
        (self.burst)(calls);
        (0..40).map(|_| (self.burst)(calls)).sum::<f64>() / 40.0
    }

    /// Runs until the agent prints an interval. Each rate is a burst's calls and its unprobed time.
    fn run_interval(&mut self, agent: &Running, rates: [(u32, f64); 2]) -> Seen {
        let (start, printed) = (Instant::now(), agent.bytes_printed());
        let (mut all_calls, mut added, mut next) = (0, 0.0, start);
        while agent.bytes_printed() == printed {
            assert!(start.elapsed() < 10 * INTERVAL, "the agent prints no interval");
            let (calls, bare) = rates[usize::from(start.elapsed() > INTERVAL / 2)];
            added += (self.burst)(calls) - bare;
            all_calls += calls;
            next += STEP;
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        let length = start.elapsed();
        Seen { calls: all_calls, probes_pct: 100.0 * added / length.as_nanos() as f64, length }
    }

    /// Checks that the budget holds in each interval, and that only the high load is sampled.
    fn jump(&mut self, budget: f64) -> (Results, Vec<Seen>) {
        let [low, high] = [self.few, 100 * self.few].map(|calls| (calls, self.mean_time(calls)));
        let rate = |is_high| if is_high { high } else { low };
        let (flags, interval) = (&self.flags, INTERVAL.as_millis());
        let arguments = format!("{flags} --max-overhead {budget:.2} -I {interval} --summary");
        let mut seen = Vec::new();
        let results = stat_during(&arguments, |agent| {
            agent.wait_for_fresh_interval();
            for index in 0..INTERVALS {
                let halves =
                    [index > BUSY[0] && index <= BUSY[1], index >= BUSY[0] && index < BUSY[1]];
                seen.push(self.run_interval(agent, halves.map(rate)));
            }
        });
        let shares: Vec<_> = seen.iter().map(|interval| interval.probes_pct).collect();
        tell(&format!("\n    budget {budget:.2}%, taken {shares:.2?} "));
        assert!(shares.iter().all(|share| *share <= budget), "{shares:.2?} is over {budget}%");

        let events = self.intervals(&results, "instructions");
        for quiet in [events[0], events[INTERVALS - 1]] {
            assert!(
                quiet.observed_pct == Some(100.0) && !quiet.has_status("detached"),
                "{quiet:?}"
            );
        }
        for busy in &events[BUSY[0] + 1..BUSY[1]] {
            assert!(
                busy.per_call.is_some()
                    && (busy.observed_pct.unwrap() < 100.0 || busy.has_status("detached")),
                "{busy:?}"
            );
        }
        (results, seen)
    }

    fn intervals<'r>(&self, results: &'r Results, event: &str) -> Vec<&'r Row> {
        let rows = results.busy_intervals(self.target, event);
        assert!(rows.len() >= INTERVALS, "{rows:#?}");
        rows
    }

    fn check_sampling_is_enough(&mut self, budget: f64) {
        let (results, seen) = self.jump(budget);
        let calls: u32 = seen.iter().map(|interval| interval.calls).sum();
        assert_eq!(results.calls(self.target), (calls.into(), 0));
        assert!(!results.has_status(self.target, "detached"));
    }

    fn check_detaching(&mut self, budget: f64) {
        let (results, seen) = self.jump(budget);
        let rows = self.intervals(&results, "calls");
        for index in BUSY[0] + 1..BUSY[1] {
            let (row, truth) = (rows[index], f64::from(seen[index].calls));
            let (calls, attached) = (row.raw_count.unwrap() as f64, row.observed_pct.unwrap());
            tell(&format!("(calls {truth}, saw {calls} in {attached}%) "));
            assert!(row.count.is_none() && row.has_status("detached"), "{row:?}");
            // The probes are on for some tens of bursts, and can catch a few more or fewer.
            assert_near(calls, truth * attached / 100.0, 0.05 * truth);
            assert!(seen[index].probes_pct > budget / 4.0, "most of the budget is unused");
        }
    }

    fn run_steadily(&mut self, calls: u32, intervals: usize) -> (Results, Vec<Seen>) {
        let rate = (calls, self.mean_time(calls));
        let arguments =
            format!("--format csv {} -I {} --summary", self.flags, INTERVAL.as_millis());
        let agent = Running::start_by_default(&arguments);
        agent.wait_for_fresh_interval();
        let seen: Vec<_> = (0..intervals).map(|_| self.run_interval(&agent, [rate; 2])).collect();
        let shares: Vec<_> = seen.iter().map(|interval| interval.probes_pct).collect();
        tell(&format!("\n    {calls} calls a burst, taken {shares:.2?} "));
        (agent.results(), seen)
    }

    /// Checks that `calls` is exact, and that each interval loses a share in `percent`.
    fn check_thinned_by_default(&mut self, calls: u32, percent: std::ops::Range<f64>) {
        let (results, seen) = self.run_steadily(calls, 3);
        let calls: u32 = seen.iter().map(|interval| interval.calls).sum();
        assert_eq!(results.calls(self.target), (calls.into(), 0));
        assert!(results.total(self.target, "instructions").observed_pct < Some(100.0));
        assert!(seen.iter().all(|interval| percent.contains(&interval.probes_pct)));
    }

    /// Under the high load, measuring all calls takes over 17%, and counting alone about 5%.
    fn check_both_budgets(&mut self) {
        self.check_sampling_is_enough(10.0);
        self.check_detaching(2.5);
    }
}

const EVENTS: &str = "--no-mem -e instructions,cycles";

#[test]
fn a_program_is_held_to_its_budget() {
    let (program, id) = load("short_tc");
    let burst = &mut |calls| {
        let before = vm_tests::thread_time().unwrap();
        program.run(calls).unwrap();
        (vm_tests::thread_time().unwrap().saturating_sub(before)).as_nanos() as f64
    };
    Load { target: id, flags: format!("{EVENTS} -b {id}"), few: 2, burst }.check_both_budgets();
}

#[test]
fn a_kernel_function_is_held_to_its_budget() {
    let (mut timed, function) = (Workload::timed(0), system_call("getppid"));
    let flags = format!("{EVENTS} -k {function} -p {}", timed.pid());
    let burst = &mut |calls| timed.time("get_parent", calls);
    Load { target: &*function, flags, few: 1, burst }.check_both_budgets();
}

#[test]
fn a_user_function_is_detached_to_hold_its_budget() {
    let (mut timed, target) = (Workload::timed(0), "add_first_13");
    let flags = format!("{EVENTS} {} -p {}", functions("timed", &[target]), timed.pid());
    let burst = &mut |calls| timed.time(target, calls);
    // The traps alone take over 15%.
    Load { target, flags, few: 1, burst }.check_detaching(5.0);
}

#[test]
fn the_traps_of_a_process_outside_the_cgroup_are_held_to_the_budget() {
    let (mut timed, target) = (Workload::timed(0), "add_first_13");
    fs::create_dir("/sys/fs/cgroup/empty").unwrap();
    let flags = format!("{EVENTS} {} -G empty --max-overhead 5", functions("timed", &[target]));
    let burst = &mut |calls| timed.time(target, calls);
    // The traps alone would take over 15%.
    let (results, seen) = Load { target, flags, few: 1, burst }.run_steadily(100, 5);
    assert!(
        seen.iter().all(|it| it.probes_pct <= 5.0) && seen.iter().any(|it| it.probes_pct > 1.0)
    );
    assert!(
        results.has_status(target, "detached")
            && results.total(target, "calls").raw_count < Some(1)
    );
}

#[test]
fn by_default_traps_are_borne_up_to_a_quarter_and_detached_beyond_with_their_callers() {
    let (mut timed, target) = (Workload::timed(0), "add_first_13");
    let flags =
        format!("{EVENTS} --by caller {} -p {}", functions("timed", &[target]), timed.pid());
    let burst = &mut |calls| timed.time(target, calls);
    let mut load = Load { target, flags, few: 1, burst };
    load.check_thinned_by_default(60, 5.0..25.0);

    let (results, seen) = load.run_steadily(200, 9);
    assert!(seen.iter().all(|it| it.probes_pct <= 25.0));
    // Here the shortest attachment takes a whole interval's 5% or more, and the next pays that back.
    // The run may end in debt: with a fifth of an interval's budget, and then one overdraft.
    let excess = |it: &Seen| (it.probes_pct - 5.0) * it.length.div_duration_f64(INTERVAL);
    let excesses = seen[2..].iter().map(excess);
    assert!(excesses.clone().sum::<f64>() <= 1.0 + excesses.fold(0.0, f64::max));
    let calls = results.total(target, "calls");
    assert!(calls.has_status("detached"), "{calls:?}");
    let of_callers = results.parts(target, "caller", "calls");
    let of_callers = of_callers.iter().filter(|row| row.time.is_none());
    assert_eq!(of_callers.map(|row| row.raw_count).sum::<Option<u64>>(), calls.raw_count);
    let each = results.parts(target, "caller", "instructions");
    assert_near(
        each.last().unwrap().per_call.unwrap(),
        results.per_call(target, "instructions"),
        1.0,
    );
}
