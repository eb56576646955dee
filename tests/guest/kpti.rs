//! A guest under KPTI, where the real SPE driver refuses to start.

use crate::{
    agent::{assert_contains, load, shell, stat, succeed},
    doctor::{DOCTOR, Report},
};

#[test]
fn kpti_is_named_as_the_cause_and_counting_goes_on() {
    assert_contains(&succeed("dmesg").0, "profiling buffer inaccessible");
    assert_eq!(Report::of(&shell(DOCTOR)).check("spe")["cause"], "kpti");
    let (_program, id) = load("short");
    let results = stat(&format!("-b {id} -- spe-workload run {id} 100"));
    assert_eq!(results.count(id, "calls"), 100);
    assert_contains(&results.notes, "kpti=off");
}
