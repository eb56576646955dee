//! An agent with nothing to do, in a guest without SPE whose clock skips idle time.

use std::{fs, thread, time::Duration};

use crate::{
    agent::{Running, load},
    workload::{functions, system_call},
};

/// How often the threads of a process have left the CPU.
pub fn context_switches(pid: u32) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let statuses: String = threads
        .map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).unwrap())
        .collect();
    let counts = statuses.lines().filter_map(|line| line.split_once("voluntary_ctxt_switches:"));
    counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum()
}

#[test]
fn the_agent_wakes_for_an_interval_and_not_between_two() {
    let (_program, id) = load("short");
    let in_kernel = format!("-k {}", system_call("getpgid"));
    let both_functions = format!("{in_kernel} {} -a", functions("timed", &["ping"]));
    for targets in [format!("-b {id}"), both_functions] {
        let agent = Running::start(&format!("--format csv {targets} -I 3000"));
        agent.wait_for_fresh_interval();
        thread::sleep(Duration::from_millis(100));
        let asleep = context_switches(agent.pid());
        thread::sleep(Duration::from_millis(2700));
        assert_eq!(context_switches(agent.pid()), asleep, "{targets}");
        agent.wait_for_intervals(2);
        assert!(context_switches(agent.pid()) > asleep, "{targets}");
    }
}
