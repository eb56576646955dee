//! Small recordings, told in milliseconds from their start.

use std::{collections::BTreeMap, fs};

use recording::{
    Clock, Compression, Image, Layout, Level, Mapping, Metadata, Mode, NEOVERSE_N1, Operation,
    Record, Recording, Ring, Sideband, Stamp, Task,
};

use crate::run::{Folder, Outcome, Report, Via};

pub const APP: Task = Task::process(100);
pub const OTHER: Task = Task::process(200);
/// Where programs are mapped, and the kernel.
pub const CODE: u64 = 0x40_0000;
pub const KERNEL: u64 = 0xffff_8000_8000_0000;
pub const FUNCTION_BYTES: u64 = 0x1000;
const CPUS: u32 = 4;

/// Scenes start 100 seconds after boot.
pub const fn ms(milliseconds: u64) -> u64 {
    100_000_000_000 + milliseconds * 1_000_000
}

/// Every way in which a recording can arrive.
pub fn deliveries() -> impl Iterator<Item = (Layout, Via)> {
    let compressions = [Compression::None, Compression::Zstd, Compression::AlignedZstd];
    let layouts = [Mode::File, Mode::Pipe].into_iter().flat_map(move |mode| {
        compressions.map(|compression| Layout { mode, compression, ..Layout::FILE })
    });
    layouts.flat_map(|layout| Via::BOTH.map(|via| (layout, via)))
}

/// An address in the function at this place of an image that starts at `start`.
pub const fn function(start: u64, place: u64) -> u64 {
    start + place * FUNCTION_BYTES + 8
}

pub fn image(path: &str, functions: &[&str]) -> Image {
    Image::new(path, functions.iter().map(|&name| (name.to_owned(), FUNCTION_BYTES)))
}

pub struct Scene {
    pub recording: Recording,
    pub folder: Folder,
    pub clock: Clock,
}

impl Scene {
    pub fn new() -> Self {
        Self::with_clock(Clock::TYPICAL)
    }

    pub fn with_clock(clock: Clock) -> Self {
        let models: Vec<_> = (0..CPUS).map(|cpu| (cpu, NEOVERSE_N1)).collect();
        Self { clock, ..Self::of(Recording::of_spe(CPUS, Some(clock), Metadata::V2(&models))) }
    }

    pub fn of(recording: Recording) -> Self {
        let folder = Folder::new();
        fs::write(folder.path().join("kallsyms"), kernel().kallsyms(KERNEL)).unwrap();
        Self { recording, folder, clock: Clock::TYPICAL }
    }

    /// Puts a file with these functions where the report will look, and maps it at `start`.
    pub fn install(&mut self, path: &str, functions: &[&str], start: u64) -> Mapping {
        let image = image(path, functions);
        image.install(self.folder.path()).unwrap();
        self.recording.build_ids.push((path.to_owned(), image.build_id));
        image.mapped_at(start)
    }

    /// A process that was running before the recording. Its program is `/bin/NAME`.
    pub fn running(&mut self, task: Task, name: &str, functions: &[&str]) {
        let mapping = self.install(&format!("/bin/{name}"), functions, CODE);
        self.recording.synthesize(task, &Sideband::Name(name.as_bytes()));
        self.recording.synthesize(task, &Sideband::Mmap2(mapping));
    }

    /// Its functions are `start_kernel`, `schedule` and `copy_page`.
    pub fn map_kernel(&mut self) {
        let mapping = Mapping::kernel(KERNEL..KERNEL + kernel().size());
        self.recording.synthesize(Task::NONE, &Sideband::Mmap(mapping));
    }

    pub fn tell(&mut self, task: Task, at: u64, sideband: &Sideband) {
        self.recording.push(task.at(ms(at)), sideband);
    }

    /// The pair of records that a CPU-wide event gives.
    pub fn switch(&mut self, from: Stamp, to: Task) {
        self.recording.push(from, &Sideband::SwitchOut { next: Some(to) });
        let arrival = Stamp { task: to, time: from.time + 1, ..from };
        self.recording.push(arrival, &Sideband::SwitchIn { previous: Some(from.task) });
    }

    /// A load whose data address is its time, by which `timeline` knows it.
    pub fn load(&self, at: u64, pc: u64) -> Record {
        let record = Record::new(pc, Operation::load(Level::L1));
        Record { data_address: at, ..record.at_tick(self.clock.ticks(ms(at))) }
    }

    /// One payload of loads, each given as its time and PC, with context packets of `task`.
    pub fn loads_of(&mut self, task: Task, cpu: u32, loads: &[(u64, u64)]) {
        let records: Vec<_> =
            loads.iter().map(|&(at, pc)| self.load(at, pc).of(task.tid)).collect();
        self.recording.records(Ring::Cpu(cpu), records);
    }

    /// One payload of loads in a program's first function, without context packets.
    pub fn anonymous_loads(&mut self, ring: Ring, times: &[u64]) {
        let records: Vec<_> = times.iter().map(|&at| self.load(at, function(CODE, 0))).collect();
        self.recording.records(ring, records);
    }

    pub fn run_as(&self, (layout, via): (Layout, Via), flags: &str) -> Outcome {
        let flags = format!("--symfs . --kallsyms kallsyms {flags}");
        self.folder.run(&self.recording.encode(layout).bytes, via, &flags)
    }

    pub fn run(&self, flags: &str) -> Outcome {
        self.run_as((Layout::FILE, Via::Path), flags)
    }

    #[track_caller]
    pub fn report(&self, flags: &str) -> Report {
        self.run(&format!("--format json {flags}")).report()
    }

    /// The report, which must be the same however the recording arrives.
    #[track_caller]
    pub fn report_every_way(&self, flags: &str) -> Report {
        let first = self.report(flags);
        for delivery in deliveries() {
            let other = self.run_as(delivery, &format!("--format json {flags}")).report();
            assert_eq!(other.json, first.json, "{delivery:?}");
        }
        first
    }

    /// Each load's time and `keys`, in order of time.
    #[track_caller]
    pub fn timeline(&self, keys: &str) -> Vec<String> {
        let report = self.report_every_way(&format!("--sort daddr,{keys}"));
        assert_eq!(report.warnings(), [""; 0]);
        let time = |address: String| u64::from_str_radix(&address[2..], 16).unwrap();
        let times = report.ranked("daddr").into_iter().map(time);
        let mut loads: Vec<_> = times.zip(report.ranked(keys)).collect();
        loads.sort();

        // Without `daddr`, records share rows and what is remembered about them.
        let mut tally = BTreeMap::<&str, u64>::new();
        for (_, values) in &loads {
            *tally.entry(values).or_default() += 1;
        }
        let mut tally: Vec<_> =
            tally.iter().map(|(values, count)| format!("{values} {count}")).collect();
        tally.sort();
        assert_eq!(self.report(&format!("--sort {keys}")).rows(&format!("{keys},records")), tally);

        loads.iter().map(|(time, values)| format!("{time} {values}")).collect()
    }
}

fn kernel() -> Image {
    image("[kernel.kallsyms]", &["start_kernel", "schedule", "copy_page"])
}

/// Two processes and the kernel on two CPUs. Its twelve records are 10 ms apart, from 0 to 110.
pub fn shop() -> Scene {
    use Level::{Dram, L1, L2, Llc, Peer, Remote};
    let mut scene = Scene::new();
    let worker = APP.thread(101);
    scene.map_kernel();
    scene.running(APP, "shop", &["main", "search"]);
    scene.running(OTHER, "store", &["main", "compact"]);
    scene.recording.synthesize(APP, &Sideband::Fork { child: worker });
    scene.recording.synthesize(worker, &Sideband::Name(b"worker"));

    let (main, second, copy_page) = (function(CODE, 0), function(CODE, 1), function(KERNEL, 2));
    let (load, walk) = (Operation::load, |level| Operation::Load { level, tlb_miss: true });
    let script = [
        (0, APP, main, load(L1), 4),
        (0, APP, main + 4, Operation::Branch { missed: true }, 15),
        (0, APP, second, load(L1), 6),
        (0, worker, second, load(L2), 12),
        (1, worker, second, walk(L1), 42),
        (1, worker, second + 4, Operation::Store, 2),
        (1, worker, second + 8, Operation::Branch { missed: false }, 1),
        (1, OTHER, second, walk(Dram), 300),
        (1, OTHER, second, load(Llc), 90),
        (1, OTHER, second, load(Peer), 150),
        (0, OTHER, copy_page, load(Remote), 600),
        (0, OTHER, main, Operation::Other, 1),
    ];
    for (index, (cpu, task, pc, operation, latency)) in (0..).zip(script) {
        let (data_address, physical_address) =
            (0x7000 + index % 2 * 0x40, Some(0x8_0000 + index % 3));
        let record = Record {
            operation,
            latency,
            data_address,
            physical_address,
            ..scene.load(index * 10, pc)
        };
        scene.recording.records(Ring::Cpu(cpu), [record.of(task.tid)]);
        scene.recording.end_round();
    }
    scene
}
