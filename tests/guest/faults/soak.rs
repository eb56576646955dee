//! `cargo xtask soak`: many intervals under process and thread churn, with flat memory.

use std::{
    array, env,
    io::{BufRead, BufReader},
    process::Command,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::Instant,
};

use vm_tests::{program::Program, standin};

use super::{descriptors, pipe, resident_kib, sum};
use crate::{
    agent::{Results, Running, load, tell},
    serve::Server,
    workload::{MARKS, Workload, functions, system_call},
};

/// Over 10,000 intervals, a leak of 40 bytes in each is more than this.
const MOST_GROWTH_KIB: u64 = 256;
/// A library is opened when a sample first falls in it, which can be late.
const MOST_NEW_FILES: usize = 4;
/// Of `work` in each new process and in each new thread.
const CALLS: u64 = 5;

struct Churn {
    program: Program,
    server: Workload,
    rounds: u64,
}

impl Churn {
    /// Also gives the flags that count it.
    fn start() -> (Self, String) {
        let (program, id) = load("caller");
        standin::plant("12d", &[]).unwrap();
        standin::set("floor_ns", "1000000").unwrap();
        let (in_kernel, in_file) =
            (system_call("getpgid"), functions("requests", &["work", "hold"]));
        let flags = format!("-b {id} -k {in_kernel} {in_file} -e cycles,{MARKS} --mem");
        (Self { program, server: Workload::serving("exec requests"), rounds: 0 }, flags)
    }

    /// A process that ends, one that is killed in a call, and a thread.
    fn round(&mut self) {
        assert!(Command::new("requests").arg(CALLS.to_string()).status().unwrap().success());
        let mut victim = Workload::start("exec requests");
        victim.send("hold");
        victim.expect("holding");
        drop(victim);
        self.server.request(&format!("thread {CALLS}"));
        self.program.run(CALLS as u32).unwrap();
        self.rounds += 1;
    }

    /// Each target's name, its calls, and the lost ones among them.
    fn truth(&self) -> [(String, (u64, u64)); 4] {
        let (calls, rounds) = (CALLS * self.rounds, self.rounds);
        [
            ("caller".to_owned(), (calls, 0)),
            (system_call("getpgid"), (2 * calls, 0)),
            ("work".to_owned(), (2 * calls, 0)),
            ("hold".to_owned(), (rounds, rounds)),
        ]
    }

    /// Goes on until `intervals` gives enough, and then checks that the agent has not grown.
    fn soak(&mut self, agent: &Running, mut intervals: impl FnMut() -> u64) {
        let wanted: u64 = env::var("SOAK_INTERVALS").unwrap().parse().unwrap();
        let start = Instant::now();
        let tenths: [_; 10] = array::from_fn(|tenth| {
            let end = wanted * (tenth as u64 + 1) / 10;
            let (memory, files) = self.go_on(agent, || intervals() >= end);
            tell(&format!(
                "\n    {end} intervals, {} s: {memory} KiB, {files} descriptors",
                start.elapsed().as_secs()
            ));
            (memory, files)
        });
        tell(&format!("\n    {} processes and {} threads\n    ", 2 * self.rounds, self.rounds));
        // The first three tenths are the warm-up.
        let [_, _, warm, .., last] = tenths;
        assert!(last.0 <= warm.0 + MOST_GROWTH_KIB, "memory grows");
        assert!(last.1 <= warm.1 + MOST_NEW_FILES, "descriptors leak");
    }

    /// Gives the agent's memory and descriptors meanwhile. They are medians, because calibration
    /// and the reading of symbols take some for a moment.
    fn go_on(&mut self, agent: &Running, mut is_over: impl FnMut() -> bool) -> (u64, usize) {
        let (mut memory, mut files) = (Vec::new(), Vec::new());
        while memory.is_empty() || !is_over() {
            self.round();
            assert!(agent.is_running(), "{}", agent.notes());
            memory.push(resident_kib(agent.pid()));
            files.push(descriptors(agent.pid()));
        }
        let middle = memory.len() / 2;
        (*memory.select_nth_unstable(middle).1, *files.select_nth_unstable(middle).1)
    }
}

#[test]
fn stat() {
    let ((mut churn, flags), (path, rows)) = (Churn::start(), pipe("soak"));
    let agent = Running::start(&format!(
        "{flags} -a -I 20 --format csv --by caller,sym,data --summary >{path}"
    ));
    let intervals = AtomicU64::new(0);
    // All rows would not fit in the guest.
    let keep_some = || {
        let mut lines = BufReader::new(rows.join().unwrap()).lines().map(Result::unwrap);
        let mut csv = lines.next().unwrap() + "\n";
        for line in lines {
            let mut fields = line.split(',');
            let [time, target, event, by] = [1, 0, 1, 13].map(|skip| fields.nth(skip).unwrap());
            if time.is_empty() || event == "calls" && by.is_empty() {
                csv += &line;
                csv.push('\n');
                intervals.fetch_add(target.starts_with("work").into(), Ordering::Relaxed);
            }
        }
        csv
    };
    let results = thread::scope(|scope| {
        let csv = scope.spawn(keep_some);
        churn.soak(&agent, || intervals.load(Ordering::Relaxed));
        let (status, _, notes) = agent.finish();
        assert_eq!(status, Some(0), "{notes}");
        Results::parse(csv.join().unwrap().as_bytes(), notes)
    });
    for (target, calls) in churn.truth() {
        assert_eq!((results.calls(&*target), sum(&results, &*target, "calls")), (calls, calls.0));
    }
    assert_eq!(results.count("work", MARKS), 3 * results.count("work", "calls"));
    assert!(results.total("work", "mem-dram").raw_count > Some(0));
}

/// It does not tell how many intervals it has had, so those that were due are counted.
#[test]
fn serve() {
    const INTERVAL_MS: u64 = 30;
    let (mut churn, flags) = Churn::start();
    let server = Server::start(&format!("{flags} -I {INTERVAL_MS} --max-overhead 100"));
    let seconds = || server.scrape().get("counted_seconds_total", "target=work").unwrap_or(0.0);
    churn.soak(&server.agent, || (1000.0 * seconds()) as u64 / INTERVAL_MS);
    let scrape = server.settled();
    for (target, (calls, lost)) in churn.truth() {
        let label = format!("target={target}");
        let read = ["calls_total", "lost_calls_total"].map(|metric| scrape.get(metric, &label));
        assert_eq!(read, [calls, lost].map(|it| Some(it as f64)), "{target}");
    }
    server.stop();
}
