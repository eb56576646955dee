//! The commands that are timed, and checks that they count what was planted.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::inputs::Input;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Levels,
    Functions,
    Children,
}

impl View {
    pub const OF_SPE: [Self; 2] = [Self::Levels, Self::Functions];

    pub fn title(self) -> &'static str {
        match self {
            Self::Levels => "`--sort mem`",
            Self::Functions => "default",
            Self::Children => "`--children`",
        }
    }
}

pub fn agent(view: View, input: &Input, path: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
    command.args(["report", "-i"]).arg(path).args(&input.flags);
    if view == View::Levels {
        command.args(["--sort", "mem"]);
    }
    command.args((view == View::Children).then_some("--children"));
    command
}

pub fn check_agent(view: View, input: &Input) {
    let json = read(agent(view, input, &input.path).args(["--format", "json"]));
    let report: Value = serde_json::from_str(&json).unwrap();
    let rows = report["rows"].as_array().unwrap().iter();
    if view == View::Children {
        let own: u64 = rows.clone().map(|row| row["self_samples"].as_u64().unwrap()).sum();
        let first = rows.clone().next().unwrap()["children_samples"].as_u64();
        return assert_eq!((own, first), (input.records(), Some(input.records())));
    }
    let records = |row: &Value| row["records"].as_u64().unwrap();
    assert_eq!(rows.clone().map(records).sum::<u64>(), input.records(), "{}", input.name);
    if view == View::Levels {
        let found = rows.map(|row| (row["mem"].as_str().unwrap(), records(row)));
        assert_eq!(found.collect::<BTreeMap<_, _>>(), input.by_mem, "{}", input.name);
    } else if let Some(planted) = &input.by_function {
        let keys =
            |row: &Value| ["comm", "dso", "sym"].map(|key| row[key].as_str().unwrap().into());
        let found: BTreeMap<_, _> = rows.map(|row| (keys(row), records(row))).collect();
        assert!(found == *planted, "the functions of {} are not those planted", input.name);
    }
}

pub struct Perf {
    pub name: String,
    path: PathBuf,
}

impl Perf {
    /// Those that `SPE_AGENT_PERFS` lists as `PATH` would, or else the host's.
    pub fn all() -> Vec<Self> {
        let paths = env::var_os("SPE_AGENT_PERFS").unwrap_or_else(|| "perf".into());
        let perf = |path| {
            let version = read(Command::new(&path).arg("--version"));
            Self { name: version.trim().replace(" version", ""), path }
        };
        env::split_paths(&paths).map(perf).collect()
    }

    pub fn command(&self, view: View, input: &Input) -> Command {
        let mut command = Command::new(&self.path);
        command.args(["report", "--stdio", "-i"]).arg(&input.path).args(&input.flags);
        if view == View::Levels {
            command.args(["--itrace=M", "--mem-mode", "--sort=mem"]);
        } else if view == View::Children {
            command.args(["--children", "--call-graph=none"]);
        }
        command
    }

    /// Both views of SPE have a table of the event `memory`, which is the loads and the stores.
    pub fn check(&self, view: View, input: &Input) {
        let text = read(self.command(view, input).arg("--show-nr-samples"));
        if view == View::Children {
            let is_root = |line: &str| line.contains("100.00%") && line.contains("function_0");
            return assert!(text.lines().any(is_root), "{}", self.name);
        }
        let (_, rest) = text.split_once("of event 'memory'").expect("perf decodes SPE");
        let table = rest.lines().take_while(|line| !line.starts_with("# Samples"));
        let rows = table.filter(|line| line.starts_with(' '));
        // One or two percentages come first.
        let samples =
            |row: &str| row.split_whitespace().find_map(|word| word.parse::<u64>().ok()).unwrap();
        let planted = input.records() - input.by_mem["branch"];
        assert_eq!(rows.clone().map(samples).sum::<u64>(), planted, "{}", self.name);
        if view == View::Levels {
            let l1 = rows.filter(|row| row.contains("L1"));
            assert_eq!(l1.map(samples).sum::<u64>(), input.by_mem["l1"], "{}", self.name);
        } else if input.by_function.is_some() {
            assert_eq!(rows.clone().find(|row| row.contains("] 0x")), None, "{}", self.name);
        }
    }
}

fn read(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
