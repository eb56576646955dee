//! Targets that go away, or out of sight. `programs.rs` has BPF programs that are reloaded.

use std::fs;

use vm_tests::program::Program;

use super::{SPIN, spin};
use crate::{
    agent::{
        Results, Running, assert_contains, assert_one_line, load, shell, stat_during, succeed,
    },
    running::wait_until,
    serve::Server,
    workload::{BIN, Workload, functions, system_call},
};

#[test]
fn a_program_that_its_owner_unloads_keeps_its_counts_and_goes_with_the_agent() {
    let (program, id) = load("short");
    let results = stat_during(&format!("--no-mem -b {id} -I 50 --summary"), |agent| {
        program.run(100).unwrap();
        drop(program);
        agent.wait_for_intervals(3);
    });
    assert_eq!(results.calls(id), (100, 0));
    wait_until("the program to go", || Program::from_id(id).is_err());
}

#[test]
fn a_module_under_kprobes_is_counted_again_when_it_is_reloaded() {
    let results = stat_during(&format!("--no-mem -a {SPIN}"), |agent| {
        spin(5);
        succeed("rmmod spe_spin");
        agent.wait_for_note("was unloaded");
        succeed("insmod /spe_spin.ko");
        agent.wait_for_note("was reloaded, and is counted again");
        spin(7);
        agent.while_stopped(|| drop(succeed("rmmod spe_spin && insmod /spe_spin.ko")));
        agent.wait_for("another reload", || agent.notes().matches("counted again").count() == 2);
        spin(11);
    });
    assert_eq!(results.calls_at_least("spin_in_module"), 23);
    assert!(results.has_status("spin_in_module", "reloaded"));
}

#[test]
fn a_module_under_fentry_stays_loaded_and_a_note_says_so() {
    succeed("insmod /dummy.ko && ip link set dummy0 up");
    let results = stat_during("--no-mem -a -k dummy:dummy_change_carrier", |_| {
        assert!(!shell("rmmod dummy").status.success());
        fs::write("/sys/class/net/dummy0/carrier", "0").unwrap();
    });
    assert_eq!(results.calls("dummy_change_carrier"), (1, 0));
    assert_contains(&results.notes, "the module dummy cannot be unloaded");
    wait_until("the module to be let go", || shell("rmmod dummy").status.success());
}

#[test]
fn a_file_that_is_upgraded_is_not_passed_off_as_idle() {
    let install = format!("cp {BIN}/requests /tmp/new && mv /tmp/new /tmp/server");
    succeed(&install);
    // As dpkg does it.
    let install = format!("ln /tmp/server /tmp/backup && {install} && rm /tmp/backup");
    let mut old = Workload::serving("exec /tmp/server");
    let results = stat_during("--no-mem -a -u /tmp/server:work -I 100 --summary", |agent| {
        succeed("/tmp/server 10");
        old.request("main 5");
        agent.wait_for_intervals(3);
        succeed(&format!("{install} && /tmp/server 100"));
    });
    assert_eq!(results.known_calls("work"), 15);
    let total = results.total("work", "calls");
    assert!(total.count.is_none() && total.has_status("replaced"), "{total:?}");
    assert_contains(&results.notes, "/tmp/server was replaced");
}

#[test]
fn a_process_that_is_killed_in_a_call_ends_the_run_with_that_call_lost() {
    let mut server = Workload::serving("exec requests");
    let targets = functions("requests", &["work", "hold"]);
    let agent =
        Running::spawn(&format!("--format csv {targets} -p {} -I 50 --summary", server.pid()));
    agent.wait_for_intervals(1);
    server.request("main 20");
    server.send("hold");
    server.expect("holding");
    succeed(&format!("kill -KILL {}", server.pid()));
    let (status, csv, notes) = agent.wait();
    let results = Results::parse(csv.as_bytes(), notes);
    assert_eq!((status, results.calls("work"), results.calls("hold")), (Some(0), (20, 0), (1, 1)));
}

/// A target of each hook, the switch that silences it, and how the remedy names that.
fn switches() -> [(String, &'static str, &'static str); 2] {
    let fentry = format!("-k {}", system_call("getpgid"));
    [
        (fentry, "/proc/sys/kernel/ftrace_enabled", "ftrace_enabled=1"),
        (SPIN.to_owned(), "/sys/kernel/debug/kprobes/enabled", "kprobes/enabled"),
    ]
}

#[test]
fn probes_that_are_switched_off_are_refused_and_do_not_read_zero() {
    for (target, switch, remedy) in switches() {
        fs::write(switch, "0").unwrap();
        let output = shell(&format!("spe-agent stat --no-mem --timeout 10 {target}"));
        fs::write(switch, "1").unwrap();
        assert_one_line(&output, &["see no calls", remedy]);
    }
}

#[test]
fn calls_are_unknown_while_probes_are_switched_off_in_mid_run() {
    let call = |times| {
        succeed(&format!("requests {times}"));
        spin(times);
    };
    let names = [system_call("getpgid"), "spin_in_module".to_owned()];
    for ((target, switch, remedy), name) in switches().into_iter().zip(&names) {
        let results = stat_during(&format!("--no-mem -a {target} -I 100 --summary"), |agent| {
            call(5);
            agent.wait_for_intervals(3);
            fs::write(switch, "0").unwrap();
            call(100);
            agent.wait_for_intervals(3);
            fs::write(switch, "1").unwrap();
            agent.wait_for_intervals(3);
            call(7);
            agent.wait_for_intervals(4);
        });
        assert_eq!(results.known_calls(&**name), 12);
        let total = results.total(&**name, "calls");
        assert!(total.count.is_none() && total.has_status("switched-off"), "{total:?}");
        assert_eq!(results.notes.matches(remedy).count(), 1, "{}", results.notes);

        let rows = results.rows(&**name, "calls", "total").filter(|row| row.time.is_some());
        let rows: Vec<_> = rows.map(|row| (row.has_status("switched-off"), row.count)).collect();
        assert!(rows.contains(&(true, None)) && !rows.contains(&(true, Some(0.0))), "{rows:?}");
        assert_eq!(rows.last(), Some(&(false, Some(0.0))));
    }
}

#[test]
fn serve_counts_its_other_targets_while_probes_are_switched_off() {
    let (program, id) = load("short");
    for (target, switch, remedy) in switches() {
        fs::write(switch, "0").unwrap();
        let server = Server::start(&format!("--no-mem -b {id} {target} -I 200 --max-overhead 100"));
        fs::write(switch, "1").unwrap();
        program.run(4).unwrap();
        server.assert_calls("short", 4);
        assert_eq!(server.scrape().get("target_attached", "kind=kernel"), Some(0.0));
        assert_contains(&server.stop(), remedy);
    }
}
