//! What the writer wrote, as the reader and perf find it.

mod files;
mod formats;
mod history;
mod moved;

use std::{fs, path::Path, sync::Arc};

use nix::libc;
use recording::{Level, Operation};

use super::{
    encode::{
        Mmap2, PerfRecord, Preamble, features,
        records::{self, RecordedCpu},
    },
    output::Writer,
};
use crate::{
    base::{Cpu, FileId, Process, Thread, Time},
    event::{Pmus, SpePmuEvent},
    perf::{RecordConfig, RecordScope, RingNeeds, TimeConversion},
    perfdata::{Entry, Header, Input, Reader, Sideband, Task, Trouble, format::feature},
    spe::Midr,
};

const N1: Midr = Midr(0x413f_d0c1);
const V2: Midr = Midr(0x410f_d4f0);
const PMU: u32 = 9;

/// A tick is two nanoseconds.
const CONVERSION: TimeConversion =
    TimeConversion { shift: 1, multiplier: 4, zero: 0, cycles: 0, mask: u64::MAX, is_short: true };

fn task(process: u32, thread: u32) -> Task {
    Task { process: Process(process), thread: Thread(thread) }
}

fn code(task: Task, range: std::ops::Range<u64>, name: &str) -> Mmap2 {
    Mmap2 {
        task: Some(task),
        range,
        file_offset: 0x1000,
        file: FileId { device: 0x801, inode: 77 },
        build_id: None,
        protection: libc::PROT_READ | libc::PROT_EXEC,
        flags: libc::MAP_PRIVATE,
        name: name.as_bytes().into(),
    }
}

/// A load from DRAM by thread 7 at each of these ticks.
fn loads(ticks: impl Iterator<Item = u64>) -> Vec<u8> {
    let load = recording::Record::new(0x40_0010, Operation::load(Level::Dram)).of(7);
    ticks.flat_map(|tick| load.at_tick(tick).encode()).collect()
}

/// Of two CPUs with these models.
fn preamble(models: [Midr; 2]) -> Arc<Preamble> {
    let sysfs = tempfile::tempdir().unwrap();
    fs::create_dir_all(sysfs.path().join("arm_spe_0/format")).unwrap();
    fs::write(sysfs.path().join("arm_spe_0/type"), PMU.to_string()).unwrap();
    fs::write(sysfs.path().join("arm_spe_0/format/ts_enable"), "config:0").unwrap();
    let (pmus, online) = (Pmus::read(sysfs.path()).unwrap(), "0-1".parse().unwrap());
    let needs = RingNeeds {
        data: None,
        aux: None,
        watches_kernel_code: false,
        online_cpus: 2,
        sampled_cpus: 2,
        page_size: 4096,
    };
    let record_config = RecordConfig {
        events: SpePmuEvent::resolve(&["arm_spe//"], 4096, &pmus, &online).unwrap(),
        counters: Vec::new(),
        scope: RecordScope::Everyone,
        threads: Vec::new(),
        online,
        sizes: needs.fit(None).unwrap(),
        overwrites: false,
        data_mappings: true,
        switches: true,
    };
    let core = |cpu| RecordedCpu {
        cpu: Cpu(cpu),
        model: Some(models[cpu as usize]),
        pmu: PMU,
        min_interval: 1024,
    };
    let setup = vec![records::time_conversion(CONVERSION), records::spe_info(&[0, 1].map(core))];
    let features = vec![
        features::model(models[0]),
        features::text(feature::ARCH, "aarch64"),
        features::command_line(&["spe-agent".into(), "record".into()]),
        features::pmus(&pmus),
    ];
    Arc::new(Preamble::new(record_config.describe(), features, setup))
}

fn writer(path: &Path, is_pipe: bool, models: [Midr; 2]) -> Writer {
    Writer::start(fs::File::create(path).unwrap(), is_pipe, preamble(models)).unwrap()
}

fn write(writer: &mut Writer, records: &[PerfRecord]) {
    for record in records {
        writer.record(record.view(), None);
    }
}

struct Read {
    header: Header,
    trouble: Trouble,
    sideband: Vec<(Time, Sideband)>,
    spe: Vec<(Cpu, Vec<u8>)>,
}

fn read(path: &Path) -> Read {
    let (mut sideband, mut spe) = (Vec::new(), Vec::new());
    let reader = Reader::open(Input::open(path).unwrap(), false, None).unwrap();
    let read = reader.read(|entry, _, _| {
        match entry {
            Entry::Sideband(time, change) => sideband.push((time.unwrap(), change)),
            Entry::Spe(payload) => spe.push((payload.ring.cpu.unwrap(), payload.bytes.to_vec())),
            _ => {}
        }
        Ok(())
    });
    let (header, trouble) = read.unwrap();
    Read { header, trouble, sideband, spe }
}
