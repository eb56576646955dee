//! The ids of a task in the agent's PID namespace.

use aya_ebpf::{
    bindings::bpf_pidns_info,
    helpers::{bpf_get_current_pid_tgid, generated::bpf_get_ns_current_pid_tgid},
};

/// The running thread's process and thread ids, in the upper and the lower half. `inode` is 0 for
/// the host's namespace. Any other gives `None` for a thread of another, even of one below it.
#[inline(always)]
pub fn ids(device: u64, inode: u64) -> Option<u64> {
    // A setting has 32 bits, and is extended with its sign.
    let inode = u64::from(inode as u32);
    if inode == 0 {
        return Some(bpf_get_current_pid_tgid());
    }
    let (mut ids, size) = (bpf_pidns_info { pid: 0, tgid: 0 }, size_of::<bpf_pidns_info>() as u32);
    // SAFETY: `ids` has that size.
    let error = unsafe { bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size) };
    (error == 0).then_some(u64::from(ids.tgid) << 32 | u64::from(ids.pid))
}
