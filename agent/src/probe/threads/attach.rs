//! Puts probes on each kind of target.

use std::os::fd::OwnedFd;

use agent_common::threads::{Role, Site};
use anyhow::{Context, Result};

use super::{Point, ThreadBackend, UprobeScope, uprobes::Uprobes};
use crate::{
    base::Slot,
    perf::ProbeEvent,
    probe::{Hook, Probes, kprobe_link::KprobeLink},
    sys::bpf::{BtfFunction, ProgramKind, Traced, explained},
    targets::{KernelFunction, Program},
};

impl ThreadBackend {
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
        // The target gets its own copies of the programs, so that its skips are counted apart.
        let load = |name| explained("load", self.load(name, ProgramKind::Breakpoint), None);
        let (entry, exit) = (load("spe_kprobe")?, load("spe_kretprobe")?);
        // The kprobe that is set last runs first, and a kretprobe's hides the return address.
        let on_return =
            (self.settings.by_caller != 0).then(|| ProbeEvent::kretprobe(function)).transpose()?;
        probes.kprobes.push(KprobeLink::new(&entry, ProbeEvent::kprobe(function)?, site.cookie())?);
        let on_return = on_return.map_or_else(|| ProbeEvent::kretprobe(function), Ok)?;
        probes.is_limited = on_return.is_limited();
        probes.kprobes.push(KprobeLink::new(&exit, on_return, site.cookie())?);
        probes.programs = Some([entry, exit]);
        Ok(probes)
    }

    /// Attaches to many user functions at once, since the kernel is slow to close each event.
    pub fn on_user(&self, points: &[Point<'_>], reach: &UprobeScope) -> Result<Probes> {
        let site = |point: &Point| {
            let index =
                point.semaphore.map(|_| self.spans().index_in_file(point.binary, point.offset));
            anyhow::Ok(Site {
                stray_hook: self.index_of(point.stray_hook),
                skipped: point.skipped,
                epilogue: point.epilogue,
                return_hook: self.return_hook(),
                point: index.transpose()?.unwrap_or_default(),
                ..self.site(point.slot, point.hook, point.role)
            })
        };
        let uprobes = points.iter().map(|point| Ok((*point, site(point)?)));
        let uprobes: Vec<_> = uprobes.collect::<Result<_>>()?;
        let mut probes = Probes::new(points.first().context("it has no known exits")?.hook);
        self.uprobes().attach(&mut probes, &uprobes, reach)?;
        Ok(probes)
    }

    /// Registers the uprobes, but sets breakpoints only in the agent. A trap takes longer the more
    /// uprobes the kernel has to search, so calibration needs them there.
    pub fn register(&self, points: &[Point<'_>]) -> Result<Probes> {
        self.on_user(points, &UprobeScope::Agent)
    }

    /// Puts probes on the exits of calibration's function alone.
    pub fn on_exits(
        &self,
        points: &[Point<'_>],
        hook: Hook,
        reach: &UprobeScope,
    ) -> Result<Probes> {
        let exits = points.iter().filter(|point| point.role.contains(Role::EXIT));
        let exits = exits.map(|&point| Point { hook, stray_hook: hook, role: Role::EXIT, ..point });
        self.on_user(&exits.collect::<Vec<_>>(), reach)
    }

    fn uprobes(&self) -> &Uprobes {
        self.uprobes.as_ref().expect("all hooks are planned")
    }

    /// A tracing program that is never attached. Testing it calls the kernel's own test functions.
    pub fn tester(&self, function: &BtfFunction) -> Result<OwnedFd> {
        let program = self.load("spe_tester", ProgramKind::Fentry(Traced::of_kernel(function)));
        Ok(explained("load", program, None)?)
    }

    fn trampoline(
        &self,
        traced: Traced<'_>,
        slot: Slot,
        hook: Hook,
        target: Option<&Program>,
    ) -> Result<Probes> {
        let cookie = self.site(slot, hook, Role::empty()).cookie();
        Probes::on_trampoline(hook, traced, target, cookie, |name, purpose| {
            self.load(name, purpose)
        })
    }

    fn site(&self, slot: Slot, hook: Hook, role: Role) -> Site {
        let hook = self.index_of(hook);
        Site {
            slot: slot.0,
            hook,
            stray_hook: hook,
            return_hook: Site::NO_HOOK,
            role,
            ..Site::default()
        }
    }
}
