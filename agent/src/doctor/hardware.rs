//! The checks of the PMU and of SPE.

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{
    ExaminedHost, cause,
    check::Id,
    examiner::{Examiner, Known, borrowed},
    facts::setting,
};
use crate::{
    base::{Cpu, CpuSet},
    event::EventCode,
    perf::{
        self, MissingSpe, SpeCpus,
        trial::{self, CounterTrial},
    },
    probe::on_one_of,
    spe::SourceTable,
};

/// The least share of SPE records whose timestamp must fall within the trial. A wrong clock would
/// put all of them outside it, so a few without a timestamp prove nothing.
const LEAST_IN_TIME: f64 = 0.9;

pub fn examine(examiner: &mut Examiner, host: &ExaminedHost) {
    let may_count = examiner.after(&[Id::PerfEventParanoid]);
    for (id, name, code) in [
        (Id::Pmu, "cycles", EventCode::CYCLES),
        (Id::PmuInstructions, "instructions", EventCode::INSTRUCTIONS),
    ] {
        let has_pmu = if id == Id::Pmu { Ok(()) } else { examiner.after(&[Id::Pmu]) };
        // A user who may not count CPU-wide may still be able to open a per-thread event.
        let for_thread = may_count.or_else(|obstacle| {
            perf::is_supported(code.kind, code.config).map(drop).ok_or(obstacle)
        });
        examiner.check(id, has_pmu.and(for_thread), |()| {
            if may_count.is_ok() {
                return count(name, host);
            }
            ensure!(
                perf::is_supported(code.kind, code.config) == Some(true),
                "no counter has {name}"
            );
            Ok(format!("opened {name} for this thread"))
        });
    }

    let found = examiner.gain(Id::Spe, Ok(()), |()| {
        let Ok(spe) = SpeCpus::find(&host.pmus, &host.topology.online) else {
            bail!(Known("no PMU is named arm_spe".to_owned(), MissingSpe::of_host().into()));
        };
        let finding = format!("on CPUs {}, of {}", spe.cpus(), host.topology.online);
        Ok((spe, finding))
    });
    let spe = borrowed(&found);
    let sampled =
        examiner.gain(Id::SpeSampling, spe.and_then(|spe| may_count.map(|()| spe)), |spe| {
            let sampled = bound_to(&spe.cpus(), |cpu| trial::sample(spe, cpu))?;
            ensure!(
                sampled.records > 0,
                Known("SPE wrote no record".to_owned(), cause::SPE_SILENT)
            );
            Ok((sampled, format!("decoded {} records", sampled.records)))
        });
    examiner.check(Id::SpeClock, sampled, |sampled| {
        let finding = format!(
            "{} of {} records bear the time of the trial",
            sampled.in_time, sampled.records
        );
        ensure!(sampled.in_time as f64 >= LEAST_IN_TIME * sampled.records as f64, finding);
        Ok(finding)
    });
    examiner.check(Id::SpeContext, sampled, |sampled| {
        ensure!(sampled.with_thread > 0, "no record has a context packet");
        Ok("records name their thread".to_owned())
    });
    examiner.check(Id::SpeDataSources, spe, |spe| data_sources(&spe.cpus()));
    let mlock = setting("perf_event_mlock_kb", examiner.facts.mlock_kb);
    examiner.check(Id::LockedMemory, sampled.and(spe), |spe| {
        let limits = format!("ulimit -l is {}, and {mlock}", own_lockable()?);
        trial::map_usual_rings(spe).context(limits.clone())?;
        Ok(format!("mapped SPE's default rings; {limits}"))
    });
}

pub fn bound_to<T: Send>(cpus: &CpuSet, work: impl FnOnce(Cpu) -> Result<T> + Send) -> Result<T> {
    on_one_of(cpus, work)?
        .with_context(|| format!("the agent may run on none of CPUs {cpus}; widen its cpuset"))
}

fn count(name: &str, host: &ExaminedHost) -> Result<String> {
    let (events, cpus) = (host.events(name)?, &host.topology.online);
    match bound_to(cpus, |cpu| trial::count(&events, cpus, cpu))? {
        CounterTrial::Moved => Ok(format!("counted {name}")),
        CounterTrial::Unsupported => bail!("no counter has {name}"),
        CounterTrial::StoodStill => bail!("the counter of {name} stands still"),
        CounterTrial::Starved => {
            bail!(Known(format!("no counter is free for {name}"), cause::PMU_TAKEN))
        }
    }
}

fn data_sources(cpus: &CpuSet) -> Result<String> {
    let mut models = Vec::new();
    for cpu in cpus.iter() {
        let midr = crate::event::midr(cpu)
            .with_context(|| format!("cannot read the MIDR of CPU {cpu}"))?;
        ensure!(SourceTable::of(midr).is_some(), "CPU {cpu} has the MIDR {midr}");
        models.push(midr.to_string());
    }
    models.sort();
    models.dedup();
    Ok(format!("known for the MIDR {}", models.join(" and ")))
}

fn own_lockable() -> Result<String> {
    Ok(match getrlimit(Resource::RLIMIT_MEMLOCK)?.0 {
        RLIM_INFINITY => "unlimited".to_owned(),
        bytes => (bytes >> 10).to_string(),
    })
}
