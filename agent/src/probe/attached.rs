//! The probes of one target, which stay attached until they are dropped.

use std::{
    collections::BTreeSet,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use agent_common::Skips;
use anyhow::{Context, Result};
use nix::errno::Errno;

use super::{kprobe_link::KprobeLink, shared_probe::SharedProbe};
use crate::{
    base::Address,
    disassembly::Passed,
    perf::ProbeEvent,
    sys::bpf::{self, BtfFunction, ProgramInfo, ProgramKind, Runs, Traced, explained},
    targets::{Exits, KernelPoint, Program, Span, TargetKind, UserFunction},
};

/// A way to get probes around a call. Each has its own cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum Hook {
    #[display("fentry on a BPF program")]
    Program,
    #[display("fentry")]
    Fentry,
    #[display("kprobes")]
    Kprobe,
    #[display("uprobes")]
    SteppedUprobe,
    #[display("uprobes whose first instruction is emulated")]
    EmulatedUprobe,
    #[display("uprobes that rewrite the return address")]
    Uretprobe,
    /// A uprobe that begins and ends no call by itself, such as one on the return of a function
    /// that a target tail-calls, when something else has called that function.
    #[display("a lone uprobe")]
    SteppedStray,
    #[display("a lone uprobe that is emulated")]
    EmulatedStray,
    /// The one pair of probes on all system calls.
    #[display("the tracepoints of system calls")]
    SystemCall,
    #[display("{_0} at a span's point")]
    Point(PointHook),
}

/// A way to get one probe on a span's point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum PointHook {
    #[display("a uprobe")]
    Stepped,
    #[display("an emulated uprobe")]
    Emulated,
    #[display("a uprobe on a no-op")]
    Nop,
    #[display("fentry")]
    Fentry,
    #[display("fexit")]
    Fexit,
    #[display("a kprobe")]
    Kprobe,
    #[display("a kretprobe")]
    Kretprobe,
    #[display("a tracepoint")]
    Tracepoint,
}

impl Hook {
    /// The kind of stray uprobe on a return instruction, which only arm64 emulates.
    pub const STRAY_RETURN: Self = Self::stray(cfg!(target_arch = "aarch64"));

    pub const OF_USER_FUNCTIONS: [Self; 4] =
        [Self::SteppedUprobe, Self::EmulatedUprobe, Self::SteppedStray, Self::EmulatedStray];

    pub const fn stray(is_emulated: bool) -> Self {
        if is_emulated { Self::EmulatedStray } else { Self::SteppedStray }
    }

    pub fn is_stray(self) -> bool {
        matches!(self, Self::SteppedStray | Self::EmulatedStray)
    }

    /// Whether it is one probe, and no pair with a call between.
    pub fn is_lone(self) -> bool {
        self.is_stray() || matches!(self, Self::Point(_))
    }

    /// The pair of probes that goes through the same code in the kernel.
    pub fn as_pair(self) -> Self {
        match self {
            Self::Point(PointHook::Fentry | PointHook::Fexit) => Self::Fentry,
            Self::Point(PointHook::Kprobe | PointHook::Kretprobe) => Self::Kprobe,
            Self::Point(PointHook::Tracepoint) => Self::SystemCall,
            other => other,
        }
    }

    /// Whether the way out of this probe and the way into `end` add up to what has been calibrated.
    /// That takes one way in, and no entry that a return probe has hooked somewhere else.
    pub fn is_matched_by(self, end: Self) -> bool {
        let is_return = matches!(self, Self::Point(PointHook::Fexit | PointHook::Kretprobe));
        self == end && !is_return || self.is_uprobe() && end.is_uprobe()
    }

    pub fn of_point(passed: Passed) -> Self {
        Self::Point(match passed {
            Passed::Stepped(_) => PointHook::Stepped,
            Passed::Emulated(_) => PointHook::Emulated,
            Passed::Nop(_) => PointHook::Nop,
        })
    }

    /// The hooks that may turn out to suit some targets, each once.
    pub fn for_all<'a>(targets: impl Iterator<Item = &'a TargetKind>) -> Vec<Self> {
        let mut hooks: BTreeSet<_> = targets.flat_map(Self::candidates).collect();
        let has_spans = hooks.iter().any(|hook| *hook >= Self::SystemCall);
        // A span may begin or end in the middle of a user function's call.
        if has_spans && hooks.iter().any(|hook| hook.is_uprobe() && !hook.is_lone()) {
            hooks.insert(Self::STRAY_RETURN);
        }
        hooks.into_iter().collect()
    }

    pub fn index_in(self, planned: &[Self]) -> usize {
        planned.iter().position(|&hook| hook == self).expect("all hooks are planned")
    }

    pub fn is_uprobe(self) -> bool {
        (Self::SteppedUprobe..=Self::EmulatedStray).contains(&self)
            || matches!(
                self,
                Self::Point(PointHook::Stepped | PointHook::Emulated | PointHook::Nop)
            )
    }

    fn candidates(code: &TargetKind) -> Vec<Self> {
        match code {
            TargetKind::Program(_) => vec![Self::Program],
            TargetKind::Kernel(_) => vec![Self::Fentry, Self::Kprobe],
            TargetKind::User(function) => Self::for_user(function),
            TargetKind::Span(Span { kernel, user }) => {
                let of = |(point, _): &(KernelPoint, _)| match point {
                    KernelPoint::Function { is_return: false, .. } => {
                        [PointHook::Fentry, PointHook::Kprobe].map(Self::Point)
                    }
                    KernelPoint::Function { .. } => {
                        [PointHook::Fexit, PointHook::Kretprobe].map(Self::Point)
                    }
                    KernelPoint::Tracepoint(_) => [Self::Point(PointHook::Tracepoint); 2],
                    KernelPoint::SystemCall { .. } => [Self::SystemCall; 2],
                };
                // SPE learns a point's code from the pair, which has a window.
                let in_kernel = kernel.iter().flat_map(of).flat_map(|hook| [hook, hook.as_pair()]);
                in_kernel.chain(user.iter().flat_map(Self::for_user)).collect()
            }
        }
    }

    fn for_user(function: &UserFunction) -> Vec<Self> {
        let extra = function.extra_probes.iter().map(|probe| &probe.spot);
        let all = || function.implementations();
        let jumps = all().flat_map(|it| &it.jumps);
        let repeating = all().filter(|it| it.entry_repeats()).map(|it| it.entry.is_emulated);
        let strays = jumps.chain(extra).map(|it| it.is_emulated).chain(repeating).map(Self::stray);
        let early = all().any(|it| !it.early_exits.is_empty()).then_some(Self::SteppedStray);
        let returns = all().any(UserFunction::has_unusual_exits).then_some(Self::STRAY_RETURN);
        let points = function.span_points().iter().map(|point| Self::of_point(point.passed));
        strays.chain(early).chain(returns).chain(points).chain([Self::of_user(function)]).collect()
    }

    pub(super) fn of_user(function: &UserFunction) -> Self {
        match &function.exits {
            Exits::Span(points) => Self::of_point(points[0].passed),
            Exits::ReturnAddress => Self::Uretprobe,
            Exits::Instructions(_) if function.entry.is_emulated => Self::EmulatedUprobe,
            Exits::Instructions(_) => Self::SteppedUprobe,
        }
    }
}

pub struct Probes {
    /// For a span, the hook where it begins.
    pub hook: Hook,
    /// A span's points, each with its hook and whether the span begins there.
    pub points: Vec<(Hook, bool)>,
    /// The probes of a span's points in the kernel, which other spans may share.
    pub(super) shared: Vec<(Arc<SharedProbe>, bool)>,
    /// A kprobe and its kretprobe.
    pub(super) kprobes: Vec<KprobeLink>,
    /// Whether the kernel has room for only a few calls in flight.
    pub is_limited: bool,
    /// How many arguments the trampoline saves, if the target is a BPF program's function.
    pub arguments: Option<u32>,
    /// The entry and the exit probe, where the target has its own.
    pub(super) programs: Option<[OwnedFd; 2]>,
    /// Links and their events, dropped last to first.
    held: Vec<Box<dyn Send>>,
    runs: [Runs; 2],
}

impl Probes {
    pub fn new(hook: Hook) -> Self {
        Self {
            hook,
            points: Vec::new(),
            shared: Vec::new(),
            is_limited: false,
            arguments: None,
            programs: None,
            kprobes: Vec::new(),
            held: Vec::new(),
            runs: Default::default(),
        }
    }

    /// Attaches the `spe_entry` and `spe_exit` that `load` gives.
    pub(super) fn on_trampoline<'a>(
        hook: Hook,
        traced: Traced<'a>,
        target: Option<&Program>,
        cookie: u64,
        load: impl Fn(&'static str, ProgramKind<'a>) -> Result<OwnedFd, Errno>,
    ) -> Result<Self> {
        let mut probes = Self::new(hook);
        let (entry, exit) = (ProgramKind::Fentry(traced), ProgramKind::Fexit(traced));
        let target = target.map(|program| program.info.kind);
        let load = |name, purpose| explained("load", load(name, purpose), target);
        let programs = [load("spe_entry", entry)?, load("spe_exit", exit)?];
        // With the exit in place first, no entry is left without one.
        for (program, purpose) in programs.iter().zip([entry, exit]).rev() {
            probes.hold(explained(
                "attach",
                bpf::link_traced(program.as_fd(), purpose, cookie),
                target,
            )?);
        }
        probes.programs = Some(programs);
        probes.arguments = traced.program.map(|it| bpf::saved_arguments(it, traced.type_id));
        Ok(probes)
    }

    /// Whether no link is held, as for a user function, whose uprobes are attached with all others.
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.kprobes.is_empty()
    }

    pub(super) fn link(&mut self, program: &OwnedFd, event: ProbeEvent, cookie: u64) -> Result<()> {
        let link = bpf::link_breakpoint(program.as_fd(), event.as_fd(), cookie);
        self.hold(event);
        self.hold(explained("attach", link, None)?);
        Ok(())
    }

    pub fn hold(&mut self, link: impl Send + 'static) {
        self.held.insert(0, Box::new(link));
    }

    /// Where the probes' own code is.
    pub fn code(&self) -> Result<Vec<Range<Address>>> {
        let counters = self.all_kprobes().filter_map(KprobeLink::counter);
        code_of(self.programs.iter().flatten().chain(counters))
    }

    /// Whether the kernel can skip one of these probes without counting that anywhere.
    pub fn hides_skips(&self) -> bool {
        self.all_kprobes().any(KprobeLink::hides_skips)
    }

    fn all_kprobes(&self) -> impl Iterator<Item = &KprobeLink> {
        self.kprobes.iter().chain(self.shared.iter().filter_map(|(probe, _)| probe.kprobe()))
    }

    /// How often the kernel has skipped these probes, and how many calls it has timed for its BPF
    /// statistics, since this was last asked.
    pub fn take_runs(&mut self) -> Result<(Skips, u64)> {
        let mut now = [Runs::default(); 2];
        for (runs, program) in now.iter_mut().zip(self.programs.iter().flatten()) {
            *runs = Runs::of(program.as_fd())?;
        }
        for (runs, kprobe) in now.iter_mut().zip(&self.kprobes) {
            runs.skipped += kprobe.missed_hits()?;
        }
        for (probe, begins) in &self.shared {
            now[usize::from(!begins)].skipped += probe.skipped()?;
        }
        let last = std::mem::replace(&mut self.runs, now);
        let [entries, exits] =
            [0, 1].map(|probe| now[probe].skipped.saturating_sub(last[probe].skipped));
        Ok((Skips { entries, exits }, now[0].timed - last[0].timed))
    }
}

impl<'a> Traced<'a> {
    pub(super) fn of_program(program: &'a Program) -> Result<Self> {
        let type_id = program.function().context("it has no BTF")?.type_id;
        Ok(Self { type_id, program: Some(program.as_fd()), module: None })
    }

    pub(super) fn of_kernel(function: &'a BtfFunction) -> Self {
        Self {
            type_id: function.type_id,
            program: None,
            module: function.object.as_deref().map(AsFd::as_fd),
        }
    }
}

pub(super) fn code_of<'a>(
    programs: impl Iterator<Item = &'a OwnedFd>,
) -> Result<Vec<Range<Address>>> {
    let code = programs.map(|program| Ok(ProgramInfo::of(program.as_fd())?.code));
    Ok(code.collect::<Result<Vec<_>>>()?.concat())
}

impl UserFunction {
    /// Whether a call can end without a trap of its own, or such a trap can come without a call.
    fn has_unusual_exits(&self) -> bool {
        let is_unusual = |&exit: &Address| !self.owns(exit) || exit == self.entry.address;
        !self.jumps.is_empty()
            || !self.early_exits.is_empty()
            || matches!(&self.exits, Exits::Instructions(exits) if exits.iter().any(is_unusual))
    }
}
