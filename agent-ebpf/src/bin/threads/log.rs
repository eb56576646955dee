//! What `--debug-probes` shows.

use agent_common::threads::{FrameKey, Site, ThreadSettings};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_log_ebpf::debug;

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Step {
    Enter,
    Exit,
    Unmatched,
}

#[inline(always)]
pub fn is_on(site: Site) -> bool {
    u64::from(site.slot) < setting!(ThreadSettings, log)
}

#[inline(always)]
pub fn log(step: Step, site: Site, frame_key: FrameKey) {
    spe_log(step, site.slot, frame_key.stack);
}

/// Not mangled, since a mangled name would depend on where the standard library was built.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spe_log(step: Step, slot: u32, stack: u64) -> u32 {
    let thread = bpf_get_current_pid_tgid() as u32;
    match step {
        Step::Enter => debug!((), "target {}: thread {} enters at {:x}", slot, thread, stack),
        Step::Exit => debug!((), "target {}: thread {} returns at {:x}", slot, thread, stack),
        Step::Unmatched => {
            debug!((), "target {}: thread {} has no frame at {:x}", slot, thread, stack);
        }
    }
    0
}
