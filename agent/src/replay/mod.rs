//! Plays a recording back: finds each record's task and function, on all cores.
//!
//! The reader's thread keeps a [`Machine`] of who ran and what was mapped at any time. *Samples* (SPE
//! records and ordinary samples) wait in a backlog, in chunks called *pieces*, until the machine is
//! complete for their time. They are then walked in batches.

mod amounts;
mod annotate;
mod backlog;
mod branches;
mod call_sampling;
mod category_counts;
mod contend;
mod count;
mod counted;
mod data_mappings;
mod depth;
mod detail;
mod export;
mod files;
mod filter;
mod inclusive;
mod loads;
mod locator;
mod lock;
mod machine;
mod mapping;
mod moved;
mod names;
mod overview;
mod periods;
mod piece;
mod program;
mod query;
mod rank;
mod running;
mod shares;
mod site;
mod sites;
mod store;
mod survey;
mod symbolizer;
mod table;
mod tasks;
mod time_bins;
mod walker;

use std::sync::Mutex;

use anyhow::Result;
use backlog::Backlog;
pub use branches::SampledBranchCounts;
pub use call_sampling::call_sampling;
pub use count::count;
pub use counted::Counted;
pub use export::export;
pub use filter::{Patterns, SampleFilter};
use machine::Machine;
pub use overview::overview;
pub use periods::Periods;
use piece::WorkItem;
pub use query::{Query, StackUse};
use rayon::prelude::*;
pub use shares::shares;
pub use survey::survey;
use walker::Reached;

use crate::{
    perfdata::{Header, Reader, Trouble},
    progress::Progress,
    symbol::DsoLoader,
};

/// A recording, ready to be read once.
pub struct Recording<'a> {
    pub reader: Reader,
    pub loader: &'a DsoLoader,
}

/// What a batch is walked with.
#[derive(Clone, Copy)]
struct ReplayContext<'a> {
    header: &'a Header,
    machine: &'a Machine,
    loader: &'a DsoLoader,
}

/// Gives `walk` every piece, in batches; `walk` returns how far each ring has come. If `machine` is
/// `None`, tasks and mappings are not tracked.
fn replay(
    Recording { reader, loader }: Recording<'_>,
    machine: Option<Machine>,
    mut walk: impl FnMut(ReplayContext<'_>, Vec<WorkItem>) -> Result<Vec<Reached>>,
) -> Result<(Header, Trouble, Machine)> {
    let mut progress = Progress::new(reader.size());
    let needs_machine = machine.is_some();
    let (mut backlog, mut machine) = (Backlog::new(needs_machine), machine.unwrap_or_default());
    let mut play = |backlog: &mut Backlog, machine: &mut Machine, header: &Header| {
        for (time, sideband) in backlog.take_ripe_sideband() {
            machine.apply(time, sideband, header, loader);
        }
        machine.assume_kernel(header);
        while let Some((batch, offset)) = backlog.take_batch() {
            let reached = walk(ReplayContext { header, machine, loader }, batch)?;
            machine.running.forget(reached.into_iter().flatten());
            progress.show(offset);
        }
        anyhow::Ok(())
    };
    let reader = if needs_machine { reader } else { reader.without_sideband() };
    let check_input = reader.checker();
    let (header, trouble) = reader.read(|entry, header, offset| {
        backlog.add(entry, header, offset, &mut machine);
        if backlog.is_due() { play(&mut backlog, &mut machine, header) } else { Ok(()) }
    })?;
    backlog.close();
    play(&mut backlog, &mut machine, &header)?;
    check_input()?;
    Ok((header, trouble, machine))
}

/// Works on all cores, and frees each piece as soon as it is done. The results are in the order of the pieces.
fn each_piece<T: Send>(pieces: Vec<WorkItem>, work: impl Fn(&WorkItem) -> T + Sync) -> Vec<T> {
    pieces.into_par_iter().with_max_len(1).map(|piece| work(&piece)).collect()
}

/// The state of each thread that walks pieces. It is made when the thread first needs it.
struct WorkerPool<W>(Vec<Mutex<Option<W>>>);

impl<W: Default + Send> WorkerPool<W> {
    fn new() -> Self {
        Self((0..rayon::current_num_threads()).map(|_| Mutex::default()).collect())
    }

    /// The results are in the order of the pieces.
    fn map<T: Send>(
        &self,
        pieces: Vec<WorkItem>,
        work: impl Fn(&mut W, &WorkItem) -> T + Sync,
    ) -> Vec<T> {
        each_piece(pieces, |piece| self.with_own(|worker| work(worker, piece)))
    }

    fn with_own<T>(&self, work: impl FnOnce(&mut W) -> T) -> T {
        work(
            lock::lock(&self.0[rayon::current_thread_index().unwrap_or(0)]).get_or_insert_default(),
        )
    }

    /// Like `map`, but a few pieces at a time, for results several times the size of their pieces.
    fn stream<T: Send>(
        &self,
        mut pieces: Vec<WorkItem>,
        work: impl Fn(&mut W, &WorkItem) -> (T, Reached) + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<Vec<Reached>> {
        const MOST_AT_ONCE: usize = 8;
        let mut reached = Vec::new();
        while !pieces.is_empty() {
            let some = pieces.drain(..pieces.len().min(MOST_AT_ONCE)).collect();
            for (result, ring) in self.map(some, &work) {
                take(result)?;
                reached.push(ring);
            }
        }
        Ok(reached)
    }

    fn into_workers(self) -> impl Iterator<Item = W> {
        self.0.into_iter().filter_map(|worker| worker.into_inner().ok()?)
    }
}
