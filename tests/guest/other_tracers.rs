//! Tracers on a target that make no BPF link. `calibration.rs` has those that do.

use crate::{
    agent::{Results, Running, assert_contains, stat_during, succeed},
    workload::{BIN, Workload, functions, system_call},
};

const TRACEFS: &str = "/sys/kernel/tracing";

/// Starts the workload, and gives the file offset of its function `hot`.
fn start(arguments: &str) -> (Workload, String) {
    let mut workload = Workload::start(&format!("exec tracer {arguments}"));
    let offset = workload.read_line().trim().to_owned();
    (workload, offset)
}

/// Counts one call of `hot` and of the system call in it, after `meanwhile`.
fn count(workload: &mut Workload, meanwhile: impl FnOnce(&Running)) -> Results {
    let targets = format!("{} -k {}", functions("tracer", &["hot"]), system_call("getppid"));
    stat_during(&format!("{targets} -p {} -e cpu-clock", workload.pid()), |agent| {
        meanwhile(agent);
        workload.send("");
        workload.expect("called");
    })
}

/// Whether the user function and the kernel function are known to have another tracer.
fn flagged(results: &Results) -> [bool; 2] {
    ["hot", &system_call("getppid")].map(|target| {
        assert_eq!(results.calls(target).0, 1);
        results.has_status(target, "other-probes")
    })
}

#[test]
fn a_program_that_was_attached_with_an_ioctl_is_seen() {
    let results = count(&mut start("uprobe").0, |_| ());
    assert_eq!(flagged(&results), [true, false]);
    assert_contains(&results.notes, "rival (prog");
    assert_eq!(results.total("hot", "cpu-clock").count, None);

    let mut rival = None;
    let on_kernel = format!("kprobe {}", system_call("getppid"));
    let results = count(&mut start("").0, |_| rival = Some(start(&on_kernel)));
    assert_eq!(flagged(&results), [false, true]);
}

#[test]
fn a_probe_in_tracefs_is_seen_only_if_it_has_run() {
    let ((mut workload, offset), function) = (start(""), system_call("getppid"));
    succeed(&format!(
        "cd {TRACEFS} && echo p:rival/user {BIN}/tracer:{offset} >>uprobe_events &&
         echo p:rival/kernel {function} >>kprobe_events"
    ));
    let switch = |on: u8| _ = succeed(&format!("echo {on} >{TRACEFS}/events/rival/enable"));
    let briefly = count(&mut workload, |_| switch(1));
    switch(0);
    let idle = count(&mut workload, |_| ());
    succeed(&format!(
        "cd {TRACEFS} && echo -:rival/user >>uprobe_events && echo -:rival/kernel >>kprobe_events"
    ));
    assert_eq!([&briefly, &idle].map(flagged), [[true; 2], [false; 2]]);
    assert_contains(&briefly.notes, "rival/user");
}

#[test]
fn a_function_tracer_is_seen_on_the_functions_of_its_filter() {
    let ((mut workload, _), instance) = (start(""), format!("{TRACEFS}/instances/rival"));
    let results = ["getppid", "getpgid"].map(|traced| {
        // On x86, ftrace knows the function by another of its names.
        succeed(&format!(
            "mkdir {instance} && cd {instance} && echo '*_sys_{traced}' >set_ftrace_filter &&
             echo function >current_tracer"
        ));
        let results = count(&mut workload, |_| ());
        succeed(&format!("rmdir {instance}"));
        results
    });
    assert_eq!(results.each_ref().map(flagged), [[false, true], [false, false]]);
}

#[test]
fn a_second_agent_is_seen_on_every_kernel() {
    let (mut workload, _) = start("");
    let targets = format!("{} -k {}", functions("tracer", &["hot"]), system_call("getppid"));
    let _first = Running::start(&format!("{targets} -p {} -e cpu-clock", workload.pid()));
    assert_eq!(flagged(&count(&mut workload, |_| ())), [true; 2]);
}
