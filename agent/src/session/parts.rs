//! Reads and deletes the probes' map entries for each key (rows).

use std::{collections::BTreeSet, mem, time::Duration};

use agent_common::threads::{NO_TASK, NewRow, RowKey};
use anyhow::Result;
use hashbrown::HashMap;
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use tokio::time::Instant;

use super::{code_names::CodeNames, key_names::KeyNames};
use crate::{
    base::Ticks, model::PartKey, probe::PartRows, profile::PartLedger, sys::cgroups,
    targets::ValueOrigin,
};

/// Listing all cgroups is slow, and they end far less often than processes.
const CHECK_CGROUPS_EVERY: Duration = Duration::from_secs(30);

pub struct PartAccounting {
    pub rows: PartRows,
    pub ledger: PartLedger,
    owned: HashMap<RowOwner, Vec<RowKey>>,
    /// The owners that were gone at the last check. Their threads are off the CPUs by the next.
    ended: BTreeSet<RowOwner>,
    last_cgroup_check: Instant,
}

/// What a row is of no use without.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum RowOwner {
    Task(u64),
    Cgroup(u64),
}

impl PartAccounting {
    pub fn new(rows: PartRows, ledger: PartLedger) -> Self {
        Self {
            rows,
            ledger,
            owned: HashMap::new(),
            ended: BTreeSet::new(),
            last_cgroup_check: Instant::now(),
        }
    }

    /// Names what new rows refer to, while that still exists.
    pub fn learn(&mut self, new: Vec<NewRow>, names: &mut KeyNames, code: &mut CodeNames) {
        for NewRow { time, key } in new {
            if key.caller.is_user() {
                code.locate(key.caller, Ticks(time));
            }
            let word =
                |origin| names.query.word_in(&key, origin).filter(|&id| id != 0 && id != NO_TASK);
            let of_caller = key.caller.is_user().then_some(key.caller.process);
            let task = word(ValueOrigin::Thread).or(word(ValueOrigin::Process)).or(of_caller);
            let cgroup = word(ValueOrigin::Cgroup).filter(|&id| names.cgroup(id).is_some());
            if let Some(owner) = task.map(RowOwner::Task).or(cgroup.map(RowOwner::Cgroup)) {
                self.owned.entry(owner).or_default().push(key);
            }
        }
    }

    /// Deletes the rows of ended threads, processes and cgroups, which makes room for new ones.
    pub fn sweep(&mut self, names: &mut KeyNames, code: &mut CodeNames) {
        let is_over = |owner: &RowOwner| !matches!(owner, &RowOwner::Task(id) if !has_ended(id));
        for owner in mem::take(&mut self.ended).into_iter().filter(is_over) {
            let keys = self.owned.remove(&owner).unwrap_or_default();
            for key in &keys {
                if let Some(last) = self.rows.remove(key) {
                    self.ledger.advance(*key, &last, || PartKey::Values(names.values(key, code)));
                    self.ledger.forget(key);
                }
            }
            for key in keys {
                code.forget(key.caller);
            }
        }
        let is_due = names.query.is_by(ValueOrigin::Cgroup)
            && self.last_cgroup_check.elapsed() >= CHECK_CGROUPS_EVERY;
        let existing = is_due.then(cgroups::paths);
        if let Some(existing) = &existing {
            self.last_cgroup_check = Instant::now();
            let used = self
                .owned
                .values()
                .flatten()
                .filter_map(|key| names.query.word_in(key, ValueOrigin::Cgroup));
            let used: BTreeSet<_> = used.collect();
            names.keep_cgroups(|id| existing.contains_key(&id) || used.contains(&id));
        }
        let is_gone = |owner: &RowOwner| match *owner {
            RowOwner::Task(id) => has_ended(id),
            RowOwner::Cgroup(id) => existing.as_ref().is_some_and(|all| !all.contains_key(&id)),
        };
        self.ended = self.owned.keys().copied().filter(is_gone).collect();
    }

    /// Reads the rows that have these keys.
    pub fn gather(
        &mut self,
        keys: Vec<RowKey>,
        names: &mut KeyNames,
        code: &mut CodeNames,
    ) -> Result<()> {
        let mut words = Vec::new();
        code.refresh_kernel(keys.iter().map(|key| key.caller))?;
        for key in keys {
            if self.rows.read(&key, &mut words)? {
                self.ledger.advance(key, &words, || PartKey::Values(names.values(&key, code)));
            }
        }
        Ok(())
    }
}

fn has_ended(task: u64) -> bool {
    kill(Pid::from_raw(task as i32), None) == Err(Errno::ESRCH)
}
