//! Estimates the calls of all functions at once from SPE's branches, before any is probed.

use std::{cmp::Reverse, time::Duration};

use anyhow::Result;
use hashbrown::HashMap;
use tokio::time::Instant;

use super::unwinder::StackFunction;
use crate::{
    base::{Address, Thread},
    event::{Pmus, SpePmuEvent},
    model::{CallSampling, Estimate, SampledCalls},
    perf::{Capture, Drained, Privileges, RecordConfig, RecordScope, RingNeeds, SpeCpus},
    spe::{Decoder, Midr},
    sys::{Topology, page_size},
};

const EVENT: &str = "arm_spe/load_filter=1,store_filter=1,branch_filter=1,jitter=1/";
/// The period for each CPU that can be busy, so that the agent's work does not grow with them.
const PERIOD: u64 = 32_768;
const RING_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct SampledBranches {
    /// `None` once sampling has stopped.
    capture: Option<(Capture, Instant)>,
    decoder: Decoder,
    period: Option<Estimate>,
    favours_branch_targets: bool,
    length: Duration,
    functions: HashMap<StackFunction, SampledCalls>,
    /// The sampled calls by the callee, and then by the caller.
    callers: HashMap<StackFunction, HashMap<StackFunction, u64>>,
}

impl SampledBranches {
    pub fn start(scope: RecordScope, busy_cpus: usize) -> Result<Self> {
        let (online, pmus) = (Topology::online()?, Pmus::of_host()?);
        let cpus = SpeCpus::find(&pmus, &online)?.cpus();
        anyhow::ensure!(cpus == online, "some CPUs have no SPE");
        let period = PERIOD * busy_cpus as u64;
        let needs = RingNeeds {
            data: None,
            aux: Some(RING_BYTES),
            watches_kernel_code: false,
            online_cpus: online.len(),
            sampled_cpus: online.len(),
            page_size: page_size(),
        };
        let mut capture = Capture::open(&RecordConfig {
            events: SpePmuEvent::resolve(&[EVENT], period, &pmus, &online)?,
            counters: Vec::new(),
            scope,
            threads: Vec::new(),
            sizes: needs.fit(Privileges::of_process(online.len())?.lockable)?,
            online,
            overwrites: false,
            data_mappings: false,
            switches: false,
        })?;
        capture.start_sampling()?;
        Ok(Self {
            capture: Some((capture, Instant::now())),
            period: Some(Estimate::of_jittered(period)),
            favours_branch_targets: cpus
                .iter()
                .filter_map(crate::event::midr)
                .any(Midr::favours_branch_targets),
            ..Self::default()
        })
    }

    /// Frees SPE for others. The estimates stay.
    pub fn stop(&mut self) {
        self.capture = None;
    }

    /// `function_at` also says whether the address is the function's first.
    pub fn drain(
        &mut self,
        mut function_at: impl FnMut(Option<Thread>, Address) -> Option<(StackFunction, bool)>,
    ) -> Result<()> {
        let Some((capture, start)) = &mut self.capture else { return Ok(()) };
        capture.restart()?;
        self.length = start.elapsed();
        let has_lost = capture.drain(|_, drained| {
            let Drained::Aux { bytes, .. } = drained else { return };
            self.decoder.decode(bytes, |record| {
                let own = record.pc.and_then(|pc| function_at(record.thread, pc)).map(|it| it.0);
                if let Some(own) = own {
                    self.functions.entry(own).or_default().operations += 1;
                }
                if let Some((callee, true)) =
                    record.call_target().and_then(|it| function_at(record.thread, it))
                {
                    self.functions.entry(callee).or_default().entries += 1;
                    if let Some(own) = own {
                        *self.callers.entry(callee).or_default().entry(own).or_default() += 1;
                    }
                }
            });
        })?;
        self.period.take_if(|_| has_lost);
        Ok(())
    }

    fn sampling(&self) -> CallSampling {
        CallSampling { period: self.period, favours_branch_targets: self.favours_branch_targets }
    }

    pub fn calls_a_second(&self, function: StackFunction) -> Option<Estimate> {
        let (calls, seconds) =
            (self.functions.get(&function)?.calls(self.sampling())?, self.length.as_secs_f64());
        Some(Estimate { value: calls.value / seconds, error: calls.error / seconds })
    }

    /// The calls a second that the samples make certain, whatever the CPU favours.
    pub fn fewest_calls_a_second(&self, function: StackFunction) -> Option<f64> {
        Some(
            self.functions.get(&function)?.fewest_calls(self.sampling())?
                / self.length.as_secs_f64(),
        )
    }

    pub fn operations_per_call(&self, function: StackFunction) -> Option<Estimate> {
        self.functions.get(&function)?.operations_per_call(self.sampling())
    }

    /// The most frequent one first.
    pub fn callers(&self, function: StackFunction) -> Vec<StackFunction> {
        let mut callers: Vec<_> = self.callers.get(&function).into_iter().flatten().collect();
        callers.sort_by_key(|&(caller, calls)| (Reverse(calls), caller));
        callers.into_iter().map(|(&caller, _)| caller).collect()
    }
}
