//! A guest with `net.core.bpf_jit_harden=2`, which blinds constants and hides BPF's symbols.

use vm_tests::standin;

use crate::{
    agent::{assert_near, load, stat_during, succeed, tell},
    levels::PERIOD,
    program_accuracy::Known,
};

#[test]
fn programs_read_their_length() {
    assert_eq!(succeed("cat /proc/sys/net/core/bpf_jit_harden").0, "2\n");
    Known::three_lengths().check("--no-mem -e instructions");
}

#[test]
fn a_total_has_the_callees_loads_and_none_of_the_hidden_trampolines() {
    let (program, id) = load("caller");
    standin::plant("r", &[("caller", "2"), ("prandom_u32_state", "d"), ("bpf_user_rnd_u32", "d")])
        .unwrap();
    let results = stat_during(&format!("-b {id} {PERIOD}"), |_| program.run(40_000).unwrap());
    assert!(results.scoped(id, "mem-l2", "self").raw_count > Some(100));
    let [callees, leaked] = ["mem-dram", "mem-remote"].map(|level| results.total(id, level));
    tell(&format!(
        "({:?} samples of callees, {:?} of the hook) ",
        callees.raw_count, leaked.raw_count
    ));
    assert!(callees.raw_count > Some(100), "{callees:?}");
    assert_near(leaked.count.unwrap(), 0.0, leaked.error.unwrap());
}
