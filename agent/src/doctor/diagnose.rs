//! Infers the likely cause of a failure from its error and the host's settings. Pure.

use std::error::Error;

use caps::Capability::{CAP_PERFMON, CAP_SYS_ADMIN, CAP_SYSLOG};
use nix::errno::Errno;

use super::{
    cause::{self, Cause},
    check::Id,
    facts::Facts,
};
use crate::{
    probe::{Hook, trial::MissedCalls},
    sys::{Facility, KernelError, errno_of},
};

pub fn diagnose(id: Id, error: &anyhow::Error, facts: &Facts) -> Cause {
    let errno = errno_of(error);
    let says = |wanted: Errno| errno == Some(wanted);
    let of_kernel = error.downcast_ref::<KernelError>();
    let is_of_kprobes = of_kernel.is_some_and(|error| error.facility == Facility::Kprobes)
        || error.downcast_ref::<MissedCalls>().is_some_and(|missed| missed.hook == Hook::Kprobe);
    let is_left_out = of_kernel.is_some_and(|error| error.errno.is_none());
    let opens_events = matches!(
        id,
        Id::PerfEventParanoid | Id::Pmu | Id::PmuInstructions | Id::SpeSampling | Id::Kprobes
    );
    // From the verifier, EACCES means a rejected program, not a lack of privilege.
    let is_denied = says(Errno::EPERM) || says(Errno::EACCES) && opens_events;
    match id {
        _ if says(Errno::EMFILE) => cause::FEW_FILES,
        Id::Lockdown | Id::Kprobes | Id::Tracefs if facts.is_confidential() => cause::LOCKDOWN,
        // An error from kprobes means that fentry was refused and the fallback was tried.
        Id::FentryKernel if is_of_kprobes => cause::NO_DIRECT_CALLS,
        Id::OpenFiles => cause::FEW_FILES,
        Id::LockedMemory if !says(Errno::EBUSY) => cause::LOCKED_MEMORY,
        Id::KptrRestrict => hidden_addresses(facts),
        Id::PidNamespace => cause::PID_NAMESPACE,
        Id::Cgroups => cause::NO_CGROUP2,
        Id::Tracefs => cause::NO_TRACEFS,
        _ if is_denied => denial(id, facts),
        _ if says(Errno::ENOSYS) && facts.has_seccomp_filter => cause::SECCOMP,
        _ if says(Errno::ENOSYS) || is_left_out => cause::NOT_BUILT_IN,
        Id::SpeSampling | Id::LockedMemory if says(Errno::EBUSY) => cause::SPE_TAKEN,
        Id::Kprobes | Id::MovedCode if facts.tracing.kprobes_are_off => cause::KPROBES_OFF,
        Id::FentryKernel | Id::Kprobes if facts.tracing.ftrace_is_off => cause::FTRACE_OFF,
        Id::EverySwitch => cause::UNTRACED_SWITCHES,
        Id::UprobeSets => cause::NO_UPROBE_SETS,
        Id::CounterReadValue => cause::NO_READ_VALUE,
        Id::Pmu | Id::PmuInstructions if facts.is_virtual => cause::VIRTUAL_PMU,
        Id::Pmu | Id::PmuInstructions => cause::NO_PMU_DRIVER,
        Id::SpeClock => cause::SPE_OTHER_CLOCK,
        Id::SpeContext => cause::NO_CONTEXT,
        Id::SpeDataSources => cause::UNKNOWN_CPU,
        Id::Bpf | Id::FentryProgram | Id::ContextSwitch | Id::Lockdown
            if says(Errno::EINVAL) || says(Errno::UnknownErrno) =>
        {
            cause::NOT_BUILT_IN
        }
        _ => cause::UNKNOWN,
    }
}

/// The cause of a permission error: the first restriction that the user would have to lift.
fn denial(id: Id, facts: &Facts) -> Cause {
    // Debian's kernels take 3 and more to mean that only CAP_SYS_ADMIN will do.
    let is_paranoid = |level| level > 2 || level > 0 && !facts.has(CAP_PERFMON);
    if facts.in_user_namespace {
        cause::USER_NAMESPACE
    } else if facts.has(CAP_SYS_ADMIN) {
        if facts.has_seccomp_filter { cause::SECCOMP } else { cause::SECURITY_POLICY }
    } else if id == Id::PerfEventParanoid && facts.paranoid.is_some_and(is_paranoid) {
        cause::PARANOID
    } else if id == Id::PerfEventParanoid && facts.has_seccomp_filter {
        cause::SECCOMP
    } else {
        cause::NO_ADMIN
    }
}

fn hidden_addresses(facts: &Facts) -> Cause {
    if facts.kptr_restrict >= Some(2) {
        cause::KPTR_RESTRICT
    } else if facts.in_user_namespace {
        cause::USER_NAMESPACE
    } else if facts.has(CAP_SYSLOG) {
        cause::SECURITY_POLICY
    } else {
        cause::NO_SYSLOG
    }
}

/// The message of `error` without the remedy, for when the diagnosis has a better one.
pub fn without_advice(error: &anyhow::Error) -> String {
    let part = |cause: &(dyn Error + 'static)| {
        cause.downcast_ref().map_or_else(|| cause.to_string(), KernelError::finding)
    };
    error.chain().map(part).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const DENIED: (Facility, Errno) = (Facility::Bpf, Errno::EPERM);
    const NO_ACCESS: (Facility, Errno) = (Facility::Bpf, Errno::EACCES);
    const INVALID: (Facility, Errno) = (Facility::Bpf, Errno::EINVAL);

    fn failure((facility, errno): (Facility, Errno)) -> anyhow::Error {
        let error = KernelError::new(facility, "cannot do it".to_owned(), errno, "advice");
        anyhow::Error::new(error).context("at the start")
    }

    #[test]
    fn the_words_of_an_error_change_nothing() {
        let words = anyhow::anyhow!("cannot open /Operation not permitted/CONFIG_kprobe");
        assert_eq!(diagnose(Id::FentryKernel, &words, &root()), cause::UNKNOWN);
        let of_std = std::io::Error::from(Errno::EMFILE).into();
        assert_eq!(diagnose(Id::Uprobes, &of_std, &root()), cause::FEW_FILES);
        let finding = "at the start: cannot do it (Operation not permitted)";
        assert_eq!(without_advice(&failure(DENIED)), finding);
    }

    #[test]
    fn a_kernel_without_kprobes_is_no_security_policy() {
        let error = KernelError::not_built_in(Facility::Kprobes, "no kprobe PMU".into(), "advice");
        assert_eq!(diagnose(Id::Kprobes, &error.into(), &root()), cause::NOT_BUILT_IN);
    }

    fn root() -> Facts {
        let capabilities = [CAP_SYS_ADMIN, CAP_SYSLOG].into();
        Facts { capabilities, paranoid: Some(2), ..Facts::default() }
    }

    #[test]
    fn a_denial_is_laid_to_the_first_thing_in_the_way() {
        let user = Facts { paranoid: Some(2), ..Facts::default() };
        let perfmon = Facts { capabilities: [CAP_PERFMON].into(), ..user.clone() };
        let filtered = |facts: &Facts| Facts { has_seccomp_filter: true, ..facts.clone() };
        for (id, error, facts, expected) in [
            (Id::Bpf, DENIED, user.clone(), cause::NO_ADMIN),
            (Id::Bpf, DENIED, filtered(&user), cause::NO_ADMIN),
            (Id::Bpf, DENIED, filtered(&root()), cause::SECCOMP),
            (Id::Bpf, DENIED, Facts { in_user_namespace: true, ..root() }, cause::USER_NAMESPACE),
            (Id::Uprobes, DENIED, root(), cause::SECURITY_POLICY),
            (Id::Uprobes, NO_ACCESS, root(), cause::UNKNOWN),
            (Id::PerfEventParanoid, NO_ACCESS, user, cause::PARANOID),
            (Id::PerfEventParanoid, DENIED, filtered(&perfmon), cause::SECCOMP),
            (
                Id::PerfEventParanoid,
                NO_ACCESS,
                Facts { paranoid: Some(3), ..perfmon },
                cause::PARANOID,
            ),
        ] {
            assert_eq!(diagnose(id, &failure(error), &facts), expected, "{id}: {facts:?}");
        }
    }

    #[test]
    fn a_setting_is_blamed_only_for_what_it_affects() {
        let mode = |mode: &str| Facts { lockdown: Some(mode.into()), ..root() };
        let missing = (Facility::Bpf, Errno::ENOSYS);
        for (id, error, facts, expected) in [
            (Id::Kprobes, DENIED, mode("confidentiality"), cause::LOCKDOWN),
            (Id::Kprobes, DENIED, mode("integrity"), cause::SECURITY_POLICY),
            (Id::FentryKernel, (Facility::Kprobes, Errno::EPERM), root(), cause::NO_DIRECT_CALLS),
            (Id::Pmu, INVALID, mode("confidentiality"), cause::NO_PMU_DRIVER),
            (Id::Pmu, INVALID, Facts { is_virtual: true, ..root() }, cause::VIRTUAL_PMU),
            (Id::FentryProgram, INVALID, root(), cause::NOT_BUILT_IN),
            (Id::Bpf, missing, root(), cause::NOT_BUILT_IN),
            (Id::Bpf, missing, Facts { has_seccomp_filter: true, ..root() }, cause::SECCOMP),
            (Id::Uprobes, (Facility::Uprobes, Errno::EMFILE), root(), cause::FEW_FILES),
        ] {
            assert_eq!(diagnose(id, &failure(error), &facts), expected, "{id}: {facts:?}");
        }
    }
}
