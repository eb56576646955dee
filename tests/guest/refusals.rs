//! What the host or the kernel turns down. Mistakes that need no kernel are tested on the host.

use std::{os::unix::process::CommandExt, process::Command};

use vm_tests::program::{Loaded, Program};

use crate::agent::{
    Running, assert_contains, assert_one_line, assert_refused, load, shell, succeed,
};

#[test]
fn targets_that_name_no_single_program() {
    let [(_first, a), (_second, b)] = ["bystander", "bystander"].map(load);
    assert_refused("-b 999999", &["no BPF program has the id 999999", "spe-agent list"]);
    assert_refused("-b name:nobody", &["no BPF program has the name nobody"]);
    assert_refused("-b name:bystander", &["2 BPF programs", &format!("-b {a},{b}")]);
    assert_refused("-b pinned:/sys/fs/bpf/nothing", &["does not exist"]);
    assert_refused("-b pinned:/init", &["is no pinned program"]);
    succeed("bpftool map create /sys/fs/bpf/map type array key 4 value 4 entries 1 name map");
    assert_refused("-b pinned:/sys/fs/bpf/map", &["holds a map"]);
    assert_refused(&format!("-b {a} --mem"), &["no memory levels"]);
}

#[test]
fn a_missing_capability() {
    let (_program, id) = load("short");
    let output = Command::new("spe-agent").args(["stat", "-b", &id.to_string()]).uid(1000).output();
    assert_one_line(&output.unwrap(), &["CAP_SYS_ADMIN"]);
}

#[test]
fn a_cpuset_that_leaves_nowhere_to_calibrate() {
    let (_program, id) = load("short");
    let output = shell(&format!(
        "cd /sys/fs/cgroup && echo +cpuset >cgroup.subtree_control && mkdir narrow && \
         echo 0 >narrow/cpuset.cpus && echo $$ >narrow/cgroup.procs && spe-agent stat -b {id} -C 1"
    ));
    assert_one_line(&output, &["widen its cpuset"]);
}

#[test]
fn probes_and_freplace_exclude_each_other() {
    let (program, id) = load("short");
    let extend = || {
        let extension = Loaded::aimed_at("replacement", &program, "short").unwrap();
        let link = extension.inner().attach();
        link.map(|link| (link, extension))
    };
    let agent = Running::start(&format!("-b {id}"));
    assert!(extend().is_err());
    agent.finish();

    let (_link, extension) = extend().unwrap();
    assert_refused(&format!("-b {id}"), &["refused to attach", "count the extension instead"]);
    let extension = extension.program().unwrap().id().unwrap();
    let results =
        crate::agent::stat_during(&format!("-b {extension}"), |_| program.run(5).unwrap());
    assert_eq!(results.count(extension, "calls"), 5);
}

#[test]
fn a_glob_passes_over_a_program_that_the_kernel_will_not_probe() {
    let [(replaced, replaced_id), (other, id)] = ["short_plus_100", "short_plus_1000"].map(load);
    let extension = Loaded::aimed_at("replacement", &replaced, "short_plus_100").unwrap();
    let _link = extension.inner().attach().unwrap();

    let results = crate::agent::stat_during("-b 'name:short_plus_*'", |_| other.run(7).unwrap());
    assert_eq!(results.count(id, "calls"), 7);
    assert_eq!(results.rows(replaced_id, "calls", "total").count(), 0);
    assert_contains(&results.notes, &format!("cannot probe short_plus_100 (prog {replaced_id})"));

    // One that is named outright, or all that a glob has, still ends the run.
    for targets in [
        format!("'name:short_plus_*,{replaced_id}'"),
        format!("'{replaced_id},name:short_plus_*'"),
        "'name:short_plus_10?'".into(),
    ] {
        assert_refused(&format!("-b {targets}"), &["count the extension instead"]);
    }
}

#[test]
fn the_verifiers_log_appears_only_under_v() {
    // No kernel traces a program that traces a tracing program.
    let target = Program::load("short").unwrap();
    let tracer = Loaded::aimed_at("tracer", &target, "short").unwrap().program().unwrap();
    let second = Loaded::aimed_at("tracer", &tracer, "tracer").unwrap().program().unwrap();
    let id = second.id().unwrap();
    assert_refused(&format!("-b {id}"), &["refused to load", "count its target instead"]);
    assert_contains(&succeed(&format!("! spe-agent stat -v -b {id}")).1, "processed 0 insns");
}
