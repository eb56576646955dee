//! The events of a recording, and which of them a record belongs to.

use hashbrown::HashMap;
use perf_event_open_sys::bindings::{
    PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_DATA_SRC, PERF_SAMPLE_STACK_USER, PERF_SAMPLE_TIME,
};

use super::{
    attr::Attr,
    fields::{Fields, Stamp},
};
use crate::{
    base::EventIndex,
    event::{EventCode, generic},
};

pub const MOST_EVENTS: usize = 16_384;
/// An event has an id for each CPU and thread that it was opened on.
const MOST_IDS: usize = 1 << 22;

#[derive(Default)]
pub struct EventList {
    attrs: Vec<Attr>,
    names: Vec<String>,
    by_id: HashMap<u64, EventIndex>,
    /// Includes repeated ids, so that a file cannot make us read one list again and again.
    ids_read: usize,
}

impl EventList {
    /// `None` if there are too many events or ids.
    pub(super) fn add(&mut self, attr: Attr, ids: Fields<'_>) -> Option<()> {
        self.ids_read += ids.0.len() / 8;
        (self.attrs.len() < MOST_EVENTS && self.ids_read <= MOST_IDS).then_some(())?;
        let index = EventIndex(self.attrs.len() as u16);
        self.by_id.extend(ids.all_words().map(|id| (id, index)));
        let Attr { kind, config, .. } = attr;
        let name = generic::name_of(EventCode { kind, config });
        self.names.push(name.unwrap_or_else(|| format!("type={kind},config={config:#x}")));
        self.attrs.push(attr);
        Some(())
    }

    pub(super) fn rename(&mut self, event: EventIndex, name: String) {
        if let Some(old) = self.names.get_mut(usize::from(event.0)).filter(|_| !name.is_empty()) {
            *old = name;
        }
    }

    /// `architecture` is as `uname -m` prints it.
    pub(super) fn ran_on(&mut self, architecture: &str) {
        let is_low = !architecture.contains("64") || architecture == "sparc64";
        self.attrs.iter_mut().for_each(|attr| attr.has_low_kernel = is_low);
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn name(&self, event: EventIndex) -> &str {
        &self.names[usize::from(event.0)]
    }

    pub fn attr(&self, event: EventIndex) -> &Attr {
        &self.attrs[usize::from(event.0)]
    }

    pub fn have_chains(&self) -> bool {
        self.attrs.iter().any(|attr| attr.has(PERF_SAMPLE_CALLCHAIN))
    }

    pub fn have_data_sources(&self) -> bool {
        self.attrs.iter().any(|attr| attr.has(PERF_SAMPLE_DATA_SRC))
    }

    pub fn have_branch_stacks(&self) -> bool {
        self.attrs
            .iter()
            .any(|attr| attr.has(perf_event_open_sys::bindings::PERF_SAMPLE_BRANCH_STACK))
    }

    pub fn of_spe(&self) -> impl Iterator<Item = &Attr> + Clone {
        let named = self.attrs.iter().zip(&self.names);
        named.filter(|(_, name)| name.starts_with("arm_spe")).map(|(attr, _)| attr)
    }

    pub fn have_switches(&self) -> bool {
        self.attrs.iter().any(|attr| attr.has_switches)
    }

    /// Whether samples hold a copy of the user stack, as with `--call-graph dwarf`.
    pub fn copy_stacks(&self) -> bool {
        self.attrs.iter().any(|attr| attr.has(PERF_SAMPLE_STACK_USER))
    }

    pub(super) fn with_id(&self, id: u64) -> Option<EventIndex> {
        self.by_id.get(&id).copied()
    }

    pub(super) fn have_own_clock(&self) -> bool {
        self.attrs.first().is_some_and(|attr| attr.has_own_clock)
    }

    pub(super) fn are_timed(&self) -> bool {
        self.attrs.iter().any(|attr| attr.has(PERF_SAMPLE_TIME) && attr.has_trailers)
    }

    pub(super) fn of_sample(&self, body: &[u8]) -> Option<EventIndex> {
        match self.attrs.first()?.id_of_sample(body) {
            Some(id) if id != 0 && self.attrs.len() > 1 => self.with_id(id),
            _ => Some(EventIndex(0)),
        }
    }

    /// Parses the `sample_id` in `rest`, which is what follows a record's own fields. Records that
    /// perf synthesizes have the id 0, and the first event's layout.
    pub(super) fn stamp(&self, rest: &[u8]) -> Stamp {
        let stamp = self.attrs.first().and_then(|first| {
            let event = first.id_in_trailer(rest).and_then(|id| self.with_id(id));
            event.map_or(first, |event| self.attr(event)).stamp(rest)
        });
        stamp.unwrap_or_default()
    }
}
