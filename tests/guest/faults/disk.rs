//! The disk of `stat -o` fills. `record_files.rs` has that of `record`.

use std::fs;

use super::{bpf_links, sum};
use crate::{
    agent::{Results, Running, assert_contains, assert_one_line, load, shell, succeed},
    running::wait_until,
};

#[test]
fn a_full_disk_ends_the_run_and_leaves_whole_intervals() {
    let (program, id) = load("short");
    succeed("mkdir /tmp/small && mount -t tmpfs -o size=1m tmpfs /tmp/small");
    let file = "/tmp/small/results.csv";
    let flags = format!("--no-mem -b {id} -e cpu-clock --format csv -o {file}");
    let read = || Results::parse(&fs::read(file).unwrap(), String::new());
    let agent = Running::start(&format!("{flags} -I 20"));
    program.run(100).unwrap();
    agent.wait_for("the calls", || sum(&read(), id, "calls") == 100);
    assert!(!shell("cat /dev/zero >/tmp/small/ballast").status.success());

    let (status, _, notes) = agent.wait();
    assert_eq!(status, Some(1), "{notes}");
    for words in ["No space left", file, "free some space"] {
        assert_contains(notes.lines().last().unwrap(), words);
    }
    let results = read();
    assert!(fs::read(file).unwrap().ends_with(b"\r\n"));
    assert_eq!(results.intervals(id, "calls").len(), results.intervals(id, "cpu-clock").len());
    assert_eq!(sum(&results, id, "calls"), 100);
    wait_until("the probes to go", || !bpf_links().contains("tracing"));

    // A disk that is full from the start is found before the command runs.
    succeed("cat /dev/zero >>/tmp/small/ballast || true");
    let output = shell(&format!("spe-agent stat {flags}.new -- touch /tmp/ran"));
    assert_one_line(&output, &["No space left"]);
    assert!(!fs::exists("/tmp/ran").unwrap());

    // An earlier file stays if the report that would replace it does not fit.
    succeed(
        "rm /tmp/small/* && echo old >/tmp/small/old; cat /dev/zero >/tmp/small/ballast || true",
    );
    let events = format!("software/config=0,name={}/", "x".repeat(8000));
    let output =
        shell(&format!("spe-agent stat --no-mem -b {id} -e {events} -o /tmp/small/old true"));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "is as it was");
    assert_eq!(fs::read("/tmp/small/old").unwrap(), b"old\n");
    succeed("umount /tmp/small");
}
