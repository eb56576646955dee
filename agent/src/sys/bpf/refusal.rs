//! Why the kernel turned a probe down, and what to do about it.

use libbpf_rs::ProgramType;
use nix::errno::Errno;

use crate::sys::{Facility, KernelError};

/// Adds a remedy to the kernel's refusal of a probe. `step` is a verb, such as "load". `target`
/// is the type of the program to be probed, if the target is one.
pub fn explained<T>(
    step: &'static str,
    result: Result<T, Errno>,
    target: Option<ProgramType>,
) -> Result<T, KernelError> {
    let traces = target == Some(ProgramType::Tracing);
    result.map_err(|errno| {
        let advice = match errno {
            Errno::EPERM => {
                "it needs CAP_BPF and CAP_PERFMON, or CAP_SYS_ADMIN; if you are root, a security module, seccomp or the \
                     kernel's build forbids tracing programs"
            }
            Errno::EBUSY => {
                "a freplace extension stands in for the program; count the extension instead"
            }
            Errno::E2BIG => "the target has all the probes that it can take; stop another tracer",
            Errno::EMFILE => "raise the hard limit on open files (ulimit -Hn)",
            Errno::EINVAL if traces => {
                "this kernel cannot trace that tracing program; count its target instead"
            }
            // The kernel's own `ENOTSUPP`, which has no name in user space.
            Errno::UnknownErrno => {
                "it lacks BPF trampolines; use Linux 6.1 or later, with the JIT on"
            }
            _ => "run again with -v for the verifier's log",
        };
        KernelError::new(
            Facility::Bpf,
            format!("the kernel refused to {step} a probe"),
            errno,
            advice,
        )
    })
}
