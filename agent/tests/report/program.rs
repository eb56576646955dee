//! A program that the host's compiler builds, and recordings that are planted on its real layout.

use std::{collections::HashMap, env::consts::ARCH, fs, iter::repeat_n, process::Command};

use recording::{Feature, Layout, Mapping, Operation, Record, Ring, Sideband, Task};

use crate::{
    captures,
    run::{Outcome, Report, Via},
    scene::{APP, Scene},
};

const SOURCE: &str = include_str!("program.c");

/// `program.c:N`, for the line that has this text.
pub fn line_of(text: &str) -> String {
    format!("program.c:{}", 1 + SOURCE.lines().position(|line| line.contains(text)).unwrap())
}

pub struct Program {
    pub scene: Scene,
    addresses: HashMap<String, u64>,
    mappings: Vec<Mapping>,
}

impl Program {
    /// With all its mappings, in a recording of SPE.
    pub fn new() -> Self {
        Self::built(Scene::new(), "-g").mapped(|_| true)
    }

    pub fn built(mut scene: Scene, debug_flag: &str) -> Self {
        let folder = scene.folder.path();
        fs::write(folder.join("program.c"), SOURCE).unwrap();
        let script = format!("gcc -O1 {debug_flag} program.c -o app && ./app");
        let told = captures::lines(Command::new("sh").args(["-c", &script]).current_dir(folder));
        let hex = |digits: &str| u64::from_str_radix(digits, 16).unwrap();
        let mut lines = told.iter().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let addresses = lines.by_ref().take_while(|words| !words.is_empty());
        let addresses = addresses.map(|words| (words[0].to_owned(), hex(words[1]))).collect();
        let mapping = |words: Vec<&str>| {
            let (start, end) = words[0].split_once('-').unwrap();
            let mapping = Mapping::code(hex(start)..hex(end), words.get(5).unwrap_or(&"//anon"));
            Mapping { offset: hex(words[2]), is_executable: words[1].contains('x'), ..mapping }
        };
        let mappings = lines.map(mapping).filter(|it| it.path != "[vsyscall]").collect();
        scene.recording.describe(Feature::Architecture, ARCH);
        scene.recording.features.remove(&Feature::Hostname);
        scene.recording.synthesize(APP, &Sideband::Name(b"app"));
        for thread in 101..=104 {
            scene.recording.synthesize(APP, &Sideband::Fork { child: APP.thread(thread) });
        }
        Self { scene, addresses, mappings }
    }

    pub fn mapped(mut self, is_recorded: fn(&Mapping) -> bool) -> Self {
        for mapping in self.mappings.iter().filter(|it| is_recorded(it)) {
            self.scene.recording.synthesize(APP, &Sideband::Mmap2(mapping.clone()));
        }
        self
    }

    /// Of what the program has told of.
    pub fn address(&self, name: &str) -> u64 {
        self.addresses[name]
    }

    pub fn record(&self, code: &str, data: &str, operation: Operation, latency: u16) -> Record {
        let record = self.scene.load(10, self.address(code));
        Record { operation, latency, data_address: self.address(data), ..record }
    }

    /// The threads 100 to 104 have a CPU each, but the first and the last share theirs.
    pub fn plant(&mut self, task: Task, count: usize, record: Record) {
        self.scene.recording.records(Ring::Cpu(task.tid % 4), repeat_n(record.of(task.tid), count));
    }

    pub fn run(&self, flags: &str) -> Outcome {
        self.scene.folder.run(&self.scene.recording.encode(Layout::FILE).bytes, Via::Path, flags)
    }

    /// The report, which must be the same from a pipe.
    #[track_caller]
    pub fn report(&self, flags: &str) -> Report {
        let report = self.run(&format!("--format json {flags}")).report();
        let piped = self.scene.recording.encode(Layout::PIPE).bytes;
        assert_eq!(self.scene.folder.report(&piped, Via::Stdin, flags).json, report.json);
        report
    }
}
