//! What goes wrong on a production host. Counts must stay exact, or the output must say what was lost.

mod clocks;
mod disk;
mod hotplug;
mod kills;
mod limits;
mod lockdown;
mod rivals;
mod soak;
mod stall;
mod targets;

use std::{
    fs::{self, File},
    thread,
};

use vm_tests::{program::Program, standin};

use crate::{
    agent::{Results, Target, load, succeed},
    workload::functions,
};

/// Every sample in it is an L2 load, and no other is.
const SAMPLED: &str = "leaf_of_2000_instructions";

fn load_sampled() -> (Program, u32) {
    let loaded = load(SAMPLED);
    standin::plant("r", &[(SAMPLED, "2")]).unwrap();
    loaded
}

/// As the driver counts them.
fn l2_records() -> u64 {
    standin::tally("l2_records").unwrap()
}

/// The flag for `work`, each call of which makes three marks and calls the `getpgid` system call.
fn work() -> String {
    functions("requests", &["work"])
}

/// The flag for a function without BTF, which takes kprobes in any guest that has the stand-in.
const SPIN: &str = "-k spe_spin:spin_in_module";

fn spin(calls: u32) {
    (0..calls).for_each(|_| fs::write(standin::SPIN, "1").unwrap());
}

/// Over the intervals.
fn sum(results: &Results, target: impl Target, event: &str) -> u64 {
    results.intervals(target, event).iter().sum()
}

/// A pipe that has a reader, who reads nothing yet.
fn pipe(name: &str) -> (String, thread::JoinHandle<File>) {
    let path = format!("/tmp/{name}");
    succeed(&format!("mkfifo {path}"));
    (path.clone(), thread::spawn(|| File::open(path).unwrap()))
}

fn resident_kib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    // Pages of the program's own file come in as rare paths are first taken.
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

fn bpf_links() -> String {
    succeed("bpftool link").0
}
