//! The recordings that are timed, with what each holds.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use recording::{
    Clock, Event, Image, Layout, Metadata, RECORD_BYTES, Recording, Ring, Sample, SampleType,
    Sideband, Task, captures, server::Plan,
};

const BC_REPEATS: u64 = 30;
/// By the data sources that Arm's spe-parser gives.
const BC_COUNTS: [(&str, u64); 7] = [
    ("l1", 30_484),
    ("l2", 42),
    ("llc", 10),
    ("peer", 3),
    ("dram", 7),
    ("store", 8_913),
    ("branch", 26_942),
];
const SERVER: Plan = Plan {
    records: 2_000_000,
    cpus: 8,
    services: 200,
    functions: 600,
    watermark: 2 << 20,
    context_packets: false,
};

pub struct Input {
    pub name: String,
    pub path: PathBuf,
    /// Where the symbols are. perf takes the same flags.
    pub flags: Vec<OsString>,
    /// Records by the value of `--sort mem`.
    pub by_mem: BTreeMap<&'static str, u64>,
    /// Records by command, file and function, if the recording has mappings.
    pub by_function: Option<BTreeMap<[String; 3], u64>>,
}

impl Input {
    pub fn records(&self) -> u64 {
        self.by_mem.values().sum()
    }
}

/// The records of `bc-n1.perf.data` over and over, with time running on.
pub fn bc(capture: &[u8], scale: u64, folder: &Path) -> Input {
    const TASK: Task = Task::process(1000);
    let (repeats, payloads) = (BC_REPEATS * scale, captures::aux_payloads(capture));
    let ticks = |record: &[u8]| u64::from_le_bytes(record[56..].try_into().unwrap());
    let times = || payloads.iter().flat_map(|(_, bytes)| bytes.chunks(RECORD_BYTES)).map(ticks);
    let (first, last) = (times().min().unwrap(), times().max().unwrap());

    let clock = Clock { zero: 0, ..Clock::TYPICAL };
    let mut recording = Recording::of_spe(64, Some(clock), Metadata::V1);
    recording.push(TASK.at((first - 1) * clock.tick), &Sideband::Name(b"workload"));
    for repeat in 0..repeats {
        for &(cpu, bytes) in &payloads {
            let mut bytes = bytes.to_vec();
            for record in bytes.chunks_mut(RECORD_BYTES) {
                let later = ticks(record) + repeat * (last + 1 - first);
                record[56..].copy_from_slice(&later.to_le_bytes());
            }
            recording.payload(Ring::CpuOfTask(cpu, TASK.tid), bytes);
            recording.end_round();
        }
    }
    let name = format!("bc{repeats}");
    let by_mem = BC_COUNTS.map(|(mem, count)| (mem, count * repeats)).into();
    let path = write(&recording, &name, folder);
    Input { name, path, flags: Vec::new(), by_mem, by_function: None }
}

/// A busy server. A larger scale records the same software for longer.
pub fn many(scale: u64, folder: &Path) -> Input {
    let server = Plan { records: SERVER.records * scale, ..SERVER }.simulate();
    let root = folder.join("root");
    server.software.install(&root).unwrap();
    let name = if scale == 1 { "many".to_owned() } else { format!("many{scale}") };
    let kallsyms = root.join("kallsyms");
    Input {
        path: write(&server.recording, &name, folder),
        name,
        flags: vec!["--symfs".into(), root.into(), "--kallsyms".into(), kallsyms.into()],
        by_mem: server.by_mem,
        by_function: Some(server.by_function),
    }
}

/// Samples with call chains, in a program whose every function calls up to three of the next layer.
pub fn chains(scale: u64, folder: &Path) -> Input {
    const TASK: Task = Task::process(1000);
    const CODE: u64 = 0x40_0000;
    const FUNCTION_BYTES: u64 = 64;
    const LAYERS: u64 = 12;
    const IN_A_LAYER: u64 = 200;
    let (samples, root) = (1_000_000 * scale, folder.join("root"));
    let names =
        (0..LAYERS * IN_A_LAYER).map(|number| (format!("function_{number}"), FUNCTION_BYTES));
    let image = Image::new("/bin/layers", names);
    image.install(&root).unwrap();
    let fields = SampleType::PER_CPU | SampleType::CALLCHAIN;
    let mut recording = Recording::new(1, vec![Event::hardware("cycles", 0, fields)]);
    recording.build_ids.push(("/bin/layers".to_owned(), image.build_id));
    recording.synthesize(TASK, &Sideband::Name(b"layers"));
    recording.synthesize(TASK, &Sideband::Mmap2(image.mapped_at(CODE)));
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..samples {
        let (mut chain, mut function) = (Vec::new(), 0);
        for layer in 0..random.u64(LAYERS / 2..=LAYERS) {
            chain.insert(0, CODE + (layer * IN_A_LAYER + function) * FUNCTION_BYTES + 8);
            function = (3 * function + [0, 0, 0, 0, 1, 1, 2][random.usize(..7)]) % IN_A_LAYER;
        }
        let stamp = TASK.at(1_000_000 + number * 1000);
        recording.sample(&Sample { stamp, pc: chain[0], period: 4096, chain, ..Sample::default() });
        if number % 10_000 == 0 {
            recording.end_round();
        }
    }
    let name = if scale == 1 { "chains".to_owned() } else { format!("chains{scale}") };
    Input {
        path: write(&recording, &name, folder),
        name,
        flags: vec!["--symfs".into(), root.into()],
        by_mem: [("other", samples)].into(),
        by_function: None,
    }
}

fn write(recording: &Recording, name: &str, folder: &Path) -> PathBuf {
    let path = folder.join(name).with_extension("data");
    fs::write(&path, recording.encode(Layout::FILE).bytes).unwrap();
    // Otherwise the kernel would write it out during the measurement.
    fs::File::open(&path).unwrap().sync_all().unwrap();
    path
}
