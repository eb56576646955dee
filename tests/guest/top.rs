//! What `top` shows of planted workloads, in a guest with an exact clock and the stand-in for SPE.

use std::{thread, time::Duration};

use nix::{
    sys::{ptrace, wait::waitpid},
    unistd::Pid,
};
use vm_tests::{
    program::{Loaded, Program},
    standin,
};

use crate::{
    agent::{assert_contains, assert_near, load, tell},
    idle::context_switches,
    terminal::{Terminal, number, row},
    workload::{MARKS, Workload, functions},
};

/// The places of figures in a row.
const CALLS: usize = 1;
const PER_CALL: usize = 2;

fn figure(screen: &str, id: u32, place: usize) -> Option<f64> {
    number(row(screen, id).get(place)?)
}

fn is_first(screen: &str, id: u32) -> bool {
    screen.lines().nth(5).is_some_and(|line| line.contains(&format!("prog {id})")))
}

#[test]
fn the_costlier_program_ranks_first_within_the_default_budget() {
    let [(cheap, cheap_id), (dear, dear_id), (_idle, idle_id)] =
        ["short_plus_100", "leaf_of_2000_instructions", "short"].map(load);
    let mut top = Terminal::run("spe-agent top -e instructions --no-mem -I 500", 100, 16);
    top.wait_for("probes took");
    // The cheap one has four times the calls, and a fifth of the instructions.
    let work = || cheap.run(200).and_then(|()| dear.run(50)).unwrap();
    let screen = top.work_until(work, |screen| {
        // Three whole intervals of work.
        let trend = row(screen, dear_id).get(4).map(|trend| trend.replace('▁', ""));
        trend.is_some_and(|trend| trend.chars().count() >= 4)
    });
    assert!(is_first(&screen, dear_id));
    assert_near(figure(&screen, dear_id, PER_CALL).unwrap(), 2000.0, 200.0);
    let [few, many] = [dear_id, cheap_id].map(|id| figure(&screen, id, CALLS).unwrap());
    assert_near(many / few, 4.0, 0.5);
    assert_eq!(row(&screen, idle_id)[..3], ["0", "0", "-"]);
    assert_contains(&screen, "3 watched;");

    top.press("\x1b[C");
    top.work_until(work, |screen| is_first(screen, cheap_id));

    // Measuring all of these would take several times the budget.
    let storm = || cheap.run(2000).and_then(|()| dear.run(500)).unwrap();
    top.work_until(storm, |screen| {
        let words = screen.lines().nth(1).unwrap().split([' ', ';']);
        let [budget, observed, overhead, ..] = words.filter_map(number).collect::<Vec<_>>()[..]
        else {
            return false;
        };
        assert_near(budget, 1.0, 0.0);
        observed < 50.0
            && overhead <= 1.0
            && row(screen, dear_id).get(PER_CALL).is_some_and(|it| it.starts_with('~'))
    });
    top.quit();
}

#[test]
fn enter_shows_the_planted_levels_and_the_callee_that_loses_the_latency() {
    let [(light, _), (caller, id)] = ["short_plus_1000", "caller"].map(load);
    let _bare = Program::without_btf(2).unwrap();
    let rules = [("caller", "1112"), ("prandom_u32_state", "d"), ("short_plus_1000", "1111111113")];
    standin::plant("1", &rules).unwrap();
    let mut top =
        Terminal::run("spe-agent top --spe-period 16384 --max-overhead 20 -I 250", 100, 26);
    top.wait_for("watched");
    let work = || caller.run(400).and_then(|()| light.run(300)).unwrap();
    let has_bar = |screen: &str| {
        row(screen, id).iter().any(|word| word.contains("░▒") && word.ends_with('█'))
    };
    let has_trend = |screen: &str| row(screen, id).get(5).is_some_and(|it| it.chars().count() >= 4);
    let table = top.work_until(work, |screen| has_trend(screen) && has_bar(screen));
    assert!(is_first(&table, id));
    tell(&table);

    top.press("\r");
    let page = top.work_until(work, |screen| screen.contains("[sym]"));
    tell(&page);
    let latencies = page.lines().find_map(|line| line.strip_prefix("  mean latency")).unwrap();
    assert_eq!(
        latencies.split_whitespace().filter_map(number).collect::<Vec<_>>(),
        [4.0, 12.0, 300.0]
    );
    let first = page.lines().skip_while(|line| !line.contains("[sym]")).nth(2).unwrap();
    assert_contains(first, "prandom_u32_state");
    for (tab, name) in [("[line]", "workloads.rs:"), ("[data]", "[kernel]")] {
        top.press("\t");
        top.work_until(|| (), |screen| screen.contains(tab) && screen.contains(name));
    }
    top.press("\x1b");
    top.wait_for("Enter open");
    top.quit();
}

#[test]
fn programs_come_and_go_and_those_that_take_no_probes_say_why() {
    let mut top = Terminal::run("spe-agent top --no-mem", 180, 16);
    top.wait_for("No BPF program is loaded");
    let bare = Program::without_btf(2).unwrap();
    // Probes that came first would keep the extension out.
    let agent = Pid::from_raw(top.agent_pid().cast_signed());
    ptrace::seize(agent, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(agent)).unwrap();
    waitpid(agent, None).unwrap();
    let (replaced, replaced_id) = load("short");
    let extension = Loaded::aimed_at("replacement", &replaced, "short").unwrap();
    let _link = extension.inner().attach().unwrap();
    ptrace::detach(agent, None).unwrap();
    let (newcomer, id) = load("short_tc");
    let work = || newcomer.run(100).unwrap();
    let screen = top.work_until(work, |screen| figure(screen, id, CALLS) > Some(0.0));
    assert_contains(&row(&screen, bare.id().unwrap()).join(" "), "skipped: it has no BTF");
    assert_contains(&row(&screen, replaced_id).join(" "), "a freplace extension stands in");

    drop(newcomer);
    let screen = top.wait_for(&format!("short_tc (prog {id}) was unloaded"));
    assert!(row(&screen, id).is_empty() && Program::from_id(id).is_err());
    top.quit();
}

#[test]
fn programs_beyond_the_limit_take_turns() {
    let programs: Vec<_> = (0..258).map(|_| load("short_tc")).collect();
    let (last, id) = programs.last().unwrap();
    let mut top = Terminal::run("spe-agent top -e instructions --no-mem -I 5000", 100, 16);
    top.wait_for("256 watched, 2 waiting");
    top.press("G");
    top.work_until(|| (), |screen| row(screen, *id).contains(&"waiting"));
    let work = || {
        last.run(1).unwrap();
        thread::sleep(Duration::from_millis(500));
    };
    let screen = top.work_until(work, |screen| figure(screen, *id, CALLS) > Some(0.0));
    assert_contains(&screen, "256 watched, 2 waiting");
    top.quit();
}

#[test]
fn an_idle_top_sleeps_from_one_interval_to_the_next() {
    let (program, id) = load("short_tc");
    let mut top = Terminal::run(&format!("spe-agent top -b {id} --no-mem -I 3000"), 100, 16);
    top.wait_for("probes took");
    thread::sleep(Duration::from_millis(100));
    let asleep = context_switches(top.agent_pid());
    thread::sleep(Duration::from_millis(2500));
    assert_eq!(context_switches(top.agent_pid()), asleep);

    // It misses no call for that.
    program.run(600).unwrap();
    let screen = top.work_until(|| (), |screen| figure(screen, id, CALLS) > Some(0.0));
    assert_near(figure(&screen, id, CALLS).unwrap(), 200.0, 2.0);
    top.quit();
}

#[test]
fn a_named_function_is_all_that_it_shows() {
    let (_program, _) = load("short");
    let mut workload = Workload::serving("exec requests");
    let target = functions("requests", &["work"]);
    let line = format!("spe-agent top {target} -p {} -e {MARKS} --no-mem -I 250", workload.pid());
    let mut top = Terminal::run(&line, 100, 16);
    top.wait_for("1 watched;");
    let marks = |screen: &str| {
        let (_, figures) = screen.split_once(">work (requests)")?;
        number(figures.split_whitespace().nth(PER_CALL)?)
    };
    let screen = top.work_until(|| workload.request("main 1"), |screen| marks(screen).is_some());
    assert_near(marks(&screen).unwrap(), 3.0, 0.0);
    top.quit();
}
