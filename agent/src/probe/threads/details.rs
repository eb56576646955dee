//! The maps of the probes that look at single calls.

use agent_common::threads::{
    Fetch, FrameIndex, MAX_FETCHES, MAX_TESTS, Shape, Test, ThreadSettings,
};
use anyhow::{Context, Result};

use super::{kept_calls::KeptCalls, part_rows::PartRows};
use crate::{
    base::{CpuSet, Slot},
    sys::bpf::{Array, Unlinked},
    targets::{CallProgram, CallQuery},
};

#[derive(Clone, Copy)]
pub struct DetailPlan<'a> {
    pub query: &'a CallQuery,
    /// How many of the dearest calls to keep, or 0 for all above a threshold.
    pub slowest: u32,
    /// A bit for each counter by which calls are ranked.
    pub ranked: u32,
    /// The possible CPUs that `-C` leaves out.
    pub unreported: &'a CpuSet,
}

pub struct DetailMaps {
    pub rows: Option<PartRows>,
    pub kept: Option<KeptCalls>,
    fetches: Array<Fetch>,
    tests: Array<Test>,
    /// The first of calibration's slots.
    targets: u32,
}

impl DetailMaps {
    pub(super) fn create(
        object: &mut Unlinked,
        plan: DetailPlan<'_>,
        settings: ThreadSettings,
        (shape, possible): (Shape, &CpuSet),
    ) -> Result<Self> {
        let ThreadSettings { slots, stacks, targets, key_bytes, .. } = settings;
        object.create("FRAME_DETAILS", FrameIndex::count(stacks))?;
        object.create("THREAD_DETAILS", stacks)?;
        let rows = (!plan.query.keys.is_empty())
            .then(|| PartRows::create(object, shape, key_bytes as usize, possible.len()));
        let rows = rows.transpose()?;
        let kept = (plan.query.keeps_calls)
            .then(|| KeptCalls::create(object, settings, possible, plan.unreported));
        Ok(Self {
            rows,
            kept: kept.transpose()?,
            fetches: object.array("FETCHES", slots * MAX_FETCHES as u32)?,
            tests: object.array("TESTS", slots * MAX_TESTS as u32)?,
            targets,
        })
    }

    /// Tells the probes how to read a target's calls, and has calibration do as much.
    pub fn install(&self, slot: Slot, program: &CallProgram) -> Result<()> {
        for (slot, program) in [(slot.0, program), (self.targets, &program.without_loads())] {
            let mut fetches = (slot * MAX_FETCHES as u32..).zip(&program.fetches);
            let mut tests = (slot * MAX_TESTS as u32..).zip(&program.tests);
            (fetches.try_for_each(|(index, &fetch)| self.fetches.set(index, fetch)))
                .and_then(|()| tests.try_for_each(|(index, &test)| self.tests.set(index, test)))
                .context("cannot steer the probes")?;
        }
        Ok(())
    }
}
