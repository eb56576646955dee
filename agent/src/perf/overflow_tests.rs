//! The attributes of PEBS and IBS, against a fake that refuses what Linux's x86 drivers refuse.

use std::fs;

use nix::{errno::Errno, libc};
use perf_event_open_sys::bindings as abi;

use super::{OverflowOptions, OverflowSource, overflow::OverflowEvent, perf_event::bytes_of};
use crate::{base::Cpu, event::Pmus, model::SampleSource};

const FIELDS: u32 = abi::PERF_SAMPLE_IP
    | abi::PERF_SAMPLE_TID
    | abi::PERF_SAMPLE_TIME
    | abi::PERF_SAMPLE_ADDR
    | abi::PERF_SAMPLE_CALLCHAIN
    | abi::PERF_SAMPLE_DATA_SRC
    | abi::PERF_SAMPLE_WEIGHT_STRUCT;
const IBS_TYPE: u32 = 11;

fn intel(pmu: &str, kind: u32, loads: &str, needs_leader: bool) -> Vec<(String, String)> {
    let kind = kind.to_string();
    let mut files = vec![
        ("type", &*kind),
        ("format/event", "config:0-7"),
        ("format/umask", "config:8-15"),
        ("format/ldlat", "config1:0-15"),
        ("events/mem-loads", loads),
    ];
    files.extend(needs_leader.then_some(("events/mem-loads-aux", "event=0x03,umask=0x82")));
    files.extend(
        [("cpus", "0-1"), ("cpus", "2-3")]
            .into_iter()
            .zip(["cpu_core", "cpu_atom"])
            .filter(|it| it.1 == pmu)
            .map(|it| it.0),
    );
    files.into_iter().map(|(name, text)| (format!("{pmu}/{name}"), text.to_owned())).collect()
}

/// `most_precise` is 0 in a guest without PEBS.
fn find(
    source: SampleSource,
    files: &[(String, String)],
    most_precise: u64,
) -> anyhow::Result<Vec<OverflowEvent>> {
    let sysfs = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::create_dir_all(sysfs.path().join(name).parent().unwrap()).unwrap();
        fs::write(sysfs.path().join(name), text).unwrap();
    }
    let needs_leader = files.iter().any(|(name, _)| name.ends_with("mem-loads-aux"));
    let kernel = |event: &OverflowEvent, _: Cpu| {
        let OverflowEvent { attr, leader, period, .. } = event;
        let excludes = attr.exclude_guest()
            | attr.exclude_host()
            | attr.exclude_idle()
            | attr.exclude_user()
            | attr.exclude_kernel()
            | attr.exclude_hv();
        let is_led = leader.is_some_and(|leader| leader.config == 0x8203);
        match attr.type_ {
            _ if attr.clockid != libc::CLOCK_MONOTONIC
                || leader.is_some_and(|it| it.clockid != attr.clockid) =>
            {
                Err(Errno::EINVAL)
            }
            IBS_TYPE if excludes != 0 || period % 16 != 0 || *period < 144 => Err(Errno::EINVAL),
            _ if attr.precise_ip() > most_precise => Err(Errno::EOPNOTSUPP),
            _ if attr.config == 0x01cd && needs_leader && !is_led => Err(Errno::ENODATA),
            _ => Ok(()),
        }
    };
    let (pmus, cpus) = (Pmus::read(sysfs.path()).unwrap(), "0-3".parse().unwrap());
    let options = OverflowOptions { rate: 1000, copies_stacks: false };
    Ok(OverflowSource::find_with(source, &pmus, &cpus, options, &kernel)?.events)
}

/// The CPUs, the type, `config`, `config1`, the precision and the leader's `config`.
fn described(event: &OverflowEvent) -> String {
    let OverflowEvent { cpus, attr, leader, .. } = event;
    assert_eq!((attr.sample_type, attr.freq(), attr.use_clockid()), (FIELDS.into(), 0, 1));
    let config1: u64 = bytemuck::pod_read_unaligned(&bytes_of(attr)[56..64]);
    let leader = leader.map(|leader| leader.config);
    format!("{cpus} {} {:#x} {config1} p{} {leader:x?}", attr.type_, attr.config, attr.precise_ip())
}

#[test]
fn pebs_takes_each_kind_of_cores_own_event_and_leader() {
    let (core, atom) = ("event=0xcd,umask=0x1,ldlat=3", "event=0xd0,umask=0x5,ldlat=3");
    let hybrid = [intel("cpu_core", 4, core, true), intel("cpu_atom", 10, atom, false)].concat();
    for (files, most_precise, expected) in [
        (intel("cpu", 4, core, false), 2, &["0-3 4 0x1cd 3 p2 None"][..]),
        (intel("cpu", 4, core, true), 3, &["0-3 4 0x1cd 3 p3 Some(8203)"]),
        (hybrid, 3, &["0-1 4 0x1cd 3 p3 Some(8203)", "2-3 10 0x5d0 3 p3 None"]),
    ] {
        let mut found: Vec<_> =
            find(SampleSource::Pebs, &files, most_precise).unwrap().iter().map(described).collect();
        found.sort();
        assert_eq!(found, expected);
    }
    assert!(find(SampleSource::Pebs, &intel("cpu", 4, core, false), 0).is_err());
}

#[test]
fn ibs_counts_operations_and_excludes_nothing() {
    let files = [("ibs_op/type", "11"), ("ibs_op/format/cnt_ctl", "config:19")];
    let files = files.map(|(name, text)| (name.to_owned(), text.to_owned()));
    let found = find(SampleSource::Ibs, &files, 2).unwrap();
    assert_eq!(found.iter().map(described).collect::<Vec<_>>(), ["0-3 11 0x80000 0 p0 None"]);
    assert!(
        find(SampleSource::Pebs, &files, 2).is_err() && find(SampleSource::Ibs, &[], 2).is_err()
    );
}
