//! Recordings to export, and the programs that read the results.

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Output},
};

use recording::{
    Clock, Event, Image, Layout, Level, Metadata, Operation, Record, Recording, Ring, Sample,
    SampleType, Sideband, Task, captures,
};
use serde_json::Value;
use tempfile::TempDir;

pub const CODE: u64 = 0x40_0000;
pub const TASK: Task = Task::process(70);

/// A folder with `perf.data`, and with the program that it names.
pub struct Lab(pub TempDir);

impl Lab {
    pub fn new(mut recording: Recording, comm: &str, fill: impl FnOnce(&mut Recording)) -> Self {
        let lab = Self(TempDir::new().unwrap());
        let program = Image::new("/bin/app", [("main".into(), 64), ("=a,\"b\"".into(), 64)]);
        program.install(lab.0.path()).unwrap();
        recording.push(TASK.at(1), &Sideband::Exec(comm.as_bytes()));
        recording.push(TASK.at(2), &Sideband::Mmap2(program.mapped_at(CODE)));
        fill(&mut recording);
        fs::write(lab.path("perf.data"), recording.encode(Layout::FILE).bytes).unwrap();
        lab
    }

    /// A load in `main`, and a branch in the other function.
    pub fn of_spe(comm: &str) -> Self {
        let load = Record::new(CODE + 8, Operation::Load { level: Level::L2, tlb_miss: true });
        let load =
            Record { data_address: 0xffff_0000_0000_1001, physical_address: Some(0x2001), ..load };
        let branch = Record::new(CODE + 64, Operation::Branch { missed: true });
        let records = [(load, 4000), (branch, 8000)]
            .map(|(record, time)| record.of(TASK.tid).at_tick(Clock::TYPICAL.ticks(time)));
        let recording = Recording::of_spe(4, Some(Clock::TYPICAL), Metadata::V1);
        Self::new(recording, comm, |recording| recording.records(Ring::Cpu(3), records))
    }

    /// A sample in `main` with a call chain, and one outside any mapping.
    pub fn of_samples() -> Self {
        let fields = SampleType::PER_CPU | SampleType::PERIOD | SampleType::CALLCHAIN;
        let recording = Recording::new(4, vec![Event::hardware("cycles", 0, fields)]);
        Self::new(recording, "app", |recording| {
            for (pc, time) in [(CODE + 4, 50), (0x1234, 60)] {
                let stamp = TASK.at(time).on(2);
                recording.sample(&Sample { stamp, pc, period: 900, ..Sample::default() });
            }
        })
    }

    pub fn of_capture(name: &str) -> Option<Self> {
        let lab = Self(TempDir::new().unwrap());
        fs::write(lab.path("perf.data"), captures::read(name)?).unwrap();
        Some(lab)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, flags: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
        command.current_dir(&self.0).args(["export", "--symfs", "."]);
        command.args(flags.split_whitespace()).output().unwrap()
    }

    pub fn export(&self, flags: &str) -> String {
        stdout(self.run(flags))
    }

    pub fn refusal(&self, flags: &str) -> String {
        let output = self.run(flags);
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b""[..]));
        String::from_utf8(output.stderr).unwrap()
    }

    /// Nothing if `duckdb` is not at hand.
    pub fn query(&self, sql: &str) -> Option<Value> {
        const SCRIPT: &str =
            "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))";
        let Some(package) = env::var_os("SPE_AGENT_DUCKDB") else {
            recording::skip("DuckDB, which `cargo xtask test` installs");
            return None;
        };
        let mut python = Command::new("python3");
        python.current_dir(&self.0).env("PYTHONPATH", package).args(["-c", SCRIPT, sql]);
        Some(stdout(python.output().unwrap()).parse().unwrap())
    }

    /// What `perf data convert` writes. Nothing if there is no perf.
    pub fn converted(&self) -> Option<String> {
        let mut perf = recording::installed("perf")?;
        perf.current_dir(&self.0).args(["data", "convert", "--force", "--to-json", "perf.json"]);
        stdout(perf.output().unwrap());
        Some(fs::read_to_string(self.path("perf.json")).unwrap())
    }
}

pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
