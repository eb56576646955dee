//! How `top` treats its terminal, in a guest without SPE.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    agent::{assert_contains, load},
    running::wait_until,
    terminal::{Terminal, has_probes, number, row},
    workload::Workload,
};

fn start(flags: &str) -> Terminal {
    let mut top = Terminal::run(&format!("spe-agent top -I 200 {flags}"), 100, 20);
    top.wait_for("probes took");
    assert!(top.screen().alternate_screen() && has_probes());
    top
}

fn signal(top: &Terminal, signal: Signal) {
    kill(Pid::from_raw(top.agent_pid().cast_signed()), signal).unwrap();
}

#[test]
fn it_says_what_the_host_lacks_and_follows_the_size_of_the_terminal() {
    let (program, id) = load("short_tc");
    let mut top = start("");
    let has_calls =
        |screen: &str| row(screen, id).get(1).and_then(|calls| number(calls)) > Some(0.0);
    let screen = top.work_until(|| program.run(10).unwrap(), has_calls);
    assert_contains(&screen, "no memory levels without SPE");
    assert_eq!(screen.contains("no PMU"), cfg!(target_arch = "x86_64"));
    top.press("n");
    top.wait_for("- no memory levels: ");

    top.press("np");
    top.wait_for("paused");
    top.resize(30, 6);
    top.work_until(|| (), |screen| screen.ends_with("\n q quit  Enter open  ↑↓ move\n"));
    top.resize(120, 30);
    top.work_until(|| (), |screen| screen.lines().nth(29).unwrap().contains("p resume"));
    top.press("\x03");
    top.expect_shell(0);
}

#[test]
fn signals_and_errors_give_the_terminal_back() {
    let (_program, _) = load("short");
    for ending in [Signal::SIGTERM, Signal::SIGHUP] {
        let mut top = start("");
        signal(&top, ending);
        top.expect_shell(0);
    }
    let mut top = Terminal::run("spe-agent top -b name:absent", 120, 20);
    assert_contains(&top.expect_shell(1), "spe-agent: no BPF program has the name absent");

    let mut workload = Workload::start("exec cat");
    let mut top = start(&format!("-p {}", workload.pid()));
    workload.finish();
    assert_contains(&top.expect_shell(0), "the processes have ended");
}

#[test]
fn it_ends_with_its_terminal() {
    let (_program, _) = load("short");
    let mut top = start("");
    let status = format!("/proc/{}/stat", top.agent_pid());
    top.hang_up();
    wait_until("its end", || fs::read_to_string(&status).map_or(true, |it| it.contains(") Z ")));
    wait_until("the probes to go", || !has_probes());
}

#[test]
fn suspended_it_has_no_probes_and_then_it_goes_on() {
    let (program, id) = load("short_tc");
    let mut top = start("");
    top.press("\x1a");
    top.expect_shell(128 + Signal::SIGTSTP as u8);
    top.press("\n");
    wait_until("the screen", || top.screen().alternate_screen());
    let has_calls =
        |screen: &str| row(screen, id).get(1).and_then(|calls| number(calls)) > Some(0.0);
    top.work_until(|| program.run(10).unwrap(), has_calls);
    top.quit();
}
