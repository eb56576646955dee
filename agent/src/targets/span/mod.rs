//! Spans: targets that run from one point to another, and system calls, which are counted as such.

mod spec;
mod system_call;

use anyhow::{Context, Result, bail, ensure};
pub use spec::{PointSpec, SpanSpec};
pub use system_call::SystemCall;

use super::{Absent, KernelFunction, KernelFunctions, Pattern, UserFunction};
use crate::sys::tracefs;

/// The most places in the kernel that one point may stand for.
const MOST_PLACES: usize = 32;

/// Tracepoints that fire inside the probes or the PMU's driver, or beside the agent's own probes on
/// interrupts and switches, which then count for another thread.
const REFUSED_SUBSYSTEMS: [&str; 13] = [
    "bpf_test_run",
    "bpf_trace",
    "csd",
    "ftrace",
    "ipi",
    "irq",
    "irq_vectors",
    "lock",
    "msr",
    "nmi",
    "preemptirq",
    "raw_syscalls",
    "rcu",
];
const REFUSED_EVENTS: [&str; 1] = ["sched_switch"];

#[derive(Clone)]
pub struct Span {
    /// The points in the kernel, each with whether the span begins there.
    pub kernel: Vec<(KernelPoint, bool)>,
    /// What stands for the points in user code.
    pub user: Option<UserFunction>,
}

#[derive(Clone)]
pub enum KernelPoint {
    Function { function: KernelFunction, is_return: bool },
    Tracepoint(String),
    SystemCall { call: SystemCall, is_exit: bool },
}

impl Span {
    pub fn of_system_call(call: SystemCall) -> Self {
        let side = |is_exit: bool| (KernelPoint::SystemCall { call, is_exit }, !is_exit);
        Self { kernel: [false, true].map(side).into(), user: None }
    }

    pub fn functions(&self) -> impl Iterator<Item = &KernelFunction> {
        self.kernel.iter().filter_map(|(point, _)| match point {
            KernelPoint::Function { function, .. } => Some(function),
            _ => None,
        })
    }

    pub fn has_system_calls(&self) -> bool {
        self.kernel.iter().any(|(point, _)| matches!(point, KernelPoint::SystemCall { .. }))
    }

    /// Whether the one pair of probes on system calls is all that it needs.
    pub fn is_of_system_calls(&self) -> bool {
        let mut points = self.kernel.iter();
        self.user.is_none()
            && points.all(|(point, _)| matches!(point, KernelPoint::SystemCall { .. }))
    }

    /// Whether it runs from a system call's entry to its exit, and so has arguments and a result.
    pub fn is_one_system_call(&self) -> bool {
        matches!(self.kernel.first(), Some(&(KernelPoint::SystemCall { call, .. }, _)) if self.is_same(&Self::of_system_call(call)))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let first_call = |span: &Self| match span.kernel.first()?.0 {
            KernelPoint::SystemCall { call, .. } => Some(call),
            _ => None,
        };
        // Hundreds of system calls are compared with each other, and keys are slow to make.
        first_call(self) == first_call(other) && self.key() == other.key()
    }

    /// A key that two spans share only if they have the same points.
    pub fn key(&self) -> Vec<(String, bool)> {
        let in_kernel = self.kernel.iter().map(|(point, begins)| (point.key(), *begins));
        let user = self.user.iter().flat_map(UserFunction::span_points);
        let in_user_code =
            user.map(|it| (format!("{:?}", (it.binary.real_inode(), it.passed)), it.begins));
        in_kernel.chain(in_user_code).collect()
    }
}

impl KernelPoint {
    /// A key that two points share only if one probe serves both.
    pub fn key(&self) -> String {
        match self {
            Self::Function { function: KernelFunction { name, module, code, .. }, is_return } => {
                format!("{:?}", (name, module, code, is_return))
            }
            Self::Tracepoint(event) => event.clone(),
            Self::SystemCall { call, is_exit } => format!("{:?}", (call.number, is_exit)),
        }
    }

    /// The places that `spec` stands for in the kernel, and notes for the user.
    pub(super) fn resolve<'a>(
        spec: &PointSpec,
        kernel: impl FnOnce() -> Result<&'a KernelFunctions>,
    ) -> Result<(Vec<Self>, Vec<String>)> {
        match spec {
            PointSpec::User(_) => Ok(Default::default()),
            &PointSpec::Kernel { ref function, is_return } => {
                let (found, notes) = kernel()?.resolve(function, MOST_PLACES, false)?;
                Ok((
                    found
                        .into_iter()
                        .map(|function| Self::Function { function, is_return })
                        .collect(),
                    notes,
                ))
            }
            PointSpec::Tracepoint { subsystem, event } if subsystem == "syscalls" => {
                let (call, is_exit) = (event.strip_prefix("sys_enter_").map(|call| (call, false)))
                    .or_else(|| Some((event.strip_prefix("sys_exit_")?, true)))
                    .context("write t:syscalls:sys_enter_NAME or t:syscalls:sys_exit_NAME")?;
                let calls = SystemCall::matching(&Pattern::new(call))?.into_iter();
                Ok((calls.map(|call| Self::SystemCall { call, is_exit }).collect(), Vec::new()))
            }
            PointSpec::Tracepoint { subsystem, event } => {
                Ok((tracepoints(subsystem, event)?, Vec::new()))
            }
        }
    }
}

/// Whether a probe on the tracepoint could hang the host or miscount.
pub fn is_refused(subsystem: &str, event: &str) -> bool {
    REFUSED_SUBSYSTEMS.contains(&subsystem) || REFUSED_EVENTS.contains(&event)
}

fn tracepoints(subsystem: &str, event: &str) -> Result<Vec<KernelPoint>> {
    let found = tracefs::tracepoints(tracefs::likely_root(), subsystem, event)?;
    ensure!(
        !found.is_empty(),
        Absent("there is no such tracepoint; see `spe-agent list tracepoints`".into())
    );
    ensure!(found.len() <= MOST_PLACES, "it matches over {MOST_PLACES} tracepoints; narrow it");
    if let Some((subsystem, event)) = found.iter().find(|(group, event)| is_refused(group, event)) {
        let remedy = if subsystem == "raw_syscalls" {
            "t:syscalls:sys_enter_* or -k 'sys:*'"
        } else {
            "another point"
        };
        bail!("{subsystem}:{event} fires in or beside the agent's own probes; name {remedy}");
    }
    Ok(found.into_iter().map(|(_, event)| KernelPoint::Tracepoint(event)).collect())
}
