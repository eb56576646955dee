//! Resolves what the user names into targets that can be probed.

mod filter;
mod hints;
mod kernel;
mod label;
mod outcome;
mod pattern;
mod preemption;
mod program;
mod reload_tracker;
mod resolve;
mod selector;
mod span;
mod spec;
mod stacks;
mod subprogram;
mod tail_call_fix;
mod tail_calls;
mod user;
mod values;
mod version;

use std::{ops::Range, os::fd::AsFd};

use anyhow::Result;
pub use filter::{Cgroup, ThreadFilter};
pub use hints::ChangeHints;
pub use kernel::{KernelFunction, KernelFunctions, KernelSpec, Probeable};
pub use outcome::Absent;
pub use pattern::{Pattern, first_few};
pub use preemption::Preemption;
pub use program::{OWN_PREFIX, Program, loaded_programs};
pub use reload_tracker::ReloadTracker;
pub use resolve::{TargetFlags, TargetSpecs, Targets};
pub use span::{KernelPoint, Span, SystemCall, is_refused as is_refused_tracepoint};
pub use spec::Spec;
pub use stacks::{runs_in, threads_inside};
pub use tail_call_fix::kernel_series;
pub use tail_calls::tail_called_programs;
pub use user::{
    Exits, ExtraProbe, FunctionLookup, SampledFiles, SampledFunction, UserFunction, UserPoint,
    UserSpec, list as user_functions, list_usdt, moved_by,
};
pub use values::{CallProgram, CallQuery, CallTypes, CallValue, ValueOrigin};
pub use version::TargetVersion;

use crate::{
    base::Address,
    model::{BlindSpot, Label},
};

/// The most targets with probes of their own in the kernel, which attaches and detaches them one by one.
pub const MAX_TARGETS: usize = 256;
/// The most with user functions and system calls, which share their probes. Each takes about 4 KiB for each CPU.
pub const MAX_IN_ALL: usize = 1000;
const _: () = assert!(MAX_IN_ALL + 2 <= agent_common::threads::MAX_SLOTS);

#[derive(Clone)]
pub struct Target {
    pub label: Label,
    pub code: TargetKind,
    /// Finds the program that replaces it, if it was named in a way that allows that.
    pub reload_tracker: Option<ReloadTracker>,
}

#[derive(Clone)]
pub enum TargetKind {
    Program(Program),
    Kernel(KernelFunction),
    User(UserFunction),
    Span(Span),
}

impl TargetKind {
    pub fn program(&self) -> Option<&Program> {
        if let Self::Program(program) = self { Some(program) } else { None }
    }

    /// A user function, or what stands for a span's points in user code.
    pub fn user(&self) -> Option<&UserFunction> {
        match self {
            Self::User(function) => Some(function),
            Self::Span(span) => span.user.as_ref(),
            Self::Program(_) | Self::Kernel(_) => None,
        }
    }

    pub fn user_mut(&mut self) -> Option<&mut UserFunction> {
        match self {
            Self::User(function) => Some(function),
            Self::Span(span) => span.user.as_mut(),
            Self::Program(_) | Self::Kernel(_) => None,
        }
    }

    pub fn span(&self) -> Option<&Span> {
        if let Self::Span(span) = self { Some(span) } else { None }
    }

    pub fn has_only_uprobes(&self) -> bool {
        self.user().is_some() && self.span().is_none_or(|span| span.kernel.is_empty())
    }

    /// Why no probe can attach, if none can.
    pub fn obstacle(&self) -> Option<BlindSpot> {
        self.program()?.obstacle()
    }

    /// The address ranges of the target's own code. A user function's are link-time addresses.
    pub fn own(&self) -> Vec<Range<Address>> {
        match self {
            Self::Program(program) => program.own_code(),
            Self::Kernel(function) => function.code.iter().chain(&function.cold).cloned().collect(),
            Self::User(function) => {
                function.implementations().flat_map(|it| &it.own_code).cloned().collect()
            }
            Self::Span(_) => Vec::new(),
        }
    }

    /// Whether the target is machine code whose address the kernel hides.
    pub fn is_hidden(&self) -> bool {
        self.obstacle() != Some(BlindSpot::NotJitted)
            && self.span().is_none()
            && self.own().is_empty()
    }

    pub fn has_callees(&self) -> Result<bool> {
        Ok(match self {
            Self::Program(program) => !program.info.is_leaf(program.as_fd())?,
            Self::Kernel(_) | Self::Span(_) => true,
            Self::User(function) => function.has_callees,
        })
    }

    /// Whether no other task can run on the CPU during a call, so that the cheaper per-CPU
    /// accounting is correct.
    pub fn keeps_its_cpu(&self) -> bool {
        let whole = self.program().filter(|program| !program.is_subprogram());
        whole.is_some_and(|program| Preemption::of_host().spares(program.info.kind))
    }
}
