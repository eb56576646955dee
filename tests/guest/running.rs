//! An agent in mid-run, and ways to wait that do not depend on the host's speed.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::agent::{NO_BUDGET, Results};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_mins(2);

#[track_caller]
pub fn repeat_until(what: &str, mut step: impl FnMut(), mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        step();
    }
}

#[track_caller]
pub fn wait_until(what: &str, done: impl FnMut() -> bool) {
    repeat_until(what, || thread::sleep(Duration::from_millis(50)), done);
}

/// An agent that is counting. Its command says when that began, and ends when told to.
pub struct Running {
    child: Child,
    /// Files, so that a test sees all that was written so far, and the agent never blocks.
    stdout: String,
    stderr: String,
}

impl Running {
    pub fn start(arguments: &str) -> Self {
        Self::start_by_default(&format!("{NO_BUDGET} {arguments}"))
    }

    pub fn start_by_default(arguments: &str) -> Self {
        let command = "sh -c 'echo ready >&2; exec cat'";
        let agent = Self::spawn_subcommand(&format!("stat {arguments} -- {command}"));
        agent.wait_for_note("ready\n");
        agent
    }

    /// Adds no command, and does not wait for counting to begin.
    pub fn spawn(arguments: &str) -> Self {
        Self::spawn_subcommand(&format!("stat {NO_BUDGET} {arguments}"))
    }

    pub fn spawn_subcommand(arguments: &str) -> Self {
        Self::spawn_line(&format!("exec spe-agent {arguments}"))
    }

    pub fn spawn_line(line: &str) -> Self {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let run = RUNS.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|stream| format!("/tmp/agent-{run}.{stream}"));
        let child = Command::new("sh")
            .args(["-c", line])
            .stdin(Stdio::piped())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .spawn()
            .unwrap();
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Grows with each interval, and is far cheaper to ask for than the rows.
    pub fn bytes_printed(&self) -> u64 {
        fs::metadata(&self.stdout).unwrap().len()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub fn while_stopped(&self, work: impl FnOnce()) {
        self.signal(Signal::SIGSTOP);
        self.wait_for("the stop", || self.is_in_state('T'));
        work();
        self.signal(Signal::SIGCONT);
    }

    /// The rows of `--format csv` so far.
    pub fn printed(&self) -> Results {
        let csv = fs::read_to_string(&self.stdout).unwrap();
        let whole_lines = csv.rfind('\n').map_or(0, |end| end + 1);
        Results::parse(&csv.as_bytes()[..whole_lines], self.notes())
    }

    #[track_caller]
    pub fn wait_for_note(&self, words: &str) {
        self.wait_for(words, || self.notes().contains(words));
    }

    /// Waits for `more` intervals of CSV. The third is the first that surely began after this call.
    #[track_caller]
    pub fn wait_for_intervals(&self, more: usize) {
        let intervals = || {
            let mut ends: Vec<_> = self.printed().rows.iter().filter_map(|row| row.time).collect();
            ends.dedup();
            ends.len()
        };
        let wanted = intervals() + more;
        self.wait_for("an interval", || intervals() >= wanted);
    }

    /// Returns within 5 ms of an interval's end, so that what follows falls into a single one.
    #[track_caller]
    pub fn wait_for_fresh_interval(&self) {
        let before = self.bytes_printed();
        let pause = || thread::sleep(Duration::from_millis(5));
        repeat_until("an interval", pause, || self.bytes_printed() > before);
    }

    /// Fails at once if the agent ends first.
    #[track_caller]
    pub fn wait_for(&self, what: &str, mut done: impl FnMut() -> bool) {
        wait_until(what, || {
            let (ended, done) = (!self.is_running(), done());
            assert!(done || !ended, "the agent ended before {what:?}:\n{}", self.notes());
            done
        });
    }

    /// Ends its command. Returns the exit status, the standard output and the standard error.
    pub fn finish(mut self) -> (Option<i32>, String, String) {
        drop(self.child.stdin.take());
        self.wait()
    }

    /// Ends its command, and gives the rows of `--format csv`. The agent must succeed.
    #[track_caller]
    pub fn results(self) -> Results {
        let (status, csv, notes) = self.finish();
        assert_eq!(status, Some(0), "{notes}");
        Results::parse(csv.as_bytes(), notes)
    }

    /// Waits for it to end by other means.
    pub fn wait(mut self) -> (Option<i32>, String, String) {
        wait_until("the agent's end", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code();
        (status, fs::read_to_string(&self.stdout).unwrap(), self.notes())
    }

    pub fn notes(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn is_running(&self) -> bool {
        !self.is_in_state('Z')
    }

    fn is_in_state(&self, state: char) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        stat.contains(&format!(") {state} "))
    }
}

/// A failed test must not leave its probes to the next.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
