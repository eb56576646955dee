//! Uprobes that share an event in tracefs, which tasks can inherit.

use std::{
    io,
    os::fd::AsFd,
    path::PathBuf,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{errno::Errno, sched::sched_getaffinity, unistd::gettid};
use perf_event_open_sys::bindings::{
    PERF_SAMPLE_READ, PERF_SAMPLE_TID, PERF_TYPE_TRACEPOINT, perf_event_attr,
};

use super::{Definition, PerfEvent, ProbeEvent, ProbePmu, attributes_of, explain, open};
use crate::{base::Thread, event::EventCode};

/// Many uprobes under one tracepoint. They are set wherever any of its perf events reaches, and a
/// program that is attached to one of those runs for all.
#[derive(Clone)]
pub struct UprobeEvent {
    definition: Arc<Definition>,
    id: u64,
    /// The place of the first uprobe, for messages.
    what: String,
}

pub struct UprobePlace {
    pub path: PathBuf,
    pub offset: u64,
    /// The offset of a USDT semaphore that the kernel is to raise, or 0.
    pub semaphore: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heirs {
    Threads,
    ThreadsAndProcesses,
}

impl UprobeEvent {
    pub fn define(places: &[UprobePlace], is_return: bool) -> Result<Self> {
        let failed = |error: io::Error, what: &str| {
            explain(error.raw_os_error().unwrap_or(Errno::EACCES as i32), ProbePmu::User, what)
        };
        let written = |UprobePlace { path, offset, semaphore }: &UprobePlace| match semaphore {
            0 => format!("{}:{offset:#x}", path.display()),
            _ => format!("{}:{offset:#x}({semaphore:#x})", path.display()),
        };
        let places: Vec<_> = places.iter().map(written).collect();
        let what = places.first().context("an event needs a uprobe")?.clone();
        let definition = Definition::for_uprobes().map_err(|error| failed(error, &what))?;
        for place in &places {
            let kind = if is_return { "r" } else { "p" };
            definition.add(kind, place).map_err(|error| failed(error, place))?;
        }
        let id = definition.tracepoint_id().context("tracefs does not show a new uprobe")?;
        Ok(Self { definition: definition.into(), id, what })
    }

    /// Sets the uprobes in the address space of `thread`, or with `None` in all processes.
    pub fn open(&self, thread: Option<Thread>) -> Result<ProbeEvent> {
        self.open_with(self.attributes(), thread)
    }

    /// Sets the uprobes for `thread`, and for the `heirs` that descend from it from now on.
    pub fn open_inherited(&self, thread: Thread, heirs: Heirs) -> Result<ProbeEvent> {
        let mut attr = inherited(self.attributes());
        attr.set_inherit_thread((heirs == Heirs::Threads).into());
        self.open_with(attr, Some(thread))
    }

    /// Opens an event that sets no breakpoint, since its thread has ended. Attach BPF programs
    /// here: a task that inherited a program's event would detach the program by exiting, and
    /// breakpoints would outlast the slow detaching.
    pub fn open_for_nobody(&self) -> Result<ProbeEvent> {
        let mut attr = self.attributes();
        // The kernel then sets no breakpoints before an `exec`.
        attr.set_enable_on_exec(1);
        let (id, opened) = thread::scope(|scope| {
            let open = || (gettid(), self.open_with(attr, Some(Thread(0))));
            thread::Builder::new().spawn_scoped(scope, open).map(thread::ScopedJoinHandle::join)
        })?
        .expect("opening does not panic");
        // The thread keeps the agent's `mm` for a moment after the join. The kernel would meanwhile
        // take the agent to have its breakpoints already, and set none for calibration.
        while sched_getaffinity(id).is_ok() {
            thread::sleep(Duration::from_micros(100));
        }
        opened
    }

    /// Opens dummy events that slow the context switches of this thread and its later children as
    /// much as `count` inherited uprobe events do.
    pub fn imitate(count: usize) -> Result<Vec<impl AsFd>, Errno> {
        // Lazy, because `stays_with_heirs` opens an event, which slows every switch for a second.
        let attributes = |_| {
            let own = (!Self::stays_with_heirs()).then(dummy);
            own.into_iter().chain([inherited(dummy())])
        };
        (0..count).flat_map(attributes).map(|attr| PerfEvent::open(attr, None, None)).collect()
    }

    /// Whether inherited events stay with their tasks. Before Linux 6.12, tasks with the same ones
    /// swap them at a context switch, and a task that exits takes away the other's uprobes.
    pub fn stays_with_heirs() -> bool {
        static STAYS: OnceLock<bool> = OnceLock::new();
        *STAYS.get_or_init(|| PerfEvent::open(unswappable(dummy()), None, None).is_ok())
    }

    /// The event is disabled: uprobes and their programs still work, and switches cost less.
    fn attributes(&self) -> perf_event_attr {
        let mut attr = attributes_of(EventCode { kind: PERF_TYPE_TRACEPOINT, config: self.id });
        attr.set_disabled(1);
        attr
    }

    fn open_with(&self, attr: perf_event_attr, thread: Option<Thread>) -> Result<ProbeEvent> {
        let event = open(&attr, thread, ProbePmu::User, &self.what)?;
        Ok(ProbeEvent { event, definition: Some(Arc::clone(&self.definition)), is_limited: false })
    }
}

fn dummy() -> perf_event_attr {
    let mut attr = attributes_of(EventCode::DUMMY);
    attr.set_disabled(1);
    attr
}

fn inherited(mut attr: perf_event_attr) -> perf_event_attr {
    attr.set_inherit(1);
    if UprobeEvent::stays_with_heirs() { unswappable(attr) } else { attr }
}

/// The kernel swaps no event whose samples would hold its thread's own count.
fn unswappable(mut attr: perf_event_attr) -> perf_event_attr {
    attr.set_inherit(1);
    attr.sample_type = (PERF_SAMPLE_READ | PERF_SAMPLE_TID).into();
    attr
}
