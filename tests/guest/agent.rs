//! Runs `spe-agent` as a user would, and reads what it prints.

use std::{
    fmt::Display,
    process::{Command, Output},
    thread,
};

use vm_tests::program::Program;

pub use crate::running::Running;

/// A row of `--format csv` or `--format json`.
#[derive(Debug, serde::Deserialize)]
pub struct Row {
    pub timestamp: String,
    pub time: Option<f64>,
    pub target: String,
    pub cpu: Option<u32>,
    pub event: String,
    pub scope: String,
    pub count: Option<f64>,
    pub per_call: Option<f64>,
    pub raw_count: Option<u64>,
    pub running_pct: Option<f64>,
    pub observed_pct: Option<f64>,
    pub error: Option<f64>,
    pub status: String,
    pub probe_cost: Option<f64>,
    pub probe_noise: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub by: Option<String>,
    pub key: Option<String>,
    pub detail: Option<String>,
}

impl Row {
    pub fn has_status(&self, word: &str) -> bool {
        self.status.split('+').any(|status| status == word)
    }
}

pub struct Results {
    pub rows: Vec<Row>,
    pub notes: String,
}

/// Picks a target's rows: by a program's id, a function's name, or a whole label.
pub trait Target: Copy + Display {
    fn has_label(self, label: &str) -> bool;
}

impl Target for u32 {
    fn has_label(self, label: &str) -> bool {
        label.ends_with(&format!("(prog {self})"))
    }
}

impl Target for &str {
    fn has_label(self, label: &str) -> bool {
        // What follows a name is its file, or the parameters of a C++ function.
        let rest = label.strip_prefix(self);
        rest.is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with('('))
    }
}

impl Results {
    pub fn parse(csv: &[u8], notes: String) -> Self {
        let rows = csv::Reader::from_reader(csv).deserialize().collect::<Result<_, _>>().unwrap();
        Self { rows, notes }
    }

    pub fn rows<T: Target>(
        &self,
        target: T,
        event: &str,
        scope: &str,
    ) -> impl Iterator<Item = &Row> + use<'_, T> {
        let (event, scope) = (event.to_owned(), scope.to_owned());
        self.rows.iter().filter(move |row| {
            target.has_label(&row.target)
                && row.event == event
                && row.scope == scope
                && row.by.is_none()
        })
    }

    /// The rows of one key of `--by`, in their order.
    pub fn parts(&self, target: impl Target, by: &str, event: &str) -> Vec<&Row> {
        let is_wanted = |row: &&Row| row.by.as_deref() == Some(by) && row.event == event;
        self.rows.iter().filter(|row| target.has_label(&row.target)).filter(is_wanted).collect()
    }

    /// The one row of the totals.
    pub fn scoped(&self, target: impl Target, event: &str, scope: &str) -> &Row {
        let rows: Vec<_> =
            self.rows(target, event, scope).filter(|row| row.time.is_none()).collect();
        assert_eq!(rows.len(), 1, "{event} of {target} in {:#?}\n{}", self.rows, self.notes);
        rows[0]
    }

    pub fn total(&self, target: impl Target, event: &str) -> &Row {
        self.scoped(target, event, "total")
    }

    pub fn count(&self, target: impl Target, event: &str) -> u64 {
        let row = self.total(target, event);
        row.count.unwrap_or_else(|| panic!("no count in {row:?}")) as u64
    }

    pub fn per_call(&self, target: impl Target, event: &str) -> f64 {
        let row = self.total(target, event);
        row.per_call.unwrap_or_else(|| panic!("nothing per call in {row:?}"))
    }

    /// All calls, and the lost ones among them.
    pub fn calls(&self, target: impl Target) -> (u64, u64) {
        (self.count(target, "calls"), self.count(target, "lost-calls"))
    }

    /// The calls that the probes saw, where those must not pass for all.
    #[track_caller]
    pub fn calls_at_least(&self, target: impl Target) -> u64 {
        let row = self.total(target, "calls");
        assert_eq!(row.count, None, "{row:?}");
        row.raw_count.unwrap()
    }

    /// The calls of the intervals in which they are known.
    pub fn known_calls(&self, target: impl Target) -> u64 {
        let intervals = self.rows(target, "calls", "total").filter(|row| row.time.is_some());
        intervals.filter_map(|row| row.count).sum::<f64>() as u64
    }

    /// Whether any of the target's rows has this status word.
    pub fn has_status(&self, target: impl Target, word: &str) -> bool {
        let mut rows = self.rows.iter().filter(|row| target.has_label(&row.target));
        rows.any(|row| row.has_status(word))
    }

    /// The rows of the intervals in which the target was called, in order.
    pub fn busy_intervals(&self, target: impl Target, event: &str) -> Vec<&Row> {
        let was_called = |row: &&Row| row.count > Some(0.0) || row.raw_count > Some(0);
        let calls = self.rows(target, "calls", "total").filter(was_called);
        let ends: Vec<_> = calls.filter_map(|row| row.time).collect();
        let is_busy = |row: &&Row| row.time.is_some_and(|end| ends.contains(&end));
        self.rows(target, event, "total").filter(is_busy).collect()
    }

    /// The calls in the bucket that holds `value`, in the interval that ends at `time` or in all.
    pub fn calls_in_bucket(
        &self,
        target: impl Target,
        event: &str,
        time: Option<f64>,
        value: f64,
    ) -> f64 {
        let buckets = self.rows(target, &format!("hist-{event}"), "total");
        let holds_value = |row: &&Row| (row.low.unwrap()..row.high.unwrap()).contains(&value);
        buckets
            .filter(|row| row.time == time)
            .find(holds_value)
            .map_or(0.0, |row| row.count.unwrap())
    }

    /// The counts of the intervals, in order.
    pub fn intervals(&self, target: impl Target, event: &str) -> Vec<u64> {
        let intervals = self.rows(target, event, "total").filter(|row| row.time.is_some());
        intervals.map(|row| row.count.unwrap() as u64).collect()
    }
}

pub fn load(name: &str) -> (Program, u32) {
    let program = Program::load(name).unwrap();
    let id = program.id().unwrap();
    (program, id)
}

/// Runs a shell command line to its end.
pub fn shell(line: &str) -> Output {
    Command::new("sh").args(["-c", line]).output().unwrap()
}

/// The standard output and error of a command line that succeeds.
pub fn succeed(line: &str) -> (String, String) {
    let output = shell(line);
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{line}: {}\n{stdout}{stderr}", output.status);
    (stdout, stderr)
}

/// Most tests compare sums with exact answers, and so have every call measured. Emulated probes
/// are slow enough to be thinned or detached otherwise. A later `--max-overhead` overrides it.
pub const NO_BUDGET: &str = "--max-overhead 100";

pub fn stat(arguments: &str) -> Results {
    stat_by_default(&format!("{NO_BUDGET} {arguments}"))
}

pub fn stat_by_default(arguments: &str) -> Results {
    let (csv, notes) = succeed(&format!("spe-agent stat --format csv {arguments}"));
    Results::parse(csv.as_bytes(), notes)
}

/// Counts a command, and checks that it prints what it does without probes.
#[track_caller]
pub fn stat_command(arguments: &str, command: &str, usual_output: &str) -> Results {
    let file = "/tmp/results.csv";
    let (output, notes) = succeed(&format!(
        "spe-agent stat {NO_BUDGET} --format csv -o {file} {arguments} -- {command}"
    ));
    assert_eq!(output.trim_end(), usual_output, "{notes}");
    Results::parse(&std::fs::read(file).unwrap(), notes)
}

/// Counts for as long as `work` takes.
pub fn stat_during(arguments: &str, work: impl FnOnce(&Running)) -> Results {
    let agent = Running::start(&format!("--format csv {arguments}"));
    work(&agent);
    agent.results()
}

/// Does `work` on another thread that is bound to `cpu`.
pub fn on_cpu(cpu: usize, work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(|| {
            vm_tests::pin_to_cpu(cpu).unwrap();
            work();
        });
    });
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected} ± {tolerance}");
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "no {expected:?} in:\n{text}");
}

#[track_caller]
pub fn assert_one_line(output: &Output, words: &[&str]) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
    for word in words {
        assert_contains(&stderr, word);
    }
}

#[track_caller]
pub fn assert_refused(arguments: &str, words: &[&str]) {
    assert_one_line(&shell(&format!("spe-agent stat --timeout 10 {arguments}")), words);
}

/// Writes beside the test's name, past the harness's capture.
pub fn tell(text: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes()).unwrap();
}
