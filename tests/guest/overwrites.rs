//! Probed files that are written to, with default flags.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    thread,
    time::Duration,
};

use nix::{
    fcntl::AT_FDCWD,
    libc,
    sys::{
        signal::Signal,
        stat::{UtimensatFlags, utimensat},
        time::TimeSpec,
    },
};

use crate::{
    agent::{NO_BUDGET, Results, Running, assert_contains, assert_refused, succeed},
    running::{repeat_until, wait_until},
    serve::Server,
    terminal::Terminal,
    workload::BIN,
};

const TARGETS: &str = "--no-mem -u '/tmp/app:step*'";

fn install_old_build() {
    succeed(&format!("rm -f /tmp/app && cp {BIN}/steps-1 /tmp/app"));
}

#[track_caller]
fn assert_new_build_computes_right() {
    let line = format!("/tmp/app && cat {BIN}/steps-100 >/tmp/app && /tmp/app && /tmp/app");
    assert_eq!(succeed(&line).0, "8\n800\n800\n");
}

#[test]
fn a_new_build_runs_its_own_instructions_and_stat_ends_with_its_counts() {
    for _ in 0..3 {
        install_old_build();
        let agent = Running::start_by_default(&format!("--format csv -a {TARGETS}"));
        assert_new_build_computes_right();
        let (status, csv, notes) = agent.wait();
        let results = Results::parse(csv.as_bytes(), notes);
        assert_eq!((status, results.calls("step3")), (Some(1), (1, 0)));
        assert_contains(&results.notes, "a file of -u was overwritten");
    }
}

#[test]
fn a_stopped_agent_is_continued_before_the_kernel_lets_a_writer_in() {
    install_old_build();
    let agent = Running::start_by_default(&format!("--format csv -a {TARGETS}"));
    agent.signal(Signal::SIGSTOP);
    assert_new_build_computes_right();
    assert_contains(&agent.wait().2, "a file of -u was overwritten");
}

#[test]
fn so_it_does_under_serve_which_goes_on_with_it_and_under_top() {
    install_old_build();
    // On a busy host, emulated probes can use up the default budget and stay detached for long.
    let server = Server::start(&format!("{TARGETS} -I 200 {NO_BUDGET}"));
    assert_new_build_computes_right();
    let calls = || server.scrape().get("calls_total", "target=step3");
    wait_until("calls of the new build", || {
        assert_eq!(succeed("/tmp/app").0, "800\n");
        calls() > Some(1.0)
    });
    server.stop();

    install_old_build();
    let mut top = Terminal::run(&format!("spe-agent top {TARGETS} -I 200"), 120, 30);
    top.wait_for("step3");
    assert_new_build_computes_right();
    top.wait_for("was overwritten");
}

fn open_without_waiting() -> io::Result<File> {
    OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open("/tmp/app")
}

#[test]
fn a_writer_that_does_not_wait_gets_in_when_it_tries_again() {
    install_old_build();
    let agent = Running::start_by_default(&format!("--format csv -a {TARGETS}"));
    assert_eq!(open_without_waiting().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    let write = || open_without_waiting()?.write_all(&fs::read(format!("{BIN}/steps-100"))?);
    repeat_until("the write", || thread::sleep(Duration::from_millis(300)), || write().is_ok());
    assert_eq!(succeed("/tmp/app").0, "800\n");
    assert_contains(&agent.wait().2, "a file of -u was overwritten");
}

#[test]
fn a_touch_is_no_overwrite_and_loses_no_call() {
    install_old_build();
    let agent = Running::start(&format!("--format csv -a {TARGETS}"));
    for _ in 0..3 {
        // As GNU's touch does it: where it cannot open the file, it sets the times by its name.
        drop(open_without_waiting());
        let now = &TimeSpec::UTIME_NOW;
        utimensat(AT_FDCWD, "/tmp/app", now, now, UtimensatFlags::FollowSymlink).unwrap();
        succeed("touch /tmp/app && /tmp/app");
        let is_mended = |locks: String| locks.contains("ACTIVE") && !locks.contains("BREAKING");
        wait_until("the lease", || is_mended(fs::read_to_string("/proc/locks").unwrap()));
    }
    let results = agent.results();
    assert_eq!((results.calls("step3"), &*results.total("step3", "calls").status), ((3, 0), "ok"));
}

#[test]
fn a_writer_that_changes_nothing_only_pauses_the_probes() {
    install_old_build();
    let agent = Running::start(&format!("--format csv -a {TARGETS} -I 200"));
    succeed(&format!("cat {BIN}/steps-1 >/tmp/app"));
    agent.wait_for("the pause", || agent.printed().has_status("step3", "detached"));
    agent.wait_for_intervals(3);
    succeed("/tmp/app");
    let results = agent.results();
    let calls = results.rows("step3", "calls", "total").filter_map(|row| row.raw_count);
    assert_eq!(calls.sum::<u64>(), 1);
}

#[test]
fn a_file_that_is_open_for_writing_is_refused() {
    install_old_build();
    let _writer = OpenOptions::new().append(true).open("/tmp/app").unwrap();
    assert_refused(TARGETS, &["open for writing", "--force"]);
}
