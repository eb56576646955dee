//! Decides whose calls are counted, and follows a command's descendants.

use core::cell::Cell;

use agent_common::threads::{Gate, Kinship, MAX_CGROUPS, TaskId, TaskPointer, ThreadSettings};
use aya_ebpf::{
    btf_maps::{Array, CgroupArray, HashMap},
    helpers::bpf_get_current_pid_tgid,
    macros::{btf_map, raw_tracepoint},
    programs::RawTracePointContext,
};

use crate::{current, namespace};

/// The agent sizes these maps.
#[btf_map]
static GATES: Array<Gate, 1> = Array::new();
#[btf_map]
static IDS: HashMap<TaskId, u8, 1> = HashMap::new();
#[btf_map]
static CGROUPS: CgroupArray<{ MAX_CGROUPS as usize }> = CgroupArray::new();
#[btf_map]
static KIN: HashMap<TaskPointer, Kinship, 1> = HashMap::new();
/// A cache of threads whose kinship is `COMMAND`, indexed by [`TaskPointer::bin`].
#[btf_map]
static KNOWN_KIN: Array<Cell<TaskPointer>, { TaskPointer::BINS as usize }> = Array::new();
/// Non-zero once `KIN` has had no room for a thread.
#[btf_map]
static KIN_FULL: Array<u32, 1> = Array::new();

#[inline(always)]
pub fn admits(slot: u32) -> bool {
    match GATES.get(slot).copied() {
        Some(Gate::ALL) => true,
        Some(Gate::FILTERED) if setting!(ThreadSettings, tree) != 0 => {
            (is_descendant() || is_listed()) && is_in_cgroup()
        }
        Some(Gate::FILTERED) => is_listed() && is_descendant() && is_in_cgroup(),
        Some(Gate::AGENT) => kinship(current()) == Some(Kinship::AGENT),
        _ => false,
    }
}

/// The running thread's process and thread ids as the agent knows them, or 0 if it does not.
#[inline(always)]
pub fn ids() -> u64 {
    let device = setting!(ThreadSettings, namespace_device);
    namespace::ids(device, setting!(ThreadSettings, namespace_inode)).unwrap_or(0)
}

#[inline(always)]
fn is_listed() -> bool {
    setting!(ThreadSettings, by_id) == 0 || {
        let ids = ids();
        IDS.get_ptr(TaskId::process((ids >> 32) as u32)).is_some()
            || IDS.get_ptr(TaskId::thread(ids as u32)).is_some()
    }
}

#[inline(always)]
fn is_descendant() -> bool {
    if setting!(ThreadSettings, by_descent) == 0 {
        return true;
    }
    let task = current();
    let Some(known) = KNOWN_KIN.get(task.bin()) else { return false };
    known.get() == task
        || kinship(task) == Some(Kinship::COMMAND) && {
            known.set(task);
            true
        }
}

#[inline(always)]
fn is_in_cgroup() -> bool {
    let cgroups = setting!(ThreadSettings, cgroups);
    cgroups == 0
        || (0..cgroups).any(|index| CGROUPS.current_task_under_cgroup(index as u32) == Ok(true))
}

#[inline(always)]
fn kinship(task: TaskPointer) -> Option<Kinship> {
    // SAFETY: only the thread's own end removes its entry.
    unsafe { KIN.get(task) }.copied()
}

#[inline(always)]
fn adopt(task: TaskPointer, kinship: Kinship) {
    if KIN.insert(task, kinship, 0).is_err() {
        let _ = KIN_FULL.set(0, 1, 0);
    }
}

#[inline(always)]
pub fn forget(task: TaskPointer) {
    if let Some(known) = KNOWN_KIN.get(task.bin()).filter(|known| known.get() == task) {
        known.set(TaskPointer::default());
    }
    // Most threads have no entry, and looking takes no lock.
    if kinship(task).is_some() {
        let _ = KIN.remove(task);
    }
}

/// Takes a tree's process off the list as its first thread ends, since a stranger may get its id.
#[inline(always)]
pub fn unlist() {
    let ids = bpf_get_current_pid_tgid();
    let is_hosts = setting!(ThreadSettings, namespace_inode) == 0;
    if setting!(ThreadSettings, tree) != 0 && is_hosts && ids >> 32 == u64::from(ids as u32) {
        let _ = IDS.remove(TaskId::process(ids as u32));
    }
}

/// Never attached. An agent's thread runs it to make itself known, in whichever PID namespace.
#[raw_tracepoint]
fn spe_introduce(_: RawTracePointContext) -> u32 {
    adopt(current(), Kinship::AGENT);
    0
}

/// Runs in the parent with interrupts off. At `sched_process_fork` it could be preempted, and the
/// kernel would skip it for other forks meanwhile.
#[raw_tracepoint(tracepoint = "sched_wakeup_new")]
fn spe_fork(ctx: RawTracePointContext) -> u32 {
    let child = TaskPointer(ctx.arg(0));
    // The last thread at this address may have ended while the probes were detached.
    forget(child);
    match kinship(current()) {
        Some(Kinship::AGENT) => adopt(child, Kinship::FORKED),
        Some(parent) => adopt(child, parent),
        None if setting!(ThreadSettings, tree) != 0 && is_listed() => {
            adopt(child, Kinship::COMMAND);
        }
        None => {}
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn spe_exec(_: RawTracePointContext) -> u32 {
    if kinship(current()) == Some(Kinship::FORKED) {
        adopt(current(), Kinship::COMMAND);
    }
    0
}
