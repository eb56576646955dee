//! Has perf record a command, and reads the recording with perf and with the agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::atomic::{AtomicU32, Ordering},
};

use serde::Deserialize;

use crate::agent::succeed;

/// A row of `report --format json`.
#[derive(Debug, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub place: Place,
    pub records: u64,
    pub stores: u64,
    pub branches: u64,
    pub levels: BTreeMap<String, u64>,
    events: BTreeMap<String, u64>,
    sampled: BTreeMap<String, Sampled>,
}

#[derive(Debug, Deserialize)]
struct Sampled {
    samples: u64,
}

/// A key that a report is not sorted by is left empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Place {
    pub comm: String,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub pc: String,
    pub dso: String,
    pub sym: String,
}

impl Place {
    pub fn only_pc(self) -> Self {
        Self { pc: self.pc, ..Self::default() }
    }
}

/// How often each event happened in each place.
pub struct Counts(Vec<(Place, String, u64)>);

impl Counts {
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.0.iter().map(|(place, ..)| place)
    }

    /// Compares what `view` keeps of each place.
    #[track_caller]
    pub fn assert_equal(&self, perfs: &Self, view: impl Fn(Place) -> Place) {
        let mut pairs = BTreeMap::<_, [u64; 2]>::new();
        for (side, counts) in [self, perfs].into_iter().enumerate() {
            for (place, event, count) in &counts.0 {
                pairs.entry((view(place.clone()), event)).or_default()[side] += count;
            }
        }
        assert!(!perfs.0.is_empty(), "perf found nothing");
        pairs.retain(|_, [ours, perfs]| ours != perfs);
        let lines: BTreeSet<_> = pairs.iter().take(40).map(|pair| format!("{pair:?}")).collect();
        assert!(pairs.is_empty(), "{} counts differ (ours, perf's): {lines:#?}", pairs.len());
    }
}

pub struct Recording {
    file: String,
    is_piped: bool,
    /// perf leaves them out of pipes and compressed files.
    pub has_build_ids: bool,
    symbols: &'static str,
}

impl Recording {
    pub fn new(options: &str, command: &str) -> Self {
        let file = new_file();
        succeed(&format!("perf record -o {file} {options} -- {command}"));
        let has_build_ids = !options.split(' ').any(|flag| ["-z", "--no-buildid"].contains(&flag));
        Self { file, is_piped: false, has_build_ids, symbols: "" }
    }

    pub fn piped(options: &str, command: &str) -> Self {
        let file = new_file();
        succeed(&format!("set -o pipefail; perf record -o - {options} -- {command} | cat >{file}"));
        Self { file, is_piped: true, has_build_ids: false, symbols: "" }
    }

    /// One that is there already.
    pub fn of(file: &str, is_piped: bool) -> Self {
        Self { file: file.to_owned(), is_piped, has_build_ids: true, symbols: "" }
    }

    /// For what perf's cache cannot give: modules, and the kernel of a file without build ids.
    pub fn with_kallsyms(self) -> Self {
        Self { symbols: "--kallsyms /proc/kallsyms", ..self }
    }

    /// The output of a command that takes `-i`.
    pub fn read_with(&self, command: &str) -> String {
        let Self { file, is_piped, .. } = self;
        let line = if *is_piped {
            format!("cat {file} | {command} -i -")
        } else {
            format!("{command} -i {file}")
        };
        succeed(&line).0
    }

    pub fn rows(&self, keys: &str) -> Vec<Row> {
        #[derive(Deserialize)]
        struct Report {
            rows: Vec<Row>,
        }
        let symbols = self.symbols;
        let json = self.read_with(&format!("spe-agent report --format json -s {keys} {symbols}"));
        serde_json::from_str::<Report>(&json).unwrap().rows
    }

    pub fn by_agent(&self) -> Counts {
        let rows = self.rows("comm,pid,tid,pc,dso,sym").into_iter();
        let counts = rows.flat_map(|Row { mut place, events, sampled, .. }| {
            // perf does not tell stripped functions apart.
            if place.sym.starts_with(&format!("{}:0x", place.dso)) {
                "[unknown]".clone_into(&mut place.sym);
            }
            let sampled = sampled.into_iter().map(|(event, amount)| (event, amount.samples));
            events.into_iter().chain(sampled).map(move |(event, n)| (place.clone(), event, n))
        });
        Counts(counts.collect())
    }

    pub fn by_perf(&self) -> Counts {
        let whole = self.is_piped.then(|| self.in_one_round());
        let recording = whole.as_ref().unwrap_or(self);
        let script = recording.read_with("perf script -F comm,pid,tid,event,ip,sym,dso");
        let sample = |line| parse_sample(line).unwrap_or_else(|| panic!("perf printed {line:?}"));
        Counts(script.lines().map(sample).collect())
    }

    /// In a pipe, perf drops the rest of a CPU's samples once it has run out of them at the end of
    /// a round. Without the rounds' marks, it has all of them before it decodes any.
    fn in_one_round(&self) -> Self {
        const PIPE_HEADER: usize = 16;
        const FINISHED_ROUND: u32 = 68;
        const AUXTRACE: u32 = 71;
        let bytes = fs::read(&self.file).unwrap();
        let (header, mut rest) = bytes.split_at(PIPE_HEADER);
        let mut kept = header.to_vec();
        while !rest.is_empty() {
            let kind = u32::from_le_bytes(rest[..4].try_into().unwrap());
            let mut size = usize::from(u16::from_le_bytes([rest[6], rest[7]]));
            if kind == AUXTRACE {
                size += usize::from_le_bytes(rest[8..16].try_into().unwrap());
            }
            let record = rest.split_off(..size).unwrap();
            if kind != FINISHED_ROUND {
                kept.extend(record);
            }
        }
        let file = new_file();
        fs::write(&file, kept).unwrap();
        Self { file, ..*self }
    }
}

pub fn new_file() -> String {
    static FILES: AtomicU32 = AtomicU32::new(0);
    format!("/tmp/perf-{}.data", FILES.fetch_add(1, Ordering::Relaxed))
}

/// Reads `COMM PID/TID EVENT: IP SYMBOL (PATH)`.
fn parse_sample(line: &str) -> Option<(Place, String, u64)> {
    let (task, code) = line.split_once(": ")?;
    let (task, event) = task.rsplit_once(' ')?;
    let (comm, ids) = task.trim().rsplit_once(' ')?;
    let (pid, tid) = ids.split_once('/')?;
    let (pc, names) = code.trim().split_once(' ')?;
    let (sym, path) = names.strip_suffix(')')?.rsplit_once(" (")?;
    let place = Place {
        comm: comm.trim().to_owned(),
        pid: pid.parse().ok(),
        tid: tid.parse().ok(),
        pc: format!("0x{pc}"),
        // To perf, each BPF program is a file.
        dso: if path.starts_with("bpf_") { "[bpf]" } else { path.rsplit('/').next()? }.to_owned(),
        sym: without_tag(sym).to_owned(),
    };
    Some((place, event.to_owned(), 1))
}

/// perf calls a BPF function `bpf_prog_TAG_NAME`.
fn without_tag(sym: &str) -> &str {
    let tagged = sym.strip_prefix("bpf_prog_").and_then(|rest| rest.split_once('_'));
    tagged.filter(|(tag, _)| tag.len() == 16).map_or(sym, |(_, name)| name)
}
