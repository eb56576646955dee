//! How the time of `report` grows with a chain of forks, in which each child maps one more page.

#[expect(dead_code, reason = "the heap is measured for other recordings")]
#[path = "report/measure.rs"]
mod measure;

use std::{fs, path::Path, process::Command};

use recording::{
    Clock, Layout, Level, Mapping, Metadata, NEOVERSE_N1, Operation, Record, Recording, Ring,
    Sideband, Task,
};

const FORKS: u32 = 20_000;
const SCALE: u32 = 10;
/// A cost for each ancestor would make it nearly the square of `SCALE`.
const MOST_GROWTH: f64 = 25.0;
const CODE: u64 = 0x40_0000;

fn report(forks: u32, folder: &Path) -> Command {
    let clock = Clock::TYPICAL;
    let mut recording = Recording::of_spe(1, Some(clock), Metadata::V2(&[(0, NEOVERSE_N1)]));
    let program = Mapping::code(CODE..2 * CODE, "/absent/program");
    recording.synthesize(Task::process(100), &Sideband::Mmap2(program));
    for nth in 0..forks {
        let (parent, child) = (Task::process(100 + nth), Task::process(101 + nth));
        let (time, page) = (100_000_000_000 + 1000 * u64::from(nth), 0x1000 * u64::from(nth));
        recording.push(parent.at(time), &Sideband::Fork { child });
        let own = Mapping::data((1 << 32) + page..(1 << 32) + page + 0x1000, "//anon");
        recording.push(child.at(time + 1), &Sideband::Mmap2(own));
        let load = Record::new(CODE, Operation::load(Level::L1)).at_tick(clock.ticks(time + 500));
        recording.records(Ring::Cpu(0), [load.of(child.tid); 50]);
        recording.end_round();
    }
    let path = folder.join(forks.to_string());
    fs::write(&path, recording.encode(Layout::FILE).bytes).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
    command.args(["report", "-i"]).arg(path);
    command
}

fn main() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut commands = [FORKS / SCALE, FORKS].map(|forks| report(forks, folder.path()));
    let times = measure::median_times(&mut commands, 7);
    let growth = times[1].div_duration_f64(times[0]);
    println!("{FORKS} forks take {:.0?}, {growth:.1} times as long as a tenth of them", times[1]);
    assert!(growth <= MOST_GROWTH);
}
