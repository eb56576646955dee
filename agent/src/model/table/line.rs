//! One row of a table.

use std::{ops::Range, sync::Arc};

use super::{PackedRow, RecordingProfile, TaskKey};
use crate::{
    base::Time,
    model::{Counts, Detail, Dimension, Gap, Name, UNKNOWN},
    symbol::{Frames, Unknown},
};

/// A row, as a format sees it.
#[derive(Clone, Copy)]
pub struct Line<'a>(pub(super) &'a RecordingProfile, pub(super) &'a PackedRow);

pub enum Value<'a> {
    Text(&'a str),
    Number(Option<u32>),
    Address(Option<u64>),
}

impl TaskKey {
    /// `key` must be `comm`, `pid`, `tid` or `cpu`.
    pub fn value(&self, key: Dimension) -> Value<'_> {
        match key {
            Dimension::Pid => Value::Number(self.process.map(|process| process.0)),
            Dimension::Tid => Value::Number(self.thread.map(|thread| thread.0)),
            Dimension::Cpu => Value::Number(self.cpu.map(|cpu| cpu.0)),
            _ => Value::Text(&self.comm),
        }
    }
}

impl<'a> Line<'a> {
    /// The row's value for `key`, which must be one of the table's keys.
    pub fn value(self, key: Dimension) -> Value<'a> {
        let Self(table, row) = self;
        let task = self.task();
        let (addresses, category) =
            (row.addresses.as_deref(), table.amounts[row.amounts.start as usize].0);
        match key {
            Dimension::Comm | Dimension::Pid | Dimension::Tid | Dimension::Cpu => task.value(key),
            Dimension::Dso => Value::Text(&table.name_tables.files[row.named.file as usize].name),
            Dimension::Sym => Value::Text(
                row.named
                    .function
                    .get()
                    .map_or(UNKNOWN, |index| &table.name_tables.functions[index as usize]),
            ),
            Dimension::Mem => Value::Text(category.kind().name()),
            Dimension::Tlb => Value::Text(category.tlb().name()),
            Dimension::Pc => Value::Address(addresses.and_then(|it| Some(it.pc?.0))),
            Dimension::Daddr => Value::Address(addresses.and_then(|it| Some(it.data?.0))),
            Dimension::Paddr => Value::Address(addresses.and_then(|it| it.physical)),
            Dimension::LocalWeight => Value::Number(self.detail().and_then(|it| it.local_weight)),
            _ => Value::Text(self.name(key).map_or(UNKNOWN, |name| &name.text)),
        }
    }

    fn task(self) -> &'a TaskKey {
        &self.0.name_tables.tasks[self.1.task as usize]
    }

    fn detail(self) -> Option<&'a Detail> {
        self.0.name_tables.details.get(self.1.detail as usize)
    }

    fn name(self, key: Dimension) -> Option<&'a Name> {
        self.detail()?.name(key)
    }

    /// The start of the row's interval.
    pub fn interval(self) -> Option<Time> {
        self.task().interval
    }

    /// Why the row's function is unknown. Of several reasons, that of its largest part.
    pub fn unknown(self) -> Option<Unknown> {
        self.1.named.function.get().err().filter(|_| self.0.keys.contains(&Dimension::Sym))
    }

    /// Why `key`, if it is one of the drill-down, has no name here.
    pub fn gap(self, key: Dimension) -> Option<Gap> {
        self.name(key)?.gap
    }

    /// The row's source line and the calls that inlined it, if `line` is a key.
    pub fn frames(self) -> Option<&'a Frames> {
        Some(&self.detail()?.source.as_ref()?.frames)
    }

    /// The row's call stack, outermost first, if the query was by stack.
    pub fn stack(self) -> &'a [Arc<str>] {
        self.detail().map_or(&[], |detail| &detail.stack)
    }

    /// The file and the function that the row's samples call, if the query was for calls.
    pub fn callee(self) -> Option<[&'a str; 2]> {
        Some(self.detail()?.callee.as_ref()?.each_ref().map(|name| &**name))
    }

    /// The latency lost by all rows of this row's interval, and their stall.
    pub fn cycles_of_all(self) -> [u64; 2] {
        self.0.cycles.get(&self.interval()).copied().unwrap_or_default()
    }

    /// The figure by which the row is ranked.
    pub fn weight(self) -> u64 {
        self.1.weight
    }

    pub fn counts(self) -> Counts {
        let mut counts = Counts::default();
        self.add_to(&mut counts);
        counts
    }

    pub fn add_to(self, counts: &mut Counts) {
        let Range { start, end } = self.1.amounts;
        let amounts = &self.0.amounts[start as usize..end as usize];
        for &(category, amount) in amounts {
            counts.add(category, self.0.large.unpack(amount));
        }
    }
}
