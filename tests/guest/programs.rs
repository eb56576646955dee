//! BPF programs beyond the plain case: subprograms, reloads, and runs shared with functions.

use crate::{
    agent::{load, stat_during, succeed},
    workload::{Workload, functions, system_call},
};

#[test]
fn a_program_its_subprogram_a_kernel_function_and_a_user_function_in_one_run() {
    let (program, id) = load("draws_thrice");
    let mut server = Workload::serving("exec requests");
    // The glob matches one function.
    let (glob, in_kernel) = (system_call("getpgi?"), system_call("getpgid"));
    let targets = format!("-b {id},{id}:draw_one -k '{glob}' {}", functions("requests", &["work"]));
    let arguments = format!("{targets} -e cpu-clock -p {},{}", server.pid(), std::process::id());
    let results = stat_during(&arguments, |_| {
        program.run(100).unwrap();
        server.request("main 20");
    });
    for (label, calls) in [
        (format!("draws_thrice (prog {id})"), 100),
        (format!("draw_one (prog {id})"), 300),
        (format!("{in_kernel} (kernel)"), 20),
        ("work (requests)".to_owned(), 20),
    ] {
        assert_eq!(results.calls(&*label), (calls, 0), "{label}");
    }
    for outer in ["draws_thrice", "work"] {
        let [own, total] = ["self", "total"].map(|scope| results.scoped(outer, "cpu-clock", scope));
        assert!(own.raw_count.unwrap() < total.raw_count.unwrap(), "{own:?} {total:?}");
    }
}

#[test]
fn a_pin_is_followed_to_the_program_that_replaces_it() {
    let [(old, old_id), (new, new_id)] = ["short", "short_plus_100"].map(load);
    let pin = "/sys/fs/bpf/followed";
    succeed(&format!("bpftool prog pin id {old_id} {pin}"));
    let results = stat_during(&format!("-b pinned:{pin}"), |agent| {
        old.run(100).unwrap();
        // For a moment nothing is pinned, as with most loaders.
        succeed(&format!("rm {pin} && bpftool prog pin id {new_id} {pin}"));
        agent.wait_for_note("was reloaded");
        new.run(200).unwrap();
    });
    std::fs::remove_file(pin).unwrap();
    assert_eq!(results.calls_at_least(old_id), 300);
    assert!(results.has_status(old_id, "reloaded"));
}
