//! The reader of the output stalls, in a guest whose exact clock skips idle time.

use std::{
    io::Read,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use vm_tests::{program::Program, thread_time};

use super::{bpf_links, pipe, resident_kib, sum};
use crate::{
    agent::{Results, Running, assert_contains, load, succeed, tell},
    running::wait_until,
};

const STALL: Duration = Duration::from_mins(1);
const BEHIND: &str = "intervals are joined while the reader of the output is behind";
const BUDGET: f64 = 10.0;
const BURST: u32 = 200;
const BURSTS: u32 = 1000;

/// The CPU time of some bursts, at a rate at which measuring all calls would take over 17%.
fn load_heavily(program: &Program, bursts: u32) -> Duration {
    let burst = |_| {
        thread::sleep(Duration::from_micros(1300));
        let before = thread_time().unwrap();
        program.run(BURST).unwrap();
        thread_time().unwrap().saturating_sub(before)
    };
    (0..bursts).map(burst).sum()
}

/// Long names make long rows, which fill the agent's own buffer within seconds.
fn events() -> String {
    let event = |name: &str| format!("{name}/name={}/", format!("{name}_").repeat(300));
    format!("--no-mem -e {},{}", event("instructions"), event("cycles"))
}

#[test]
fn for_a_minute_the_budget_holds_memory_stays_flat_and_nothing_is_lost() {
    let (program, id) = load("short_tc");
    let unprobed = load_heavily(&program, BURSTS / 10) * 10;
    let (path, reader) = pipe("minute");
    let flags = format!("--format csv -b {id} -I 100 --max-overhead {BUDGET} --summary");
    let agent = Running::start(&format!("{flags} {} >{path}", events()));
    let stalled = Instant::now();
    agent.wait_for_note(BEHIND);
    let resident = resident_kib(agent.pid());

    let start = Instant::now();
    let added = load_heavily(&program, BURSTS).saturating_sub(unprobed);
    let taken = 100.0 * added.div_duration_f64(start.elapsed());
    thread::sleep(STALL.saturating_sub(stalled.elapsed()));
    let growth = resident_kib(agent.pid()).saturating_sub(resident);
    tell(&format!("(probes took {taken:.1}%, memory grew by {growth} KiB) "));
    assert!(taken <= BUDGET && growth < 512);

    let reader = thread::spawn(|| {
        let mut csv = Vec::new();
        reader.join().unwrap().read_to_end(&mut csv).unwrap();
        csv
    });
    let (status, _, notes) = agent.finish();
    assert_eq!(status, Some(0), "{notes}");
    let results = Results::parse(&reader.join().unwrap(), notes);
    let calls = u64::from(BURST * BURSTS);
    assert_eq!((sum(&results, id, "calls"), results.calls(id)), (calls, (calls, 0)));
    let ends: Vec<_> = results.rows(id, "calls", "total").filter_map(|row| row.time).collect();
    assert!(ends.is_sorted() && ends[ends.len() - 1] >= STALL.as_secs_f64(), "{ends:?}");
}

#[test]
fn a_slow_reader_gets_all_of_it_after_a_signal() {
    let ((_program, id), (path, reader)) = (load("short"), pipe("slow"));
    let agent = Running::start(&format!("-b {id} -I 20 {} --format csv >{path}", events()));
    agent.wait_for_note(BEHIND);
    agent.signal(Signal::SIGTERM);
    let (mut reader, mut csv) = (reader.join().unwrap(), Vec::new());
    while (&mut reader).take(64 << 10).read_to_end(&mut csv).unwrap() > 0 {
        thread::sleep(Duration::from_secs(1));
    }
    let (status, _, notes) = agent.wait();
    // That is the command's status, where lost output would give 1.
    assert_eq!(status, Some(128 + Signal::SIGTERM as i32), "{notes}");
    assert_eq!(Results::parse(&csv, notes).calls(id), (0, 0));
}

#[test]
fn sigterm_lets_the_target_go_and_ends_the_run() {
    let (_program, id) = load("short");
    let flags = format!("-b {id} -I 20 {}", events());

    let (path, _reader) = pipe("rows");
    let agent = Running::start(&format!("{flags} --format csv >{path}"));
    agent.wait_for_note(BEHIND);
    agent.signal(Signal::SIGTERM);
    let (status, _, notes) = agent.wait();
    assert_eq!(status, Some(1));
    assert_contains(&notes, "bytes of the output are lost, because its reader has stalled");

    // Here the notes stall too.
    let (path, _reader) = pipe("text");
    let agent = Running::spawn(&format!("{flags} 2>{path}"));
    let tasks = format!("cat /proc/{}/task/*/wchan 2>&1; true", agent.pid());
    wait_until("a full pipe", || succeed(&tasks).0.contains("pipe_write"));
    agent.signal(Signal::SIGTERM);
    assert_eq!(agent.wait().0, Some(1));
    wait_until("the probes to go", || !bpf_links().contains("tracing"));
}
