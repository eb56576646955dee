//! `stat --by cacheline` against planted false sharing, in a guest with two CPUs.

use serde_json::Value;
use vm_tests::standin;

use crate::{
    agent::{stat_command, succeed},
    workload::functions,
};

#[test]
fn a_thread_that_is_no_target_shows_as_the_other_writer() {
    succeed("rmmod spe_standin && insmod /spe_standin.ko");
    standin::plant("o", &[]).unwrap();
    let targets = functions("faults", &["count_served", "checksum"]);
    let results = stat_command(&format!("{targets} --by cacheline"), "faults share", "done");

    let rows = results.parts("count_served", "cacheline", "contended-samples");
    let details = rows.iter().map(|row| serde_json::from_str(row.detail.as_ref().unwrap()));
    let details: Vec<Value> = details.map(Result::unwrap).collect();
    assert!(rows.iter().all(|row| row.key == rows[0].key), "{rows:?}");
    assert!(details.iter().all(|detail| detail["sharing"] == "false"), "{details:?}");
    let writers =
        [(0, "count_served", "0"), (8, "count_dropped", "1")].map(|(offset, sym, cpu)| {
            let at_offset = details.iter().filter(|detail| detail["offset"] == offset);
            let most = at_offset.max_by_key(|detail| detail["stores"].as_u64()).unwrap();
            assert_eq!(most["data"], "counters [faults]");
            assert_eq!(most["sym"], format!("{sym} [faults]"));
            assert_eq!(most["cpus"], cpu);
            most["writers"].as_str().unwrap().parse::<u32>().unwrap()
        });
    assert_ne!(writers[0], writers[1]);
    // Both threads only read what this one does.
    assert!(results.parts("checksum", "cacheline", "contended-samples").is_empty());
}
