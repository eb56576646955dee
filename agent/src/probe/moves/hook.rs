//! The probes that hold a thread for the guard.

use std::{fs, os::fd::AsFd};

use agent_common::moves::{InodeQuery, MoveSettings};
use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};

use super::memory;
use crate::{
    perf::ProbeEvent,
    probe::{Hook, Probes, Tracing},
    sys::{
        bpf::{self, Array, KernelType, Linked, ProgramKind, Traced, Vmlinux, explained},
        lease, page_size, proc,
    },
    targets::Preemption,
};

pub type HookQuery = Array<InodeQuery>;

/// Attaches with fentry, or else kprobes: the first that sees a test mapping of `file` unmapped.
pub fn attach(object: &Linked, query: &HookQuery, file: &fs::File) -> Result<Probes> {
    let types = Vmlinux::open().context("the kernel has no BTF")?;
    let settings = settings(&types).context("the kernel's mappings have an unknown layout")?;
    let load =
        |name: &str, purpose| explained("load", object.load(name, purpose, &settings, None), None);

    let add_kprobe = |probes: &mut Probes, function, program| {
        let program = load(&format!("{program}_kprobe"), ProgramKind::Breakpoint)?;
        probes.link(&program, ProbeEvent::kprobe_named(function)?, 0)
    };
    let add = |probes: &mut Probes, function, program| {
        if probes.hook == Hook::Kprobe {
            return add_kprobe(probes, function, program);
        }
        let type_id = types.function(function).context("it has no BTF")?;
        let purpose = ProgramKind::Fentry(Traced { type_id, program: None, module: None });
        let program = load(&format!("{program}_fentry"), purpose)?;
        probes.hold(explained("attach", bpf::link_traced(program.as_fd(), purpose, 0), None)?);
        Ok(())
    };
    let with = |hook| {
        let mut probes = Probes::new(hook);
        add(&mut probes, "get_signal", "spe_wait")?;
        add(&mut probes, "uprobe_munmap", "spe_unmap")?;
        inode_of(file, query)?;
        // Newer kernels do the work in this function, and inline the other.
        let patch =
            types.function("uprobe_write").map_or("uprobe_write_opcode", |_| "uprobe_write");
        add(&mut probes, patch, "spe_patch")?;
        add(&mut probes, "uprobe_mmap", "spe_map")?;
        anyhow::Ok(probes)
    };
    let mut probes = with(Hook::Fentry).or_else(|_| with(Hook::Kprobe))?;
    // While a thread is preempted in the fentry program that waits, the kernel skips it for all
    // others on that CPU. A kprobe runs before it, and cannot be preempted.
    if probes.hook == Hook::Fentry && Preemption::of_host() > Preemption::UserCode {
        add_kprobe(&mut probes, "get_signal", "spe_wait")
            .context("a preemptible kernel takes a kprobe to hold a thread")?;
        ensure!(!Tracing::of_host().silences(Hook::Kprobe), "kprobes are switched off");
    }
    let trap = load("spe_trap", ProgramKind::Tracepoint)?;
    probes.hold(explained("attach", bpf::link_tracepoint(trap.as_fd(), c"signal_generate"), None)?);
    Ok(probes)
}

/// The inode that a file's mappings have, which on overlayfs is not the one that `stat` shows.
/// This also shows that the probe works, and that a repair can.
pub fn inode_of(file: &fs::File, query: &HookQuery) -> Result<u64> {
    let mut mapping = lease::map_privately(file).context("cannot map a probed file")?;
    // The probe passes over a mapping that has no page of its own.
    mapping[0] = 0;
    let mapping = mapping.make_read_only()?;
    let address = mapping.as_ptr().addr() as u64;
    ensure!(
        memory::can_write_code(address),
        "ptrace is forbidden, and nothing else may write to code"
    );
    query.set(0, InodeQuery { address, inode: 0 })?;
    drop(mapping);
    let answer = query.get(0);
    query.set(0, InodeQuery::default())?;
    let InodeQuery { inode, .. } = answer?;
    ensure!(inode != 0, "ftrace and kprobes are switched off");
    Ok(inode)
}

fn settings(types: &Vmlinux) -> Option<MoveSettings> {
    let (mapping, file) = (types.structure("vm_area_struct")?, types.structure("file")?);
    let offset = |of: KernelType<'_>, name| of.member(name).map(|(offset, _)| offset as u32);
    let (namespace_device, namespace_inode) = proc::pid_namespace();
    Some(MoveSettings {
        vm_start: offset(mapping, "vm_start")?,
        vm_end: offset(mapping, "vm_end")?,
        vm_pgoff: offset(mapping, "vm_pgoff")?,
        vm_flags: offset(mapping, "vm_flags")?,
        vm_file: offset(mapping, "vm_file")?,
        anon_vma: offset(mapping, "anon_vma")?,
        f_inode: offset(file, "f_inode")?,
        ptrace: offset(types.structure("task_struct")?, "ptrace")?,
        page_shift: page_size().ilog2(),
        namespace_device,
        namespace_inode,
        guard: std::process::id(),
        signals_all: caps::has_cap(None, CapSet::Effective, Capability::CAP_KILL)
            .unwrap_or(false)
            .into(),
        user: nix::unistd::geteuid().as_raw(),
    })
}
