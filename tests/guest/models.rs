//! The table of metrics that each model of CPU gets. QEMU only passes for them, and lacks their events.

use std::fs;

use crate::agent::{assert_contains, stat, succeed};

#[test]
fn the_midr_chooses_the_table_and_a_split_that_cannot_be_counted_is_unknown() {
    let midr =
        fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1").unwrap();
    let (table, reason) = match &midr.trim()[10..] {
        "410fd490" => ("for Neoverse N2 before r0p3", "not-supported"),
        "410fd493" => ("for Neoverse N2\n", "not-supported"),
        "c00fac30" => ("for AmpereOne", "not-supported"),
        "480fd010" => ("for any CPU", "unknown-cpu"),
        other => panic!("no guest has the MIDR {other}"),
    };
    assert_contains(&succeed("spe-agent list metrics").0.replace(":\n", "\n"), table);
    let results = stat("-k sys:getppid --topdown -- sh -c true");
    let row = results.total("sys:getppid", "metric-retiring");
    assert_eq!((row.count, &*row.status), (None, reason));
    assert_contains(&results.notes, "no value for retiring");
}
