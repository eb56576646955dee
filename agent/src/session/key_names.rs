//! From a row's key to the values that it prints as.

use agent_common::threads::{NO_TASK, RowKey};
use hashbrown::HashMap;

use super::code_names::CodeNames;
use crate::{
    base::Slot,
    model::KeyValue,
    sys::cgroups,
    targets::{CallProgram, CallQuery, CallValue, ValueOrigin},
};

pub struct KeyNames {
    pub query: CallQuery,
    pub programs: HashMap<Slot, CallProgram>,
    /// The cgroups that exist, and those that have been seen in calls. `None` if it was gone by then.
    cgroups: HashMap<u64, Option<String>>,
    has_fresh_cgroups: bool,
}

impl KeyNames {
    pub fn new(query: CallQuery) -> Self {
        Self { query, programs: HashMap::new(), cgroups: HashMap::new(), has_fresh_cgroups: false }
    }

    pub fn values(&mut self, key: &RowKey, code: &mut CodeNames) -> Vec<KeyValue> {
        let cgroup = self.query.word_in(key, ValueOrigin::Cgroup).and_then(|id| self.cgroup(id));
        let text = |value: &CallValue| match value.origin {
            _ if self.is_of_no_task(key, value) => Some("[interrupt]".to_owned()),
            ValueOrigin::Cgroup => cgroup.clone(),
            _ => self.programs.get(&Slot(key.slot))?.text(&self.query, value, key),
        };
        let of = |value: &CallValue| match value.origin {
            ValueOrigin::Caller => code.of(key.caller),
            _ => text(value).map_or(KeyValue::Unknown, KeyValue::Text),
        };
        self.query.keys.iter().map(of).collect()
    }

    fn is_of_no_task(&self, key: &RowKey, value: &CallValue) -> bool {
        !value.is_register() && self.query.word_in(key, value.origin) == Some(NO_TASK)
    }

    /// Lets the next cgroup that is not known cause one search.
    pub fn allow_search(&mut self) {
        self.has_fresh_cgroups = false;
    }

    pub fn cgroup(&mut self, id: u64) -> Option<String> {
        if id != NO_TASK
            && !self.cgroups.contains_key(&id)
            && !std::mem::replace(&mut self.has_fresh_cgroups, true)
        {
            self.cgroups.extend(cgroups::paths().into_iter().map(|(id, path)| (id, Some(path))));
        }
        self.cgroups.entry(id).or_default().clone()
    }

    /// Forgets the cgroups that are not `wanted`.
    pub fn keep_cgroups(&mut self, wanted: impl Fn(u64) -> bool) {
        self.cgroups.retain(|&id, _| wanted(id));
    }
}
