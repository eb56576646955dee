//! The files of `record`: rotated, written on request, and left by runs that end badly.

use std::fs;

use nix::sys::signal::Signal;

use crate::{
    agent::{assert_contains, shell, succeed},
    perf::{Place, Recording},
    recorder::{
        USER_CODE, assert_of_server, interrupt, report, request, server, start, work, written,
    },
    recordings::assert_same_as_perf,
    running::repeat_until,
};

const RECORD_BYTES: u64 = 64;

fn directory(name: &str) -> String {
    let path = format!("/tmp/{name}");
    fs::create_dir(&path).unwrap();
    path
}

fn files(directory: &str) -> Vec<String> {
    succeed(&format!("ls {directory}/*")).0.lines().map(str::to_owned).collect()
}

/// The records of a file that was finished.
#[track_caller]
fn whole(file: &str) -> u64 {
    let report = report(file);
    assert_eq!(report["warnings"], serde_json::json!([]));
    assert_of_server(&report)
}

#[test]
fn rotation_on_a_signal_loses_no_sample_and_each_file_is_complete() {
    let (mut server, directory) = (server(""), directory("signal"));
    let recorder =
        start(&format!("{USER_CODE} -p {} -o {directory}/a --switch-output", server.pid()));
    let mut expected = Vec::new();
    for job in ["main 20000", "thread 20000"] {
        let before = written();
        work(&mut server, job, 30);
        request(&recorder, "wrote");
        expected.push(written() - before);
    }
    interrupt(recorder);
    expected.push(0);
    let files = files(&directory);
    assert_eq!(files.iter().map(|file| whole(file)).collect::<Vec<_>>(), expected);
    assert_same_as_perf(&Recording::of(&files[1], false));
}

#[test]
fn rotation_by_size_and_by_time_keeps_to_the_cap() {
    let (mut server, directory) = (server(""), directory("capped"));
    for (run, trigger) in [(1, "8K"), (2, "200ms")] {
        let flags = format!("-m ,16K --switch-output={trigger} --switch-max-files 2");
        let recorder = start(&format!("{USER_CODE} -p {} -o {directory}/a {flags}", server.pid()));
        let rotations = || recorder.notes().matches("wrote").count();
        repeat_until("rotations", || server.request("main 20000"), || rotations() >= 3);
        interrupt(recorder);
        let files = files(&directory);
        assert_eq!(files.len(), 2 * run, "{files:?}");
        let records: u64 = files[files.len() - 2..].iter().map(|file| whole(file)).sum();
        assert!(records > 0 || run == 2);
    }
}

#[test]
fn a_snapshot_has_the_latest_samples_and_none_twice() {
    const RING: u64 = (16 << 10) / RECORD_BYTES;
    let (mut server, directory) = (server("taskset -c 1"), directory("snapshots"));
    let flags = "-S -m ,16K --switch-output=signal";
    let recorder = start(&format!("{USER_CODE} -p {} -o {directory}/a {flags}", server.pid()));
    work(&mut server, "main 20000", 3 * RING);
    request(&recorder, "wrote");
    let before = written();
    work(&mut server, "thread 500", 5);
    request(&recorder, "wrote");
    let second = written() - before;
    interrupt(recorder);

    let files = files(&directory);
    assert_eq!(files.len(), 2, "{files:?}");
    // Each half ends with a record's worth of padding.
    assert!((RING / 2 - 1..RING).contains(&whole(&files[0])));
    assert_eq!(whole(&files[1]), second);
    assert_same_as_perf(&Recording::of(&files[0], false));
}

#[test]
fn snapshots_add_up_in_one_file() {
    let (mut server, file) = (server(""), directory("appended") + "/a");
    let before = written();
    let recorder = start(&format!("{USER_CODE} -p {} -o {file} --snapshot=e", server.pid()));
    work(&mut server, "main 20000", 30);
    request(&recorder, "took a snapshot");
    assert_eq!(assert_of_server(&report(&file)), written() - before);
    work(&mut server, "thread 20000", 30);
    interrupt(recorder);
    assert_eq!(whole(&file), written() - before);
    assert_same_as_perf(&Recording::of(&file, false));
}

#[test]
fn what_was_written_is_read_after_sigkill() {
    let (mut server, file) = (server(""), directory("killed") + "/a");
    let before = written();
    let recorder = start(&format!("{USER_CODE} -p {} -o {file}", server.pid()));
    work(&mut server, "main 20000", 100);
    recorder.wait_for("a flush", || report(&file)["records"] == written() - before);
    recorder.signal(Signal::SIGKILL);
    assert_eq!(recorder.wait().0, None);
    let report = report(&file);
    assert_eq!(assert_of_server(&report), written() - before);
    assert_contains(&report["warnings"].to_string(), "killed");
}

#[test]
fn a_hangup_finishes_the_file() {
    let file = format!("{}/perf.data", directory("hangup"));
    let mut server = server("");
    let recorder = start(&format!("{USER_CODE} -p {} -o {file}", server.pid()));
    work(&mut server, "main 20000", 20);
    recorder.signal(Signal::SIGHUP);
    assert_eq!(recorder.wait().0, Some(0));
    assert!(whole(&file) >= 20);
}

#[test]
fn a_second_signal_ends_the_wait_for_a_reader() {
    let fifo = directory("stalled") + "/fifo";
    // The second thread starts once signals are caught.
    let script = format!(
        "mkfifo {fifo}; spe-agent record -a -o {fifo} &
         until [ $(ls /proc/$!/task | wc -l) -ge 2 ]; do kill -0 $! || exit; done
         while kill $!; do sleep 0.1; done; wait $!"
    );
    assert_eq!(shell(&script).status.code(), Some(143));
}

/// Emptying the rings takes longer than the time between two flushes.
#[test]
fn the_end_of_the_command_is_seen_behind_a_slow_reader() {
    let (stdout, notes) = succeed(
        "spe-agent record -a -N -m 64K,128K -o - -- sleep 5 | for _ in $(seq 200); do
             [ $(dd bs=32k count=1 2>/dev/null | wc -c) = 0 ] && echo ended && break
             sleep 0.25
         done; true",
    );
    assert_eq!(stdout, "ended\n");
    assert_contains(&notes, "for lack of room");
}

#[test]
fn a_full_disk_ends_the_run_and_the_file() {
    let (mut server, directory) = (server(""), directory("full"));
    succeed(&format!("mount -t tmpfs -o size=48k tmpfs {directory}"));
    let recorder = start(&format!("{USER_CODE} -m ,16K -p {} -o {directory}/a", server.pid()));
    let has_failed = || recorder.notes().contains("spe-agent: ");
    repeat_until("a full disk", || server.request("main 20000"), has_failed);
    let (status, _, notes) = recorder.wait();
    assert_eq!(status, Some(1));
    assert_contains(&notes, "No space left");
    let file = format!("{directory}/a");
    assert!(whole(&file) > 0);
    let recording = Recording::of(&file, false);
    recording.by_agent().assert_equal(&recording.by_perf(), Place::only_pc);
}

#[test]
fn a_commands_status_is_passed_on_and_no_earlier_file_is_lost() {
    let directory = directory("kept");
    fs::write(format!("{directory}/perf.data"), "first").unwrap();
    let record = |arguments: &str| {
        shell(&format!("cd {directory}; umask 0; spe-agent record {USER_CODE} {arguments}"))
            .status
            .code()
    };
    let listing = || succeed(&format!("cd {directory}; stat -c '%n %a' *")).0;
    let untouched = listing();
    assert_eq!(["no-such-command", "-e arm_spe_0// true"].map(record), [Some(127), Some(1)]);
    assert_eq!(listing(), untouched);
    // The last is Ctrl-C's way, which ends the command too.
    let commands = ["sh -c 'exit 7'", "sh -c 'kill -INT $PPID; exec sleep 99'"];
    assert_eq!(commands.map(record), [Some(7), Some(130)]);
    assert_eq!(listing(), "perf.data 600\nperf.data.old 600\nperf.data.old.1 644\n");
    assert_eq!(fs::read(format!("{directory}/perf.data.old.1")).unwrap(), b"first");
    assert_eq!(report(&format!("{directory}/perf.data"))["warnings"], serde_json::json!([]));
}
