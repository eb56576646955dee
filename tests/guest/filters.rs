//! Whose calls count. Each process makes a number of calls that shows in the sum.

use std::fs;

use crate::{
    agent::{Results, Running, assert_contains, stat_command, stat_during},
    running::wait_until,
    workload::{Workload, functions, system_call},
};

fn work() -> String {
    functions("requests", &["work"])
}

fn servers<const COUNT: usize>() -> [Workload; COUNT] {
    [(); COUNT].map(|()| Workload::serving("exec requests"))
}

#[test]
fn processes_with_their_later_threads_and_no_bystander() {
    let [mut first, mut second, mut bystander] = servers();
    let in_kernel = &*system_call("getpgid");
    let arguments = format!("{} -k {in_kernel} -p {},{}", work(), first.pid(), second.pid());
    let results = stat_during(&arguments, |_| {
        first.request("main 1");
        first.request("thread 2");
        second.request("thread 4");
        bystander.request("main 8");
    });
    assert_eq!([results.calls("work"), results.calls(in_kernel)], [(7, 0); 2]);
}

#[test]
fn one_thread_and_not_its_siblings() {
    let [mut server] = servers();
    let results = stat_during(&format!("{} -t {}", work(), server.pid()), |_| {
        server.request("main 3");
        server.request("thread 4");
    });
    assert_eq!(results.calls("work"), (3, 0));
}

#[test]
fn a_cgroup_with_its_descendants() {
    let mut servers = servers::<3>();
    for (server, group) in servers.iter().zip(["chosen", "chosen/below", "beside"]) {
        let group = format!("/sys/fs/cgroup/{group}");
        fs::create_dir(&group).unwrap();
        fs::write(format!("{group}/cgroup.procs"), server.pid().to_string()).unwrap();
    }
    let results = stat_during(&format!("{} -G chosen", work()), |_| {
        for (server, calls) in servers.iter_mut().zip([1, 2, 4]) {
            server.request(&format!("main {calls}"));
        }
    });
    assert_eq!(results.calls("work"), (3, 0));
}

#[test]
fn a_command_counts_its_descendants_and_with_a_everyone() {
    // The outsider is no descendant, but makes its 8 calls while the command waits for it.
    let command = "sh -c 'requests 1; (requests 2; true); echo >/tmp/go; read _ </tmp/went'";
    let calls = |flags: &str| {
        let mut outsider = Workload::start(
            "rm -f /tmp/go /tmp/went; mkfifo /tmp/go /tmp/went; echo ready; \
             read _ </tmp/go; requests 8; echo >/tmp/went",
        );
        outsider.expect("ready");
        stat_command(&format!("{} {flags}", work()), command, "")
    };
    let in_kernel = &*system_call("getpgid");
    let narrow = calls(&format!("-k {in_kernel}"));
    assert_eq!([narrow.calls("work"), narrow.calls(in_kernel)], [(3, 0); 2]);
    assert_eq!(calls("-a").calls("work"), (11, 0));
}

#[test]
fn without_a_command_the_run_ends_with_the_process() {
    let [mut server] = servers();
    let agent =
        Running::spawn(&format!("{} -p {} --format csv -I 200 --summary", work(), server.pid()));
    agent.wait_for_intervals(1);
    server.request("main 5");
    server.finish();
    let (status, csv, notes) = agent.wait();
    assert_eq!(status, Some(0), "{notes}");
    assert_eq!(Results::parse(csv.as_bytes(), notes).calls("work"), (5, 0));
}

#[test]
fn a_process_is_counted_after_its_first_thread_has_ended() {
    let [mut server] = servers();
    let results =
        stat_during(&format!("{} -p {} -I 200 --summary", work(), server.pid()), |agent| {
            server.request("main 1");
            agent.wait_for_intervals(3);
            server.request("hand over");
            wait_until("new probes", || agent.printed().has_status("work", "reattached"));
            server.request("main 2");
        });
    assert_eq!((results.known_calls("work"), results.total("work", "calls").count), (3, None));
    let results =
        stat_during(&format!("{} -p {}", work(), server.pid()), |_| server.request("main 4"));
    assert_eq!(results.calls("work"), (4, 0));
}

#[test]
fn a_function_that_nobody_called_is_explained() {
    let results = stat_command(&work(), "true", "");
    assert_eq!(results.calls("work"), (0, 0));
    assert_contains(&results.notes, "no call reached work in /usr/local/bin/requests");
}
