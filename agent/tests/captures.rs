//! Decodes records from real hardware. The captures are other people's, and not in this repository.
//!
//! Expected events are perf 6.1's, and expected levels are the data sources that Arm's spe-parser gives.

use std::collections::BTreeMap;

use recording::captures::{aux_payloads, read as capture};
use spe_agent::{
    internals::{Address, Level, Thread, Ticks},
    spe::{Events, Midr, Operation, Record, Records, SourceTable},
};

const NEOVERSE_N1: Midr = Midr(0x413f_d0c1);

/// The whole records, the bad bytes and the dropped records.
fn decode(bytes: &[u8]) -> (Vec<Record>, u64, u64) {
    let mut records = Records::new(bytes);
    (records.by_ref().collect(), records.damage.bytes, records.damage.records)
}

#[test]
fn a_run_of_bc_on_neoverse_n1() {
    let Some(file) = capture("bc-n1.perf.data") else { return };
    let records: Vec<_> =
        aux_payloads(&file).into_iter().flat_map(|(_, bytes)| Records::new(bytes)).collect();
    assert_eq!(records.len(), 66_401);

    let count = |wanted: fn(Operation) -> bool| {
        records.iter().filter_map(|record| record.operation).filter(|&op| wanted(op)).count()
    };
    assert_eq!(count(|op| matches!(op, Operation::Load(_))), 30_546);
    assert_eq!(count(|op| matches!(op, Operation::Store(_))), 8_913);
    assert_eq!(count(|op| matches!(op, Operation::Branch { .. })), 26_942);

    for (event, expected) in [
        (Events::L1_ACCESS, 30_546),
        (Events::L1_MISS, 62),
        (Events::LLC_ACCESS, 20),
        (Events::LLC_MISS, 20),
        (Events::TLB_ACCESS, 39_459),
        (Events::TLB_MISS, 5),
        (Events::MISPREDICTED, 222),
        (Events::REMOTE, 0),
    ] {
        assert_eq!(
            records.iter().filter(|record| record.events.contains(event)).count(),
            expected,
            "{event:?}"
        );
    }

    let levels = |table| {
        let mut levels = BTreeMap::new();
        for load in
            records.iter().filter(|record| matches!(record.operation, Some(Operation::Load(_))))
        {
            *levels.entry(Level::of_load(load, table)).or_insert(0) += 1;
        }
        levels.into_iter().map(|(level, count)| (level.name(), count)).collect::<Vec<_>>()
    };
    assert_eq!(
        levels(SourceTable::of(NEOVERSE_N1)),
        [("l1", 30_484), ("l2", 42), ("llc", 10), ("peer", 3), ("dram", 7)]
    );
    assert_eq!(levels(None), [("l1", 30_484), ("beyond-l1", 62)]);
}

#[test]
fn a_record_closes_with_an_end_or_a_timestamp() {
    for (name, time) in [("wperf-end.spe", None), ("wperf-ts.spe", Some(Ticks(0x38f_1d5a_726b)))] {
        let Some(bytes) = capture(name) else { return };
        let (records, bad_bytes, dropped) = decode(&bytes);
        assert_eq!((records.len(), bad_bytes, dropped), (1, 0, 0));
        assert_eq!(records[0].time, time);
        assert_eq!(records[0].pc, Some(Address(0x7ffd_bf21_43e0)));
        assert_eq!(records[0].branch_target, Some(Address(0x7ffd_bf21_4408)));
    }
}

#[test]
fn context_packets_of_a_kernel_at_el2() {
    let Some(bytes) = capture("quipper-2rec.spe") else { return };
    let seen: Vec<_> = Records::new(&bytes).map(|record| (record.thread, record.pc)).collect();
    assert_eq!(
        seen,
        [
            (Some(Thread(0x5f80)), Some(Address(0xffff_ba66_eda1_c2d0))),
            (Some(Thread(0xe)), Some(Address(0xffff_ba66_edef_b0e0)))
        ]
    );
}

#[test]
fn another_packet_order_without_data_sources() {
    let Some(bytes) = capture("hiperf-4rec.spe") else { return };
    let (records, bad_bytes, dropped) = decode(&bytes);
    assert_eq!((records.len(), bad_bytes, dropped), (4, 0, 0));
    assert!(records.iter().all(|record| record.source.is_none()));
    assert_eq!((records[0].issue_latency, records[0].total_latency), (Some(6), Some(8)));
    assert_eq!(Level::of_load(&records[0], SourceTable::of(NEOVERSE_N1)), Level::L1);
}

#[test]
fn bad_bytes_cost_only_their_own_records() {
    let Some(bytes) = capture("hiperf-29rec.spe") else { return };
    let (records, bad_bytes, dropped) = decode(&bytes);
    assert_eq!((records.len() as u64 + dropped, bad_bytes), (29, 2));
    assert!(dropped <= bad_bytes);
}

#[test]
fn a_buffer_that_starts_in_the_middle_of_a_record_invents_no_address() {
    let Some(bytes) = capture("hiperf-damaged.spe") else { return };
    let (records, bad_bytes, dropped) = decode(&bytes);
    assert!(bad_bytes > 0 && dropped == 1, "{bad_bytes} {dropped}");
    assert!(records.iter().all(|record| record.pc.is_none()));
}
