//! The checks of each kind of hook, and of the helpers that read counters.

use anyhow::{Context, Result, bail, ensure};

use super::{
    ExaminedHost,
    access::Idle,
    cause,
    check::Id,
    examiner::{Examiner, Gained, Known, borrowed},
};
use crate::{
    probe::{
        Hook,
        trial::{self, CALLS, Hooked, Trial},
    },
    symbol::kallsyms::Unreadable,
    sys::bpf::{self, KernelBtf},
};

pub fn examine(examiner: &mut Examiner, host: &ExaminedHost, idle: Gained<&Idle>) {
    let ExaminedHost { clock, topology, .. } = host;
    let typed = examiner.gain(Id::Btf, Ok(()), |()| btf(idle.ok()));
    let idle = examiner.after(&[Id::PerfEventParanoid]).and(idle);
    let program = examiner.gain(Id::FentryProgram, idle, |idle| {
        bpf::program_ids().context("cannot list BPF programs")?;
        Ok(counted(Trial::by_cpu(clock, topology)?.hook(Hook::Program, &idle.calibrator)?))
    });
    let by_thread = examiner.gain(Id::ContextSwitch, idle, |idle| {
        let trial = Trial::by_thread(clock, topology)?;
        trial.see_switch()?;
        Ok(((trial, idle), "attached to the scheduler's tracepoints, and saw a switch".to_owned()))
    });
    let in_agent = borrowed(&by_thread);
    examiner.check(Id::EverySwitch, in_agent, |(trial, _)| {
        let (missed, seen) = trial.missed_switches()?;
        ensure!(missed == 0, "{missed} of {seen} context switches did not follow on from the last");
        Ok(format!("each of {seen} context switches followed on from the last"))
    });
    let in_kernel = in_agent.and_then(|by_thread| typed.map(|()| by_thread));
    let attach = |hook| move |(trial, idle): &(Trial, &Idle)| trial.hook(hook, &idle.calibrator);

    let fentry = examiner.gain(Id::FentryKernel, in_kernel, |by_thread| {
        let hooked = attach(Hook::Fentry)(by_thread)?;
        ensure!(
            hooked.hook == Hook::Fentry,
            Known(
                "the kernel refused fentry, and kprobes took its place".to_owned(),
                cause::NO_DIRECT_CALLS
            )
        );
        Ok(counted(hooked))
    });
    let mut try_hook =
        |id, hook, needed| examiner.gain(id, needed, |it| attach(hook)(it).map(counted));
    let kprobes = try_hook(Id::Kprobes, Hook::Kprobe, in_kernel);
    let uprobes = try_hook(Id::Uprobes, Hook::SteppedUprobe, in_agent);
    _ = try_hook(Id::Uretprobes, Hook::Uretprobe, in_agent);
    drop(by_thread);

    examiner.check(Id::UprobeSets, uprobes, |hooked| {
        ensure!(hooked.is_uprobe_set, "each uprobe took an event of its own");
        Ok("one link held a function's uprobes".to_owned())
    });
    examiner.check(Id::MovedCode, uprobes.and(fentry.or(kprobes)), |_| {
        trial::watch_moves()?;
        Ok("saw the agent unmap its own file, and may repair code".to_owned())
    });
    examiner.check(Id::Tracefs, kprobes, |hooked| {
        ensure!(!hooked.is_limited, "cannot define a return probe in kprobe_events");
        Ok("defined a return probe, and removed it".to_owned())
    });
    examiner.check(Id::CounterRead, uprobes.or(kprobes).or(fentry).or(program), |hooked| {
        ensure!(hooked.reading.is_some(), "bpf_perf_event_read failed in the probes");
        Ok("the probes read cpu-clock with bpf_perf_event_read".to_owned())
    });
    examiner.check(Id::CounterReadValue, examiner.after(&[Id::ContextSwitch]), |()| {
        let is_taken = trial::reads_running_times(clock, topology)?;
        ensure!(is_taken, "the kernel refused probes that call bpf_perf_event_read_value");
        Ok("loaded probes that call bpf_perf_event_read_value".to_owned())
    });
}

fn counted(hooked: Hooked) -> (Hooked, String) {
    (hooked, format!("counted {CALLS} of {CALLS} calls"))
}

/// Checks for the kernel's BTF. Kernel hooks are tried on a test function, which the agent can get
/// called only through its BTF type.
fn btf(idle: Option<&Idle>) -> Result<((), String)> {
    let is_typed = match idle.map(|idle| &idle.kernel_function) {
        Some(Ok(function)) => function.btf.is_some(),
        Some(Err(error)) => {
            let cause =
                if error.is::<Unreadable>() { cause::MASKED_PROC } else { cause::NOT_BUILT_IN };
            bail!(Known(format!("{error:#}"), cause))
        }
        None => KernelBtf::of_host().is_some(),
    };
    let finding = "cannot read the kernel's types from /sys/kernel/btf/vmlinux";
    ensure!(is_typed, Known(finding.to_owned(), cause::NO_BTF));
    Ok(((), "read the kernel's types".to_owned()))
}
