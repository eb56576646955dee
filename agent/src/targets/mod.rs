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
mod spec;
mod stacks;
mod subprogram;
mod tail_call_fix;
mod tail_calls;
mod user;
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
pub use resolve::{TargetSpecs, Targets};
pub use spec::Spec;
pub use stacks::threads_inside;
pub use tail_call_fix::kernel_series;
pub use tail_calls::tail_called_programs;
pub use user::{
    Exits, ExtraProbe, FunctionLookup, UserFunction, UserSpec, list as user_functions, moved_by,
};
pub use version::TargetVersion;

use crate::{
    base::Address,
    model::{BlindSpot, Label},
};

/// Each target takes at least two probes, and about 4 KiB for each CPU.
pub const MAX_TARGETS: usize = 256;
const _: () = assert!(MAX_TARGETS + 2 <= agent_common::threads::MAX_SLOTS);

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
}

impl TargetKind {
    pub fn program(&self) -> Option<&Program> {
        if let Self::Program(program) = self { Some(program) } else { None }
    }

    pub fn user(&self) -> Option<&UserFunction> {
        if let Self::User(function) = self { Some(function) } else { None }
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
            Self::User(function) => function.own_code.clone(),
        }
    }

    /// Whether the target is machine code whose address the kernel hides.
    pub fn is_hidden(&self) -> bool {
        self.obstacle() != Some(BlindSpot::NotJitted) && self.own().is_empty()
    }

    pub fn has_callees(&self) -> Result<bool> {
        Ok(match self {
            Self::Program(program) => !program.info.is_leaf(program.as_fd())?,
            Self::Kernel(_) => true,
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
