//! Where BPF maps are. The true addresses are those that a program's own lookups return.

use std::{fs, ops::Range};

use vm_tests::two_maps::TwoMaps;

use crate::agent::{assert_one_line, shell, succeed};

const KPTR_RESTRICT: &str = "/proc/sys/kernel/kptr_restrict";
/// Of each value of the maps.
const VALUE_SIZE: u64 = 64;

fn listed() -> Vec<(String, Range<u64>)> {
    let (listing, _) = succeed("spe-agent list maps");
    let rows = listing.lines().filter_map(|line| {
        let [_, name, start, bytes] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).unwrap();
        Some((name.to_owned(), start..start + bytes.parse::<u64>().unwrap()))
    });
    rows.collect()
}

#[test]
fn every_kind_of_value_lies_in_its_own_map() {
    let maps = TwoMaps::load().unwrap();
    let (listed, flows) = (listed(), maps.flow_count().unwrap());
    let owners = |start: u64, size: u64| -> Vec<_> {
        let holders = listed.iter().filter(|(_, at)| at.start <= start && start + size <= at.end);
        holders.map(|(name, _)| name.rsplit('.').next().unwrap()).collect()
    };
    // Each test has a thread of its own.
    for cpu in [0, 1] {
        vm_tests::pin_to_cpu(cpu).unwrap();
        for key in [0, 1, 2, flows / 2, flows - 2, flows - 1] {
            let found = maps.addresses(key).unwrap();
            assert_eq!(owners(found.hot, VALUE_SIZE), ["hot"]);
            assert_eq!(owners(found.flows, VALUE_SIZE), ["flows"]);
            assert_eq!(owners(found.per_cpu, VALUE_SIZE), ["per_cpu"]);
            assert_eq!(owners(found.variable, 40), ["bss"]);
        }
    }
    // Nothing beyond a map is given to it.
    assert_eq!(owners(maps.addresses(3).unwrap().hot + VALUE_SIZE, 1), [""; 0]);
    assert!(listed.iter().all(|(_, at)| at.start >> 63 == 1));
    let mut sorted: Vec<_> = listed.iter().map(|(_, at)| at).collect();
    sorted.sort_by_key(|at| at.start);
    assert!(sorted.windows(2).all(|pair| pair[0].end <= pair[1].start), "{listed:x?}");
}

#[test]
fn hidden_addresses_stay_hidden() {
    let before = fs::read(KPTR_RESTRICT).unwrap();
    fs::write(KPTR_RESTRICT, "2").unwrap();
    let output = shell("spe-agent list maps");
    fs::write(KPTR_RESTRICT, before).unwrap();
    assert_one_line(&output, &["kptr_restrict"]);
}
