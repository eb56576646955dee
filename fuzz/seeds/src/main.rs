//! `seeds FOLDER` starts a corpus for each fuzz target: small recordings with every kind of record,
//! and the small real captures.

use std::{env, fs, io, path::PathBuf};

use recording::{
    AuxFlags, Clock, Compression, Event, Layout, Level, Mapping, Metadata, NEOVERSE_N1, Operation,
    ReadFormat, Record, Recording, Ring, Sample, SampleType, Sideband, Task, captures,
};

const LARGEST_CAPTURE: u64 = 32 << 10;
const TASK: Task = Task::process(70);
const USER: u64 = 0x40_0000;
const KERNEL: u64 = 0xffff_8000_0000_0000;

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).expect("usage: seeds FOLDER"));
    let save = |target, name: &str, bytes: &[u8]| {
        fs::create_dir_all(folder.join(target))?;
        fs::write(folder.join(target).join(name), bytes)
    };
    let buffer: Vec<_> = records().iter().flat_map(Record::encode).collect();
    save("spe", "planted", &buffer.repeat(4))?;

    let compressed = |compression, layout| Layout { compression, ..layout };
    let layouts = [
        Layout::FILE,
        Layout::PIPE,
        compressed(Compression::Zstd, Layout::FILE),
        compressed(Compression::AlignedZstd, Layout::PIPE),
    ];
    let models = Metadata::V2(&[(0, NEOVERSE_N1), (1, NEOVERSE_N1)]);
    for (name, recording) in [
        ("per-cpu", spe(Some(Clock::TYPICAL), models, Ring::Cpu(0))),
        ("per-thread", spe(None, Metadata::V1, Ring::Thread(TASK.tid))),
        ("samples", samples()),
    ] {
        for (index, layout) in layouts.into_iter().enumerate() {
            save("datafile", &format!("{name}-{index}"), &recording.encode(layout).bytes)?;
        }
    }

    let Some(captures) = captures::path("") else { return Ok(()) };
    for entry in fs::read_dir(captures)? {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        let target = if name.ends_with(".spe") { "spe" } else { "datafile" };
        if (target == "spe" || name.contains("data")) && entry.metadata()?.len() <= LARGEST_CAPTURE
        {
            save(target, &name, &fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

fn records() -> [Record; 4] {
    let tick = |time| Clock::TYPICAL.ticks(time);
    [
        Record::new(USER, Operation::load(Level::Dram)).of(TASK.tid).at_tick(tick(400)),
        Record::new(KERNEL, Operation::Store).at_tick(tick(800)),
        Record::new(KERNEL + 0x8000, Operation::Branch { missed: true }).at_tick(tick(1000)),
        Record::new(USER + 0x1000, Operation::Other),
    ]
}

fn spe(clock: Option<Clock>, metadata: Metadata, ring: Ring) -> Recording {
    let mut recording = Recording::of_spe(2, clock, metadata);
    add_sideband(&mut recording);
    recording.push(TASK.at(1500), &Sideband::Aux { stream: 0..100, flags: AuxFlags::all() });
    recording.records(ring, records());
    recording.end_round();
    recording
}

fn samples() -> Recording {
    let fields = SampleType::all() - SampleType::WEIGHT;
    let event = |name| Event { read_format: ReadFormat::all(), ..Event::hardware(name, 0, fields) };
    let mut recording = Recording::new(2, vec![event("cycles"), event("instructions")]);
    recording.group();
    add_sideband(&mut recording);
    for (pc, time) in [(USER, 400), (KERNEL + 0x8000, 1000)] {
        let (stamp, counts) = (TASK.at(time), vec![time, 2 * time]);
        recording.sample(&Sample {
            stamp,
            pc,
            counts,
            data_source: 0x142,
            weight: 9,
            ..Sample::default()
        });
    }
    recording
}

fn add_sideband(recording: &mut Recording) {
    let program = KERNEL + 0x8000..KERNEL + 0x8100;
    recording.synthesize(Task::NONE, &Sideband::Mmap(Mapping::kernel(KERNEL..KERNEL + 0x4000)));
    let all = [
        Sideband::Exec(b"app"),
        Sideband::Mmap2(Mapping::code(USER..USER + 0x3000, "/bin/app")),
        Sideband::Mmap(Mapping::code(USER + 0x1000..USER + 0x2000, "//anon")),
        Sideband::TraceStart,
        Sideband::Fork { child: Task::process(71) },
        Sideband::Name(b"worker"),
        Sideband::SwitchOut { next: Some(TASK.thread(72)) },
        Sideband::SwitchIn { previous: None },
        Sideband::BpfLoad(program.clone(), "bpf_prog_0123456789abcdef_main"),
        Sideband::Lost(1),
        Sideband::LostSamples(1),
        Sideband::BpfUnload(program, "bpf_prog_0123456789abcdef_main"),
        Sideband::Exit,
    ];
    for (time, sideband) in (100..).step_by(100).zip(&all) {
        recording.push(TASK.at(time), sideband);
    }
}
