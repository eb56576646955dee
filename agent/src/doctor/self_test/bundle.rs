//! One file with all that a regression test needs to know of a real machine.
//!
//! It has no host name, and its SPE records are of the agent's own thread in user space.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::{L1_BYTES, ROUNDS, Workload};
use crate::{
    base::CpuSet,
    doctor::{Examination, check::Id, hardware::bound_to},
    event::Pmus,
    event::midr,
    perf::{SpeCpus, trial},
    probe::trial::workloads::{Chain, WalkFunction},
    sys::Topology,
};

/// About 300 samples of each workload, which take 26 KB of the file.
pub(super) const RECORDED_WALKS: u64 = 100;
const PERIOD: u64 = 16_384;

#[derive(Serialize, Deserialize)]
pub struct Bundle {
    /// The version of this format.
    #[serde(rename = "bundle")]
    pub(super) version: u32,
    /// What `--format json` prints.
    pub(super) doctor: serde_json::Value,
    /// The CPUs of each `MIDR_EL1`.
    pub(super) models: BTreeMap<String, String>,
    /// The files in sysfs of the cores' PMUs and of SPE, by their paths from the PMUs' directory.
    pub(super) pmus: BTreeMap<String, String>,
    pub(super) recordings: Vec<WorkloadRecording>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct WorkloadRecording {
    pub workload: String,
    pub calls: u64,
    pub midr: Option<String>,
    /// How many operations a record stands for.
    pub mean_interval: f64,
    /// The bytes of SPE's buffer, in Base64.
    pub spe: String,
}

impl Bundle {
    /// `doctor` is the examination as JSON.
    pub fn of(examination: &Examination, doctor: &str) -> Result<Self> {
        let (pmus, online) = (Pmus::of_host()?, Topology::online()?);
        let mut models = BTreeMap::<_, Vec<_>>::new();
        for (cpu, model) in online.iter().filter_map(|cpu| Some((cpu, midr(cpu)?))) {
            models.entry(model.to_string()).or_default().push(cpu);
        }
        let listed = |(model, cpus)| (model, CpuSet::from_iter(cpus).to_string());
        let described = pmus.iter().filter(|pmu| pmu.is_core || pmu.is_spe());
        let sampled =
            examination.self_test.as_ref().filter(|_| examination.checks.passed(Id::SpeSampling));
        let recordings =
            sampled.map(|results| record(&SpeCpus::find(&pmus, &online)?, results.chase_bytes));
        Ok(Self {
            version: 1,
            doctor: serde_json::from_str(doctor)?,
            models: models.into_iter().map(listed).collect(),
            pmus: described.flat_map(crate::event::Pmu::description).collect(),
            recordings: recordings.transpose()?.unwrap_or_default(),
        })
    }
}

fn record(spe: &SpeCpus, chase_bytes: u64) -> Result<Vec<WorkloadRecording>> {
    let workloads = [
        (Workload::L1Loop, WalkFunction::Near, L1_BYTES),
        (Workload::Chase, WalkFunction::Far, chase_bytes as usize),
    ];
    bound_to(&spe.cpus(), |cpu| {
        let record = |(workload, walker, bytes): (Workload, _, _)| {
            let mut chain = Chain::new(bytes)?;
            let work = || (0..RECORDED_WALKS).for_each(|_| chain.walk(walker, ROUNDS));
            let (records, mean_interval) = trial::record_own_thread(spe, cpu, PERIOD, work)?;
            Ok(WorkloadRecording {
                workload: workload.to_string(),
                calls: RECORDED_WALKS,
                midr: midr(cpu).map(|model| model.to_string()),
                mean_interval,
                spe: BASE64_STANDARD.encode(records),
            })
        };
        workloads.into_iter().map(record).collect()
    })
}
