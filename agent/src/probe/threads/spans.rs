//! Puts probes on the points of spans. A point gets one probe, however many spans have it.

use std::{
    collections::HashMap,
    ffi::{CStr, CString},
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use agent_common::threads::{PointIndex, ThreadSettings};
use anyhow::{Context, Result};
use nix::errno::Errno;

use super::{
    ThreadBackend,
    point_table::{PointAction, PointTable},
};
use crate::{
    base::Slot,
    perf::ProbeEvent,
    probe::{Hook, PointHook, Probes, kprobe_link::KprobeLink, shared_probe::SharedProbe},
    symbol::Binary,
    sys::bpf::{self, ProgramKind, Traced, Unlinked, explained},
    targets::{KernelFunction, KernelPoint, Span, UserFunction},
};

pub struct SpanProbes {
    pub table: PointTable,
    /// The probes that are attached, by their points and hooks.
    attached: Mutex<HashMap<(PointIndex, Hook), Weak<SharedProbe>>>,
    /// The programs on tracepoints, which a budget may attach again and again.
    programs: Mutex<HashMap<PointIndex, Arc<OwnedFd>>>,
}

impl SpanProbes {
    pub fn create(object: &mut Unlinked) -> Result<Self> {
        let (attached, programs) = Default::default();
        Ok(Self { table: PointTable::create(object)?, attached, programs })
    }

    pub fn index_in_file(&self, binary: &Binary, offset: u64) -> Result<PointIndex> {
        self.table.index_of(format!("{:?}", (binary.real_inode(), offset)))
    }

    pub fn programs(&self) -> Vec<Arc<OwnedFd>> {
        lock(&self.programs).values().cloned().collect()
    }
}

impl ThreadBackend {
    /// Enters a span in the table of points, and probes those in the kernel. The others get their
    /// uprobes from [`Self::on_user`].
    pub fn on_span(&self, span: &Span, slot: Slot) -> Result<Probes> {
        let action =
            |begins| if begins { PointAction::Begin(slot) } else { PointAction::End(slot) };
        self.on_points(span, action, None)
    }

    /// For calibration: probes the points with `hook`, and at each begins and ends a span.
    pub fn on_lone_point(&self, span: &Span, slot: Slot, hook: PointHook) -> Result<Probes> {
        self.on_points(span, |_| PointAction::Both(slot), Some(hook))
    }

    /// Whether the probes on system calls are attached.
    pub fn follows_system_calls(&self) -> bool {
        let is_live = |((_, hook), probe): (&(_, Hook), &Weak<_>)| {
            *hook == Hook::SystemCall && probe.strong_count() > 0
        };
        self.spans.as_ref().is_some_and(|spans| lock(&spans.attached).iter().any(is_live))
    }

    fn on_points(
        &self,
        Span { kernel, user }: &Span,
        action: impl Fn(bool) -> PointAction,
        chosen: Option<PointHook>,
    ) -> Result<Probes> {
        let spans = self.spans();
        let (mut places, mut shared, mut pair) = (Vec::new(), Vec::new(), Vec::new());
        for (point, begins) in kernel {
            let (index, hook, probe) = match point {
                KernelPoint::Function { function, is_return } => {
                    let index = spans.table.index_of(point.key())?;
                    let (hook, probe) = self.on_function(index, function, *is_return, chosen)?;
                    (index, hook, probe)
                }
                KernelPoint::Tracepoint(event) => {
                    let (index, hook) =
                        (spans.table.index_of(point.key())?, Hook::Point(PointHook::Tracepoint));
                    (
                        index,
                        hook,
                        self.on_event((index, hook), "spe_at_event", &CString::new(&**event)?)?,
                    )
                }
                &KernelPoint::SystemCall { call, is_exit } => {
                    // They are calibrated as a pair, so each needs the other.
                    pair = self.on_system_calls()?.into();
                    let probe = Arc::clone(&pair[usize::from(is_exit)]);
                    (PointIndex::of_system_call(call.number, is_exit), Hook::SystemCall, probe)
                }
            };
            places.push((index, hook, *begins));
            if !shared.iter().any(|(known, side)| Arc::ptr_eq(known, &probe) && side == begins) {
                shared.push((probe, *begins));
            }
        }
        for point in user.iter().flat_map(UserFunction::span_points) {
            let offset = point.binary.offset_of(point.passed.address());
            let index = spans
                .index_in_file(&point.binary, offset.context("its code is not in its file")?)?;
            places.push((index, Hook::of_point(point.passed), point.begins));
        }
        // With the ends in place first, no span begins without one.
        places.sort_by_key(|&(.., begins)| begins);
        let mut actions = spans.table.no_actions();
        places.iter().try_for_each(|&(index, _, begins)| actions.add(index, action(begins)))?;

        let mut probes = Probes::new(places.last().context("it has no points")?.1);
        probes.points = places.into_iter().map(|(_, hook, begins)| (hook, begins)).collect();
        probes.points.sort();
        probes.points.dedup();
        probes.is_limited = shared.iter().any(|(probe, _)| probe.is_limited());
        probes.shared = shared;
        probes.hold((actions, pair));
        // What the probes have skipped for other spans before now is not this one's.
        probes.take_runs()?;
        Ok(probes)
    }

    /// Only trying tells whether fentry works.
    fn on_function(
        &self,
        index: PointIndex,
        function: &KernelFunction,
        is_return: bool,
        chosen: Option<PointHook>,
    ) -> Result<(Hook, Arc<SharedProbe>)> {
        let (tracing, trap) = if is_return {
            (PointHook::Fexit, PointHook::Kretprobe)
        } else {
            (PointHook::Fentry, PointHook::Kprobe)
        };
        let by_trampoline =
            function.btf.as_ref().filter(|_| chosen != Some(trap)).and_then(|btf| {
                let (key, traced) = ((index, Hook::Point(tracing)), Traced::of_kernel(btf));
                let kind = if is_return {
                    ProgramKind::Fexit(traced)
                } else {
                    ProgramKind::Fentry(traced)
                };
                let probe = self.shared(key, || {
                    let program = self.load_for(key, "spe_at_fentry", kind)?;
                    let link = bpf::link_traced(program.as_fd(), kind, 0)?;
                    Ok(SharedProbe::new(program.into(), link))
                });
                Some((key.1, probe.ok()?))
            });
        by_trampoline.map_or_else(
            || {
                let key = (index, Hook::Point(trap));
                let probe = self.shared(key, || {
                    let program = self.load_for(key, "spe_at_kprobe", ProgramKind::Breakpoint);
                    let program = explained("load", program, None)?;
                    let event = if is_return { ProbeEvent::kretprobe } else { ProbeEvent::kprobe }(
                        function,
                    )?;
                    let link = KprobeLink::new(&program, event, 0)?;
                    Ok(SharedProbe::on_kprobe(program.into(), link))
                })?;
                Ok((key.1, probe))
            },
            Ok,
        )
    }

    fn on_system_calls(&self) -> Result<[Arc<SharedProbe>; 2]> {
        let key = |is_exit| (PointIndex::of_system_call(0, is_exit), Hook::SystemCall);
        let exit = self.on_event(key(true), "spe_sys_exit", c"sys_exit")?;
        Ok([self.on_event(key(false), "spe_sys_enter", c"sys_enter")?, exit])
    }

    fn on_event(
        &self,
        key: (PointIndex, Hook),
        name: &str,
        event: &CStr,
    ) -> Result<Arc<SharedProbe>> {
        self.shared(key, || {
            let mut programs = lock(&self.spans().programs);
            let program = match programs.get(&key.0) {
                Some(program) => Arc::clone(program),
                None => explained("load", self.load_for(key, name, ProgramKind::Tracepoint), None)?
                    .into(),
            };
            programs.insert(key.0, Arc::clone(&program));
            let link = bpf::link_tracepoint(program.as_fd(), event);
            anyhow::ensure!(
                link.as_ref().err() != Some(&Errno::ENOENT),
                "{} is an event that some tracer has made, and no tracepoint; name its function",
                event.to_string_lossy()
            );
            Ok(SharedProbe::new(program, explained("attach", link, None)?))
        })
    }

    fn shared(
        &self,
        key: (PointIndex, Hook),
        attach: impl FnOnce() -> Result<SharedProbe>,
    ) -> Result<Arc<SharedProbe>> {
        let mut attached = lock(&self.spans().attached);
        if let Some(probe) = attached.get(&key).and_then(Weak::upgrade) {
            return Ok(probe);
        }
        let probe = Arc::new(attach()?);
        attached.insert(key, Arc::downgrade(&probe));
        Ok(probe)
    }

    fn load_for(
        &self,
        (index, hook): (PointIndex, Hook),
        name: &str,
        kind: ProgramKind<'_>,
    ) -> Result<OwnedFd, Errno> {
        let (hook, return_hook) = (self.index_of(hook).into(), self.return_hook().into());
        let settings = ThreadSettings { point: index.0, hook, return_hook, ..self.settings };
        self.object.load(name, kind, &settings, None)
    }

    pub(super) fn spans(&self) -> &SpanProbes {
        self.spans.as_ref().expect("all hooks are planned")
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}
