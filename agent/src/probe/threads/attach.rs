//! Puts probes on each kind of target.

use std::os::fd::{AsFd, OwnedFd};

use agent_common::threads::{Role, Site};
use anyhow::{Context, Result, bail};

use super::{Threads, UserSites, uprobes::Uprobes};
use crate::{
    perf::Breakpoint,
    probe::{
        BtfFunction, Hook, Probes, Refusal,
        sys::{self, Purpose, Traced},
    },
    spe::Thread,
    target::{Exits, KernelFunction, Program, Slot, UserFunction},
};

impl Threads {
    pub fn on_program(&self, program: &Program, slot: Slot) -> Result<Probes> {
        self.trampoline(Traced::of_program(program)?, slot, Hook::Program, Some(program))
    }

    /// Only trying tells whether fentry works: it depends on the kernel and on the arguments.
    pub fn on_kernel(&self, function: &KernelFunction, slot: Slot) -> Result<Probes> {
        let fentry = function
            .btf
            .as_ref()
            .and_then(|btf| self.trampoline(Traced::of_kernel(btf), slot, Hook::Fentry, None).ok());
        fentry.map_or_else(|| self.kprobes(function, slot), Ok)
    }

    pub fn kprobes(&self, function: &KernelFunction, slot: Slot) -> Result<Probes> {
        let mut probes = Probes::new(Hook::Kprobe);
        let site = self.site(slot, Hook::Kprobe, Role::empty());
        // Copies of its own, so that the kernel counts this target's skips apart.
        let load = |name| Refusal::of("load", self.load(name, Purpose::Breakpoint), None);
        let (entry, exit) = (load("spe_kprobe")?, load("spe_kretprobe")?);
        // The kprobe that is set last runs first, and that of a return probe hides the caller.
        let on_return = self.by_caller.then(|| Breakpoint::kretprobe(function)).transpose()?;
        link(&mut probes, &entry, Breakpoint::kprobe(function)?, site)?;
        let on_return = on_return.map_or_else(|| Breakpoint::kretprobe(function), Ok)?;
        probes.is_limited = on_return.is_limited();
        link(&mut probes, &exit, on_return, site)?;
        probes.programs = Some([entry, exit]);
        Ok(probes)
    }

    pub fn on_user(
        &self,
        function: &UserFunction,
        slot: Slot,
        sites: &UserSites,
    ) -> Result<Probes> {
        let hook = Hook::of_user(function);
        let point = |(address, role)| {
            let stray = if function.owns(address) || hook == Hook::Uretprobe {
                hook
            } else {
                Hook::StrayUprobe
            };
            let site = Site { stray_hook: self.index_of(stray), ..self.site(slot, hook, role) };
            Ok((function.binary.offset_of(address).context("its code is not in its file")?, site))
        };
        let mut probes = Probes::new(hook);
        let points = sites.owned_by(slot).map(point).collect::<Result<Vec<_>>>()?;
        self.uprobes().attach(&mut probes, &function.binary, &points, &sites.anchors)?;
        if hook == Hook::Uretprobe {
            let on_return = [point((function.start, Role::EXIT | Role::RETURNED))?];
            self.uprobes().attach(&mut probes, &function.binary, &on_return, &sites.anchors)?;
        }
        Ok(probes)
    }

    /// Puts probes on a function's exits alone.
    pub fn on_exits(
        &self,
        function: &UserFunction,
        slot: Slot,
        anchors: &[Thread],
    ) -> Result<Probes> {
        let Exits::Instructions(exits) = &function.exits else { bail!("it has no known exits") };
        let site = self.site(slot, Hook::StrayUprobe, Role::EXIT);
        let points: Vec<_> = exits
            .iter()
            .filter_map(|&exit| Some((function.binary.offset_of(exit)?, site)))
            .collect();
        let mut probes = Probes::new(Hook::StrayUprobe);
        self.uprobes().attach(&mut probes, &function.binary, &points, anchors)?;
        Ok(probes)
    }

    fn uprobes(&self) -> &Uprobes {
        self.uprobes.as_ref().expect("all hooks are planned")
    }

    /// A tracing program that is never attached. Testing it calls the kernel's own test functions.
    pub fn tester(&self, function: &BtfFunction) -> Result<OwnedFd> {
        let program = self.load("spe_tester", Purpose::Fentry(Traced::of_kernel(function)));
        Ok(Refusal::of("load", program, None)?)
    }

    fn trampoline(
        &self,
        traced: Traced<'_>,
        slot: Slot,
        hook: Hook,
        target: Option<&Program>,
    ) -> Result<Probes> {
        // The mark is where the trampoline keeps its copy of the first argument.
        let cookie = self.site(slot, hook, Role::SEALED).cookie();
        Probes::on_trampoline(hook, traced, target, cookie, |name, purpose| {
            self.load(name, purpose)
        })
    }

    fn site(&self, slot: Slot, hook: Hook, role: Role) -> Site {
        let hook = self.index_of(hook);
        Site { slot: slot.0, hook, stray_hook: hook, role }
    }
}

pub(super) fn link(
    probes: &mut Probes,
    program: &OwnedFd,
    event: Breakpoint,
    site: Site,
) -> Result<()> {
    let link = sys::link_breakpoint(program.as_fd(), event.as_fd(), site.cookie());
    probes.hold(event);
    probes.hold(Refusal::of("attach", link, None)?);
    Ok(())
}
