//! From `-e`, `-c` and `-F` to the events that this host and this user can record.

use anyhow::{Context, Result, ensure};

use crate::{
    base::CpuSet,
    event::{Modifiers, Pmus, Resolver, SampleRate, SampledEvent, SpePmuEvent},
    output::Notes,
    perf::{self, Privileges, SampleFields, SampledCounter, SampledStack, SpeCpus},
    sys::tracefs,
};

/// Without jitter, sampling can lock on to a loop.
const DEFAULT_EVENT: &str = "arm_spe/load_filter=1,store_filter=1,branch_filter=1,jitter=1/";
const DEFAULT_PERIOD: u64 = 65_536;
/// The sources without SPE, the better one first.
const DEFAULT_COUNTERS: [&str; 2] = ["cycles:P", "cpu-clock"];
const DEFAULT_FREQUENCY: u64 = 4000;

/// What the flags ask for, and of which host.
pub struct EventRequest<'a> {
    pub lists: &'a [&'a str],
    pub period: Option<u64>,
    pub frequency: Option<u64>,
    pub fields: SampleFields,
    pub pmus: &'a Pmus,
    pub cpus: &'a CpuSet,
    pub privileges: Privileges,
}

impl EventRequest<'_> {
    /// SPE's events or counters. Without `-e`, the best source that can do what is asked.
    pub fn choose(&self, notes: &mut Notes) -> Result<(Vec<SpePmuEvent>, Vec<SampledCounter>)> {
        let suits_spe = self.frequency.is_none() && self.fields.stack == SampledStack::None;
        let has_spe = || SpeCpus::find(self.pmus, self.cpus).is_ok();
        let names_spe = self.lists.iter().any(|list| list.contains("arm_spe"));
        if names_spe || self.lists.is_empty() && suits_spe && has_spe() {
            ensure!(
                suits_spe,
                "SPE has neither call chains nor a frequency; leave out -g and -F, or -e"
            );
            return Ok((spe_events(self, notes)?, Vec::new()));
        }
        let rate = match self.period {
            Some(period) => SampleRate::OneIn(period),
            None => SampleRate::PerSecond(self.frequency.unwrap_or(DEFAULT_FREQUENCY)),
        };
        let resolver =
            Resolver { pmus: self.pmus, cpus: self.cpus, tracefs: tracefs::likely_root() };
        let mut counters = |lists| -> Result<Result<Vec<_>, String>> {
            let events = resolver.resolve_sampled(lists, rate)?.into_iter();
            let tried = events.map(|event| {
                let label = event.event.label.clone();
                Ok(SampledCounter::try_new(self.allowed(event, notes)?, self.fields)?.ok_or(label))
            });
            tried.collect()
        };
        if !self.lists.is_empty() {
            let found = counters(self.lists)?.map_err(|label| {
                anyhow::anyhow!("this host cannot sample {label}; drop its p, or try cpu-clock")
            });
            return Ok((Vec::new(), found?));
        }
        for name in DEFAULT_COUNTERS.chunks(1) {
            if let Ok(found) = counters(name)? {
                notes.note(format_args!("sampling {}, which gives no memory levels", name[0]));
                return Ok((Vec::new(), found));
            }
        }
        anyhow::bail!("this host can sample neither cycles nor a timer; see `spe-agent doctor`")
    }

    /// Narrows an event to what the kernel allows this user.
    fn allowed(&self, mut sampled: SampledEvent, notes: &mut Notes) -> Result<SampledEvent> {
        if !self.privileges.samples_kernel && !sampled.event.modifiers.intersects(Modifiers::LEVELS)
        {
            sampled.event.modifiers |= Modifiers::USER;
            notes.note_once("only user code is sampled; the kernel needs root or CAP_PERFMON");
        }
        let highest = SampledCounter::highest_frequency()?;
        if matches!(sampled.rate, SampleRate::PerSecond(frequency) if frequency > highest) {
            sampled.rate = SampleRate::PerSecond(highest);
            notes.note_once("the frequency is lowered to kernel.perf_event_max_sample_rate");
        }
        Ok(sampled)
    }
}

fn spe_events(request: &EventRequest<'_>, notes: &mut Notes) -> Result<Vec<SpePmuEvent>> {
    let EventRequest { lists, pmus, cpus, privileges, .. } = *request;
    let period = request.period.unwrap_or(DEFAULT_PERIOD);
    let lacking = cpus.without(&SpeCpus::find(pmus, cpus).context("cannot record SPE")?.cpus());
    if !lacking.is_empty() {
        notes.note(format_args!("CPUs {lacking} have no SPE, and are not sampled"));
    }
    let lists = if lists.is_empty() { &[DEFAULT_EVENT] } else { lists };
    let mut events = SpePmuEvent::resolve(lists, period, pmus, cpus)?;
    for event in &mut events {
        let (name, period) = (&event.pmu.name, perf::usable_period(event.period, &event.pmu));
        // Rounding by less than 1% is not worth a note.
        if period.abs_diff(event.period) > period / 100 {
            notes.note(format_args!("{name} samples one in {period}, not {}", event.period));
        }
        event.period = period;
        if !privileges.samples_kernel && !event.modifiers.intersects(Modifiers::LEVELS) {
            event.modifiers |= Modifiers::USER;
            notes.note(format_args!(
                "{name} samples only user code; the kernel needs root or CAP_PERFMON"
            ));
        }
    }
    Ok(events)
}
