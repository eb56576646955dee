//! Starts the programs of tests/workloads, and names what there is to count in them.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::FileExt,
    process::{Child, ChildStdout, Command, Stdio},
};

use crate::agent::{Results, Target};

pub const BIN: &str = "/usr/local/bin";

/// The workloads make this system call a known number of times, in and between their functions.
pub const MARKS: &str = "syscalls:sys_enter_getppid";

/// The kernel counts this one in `send_signal_locked`, which `kill` calls.
pub const SIGNALS: &str = "signal:signal_generate";

/// The flags that name these functions of a workload.
pub fn functions(program: &str, names: &[&str]) -> String {
    names.iter().map(|name| format!("-u '{BIN}/{program}:{name}'")).collect::<Vec<_>>().join(" ")
}

/// The kernel function behind a system call, which no build inlines.
pub fn system_call(name: &str) -> String {
    format!("__{}_sys_{name}", if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" })
}

/// An event's total and self counts.
pub fn total_and_self(results: &Results, target: impl Target, event: &str) -> (u64, u64) {
    (results.count(target, event), results.scoped(target, event, "self").count.unwrap() as u64)
}

/// How many bytes of a process's code differ from its files, as breakpoints do.
pub fn patched_bytes(pid: u32) -> usize {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let patched = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let [start, end, offset] =
            [start, end, fields[2]].map(|it| u64::from_str_radix(it, 16).unwrap());
        let mut code = vec![0; (end - start) as usize];
        fs::File::open(format!("/proc/{pid}/mem"))
            .unwrap()
            .read_exact_at(&mut code, start)
            .unwrap();
        let file = fs::read(fields[5]).unwrap();
        code.iter().zip(&file[offset as usize..]).filter(|(a, b)| a != b).count()
    };
    maps.lines().filter(|line| line.contains("r-x") && line.contains('/')).map(patched).sum()
}

/// A workload that is steered through its input and output.
pub struct Workload {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Workload {
    /// The line must `exec` the workload, so that it keeps the shell's process id.
    pub fn start(line: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", line]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output }
    }

    /// Starts a copy of `requests`, and waits until it serves them.
    pub fn serving(line: &str) -> Self {
        let mut workload = Self::start(line);
        workload.request("main 1");
        workload
    }

    /// Starts `timed` on a CPU, and waits until both of its threads run.
    pub fn timed(cpu: usize) -> Self {
        let mut workload = Self::start(&format!("exec taskset -c {cpu} timed"));
        workload.time("ping", 1);
        workload
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, line: &str) {
        // `writeln!` would write twice, and the workload might then make a second `read`.
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        assert_eq!(self.read_line(), expected);
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Has `timed` do a job, and returns the nanoseconds that it took.
    pub fn time(&mut self, job: &str, times: u32) -> f64 {
        self.send(&format!("{job} {times}"));
        self.read_line().parse().unwrap()
    }

    #[track_caller]
    pub fn request(&mut self, line: &str) {
        self.send(line);
        self.expect("done");
    }

    /// Ends its input, upon which it must exit of itself.
    #[track_caller]
    pub fn finish(&mut self) {
        let status = self.child.wait().unwrap();
        assert!(status.success(), "the workload ended with {status}");
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
