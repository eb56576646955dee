//! What a recording's header says of the host.

use std::{env, fs, os::unix::ffi::OsStrExt, path::Path};

use anyhow::Result;
use nix::sys::utsname::uname;

use crate::{
    base::CpuSet,
    perf::{self, RecordConfig},
    perfdata::format::feature,
    record::{
        RecordPlan,
        encode::{
            PerfRecord, Preamble,
            features::{self, Node},
            records::{self, RecordedCpu},
        },
    },
};

const NODES: &str = "/sys/devices/system/node";

/// `conversion` is the `TIME_CONV` record.
pub fn preamble(plan: &RecordPlan, conversion: Option<PerfRecord>) -> Result<Preamble> {
    let (system, cores) = (uname()?, cores(&plan.record_config));
    let mut all = vec![
        features::text(feature::HOSTNAME, system.nodename().as_bytes()),
        features::text(feature::OS_RELEASE, system.release().as_bytes()),
        features::text(feature::VERSION, concat!("spe-agent ", env!("CARGO_PKG_VERSION"))),
        features::text(feature::ARCH, system.machine().as_bytes()),
        features::cpus(&plan.topology),
        features::command_line(&env::args_os().collect::<Vec<_>>()),
        features::pmus(&plan.pmus),
    ];
    all.extend(cores.iter().find_map(|core| core.model).map(features::model));
    all.extend(kibibytes("/proc/meminfo", "MemTotal:").map(features::memory));
    all.extend(nodes().map(|nodes| features::nodes(&nodes)));
    let setup = conversion
        .into_iter()
        .chain((!cores.is_empty()).then(|| records::spe_info(&cores)))
        .collect();
    Ok(Preamble::new(plan.record_config.describe(), all, setup))
}

fn cores(record_config: &RecordConfig) -> Vec<RecordedCpu> {
    let cores = record_config.events.iter().flat_map(|event| {
        let (pmu, min_interval) = (event.pmu.kind, perf::usable_period(1, &event.pmu));
        event.cpus.iter().map(move |cpu| RecordedCpu {
            cpu,
            model: crate::event::midr(cpu),
            pmu,
            min_interval,
        })
    });
    cores.collect()
}

/// The NUMA nodes, without which `perf c2c` refuses a recording.
fn nodes() -> Option<Vec<Node>> {
    let node = |id| {
        let memory = format!("{NODES}/node{id}/meminfo");
        let cpus = fs::read_to_string(format!("{NODES}/node{id}/cpulist")).ok()?.trim().into();
        let (total_kib, free_kib) =
            (kibibytes(&memory, "MemTotal:")?, kibibytes(&memory, "MemFree:")?);
        Some(Node { id, total_kib, free_kib, cpus })
    };
    // The list of nodes has the syntax of a CPU list.
    CpuSet::read(&Path::new(NODES).join("online")).ok()?.iter().map(|id| node(id.0)).collect()
}

fn kibibytes(path: &str, label: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}
