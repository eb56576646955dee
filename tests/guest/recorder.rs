//! Runs `spe-agent record`, and gives it work whose samples the stand-in for SPE counts.

use nix::sys::signal::Signal;
use serde_json::Value;
use vm_tests::standin;

use crate::{
    agent::{Running, shell, succeed},
    running::{repeat_until, wait_until},
    workload::Workload,
};

/// Only user code, since the kernel is slow to list its symbols in a guest.
pub const USER_CODE: &str = "-e arm_spe//u -c 250000";

/// Starts it without a command, and waits until it samples.
pub fn start(arguments: &str) -> Running {
    let recorder = Running::spawn_subcommand(&format!("record {arguments}"));
    recorder.wait_for_note("note: recording");
    recorder
}

/// Gives what it said.
pub fn interrupt(recorder: Running) -> String {
    recorder.signal(Signal::SIGINT);
    let (status, _, notes) = recorder.wait();
    assert_eq!(status, Some(0), "{notes}");
    notes
}

/// Sends SIGUSR2, and waits for one more of these words.
pub fn request(recorder: &Running, words: &str) {
    let count = || recorder.notes().matches(words).count();
    let before = count();
    recorder.signal(Signal::SIGUSR2);
    recorder.wait_for(words, || count() > before);
}

/// A process in which every sample is an L2 load, which the driver counts.
pub fn server(prefix: &str) -> Workload {
    standin::set("context", "1").unwrap();
    standin::plant("2", &[]).unwrap();
    Workload::serving(&format!("exec {prefix} requests"))
}

pub fn written() -> u64 {
    standin::tally("l2_records").unwrap()
}

/// Repeats a request until the driver has written this many more records.
pub fn work(server: &mut Workload, request: &str, records: u64) {
    let goal = written() + records;
    repeat_until("samples", || server.request(request), || written() >= goal);
    // It runs on for a moment after its answer.
    let states = format!("cat /proc/{}/task/*/stat", server.pid());
    wait_until("the server's rest", || {
        !String::from_utf8_lossy(&shell(&states).stdout).contains(") R ")
    });
}

/// The JSON of `report`, by thread name, file and function.
pub fn report(file: &str) -> Value {
    serde_json::from_str(&succeed(&format!("spe-agent report --format json -i {file}")).0).unwrap()
}

/// All samples are L2 loads, in files that the server has mapped. Gives their number.
#[track_caller]
pub fn assert_of_server(report: &Value) -> u64 {
    for row in report["rows"].as_array().unwrap() {
        assert!(row["comm"] == "requests" && row["dso"] != "[unknown]", "{row}");
    }
    assert_eq!(report["levels"]["l2"], report["records"], "{report}");
    assert_eq!((&report["damaged_records"], &report["bad_bytes"]), (&0.into(), &0.into()));
    report["records"].as_u64().unwrap()
}
