//! `--by` with keys that the probes read, and `--filter`. The expected counts follow from `slow.c`.

use std::fs;

use crate::{
    agent::{Results, Target, assert_contains, assert_refused, load, stat_command, succeed},
    workload::{MARKS, functions},
};

/// Each key with its count, in the order of the keys.
fn counts(results: &Results, target: impl Target, by: &str, event: &str) -> String {
    let rows = results.parts(target, by, event).into_iter().filter(|row| row.scope == "total");
    let mut all: Vec<_> =
        rows.map(|row| format!("{}={}", row.key.as_ref().unwrap(), row.count.unwrap())).collect();
    all.sort();
    all.join(" ")
}

fn of_lookup(flags: &str) -> Results {
    stat_command(
        &format!("{} -e {MARKS} {flags}", functions("slow", &["lookup"])),
        "slow keys",
        "done",
    )
}

#[test]
fn arguments_fields_and_strings_split_the_calls_and_a_bad_pointer_is_unknown() {
    let by = "comm,log2(arg1),str(arg2),arg0->peer.port,arg0->peer.urgent,str(arg0->path)";
    let results = of_lookup(&format!("--by '{by}'"));
    let keys = [
        "second,-1,[unknown],[unknown],[unknown],[unknown]",
        "second,4096..8191,get,443,1,/b",
        "slow,64..127,delete,-80,0,/a",
    ];
    for (event, [bad, second, first]) in [("calls", [2, 7, 20]), (MARKS, [0, 21, 120])] {
        assert_eq!(
            counts(&results, "lookup", by, event),
            format!("{}={bad} {}={second} {}={first}", keys[0], keys[1], keys[2])
        );
    }
}

#[test]
fn a_filter_counts_only_its_calls_and_one_that_it_cannot_judge_leaves_a_bound() {
    let results =
        of_lookup(r#"--filter 'arg1 > 5001 && comm == "second" || retval == -2' --by retval"#);
    assert_eq!(counts(&results, "lookup", "retval", "calls"), "-2=2 0=5");
    assert_eq!((results.calls("lookup"), results.count("lookup", MARKS)), ((7, 0), 15));
    let results = of_lookup("--filter 'arg0->peer.port == 443' --every 2");
    assert_eq!(results.calls_at_least("lookup"), 7);
    assert_contains(&results.notes, "test it first");
    assert_refused(
        &format!("{} --by 'arg0->prt'", functions("slow", &["lookup"])),
        &["no field prt"],
    );
}

#[test]
fn system_calls_kernel_functions_and_programs_have_their_values() {
    let by = "(int32)arg2,arg3,retval";
    let results = stat_command(&format!("-k sys:pwrite64 --by '{by}'"), "slow keys", "done");
    assert_eq!(counts(&results, "sys:pwrite64", by, "calls"), "5,77,5=3 9,0,-9=1");

    fs::create_dir_all("/sys/fs/cgroup/keyed").unwrap();
    let (by, command) = (
        "cgroup,arg0->f_inode->i_size,retval",
        "sh -c 'echo $$ > /sys/fs/cgroup/keyed/cgroup.procs; rm -f /tmp/slow; slow keys'",
    );
    let results = stat_command(
        &format!("-k vfs_write --filter 'arg2 == 5 && comm == \"slow\" && arg1' --by '{by}'"),
        command,
        "done",
    );
    let found = counts(&results, "vfs_write", by, "calls");
    // The last write is the line on standard output.
    assert_eq!(found, "/keyed,0,5=2 /keyed,82,5=2");

    let (_program, id) = load("short");
    let results = stat_command(
        &format!("-b {id} --by retval,comm"),
        &format!("spe-workload run {id} 40"),
        "",
    );
    assert_eq!(counts(&results, id, "retval,comm", "calls"), "XDP_PASS,spe-workload=40");
}

#[test]
fn perfs_flags_for_threads_sockets_and_a_delay_mean_the_same() {
    let of = |flags: &str, command: &str| {
        let target = functions("slow", &["lookup"]);
        succeed(&format!("spe-agent stat {target} -e calls -x, {flags} -- {command}")).1
    };
    let threads = of("--per-thread", "slow keys");
    assert!(
        threads.lines().any(|line| line.starts_with("second-") && line.contains(",9,,calls,")),
        "{threads}"
    );
    assert_contains(&of("--per-node", "slow keys"), ",29,,calls,");
    assert!(
        of("--per-core", "slow keys")
            .lines()
            .any(|line| line.starts_with('S') && line.contains("-D0-C"))
    );
    assert!(of("--per-socket", "slow keys").lines().any(|line| line.starts_with("S0,")));
    assert_contains(&of("-d", "slow keys"), ",L1-dcache-load-misses,");
    assert_contains(&of("--all-kernel -e page-faults", "slow keys"), ",page-faults");
    let metrics = of("--metric-only -M 'twice=2*calls'", "slow keys");
    assert!(metrics.contains("58") && !metrics.contains(",calls,"), "{metrics}");
    assert_contains(&of("-D 600000", "slow keys"), "nothing was counted");
    assert!(
        of("-D 1", "sh -c 'sleep 2; slow keys'").lines().any(|line| line.starts_with("29,,calls,"))
    );
}
