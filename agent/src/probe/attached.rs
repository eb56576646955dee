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

use crate::{
    base::Address,
    perf::ProbeEvent,
    sys::bpf::{self, BtfFunction, ProgramInfo, ProgramKind, Runs, Traced, explained, missed_hits},
    targets::{Exits, Program, TargetKind, UserFunction},
};

/// A way to get probes around a call. Each has its own cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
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
}

impl Hook {
    /// The kind of stray uprobe on a return instruction, which only arm64 emulates.
    pub const STRAY_RETURN: Self = Self::stray(cfg!(target_arch = "aarch64"));

    pub const fn stray(is_emulated: bool) -> Self {
        if is_emulated { Self::EmulatedStray } else { Self::SteppedStray }
    }

    pub fn is_stray(self) -> bool {
        self >= Self::SteppedStray
    }

    /// The hooks that may turn out to suit some targets, each once.
    pub fn for_all<'a>(targets: impl Iterator<Item = &'a TargetKind>) -> Vec<Self> {
        targets.flat_map(Self::candidates).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn index_in(self, planned: &[Self]) -> usize {
        planned.iter().position(|&hook| hook == self).expect("all hooks are planned")
    }

    pub fn is_uprobe(self) -> bool {
        self >= Self::SteppedUprobe
    }

    fn candidates(code: &TargetKind) -> Vec<Self> {
        match code {
            TargetKind::Program(_) => vec![Self::Program],
            TargetKind::Kernel(_) => vec![Self::Fentry, Self::Kprobe],
            TargetKind::User(function) => {
                let extra = function.extra_probes.iter().map(|probe| &probe.spot);
                let strays =
                    function.jumps.iter().chain(extra).map(|it| Self::stray(it.is_emulated));
                let returns = function.has_unusual_exits().then_some(Self::STRAY_RETURN);
                strays.chain(returns).chain([Self::of_user(function)]).collect()
            }
        }
    }

    pub(super) fn of_user(function: &UserFunction) -> Self {
        match function.exits {
            Exits::ReturnAddress => Self::Uretprobe,
            Exits::Instructions(_) if function.entry.is_emulated => Self::EmulatedUprobe,
            Exits::Instructions(_) => Self::SteppedUprobe,
        }
    }
}

pub struct Probes {
    pub hook: Hook,
    /// Whether the kernel has room for only a few calls in flight.
    pub is_limited: bool,
    /// How many arguments the trampoline saves, if the target is a BPF program's function.
    pub arguments: Option<u32>,
    /// The entry and the exit probe, where the target has its own.
    pub(super) programs: Option<[OwnedFd; 2]>,
    /// The links of a kprobe and its kretprobe, which count the hits that missed the programs.
    kprobes: Vec<Arc<OwnedFd>>,
    /// Links and their events, dropped last to first.
    held: Vec<Box<dyn Send>>,
    runs: [Runs; 2],
}

impl Probes {
    pub fn new(hook: Hook) -> Self {
        Self {
            hook,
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
        self.held.is_empty()
    }

    pub(super) fn link(&mut self, program: &OwnedFd, event: ProbeEvent, cookie: u64) -> Result<()> {
        let link = bpf::link_breakpoint(program.as_fd(), event.as_fd(), cookie);
        self.hold(event);
        let link = Arc::new(explained("attach", link, None)?);
        self.kprobes.extend((self.hook == Hook::Kprobe).then(|| Arc::clone(&link)));
        self.hold(link);
        Ok(())
    }

    pub fn hold(&mut self, link: impl Send + 'static) {
        self.held.insert(0, Box::new(link));
    }

    /// Where the probes' own code is.
    pub fn code(&self) -> Result<Vec<Range<Address>>> {
        code_of(self.programs.iter().flatten())
    }

    /// How often the kernel has skipped these probes, and how many calls it has timed for its BPF
    /// statistics, since this was last asked.
    pub fn take_runs(&mut self) -> Result<(Skips, u64)> {
        let Some([entry, exit]) = &self.programs else { return Ok(Default::default()) };
        let mut now = [Runs::of(entry.as_fd())?, Runs::of(exit.as_fd())?];
        for (runs, link) in now.iter_mut().zip(&self.kprobes) {
            runs.skipped += missed_hits(link.as_fd());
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
    pub(super) fn owns(&self, address: Address) -> bool {
        self.own_code.iter().any(|code| code.contains(&address))
    }

    /// Whether a call can end without a trap of its own, or such a trap can come without a call.
    fn has_unusual_exits(&self) -> bool {
        let is_unusual = |&exit: &Address| !self.owns(exit) || exit == self.entry.address;
        !self.jumps.is_empty()
            || matches!(&self.exits, Exits::Instructions(exits) if exits.iter().any(is_unusual))
    }
}
