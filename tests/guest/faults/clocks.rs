//! The agent is stopped and continued or falls behind, and the wall clock jumps.

use std::time::{Duration, Instant};

use nix::{
    sys::{signal::Signal, time::TimeSpec},
    time::{ClockId, clock_gettime, clock_settime},
};
use vm_tests::{program::Program, standin};

use super::{l2_records, load_sampled, sum, work};
use crate::{
    agent::{Results, Running, assert_contains, load, stat_during, succeed},
    rings::{assert_only_l2, run_for_records},
    running::wait_until,
    workload::{MARKS, Workload, functions},
};

/// Gives it so many rows that each interval is overdue before the last one is printed.
fn overworked(filter: &str) -> Running {
    let targets = functions("lots", &["lots_0*", "lots_1*", "lots_2*"]);
    let agent =
        Running::spawn(&format!("--no-mem {filter} {targets} -e {MARKS} -I 10 -A --format csv"));
    agent.wait_for_intervals(3);
    agent
}

fn assert_ends_overworked(agent: Running) {
    let (status, csv, notes) = agent.wait();
    assert_eq!(status, Some(0), "{notes}");
    let rows = Results::parse(csv.as_bytes(), notes).rows;
    let mut ends: Vec<_> = rows.iter().filter_map(|row| row.time).collect();
    ends.dedup();
    assert!(ends[2] - ends[1] > 0.015, "it kept up, so this shows nothing: {ends:?}");
}

#[test]
fn an_agent_that_cannot_keep_up_heeds_a_signal() {
    let agent = overworked("-a");
    agent.signal(Signal::SIGINT);
    assert_ends_overworked(agent);
}

#[test]
fn an_agent_that_cannot_keep_up_sees_its_process_end() {
    let server = Workload::serving("exec requests");
    let agent = overworked(&format!("-p {}", server.pid()));
    drop(server);
    assert_ends_overworked(agent);
}

#[test]
fn calls_made_while_the_agent_is_stopped_are_all_in_one_long_interval() {
    const STOP: Duration = Duration::from_secs(1);
    let (program, id) = load("short");
    let arguments = format!("--no-mem -a -b {id} {} -e {MARKS} -I 50", work());
    let results = stat_during(&arguments, |agent| {
        agent.wait_for_intervals(1);
        agent.while_stopped(|| {
            let start = Instant::now();
            program.run(1000).unwrap();
            succeed("requests 200");
            wait_until("many intervals to be missed", || start.elapsed() > STOP);
        });
        agent.wait_for_intervals(3);
    });
    let busy = |target, event| -> Vec<_> {
        results.busy_intervals(target, event).iter().map(|row| row.count.unwrap()).collect()
    };
    assert_eq!([busy("short", "calls"), busy("work", "calls")], [[1000.0], [200.0]]);
    assert_eq!((busy("work", MARKS), sum(&results, "work", "lost-calls")), (vec![600.0], 0));
    let ends: Vec<_> = results.rows(id, "calls", "total").filter_map(|row| row.time).collect();
    assert!(ends.windows(2).any(|pair| pair[1] - pair[0] > STOP.as_secs_f64()), "{ends:?}");
}

/// Runs until no more records come. Without an overflow, the agent was stopped while SPE was off.
fn overflow(program: &Program) -> bool {
    let before = standin::tally("overflows").unwrap();
    let mut records = None;
    while records.replace(l2_records()) != Some(l2_records()) {
        program.run(2000).unwrap();
    }
    standin::tally("overflows").unwrap() > before
}

#[test]
fn a_ring_that_overflows_again_and_again_is_told_of_each_time_and_gives_all_that_it_held() {
    const ROUNDS: usize = 10;
    let ((program, id), before) = (load_sampled(), l2_records());
    let arguments = format!("-b {id} -e calls -I 200 --summary --spe-buffer 8K");
    let results = stat_during(&arguments, |agent| {
        let told = || {
            let rows = agent.printed();
            rows.rows(id, "mem-l2", "self").filter(|row| row.has_status("truncated")).count()
        };
        let mut rounds = 0;
        agent.wait_for("many overflows", || {
            // This needs SPE to have started again.
            run_for_records(&program, 5);
            let mut told_before = None;
            agent.while_stopped(|| told_before = overflow(&program).then(told));
            if let Some(before) = told_before {
                agent.wait_for("the overflow's report", || told() > before);
                rounds += 1;
            }
            rounds == ROUNDS
        });
    });
    let total = results.scoped(id, "mem-l2", "self");
    assert_eq!(total.raw_count, Some(l2_records() - before));
    assert!(total.has_status("truncated") && !results.notes.contains("damaged"));
    assert_contains(&results.notes, "truncations (raise --spe-buffer");
    assert_only_l2(&results);
}

fn move_wall_clock(years: i64) {
    let jump = TimeSpec::new(years * 365 * 24 * 3600, 0);
    let now = clock_gettime(ClockId::CLOCK_REALTIME).unwrap();
    clock_settime(ClockId::CLOCK_REALTIME, now + jump).unwrap();
}

#[test]
fn the_wall_clock_moves_the_timestamps_and_nothing_else() {
    // It may start in 1970, and cannot go back from there.
    move_wall_clock(10);
    let (program, id) = load("caller");
    standin::plant("r", &[("prandom_u32_state", "2")]).unwrap();
    let (start, mut calls) = (Instant::now(), 0);
    let results = stat_during(&format!("-b {id} --mem -e duration_time -I 50"), |agent| {
        for years in [5, -10, 5] {
            move_wall_clock(years);
            agent.wait_for_intervals(3);
            // A callee's records are found by their times.
            let in_callee = || {
                let rows = agent.printed();
                rows.rows(id, "mem-l2", "total").filter_map(|row| row.raw_count).sum::<u64>()
            };
            let before = in_callee();
            agent.wait_for("a callee's record", || {
                program.run(2000).unwrap();
                calls += 2000;
                in_callee() > before
            });
        }
    });
    move_wall_clock(-10);
    assert_eq!((sum(&results, id, "calls"), sum(&results, id, "lost-calls")), (calls, 0));
    let elapsed = start.elapsed();
    assert!(u128::from(sum(&results, id, "duration_time")) < elapsed.as_nanos());

    let rows: Vec<_> = results.rows(id, "calls", "total").collect();
    assert!(rows.is_sorted_by_key(|row| row.time));
    assert!(rows.iter().all(|row| row.time < Some(elapsed.as_secs_f64())));
    let mut years: Vec<_> =
        rows.iter().map(|row| row.timestamp[..4].parse::<i32>().unwrap()).collect();
    years.dedup_by(|later, earlier| (*later - *earlier).abs() <= 1);
    let rose: Vec<_> = years.windows(2).map(|pair| pair[1] > pair[0]).collect();
    assert!(rose.ends_with(&[false, true]), "{years:?}");
}
