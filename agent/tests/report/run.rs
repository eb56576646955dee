//! Runs the built program, and reads what it prints.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    ops::Index,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use serde_json::Value;
use tempfile::TempDir;

/// How the program gets its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Path,
    Stdin,
}

impl Via {
    pub const BOTH: [Self; 2] = [Self::Path, Self::Stdin];
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A run's working directory and home.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The limits turn an endless loop or a runaway allocation into a failure.
    pub fn command(&self) -> Command {
        let mut command = Command::new("prlimit");
        command.args(["--cpu=60", "--data=1073741824", "--core=0"]);
        command.args([env!("CARGO_BIN_EXE_spe-agent"), "report"]);
        command.current_dir(self.path()).env("HOME", self.path());
        command
    }

    pub fn run_with(
        &self,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
        stdin: &[u8],
    ) -> Outcome {
        let mut command = self.command();
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // The program may refuse its input before it has read it all.
            scope.spawn(move || pipe.write_all(stdin).ok());
            child.wait_with_output().unwrap()
        });
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Outcome { status: output.status.code(), stdout, stderr }
    }

    /// Single blanks separate the `flags`, and `~` stands for a blank inside one.
    pub fn run(&self, input: &[u8], via: Via, flags: &str) -> Outcome {
        let (name, stdin) = match via {
            Via::Path => {
                fs::write(self.path().join("input"), input).unwrap();
                ("input", &[][..])
            }
            Via::Stdin => ("-", input),
        };
        let flags = format!("-i {name} {flags}");
        self.run_with(flags.split_whitespace().map(|flag| flag.replace('~', " ")), stdin)
    }

    #[track_caller]
    pub fn report(&self, input: &[u8], via: Via, flags: &str) -> Report {
        self.run(input, via, &format!("--format json {flags}")).report()
    }
}

pub fn run(input: &[u8], via: Via, flags: &str) -> Outcome {
    Folder::new().run(input, via, flags)
}

#[track_caller]
pub fn report(input: &[u8], via: Via, flags: &str) -> Report {
    Folder::new().report(input, via, flags)
}

impl Outcome {
    /// The output of a run that must have worked.
    #[track_caller]
    pub fn text(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        let is_labelled = |line: &str| line.starts_with("note: ") || line.starts_with("warning: ");
        assert!(self.stderr.lines().all(is_labelled), "{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn report(self) -> Report {
        Report { json: serde_json::from_str(self.text()).unwrap(), stderr: self.stderr }
    }

    /// The message of a run that must have failed.
    #[track_caller]
    pub fn error(&self) -> &str {
        assert_eq!((self.status, &*self.stdout), (Some(1), ""), "{}", self.stderr);
        let message = self.stderr.lines().last().and_then(|line| line.strip_prefix("spe-agent: "));
        message.unwrap_or_else(|| panic!("no error in {:?}", self.stderr))
    }
}

#[derive(Debug)]
pub struct Report {
    pub json: Value,
    pub stderr: String,
}

impl Index<&str> for Report {
    type Output = Value;

    #[track_caller]
    fn index(&self, key: &str) -> &Value {
        self.json.get(key).unwrap_or_else(|| panic!("no {key} in {}", self.json))
    }
}

impl Report {
    /// Each row's values at these comma-separated paths, such as `sym,levels/l1`, joined by blanks.
    pub fn ranked(&self, paths: &str) -> Vec<String> {
        self["rows"].as_array().unwrap().iter().map(|row| cells(row, paths)).collect()
    }

    /// Like `ranked`, in alphabetical order.
    pub fn rows(&self, paths: &str) -> Vec<String> {
        let mut rows = self.ranked(paths);
        rows.sort();
        rows
    }

    pub fn totals(&self, paths: &str) -> String {
        cells(&self.json, paths)
    }

    pub fn count(&self, key: &str) -> u64 {
        self[key].as_u64().unwrap()
    }

    /// Those on standard error, which must be those in the JSON.
    #[track_caller]
    pub fn warnings(&self) -> Vec<&str> {
        let lines = self.stderr.lines();
        let printed: Vec<_> = lines.filter_map(|line| line.strip_prefix("warning: ")).collect();
        assert_eq!(self["warnings"], Value::from(printed.clone()));
        printed
    }
}

fn cells(object: &Value, paths: &str) -> String {
    let cell = |path| match object.pointer(&format!("/{path}")) {
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
        None => panic!("no {path} in {object}"),
    };
    paths.split(',').map(cell).collect::<Vec<_>>().join(" ")
}
