//! Targets of our own, which nothing else calls: one for each kind of hook.

use std::{
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use agent_common::{NESTED_CALLS, threads::Gate};
use anyhow::{Context, Result};

use super::{CALIBRATION, Hook, PointHook, ProbeSet, Probes, UprobeScope, idle, points};
use crate::{
    base::Slot,
    profile::BpfStats,
    sys::{
        bpf::{self, ProgramKind, Runs, Unlinked, explained},
        sched,
    },
    targets::{KernelFunction, KernelPoint, Program, Span, SystemCall, TargetKind},
};

const FAILED: &str = "cannot run the calibration target";

/// The BPF programs to calibrate on.
pub struct Programs {
    pub empty: Program,
    /// Calls [`agent_common::NESTED_CALLS`] empty functions.
    pub nested: Program,
}

pub struct CalibrationTarget {
    pub hook: Hook,
    pub slot: Slot,
    pub code: TargetKind,
    caller: CallMethod,
}

enum CallMethod {
    Program(Box<Program>),
    /// The program whose test calls the kernel's function.
    Kernel(OwnedFd),
    User(extern "C" fn()),
    /// A program, each test of which passes a tracepoint once.
    Tracepoint(Box<Program>),
    SystemCall,
}

impl Programs {
    pub fn load() -> Result<Self> {
        let object = Unlinked::parse(CALIBRATION)?.link()?;
        let load = |name| {
            let loaded = object.load(name, ProgramKind::Filter, &(), None);
            Program::with_functions(explained("load", loaded, None)?, |it| object.functions_of(it))
        };
        Ok(Self { empty: load("spe_empty")?, nested: load("spe_nested")? })
    }

    /// The ratio of the empty program's cost to that of `nested`'s calls. Each call also takes the
    /// instructions that make it, and has another prologue. The JIT code's lengths tell how much.
    pub fn empty_for_nested(&self) -> f64 {
        let lengths = |program: &Program| -> Vec<_> {
            program.info.code.iter().map(|code| (code.end.0 - code.start.0) as f64).collect()
        };
        let calls = f64::from(NESTED_CALLS);
        match (&lengths(&self.empty)[..], &lengths(&self.nested)[..]) {
            ([empty], [main, callee]) => empty / (main - empty + calls * callee),
            // The kernel hides the code's addresses.
            _ => 1.0 / calls,
        }
    }

    /// Whether BPF run-time statistics are on. Tries a run, as the sysctl is not the only switch.
    pub fn statistics(&self) -> Result<BpfStats> {
        let before = Runs::of(self.empty.as_fd())?;
        bpf::test_filter(self.empty.as_fd(), 1).context(FAILED)?;
        Ok(if Runs::of(self.empty.as_fd())?.timed > before.timed {
            BpfStats::On
        } else {
            BpfStats::Off
        })
    }
}

impl CalibrationTarget {
    pub fn of_program(program: &Program, slot: Slot) -> Self {
        let (code, caller) =
            (TargetKind::Program(program.clone()), CallMethod::Program(program.clone().into()));
        Self { hook: Hook::Program, slot, code, caller }
    }

    pub fn in_kernel(
        hook: Hook,
        slot: Slot,
        function: &KernelFunction,
        probe_set: &ProbeSet,
    ) -> Result<Self> {
        let (btf, threads) =
            function.btf.as_ref().zip(probe_set.threads()).context("the kernel has no BTF")?;
        let caller = CallMethod::Kernel(threads.tester(btf)?);
        let function = function.clone();
        let code = match hook {
            Hook::Point(kind) => {
                let is_return = matches!(kind, PointHook::Fexit | PointHook::Kretprobe);
                at_point(KernelPoint::Function { function, is_return })
            }
            _ => TargetKind::Kernel(function),
        };
        Ok(Self { hook, slot, code, caller })
    }

    pub fn of_tracepoint(program: &Program, slot: Slot) -> Self {
        let code = at_point(KernelPoint::Tracepoint("bpf_test_finish".into()));
        let caller = CallMethod::Tracepoint(program.clone().into());
        Self { hook: Hook::Point(PointHook::Tracepoint), slot, code, caller }
    }

    pub fn of_system_call(slot: Slot) -> Self {
        let code = TargetKind::Span(Span::of_system_call(SystemCall::IDLE));
        Self { hook: Hook::SystemCall, slot, code, caller: CallMethod::SystemCall }
    }

    pub fn in_agent(hook: Hook, slot: Slot) -> Result<Self> {
        let (function, call) = idle::function(hook)?;
        let code = match hook {
            Hook::Point(_) => TargetKind::Span(Span { kernel: Vec::new(), user: Some(function) }),
            _ => TargetKind::User(function),
        };
        Ok(Self { hook, slot, code, caller: CallMethod::User(call) })
    }

    /// A longer function without probes, if the subject is a function in the agent. Also gives the
    /// cost of the subject's own instructions, as a share of the difference between the two.
    pub fn longer(&self) -> Option<(Self, f64)> {
        let (call, share) = idle::longer(self.hook)?;
        Some((Self { code: self.code.clone(), caller: CallMethod::User(call), ..*self }, share))
    }

    /// The probes count the calling thread's calls, and no other's.
    pub fn attach(&self, probe_set: &ProbeSet) -> Result<Probes> {
        let slot = self.slot;
        let Some(threads) = probe_set.threads() else {
            return probe_set.attach(&self.code, slot);
        };
        threads.introduce()?;
        threads.gates.set(slot, Gate::AGENT)?;
        match &self.code {
            TargetKind::Kernel(function) if self.hook == Hook::Kprobe => {
                threads.kprobes(function, slot)
            }
            TargetKind::User(function) if self.hook.is_stray() => {
                threads.on_exits(&points(&[(slot, function)])?, self.hook, &UprobeScope::Agent)
            }
            TargetKind::User(function) => {
                threads.on_user(&points(&[(slot, function)])?, &UprobeScope::Agent)
            }
            TargetKind::Span(span) if let Hook::Point(hook) = self.hook => {
                let mut probes = threads.on_lone_point(span, slot, hook)?;
                if let Some(function) = &span.user {
                    probes
                        .hold(threads.on_user(&points(&[(slot, function)])?, &UprobeScope::Agent)?);
                }
                Ok(probes)
            }
            code => probe_set.attach(code, slot),
        }
    }

    /// Calls the subject. Reads no clock, because that takes a varying number of instructions.
    pub fn call(&self, calls: u32) -> Result<()> {
        match &self.caller {
            CallMethod::Program(program) => bpf::test_filter(program.as_fd(), calls).map(drop),
            CallMethod::Kernel(tester) => {
                (0..calls).try_for_each(|_| bpf::test_run(tester.as_fd(), &[]))
            }
            CallMethod::User(function) => {
                (0..calls).for_each(|_| function());
                Ok(())
            }
            CallMethod::Tracepoint(program) => {
                (0..calls).try_for_each(|_| bpf::test_filter(program.as_fd(), 1).map(drop))
            }
            CallMethod::SystemCall => {
                (0..calls).for_each(|_| sched::idle_system_call());
                Ok(())
            }
        }
        .context(FAILED)
    }

    /// Calls the subject, and returns the mean time of a call.
    pub fn run(&self, calls: u32) -> Result<Duration> {
        if let CallMethod::Program(program) = &self.caller {
            return bpf::test_filter(program.as_fd(), calls).context(FAILED);
        }
        let start = Instant::now();
        self.call(calls)?;
        Ok(start.elapsed() / calls)
    }
}

fn at_point(point: KernelPoint) -> TargetKind {
    TargetKind::Span(Span { kernel: vec![(point, true)], user: None })
}
