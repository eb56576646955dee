//! What the probes that account by thread are to do, and the settings that follow from that.

use std::path::Path;

use agent_common::threads::{
    MAX_COROUTINES, MAX_LANES, MAX_THREADS, Role, Shape, Shaped, StackId, ThreadSettings,
};
use nix::errno::Errno;

use super::{details::DetailPlan, uprobes::UprobePlan};
use crate::{
    base::Process,
    probe::{Hook, maps::Sizes},
    sys::{bpf::Peek, proc},
    targets::ThreadFilter,
};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

pub struct ThreadPlan<'a> {
    /// The kinds of hook that the targets may need. A hook's index here is that of its lanes.
    pub hooks: &'a [Hook],
    /// A bit for each counter that stands for wall time.
    pub wall: u32,
    /// A bit for each counter that counts the instructions of user code.
    pub instructions: u32,
    pub filter: &'a ThreadFilter,
    pub debug: bool,
    /// `None` unless the probes are to look at single calls.
    pub details: Option<DetailPlan<'a>>,
    pub uprobes: UprobePlan,
}

impl ThreadPlan<'_> {
    pub fn has_spans(&self) -> bool {
        self.hooks.iter().any(|hook| matches!(hook, Hook::Point(_) | Hook::SystemCall))
    }

    pub(super) fn settings(&self, shape: Shape, sizes: &Sizes) -> ThreadSettings {
        let Self { wall, instructions, filter, debug, details, uprobes, .. } = *self;
        let (targets, has_btf) =
            (sizes.slots - Sizes::CALIBRATOR_SLOTS, Path::new(KERNEL_BTF).exists());
        let (namespace_device, namespace_inode) = proc::pid_namespace();
        let lane_of = |counters: u32| {
            shape.of_event(counters.trailing_zeros() as usize).min(MAX_LANES) as u32
        };
        let has_coroutines = uprobes.roles.intersects(Role::SWITCHES_STACK);
        ThreadSettings {
            features: sizes.features,
            timed: shape.is_timed.into(),
            wall,
            instructions,
            first_of_probes: shape.first_of_probes() as u32,
            lanes: shape.lanes() as u32,
            targets,
            slots: sizes.slots,
            stacks: StackId::count(if has_coroutines { MAX_COROUTINES } else { MAX_THREADS }),
            roles: uprobes.roles.bits().into(),
            log: if debug { targets } else { 0 },
            // Lockdown hides the helper that reads memory, and securityfs may not be mounted.
            peek: (Peek::at_memory().err() != Some(Errno::EINVAL)).into(),
            // The helper needs the kernel's BTF, and the agent needs the host's PID namespace.
            sights: (!uprobes.roles.is_empty() && has_btf && Process::ids_are_the_hosts()).into(),
            by_id: (filter.ids().count() > 0).into(),
            by_descent: (filter.command || filter.is_tree).into(),
            cgroups: filter.cgroups.len() as u32,
            tree: filter.is_tree.into(),
            namespace_device,
            namespace_inode,
            // The stack is at the top of the address space.
            address_bits: (&raw const targets).addr().ilog2() + 1,
            slowest: details.map_or(0, |it| it.slowest),
            wall_lane: lane_of(wall),
            ranked_lane: details
                .filter(|it| it.ranked.is_power_of_two())
                .map_or(MAX_LANES as u32, |it| lane_of(it.ranked)),
            has_btf: has_btf.into(),
            ..details.map(|it| it.query.settings()).unwrap_or_default()
        }
    }
}
