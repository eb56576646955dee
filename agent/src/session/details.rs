//! A run's part in looking at single calls: for `--by`, `--filter` and `--slowest`.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    code_names::CodeNames, key_names::KeyNames, parts::PartAccounting,
    slow_calls::SlowCallAccounting,
};
use crate::{
    base::{Cpu, Slot},
    model::{PartKey, TargetStats},
    output::Notes,
    probe::{DetailMaps, RawCall},
    profile::{Merge, PartLedger, Pooled},
    targets::{CallQuery, CallTypes, TargetKind},
};

pub struct DetailAccounting {
    maps: DetailMaps,
    parts: Option<PartAccounting>,
    pub slow: Option<SlowCallAccounting>,
    names: KeyNames,
    pub code: CodeNames,
    was_full: bool,
}

impl DetailAccounting {
    pub fn new(
        maps: DetailMaps,
        query: CallQuery,
        parts: Option<PartAccounting>,
        slow: Option<SlowCallAccounting>,
    ) -> Self {
        Self {
            maps,
            parts,
            slow,
            names: KeyNames::new(query),
            code: CodeNames::default(),
            was_full: false,
        }
    }

    /// Tells the probes how to read a target's values. It fails if the target lacks one.
    pub fn add_target(
        &mut self,
        slot: Slot,
        code: &TargetKind,
        types: &mut CallTypes,
    ) -> Result<()> {
        let program = types.program(&self.names.query, code)?;
        self.maps.install(slot, &program)?;
        self.names.programs.insert(slot, program);
        Ok(())
    }

    pub fn ledger(&mut self) -> Option<&mut PartLedger> {
        self.parts.as_mut().map(|parts| &mut parts.ledger)
    }

    /// Names what is new while its process lives, and makes room in the map of rows.
    pub fn tend(&mut self) {
        self.learn();
        if let Some(parts) = &mut self.parts {
            parts.sweep(&mut self.names, &mut self.code);
        }
    }

    /// Reads all rows. The targets' totals are to be read next.
    pub fn gather(&mut self) -> Result<()> {
        let keys = self.parts.as_ref().map(|parts| parts.rows.keys()).unwrap_or_default();
        self.learn();
        self.parts
            .as_mut()
            .map_or(Ok(()), |parts| parts.gather(keys, &mut self.names, &mut self.code))
    }

    /// Adds a target's parts and slow calls to the `blocks` that `merge` has made of `pooled`.
    pub fn add_to(
        &mut self,
        blocks: &mut BTreeMap<Option<Cpu>, TargetStats>,
        (slot, pooled): (Slot, &Pooled),
        (merge, timed): (&Merge<'_>, f64),
        notes: &mut Notes,
    ) {
        if let Some(parts) = &mut self.parts {
            parts.ledger.add_to(blocks, (slot, pooled), merge, timed);
            if !self.was_full && blocks.values().any(TargetStats::has_spilled) {
                self.was_full = true;
                notes.note(format_args!(
                    "the probes have room for {} rows of --by, and count further calls under {}; narrow the targets, the keys or the filter",
                    parts.rows.room(),
                    PartKey::OTHER
                ));
            }
        }
        if let Some(slow) = &mut self.slow {
            slow.add_to(blocks, slot, |raw: &RawCall| {
                merge.call(Cpu(raw.call.cpu), &raw.lanes, pooled, timed)
            });
        }
    }

    fn learn(&mut self) {
        let Self { parts, slow, names, code, .. } = self;
        names.allow_search();
        let cut = CodeNames::now();
        let rows = parts.as_mut().map(|parts| (parts.rows.take_new(), parts));
        let calls = slow.as_mut().map(|slow| (slow.maps.drain(), slow));
        code.catch_up();
        if let Some((new, parts)) = rows {
            parts.learn(new, names, code);
        }
        if let Some((new, slow)) = calls {
            slow.learn(new, names, code);
        }
        code.forget_before(cut);
    }
}
