//! The checks of what this process may do.

use std::{fs::File, io::Read, iter, slice};

use anyhow::{Context, Result, anyhow, bail, ensure};
use caps::Capability::{
    CAP_BPF, CAP_DAC_OVERRIDE, CAP_KILL, CAP_LEASE, CAP_PERFMON, CAP_SYS_ADMIN, CAP_SYS_NICE,
    CAP_SYS_PTRACE,
};
use nix::{
    errno::Errno,
    sys::resource::{Resource, getrlimit, setrlimit},
};

use super::{
    ExaminedHost, cause,
    check::{CheckOutcome, Id},
    examiner::{Examiner, Gained, Known},
    facts::{CONFIDENTIALITY, Facts, setting},
};
use crate::{
    base::Process,
    perf::CpuCounters,
    probe::{Calibrator, OtherProbes, trial},
    symbol::{Kallsyms, kallsyms},
    targets::{KernelFunction, KernelFunctions, ThreadFilter},
};

/// Runs the permission checks, and returns the idle targets that later checks attach to.
pub fn examine(examiner: &mut Examiner, host: &ExaminedHost) -> Gained<Idle> {
    let facts = &examiner.facts.clone();
    examiner.check(Id::OpenFiles, Ok(()), |()| open_files(host));
    examiner.check(Id::Capabilities, Ok(()), |()| capabilities(facts));
    examiner.check(Id::PerfEventParanoid, Ok(()), |()| {
        let paranoid = setting("perf_event_paranoid", facts.paranoid);
        CpuCounters::taking_turns(slice::from_ref(&host.clock), &host.topology.online)
            .context(paranoid.clone())?;
        Ok(format!("counted on whole CPUs; {paranoid}"))
    });
    let idle = examiner.gain(Id::Bpf, examiner.after(&[Id::Capabilities]), |()| {
        let idle = Idle::load()?;
        let is_jitted = idle.calibrator.programs.empty.info.jitted;
        ensure!(
            is_jitted,
            Known("a program was loaded, but not compiled".to_owned(), cause::NO_JIT)
        );
        Ok((idle, "loaded and compiled a program".to_owned()))
    });
    // If securityfs shows lockdown, report it even though the BPF check has failed.
    let may_try = if facts.is_confidential() { Ok(()) } else { examiner.after(&[Id::Bpf]) };
    examiner.check(Id::Lockdown, may_try, |()| lockdown(facts));
    if examiner.checks.outcome(Id::Lockdown) == CheckOutcome::Failed(cause::LOCKDOWN) {
        // Record it, so that later failures are blamed on lockdown even without securityfs.
        examiner.facts.lockdown = Some(CONFIDENTIALITY.to_owned());
    }
    examiner.check(Id::KptrRestrict, Ok(()), |()| addresses(facts));
    examiner.check(Id::PidNamespace, Ok(()), |()| {
        ensure!(Process::ids_are_the_hosts(), "this is not the host's PID namespace");
        Ok("process ids are the host's".to_owned())
    });
    examiner.check(Id::Cgroups, Ok(()), |()| {
        ThreadFilter::parse(&[], &[], &["/".to_owned()], false)
            .map_err(|_| anyhow!("cannot open the root cgroup"))?;
        Ok("opened the root cgroup".to_owned())
    });
    idle
}

/// The do-nothing targets on which each kind of hook is tried.
pub struct Idle {
    pub calibrator: Calibrator,
    pub kernel_function: Result<KernelFunction>,
}

impl Idle {
    fn load() -> Result<Self> {
        let kernel_function = KernelFunctions::of_host().and_then(|kernel| {
            kernel.idle_function().context("the kernel lacks BPF's test functions")
        });
        let calibrator = Calibrator::load(trial::SLOT, kernel_function.as_ref().ok().cloned())?;
        Ok(Self { calibrator, kernel_function })
    }
}

/// Lists BPF links, which takes `CAP_SYS_ADMIN`. Without that, two others will do for functions.
fn capabilities(facts: &Facts) -> Result<String> {
    let has_both = facts.has(CAP_BPF) && facts.has(CAP_PERFMON) && !facts.in_user_namespace;
    let held = match OtherProbes::default().scan(iter::empty(), false) {
        Err(_) if has_both && !facts.has(CAP_SYS_ADMIN) => "has CAP_BPF and CAP_PERFMON",
        listed => listed.map(|_| "has CAP_SYS_ADMIN")?,
    };
    let others = [
        (CAP_SYS_ADMIN, "-b, and to see other tracers"),
        (CAP_SYS_PTRACE, "-u in other users' processes"),
        (CAP_SYS_NICE, "-u without --force"),
        (CAP_KILL, "-u in other users' processes"),
        (CAP_LEASE, "-u in other users' files"),
        (CAP_DAC_OVERRIDE, "other users' files and pinned programs"),
    ];
    let lacking = others.iter().filter(|(capability, _)| !facts.has(*capability));
    let remarks =
        lacking.map(|(capability, purpose)| format!("; lacks {capability} for {purpose}"));
    Ok(iter::once(held.to_owned()).chain(remarks).collect())
}

fn lockdown(facts: &Facts) -> Result<String> {
    let mode = facts.lockdown.as_deref().unwrap_or("not shown without securityfs");
    match trial::load_memory_reader() {
        Ok(()) => Ok(format!("programs may read the kernel's memory; the mode is {mode}")),
        // Lockdown withholds the helper, which every kernel that runs the probes has.
        Err(error) if facts.lockdown.is_none() && error.downcast_ref() == Some(&Errno::EINVAL) => {
            bail!(Known(format!("{error:#}"), cause::LOCKDOWN))
        }
        Err(error) => Err(error.context(format!("the mode is {mode}"))),
    }
}

fn addresses(facts: &Facts) -> Result<String> {
    /// Enough of kallsyms to reach a text symbol. The whole file is slow to read.
    const HEAD_BYTES: u64 = 256 << 10;
    let mut head = String::new();
    let read =
        kallsyms::open_host().and_then(|file| file.take(HEAD_BYTES).read_to_string(&mut head));
    ensure!(
        read.is_ok_and(|bytes| bytes > 0),
        Known("cannot read /proc/kallsyms".to_owned(), cause::MASKED_PROC)
    );
    let restrict = setting("kptr_restrict", facts.kptr_restrict);
    ensure!(
        Kallsyms::read_code(head.as_bytes()).is_ok(),
        "the kernel hides its addresses; {restrict}"
    );
    Ok(format!("read the kernel's addresses; {restrict}"))
}

/// Raises the soft limit to the hard one, and opens as many files as a run with one target needs.
fn open_files(host: &ExaminedHost) -> Result<String> {
    const FOR_PROBES: usize = 96;
    /// Descriptors for the default events, SPE, and the events that track mappings and hotplug.
    const FOR_EACH_CPU: usize = 6;
    let hard = getrlimit(Resource::RLIMIT_NOFILE)?.1;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    let needed = FOR_PROBES + FOR_EACH_CPU * host.topology.online.len();
    let files: Result<Vec<_>, _> = (0..needed).map(|_| File::open("/")).collect();
    ensure!(
        files.is_ok(),
        "one target takes about {needed} descriptors, and the hard limit is {hard}"
    );
    Ok(format!("opened the {needed} that one target takes; the hard limit is {hard}"))
}
