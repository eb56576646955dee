//! Starting, reloading and failing.

use std::{fs, io::Write, net::TcpStream};

use vm_tests::program::Program;

use super::{ADDRESS, EXACT_CALLS, Server, assert_health};
use crate::{
    agent::{assert_contains, succeed},
    running::Running,
    workload::{BIN, Workload},
};

#[test]
fn a_reload_keeps_the_counters_and_a_bad_file_keeps_the_settings() {
    let [short, caller] = ["short", "caller"].map(|name| Program::load(name).unwrap());
    let server = Server::with_file("\u{feff}bpf-prog = 'name:short'\r\n");
    short.run(100).unwrap();
    server.reload("bpf-prog = ['name:short', 'name:caller']", "reloaded");
    short.run(20).unwrap();
    caller.run(7).unwrap();
    server.assert_calls("caller", 7);

    for (number, (file, complaint)) in (1..).zip([
        ("bpf-prg = 'name:caller'", "did you mean bpf-prog?"),
        ("bpf-prog = 'name:caller'\nevent = 'cyles'", "did you mean cycles?"),
        ("bpf-prog = 999999", "no BPF program has the id 999999"),
        ("bpf-prog = 'name:caller'\nmem = true", "no memory levels"),
    ]) {
        server.reload(file, complaint);
        short.run(1).unwrap();
        server.assert_calls("short", 120 + number);
        assert_eq!(server.scrape().get("config_last_reload_successful", ""), Some(0.0));
        assert_health(200);
    }

    server.reload("bpf-prog = 'name:caller'", "reloaded");
    short.run(1000).unwrap();
    server.assert_calls("short", 124);
    let scrape = server.scrape();
    let attached =
        ["short", "caller"].map(|name| scrape.get("target_attached", &format!("target={name}")));
    assert_eq!(attached, [Some(0.0), Some(1.0)]);
    assert_eq!(scrape.get("config_last_reload_successful", ""), Some(1.0));
    assert_eq!(server.stop().matches("the old settings stay").count(), 4);
}

#[test]
fn a_reload_of_the_same_settings_leaves_the_probes_in_place() {
    let program = Program::load("short").unwrap();
    let server = Server::with_file("bpf-prog = 'name:short'");
    for file in ["bpf-prog = 'name:short'", "# A comment.\nbpf_prog = ['name:short']"] {
        server.reload(file, "reloaded");
        program.run(10).unwrap();
    }
    server.assert_calls("short", 20);
    assert_eq!(server.scrape().get("attachments_total", ""), Some(1.0));
}

#[test]
fn a_reload_keeps_an_upgraded_file_and_does_not_claim_a_new_address() {
    let install = format!("cp {BIN}/requests /tmp/new && mv /tmp/new /tmp/daemon");
    succeed(&install);
    let mut old = Workload::serving("exec /tmp/daemon");
    let settings = "user-function = '/tmp/daemon:work'";
    let server = Server::with_file(settings);
    succeed(&install);
    server.wait_for("attachments_total", "", 2.0);

    server.reload(&format!("{settings}\nbpf-prog = 'name:short'\nlisten = '9754'"), "reloaded");
    old.request("main 6");
    server.assert_calls("work", 6);
    assert_eq!(server.scrape().get("config_last_reload_successful", ""), Some(0.0));
    let log = server.stop();
    assert!(log.contains("takes a restart") && !log.contains("start again"), "{log}");
}

#[test]
fn it_listens_on_loopback_with_a_budget_and_counts_beside_stalled_clients() {
    let program = Program::load("short").unwrap();
    let server = Server::start("-b name:short");
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap()
        + &fs::read_to_string("/proc/net/tcp6").unwrap();
    let fields = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let listening: Vec<_> =
        fields.filter(|fields| fields[3] == "0A").map(|fields| fields[1]).collect();
    assert_eq!(listening, [format!("0100007F:{:04X}", 9753)]);
    assert_eq!(server.scrape().get("overhead_budget_ratio", ""), Some(0.01));

    let mut stalled: Vec<_> = (0..100).map(|_| TcpStream::connect(ADDRESS).unwrap()).collect();
    for stream in &mut stalled {
        // The first have been closed to make room.
        let _ = stream.write_all(b"GET /metrics HT");
    }
    program.run(5).unwrap();
    server.assert_calls("short", 5);
    assert_health(200);

    let (status, _, log) = Running::spawn_subcommand("serve -b name:short").wait();
    assert_eq!((status, log.lines().count()), (Some(1), 1), "{log}");
    assert_contains(&log, "choose another port");
    server.stop();
}

#[test]
fn a_failure_after_the_start_shows_in_its_health_and_passes() {
    // No guest here has SPE, which comes to matter once there is a target.
    let server = Server::with_file("bpf-prog = 'name:short'\nmem = true");
    assert_health(200);
    let program = Program::load("short").unwrap();
    server.agent.wait_for_note("nothing is counted");
    assert_health(503);
    assert!(server.scrape().get("failures_total", "") >= Some(1.0));

    server.reload("bpf-prog = 'name:short'", "reloaded");
    assert_health(200);
    program.run(3).unwrap();
    server.assert_calls("short", 3);
}

#[test]
fn what_no_wait_can_cure_fails_at_the_start() {
    for (arguments, complaint) in [
        ("-u /usr/local/bin/requests:wrok", "near names: work"),
        ("-k '*'", "a run takes at most 256"),
        ("-k vfs_read -p 999999", "no process or thread"),
    ] {
        let (status, _, log) =
            Running::spawn_subcommand(&format!("serve {arguments} {EXACT_CALLS}")).wait();
        assert_eq!((status, log.lines().count()), (Some(1), 1), "{log}");
        assert_contains(&log, complaint);
    }
}

#[test]
fn keys_and_formulas_in_the_file_become_series() {
    let short = Program::load("short").unwrap();
    let server = Server::with_file(
        "bpf-prog = 'name:short'\nby = 'retval'\nevent = 'cpu-clock'\nmetrics = 'two=2*calls/calls'",
    );
    short.run(30).unwrap();
    server.wait_for("keyed_calls_total", "retval=XDP_PASS", 30.0);
}
