//! `--by caller`: reads, names and deletes the probes' per-caller map entries (rows).

use std::collections::BTreeSet;

use agent_common::threads::RowKey;
use anyhow::Result;
use hashbrown::HashMap;
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};

use super::{backend::Backend, caller_names::CallerNames};
use crate::{
    base::Cpu,
    model::{CallerKey, TargetStats},
    output::Notes,
    probe::CallerRows,
    profile::CallerLedger,
    sys::Topology,
    targets::{TargetKind, ThreadFilter},
};

pub struct CallerAccounting {
    rows: CallerRows,
    ledger: CallerLedger,
    names: CallerNames,
    /// The rows of user code, by process.
    processes: HashMap<u64, Vec<RowKey>>,
    /// The processes that were gone at the last check. Their threads are off the CPUs by the next.
    ended: BTreeSet<u64>,
    was_full: bool,
}

impl CallerAccounting {
    /// `None` unless the probes split their totals by caller.
    pub fn open<'a>(
        backend: &mut dyn Backend,
        codes: impl Iterator<Item = &'a TargetKind> + Clone,
        filter: &ThreadFilter,
        topology: &Topology,
    ) -> Result<Option<Self>> {
        let rows = backend.threads_mut().and_then(|threads| threads.caller_rows.take());
        let Some(rows) = rows else { return Ok(None) };
        Ok(Some(Self {
            rows,
            ledger: CallerLedger::new(backend.layout(), &topology.possible),
            names: CallerNames::open(codes, filter, &topology.online)?,
            processes: HashMap::new(),
            ended: BTreeSet::new(),
            was_full: false,
        }))
    }

    pub fn ledger(&mut self) -> &mut CallerLedger {
        &mut self.ledger
    }

    pub fn needs_tending(&self) -> bool {
        self.names.follows_processes()
    }

    /// Reopens the mapping events of a CPU that has come online.
    pub fn reopen(&mut self, cpu: Cpu) -> Result<()> {
        self.names.reopen(cpu)
    }

    /// Names new callers while their processes live, and deletes the rows of ended processes.
    pub fn tend(&mut self) {
        self.learn_of_new_rows();
        for process in std::mem::take(&mut self.ended).into_iter().filter(|&id| has_ended(id)) {
            let keys = self.processes.remove(&process).unwrap_or_default();
            for key in &keys {
                if let Some(last) = self.rows.remove(key) {
                    self.ledger.advance(*key, &last, || self.names.of(key.caller));
                    self.ledger.forget(key);
                }
            }
            for key in keys {
                self.names.forget(key.caller);
            }
        }
        self.ended = self.processes.keys().copied().filter(|&id| has_ended(id)).collect();
    }

    /// Reads all rows. The targets' totals are to be read next.
    pub fn gather(&mut self) -> Result<()> {
        let (keys, mut words) = (self.rows.keys(), Vec::new());
        self.learn_of_new_rows();
        self.names.refresh_kernel(keys.iter().map(|key| key.caller))?;
        for key in keys {
            if self.rows.read(&key, &mut words)? {
                self.ledger.advance(key, &words, || self.names.of(key.caller));
            }
        }
        Ok(())
    }

    /// Warns in the first interval in which callers did not fit in the map.
    pub fn check_room<'a>(
        &mut self,
        mut blocks: impl Iterator<Item = &'a TargetStats>,
        notes: &mut Notes,
    ) {
        if !self.was_full && blocks.any(|block| block.callers.contains_key(&CallerKey::Other)) {
            self.was_full = true;
            notes.note(format_args!(
                "the probes have room for {} places of calls, and count further ones under {}; narrow the targets or the filter",
                self.rows.room(),
 CallerKey::Other
            ));
        }
    }

    fn learn_of_new_rows(&mut self) {
        let (rows, processes) = (&mut self.rows, &mut self.processes);
        self.names.learn(|| {
            let mut new = rows.take_new();
            new.retain(|row| row.key.caller.is_user());
            for row in &new {
                processes.entry(row.key.caller.process).or_default().push(row.key);
            }
            new
        });
    }
}

fn has_ended(process: u64) -> bool {
    kill(Pid::from_raw(process as i32), None) == Err(Errno::ESRCH)
}
