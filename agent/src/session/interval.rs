//! Ends an interval, and makes its report.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use anyhow::Result;

use super::{
    Session,
    attached::{AttachedTarget, ProbeFindings},
    counting::Counting,
    explain,
    sampler::{SampledInterval, Sampler},
};
use crate::{
    base::{Cpu, Slot},
    model::{Report, Status, TargetStats},
    output::Notes,
    probe::{ThreadBackend, Tracing},
    profile::{BpfStats, Pooled, Pools},
    targets::{Program, TargetKind},
};

/// How often to look again for tail-call maps while a target has yet to be called.
const TAIL_CALL_SEARCH_EVERY: Duration = Duration::from_secs(10);

/// What all targets have in common in one interval.
struct IntervalContext<'a> {
    pools: &'a Pools,
    /// The state of BPF statistics for which the probes were tuned.
    tuned: BpfStats,
    /// Whether a target that runs inside others was detached, and so was counted in their `self`.
    hides_own: bool,
}

impl Session {
    /// Ends an interval and starts the next, with nothing lost between them.
    pub(super) fn interval(&mut self, is_last: bool, notes: &mut Notes) -> Result<Report> {
        self.follow_cpus(is_last, notes)?;
        self.attached_targets.iter_mut().for_each(|attached| attached.check_file(notes));
        if let Some(threads) = self.counting.backend.threads() {
            threads.release_orphans()?;
        }
        let pools = self.counting.pools()?;
        let mut open = BTreeMap::<_, Vec<_>>::new();
        for call in
            self.counting.backend.threads().map_or(Ok(Vec::new()), ThreadBackend::open_calls)?
        {
            open.entry(Slot(call.slot)).or_default().push(call);
        }
        for attached in self.attached_targets.iter().filter(|attached| attached.has_begun) {
            self.counting.rank_afresh(attached.slot, attached.hook);
        }
        let poll_period = self.end_poll_period()?;
        let (now, is_first) = (self.last_look, self.interval_start == self.start);
        let mut report = Report {
            duration: now - mem::replace(&mut self.interval_start, now),
            probe_time: mem::take(&mut self.shared_time).into_iter().collect(),
            lacks_probe_time: !self.calibrating.has_all_hooks,
            ..Report::default()
        };
        self.hotplug.online.iter().for_each(|cpu| _ = report.probe_time.entry(cpu).or_default());
        let mut findings = self.read_targets(|attached, counting| {
            let open = open.remove(&attached.slot).unwrap_or_default();
            attached.end_interval(poll_period, (&pools, open), counting)
        })?;
        self.counting.last_called.take_if(|&mut last| now > last + report.duration / 2);
        if let Some(threads) = self.counting.backend.threads_mut() {
            threads.flush_log();
        }
        // Before calibration, so that the records are of the same time as the calls.
        let mut sampled = self.sampler.as_mut().map(Sampler::interval).transpose()?;
        report.sampling = sampled.as_ref().map(|sampled| sampled.sampling);
        report.contention = sampled.as_mut().and_then(SampledInterval::take_contention);
        let tuned = self.counting.statistics;
        let timed = self.keep_calibrated(&findings, notes)?;
        self.mark_caveats(&mut findings, is_last, notes)?;

        let hides_own = findings.iter().any(|found| found.hid_nesting);
        let shared = IntervalContext { pools: &pools, tuned, hides_own };
        self.add_blocks(&mut report, &shared, findings.into_iter().zip(timed), sampled, notes);
        let is_reported =
            |attached: &AttachedTarget| attached.refusal.is_none() && attached.has_begun;
        report
            .blocks
            .retain(|&(slot, _), _| self.attached_targets.at(slot).is_some_and(is_reported));
        self.remark_on(&mut report, notes);
        if is_first {
            self.find_earlier_calls(&report, notes)?;
        }
        self.mark_earlier_calls(&mut report);
        if is_last {
            explain::silence(&self.attached_targets, &self.filter, notes);
        }
        Ok(report)
    }

    /// Each of `findings` comes with the share of its probe runs that BPF statistics timed.
    fn add_blocks(
        &mut self,
        report: &mut Report,
        &IntervalContext { pools, tuned, hides_own }: &IntervalContext<'_>,
        findings: impl Iterator<Item = (ProbeFindings, f64)>,
        mut sampled: Option<SampledInterval>,
        notes: &mut Notes,
    ) {
        let mut details = self.counting.details.take();
        let counting = &self.counting;
        let can_detach = self.budget.is_some() || self.user.is_some();
        let mut probe_time = vec![0.0; counting.cores.cpus.len()];
        for (attached, (mut found, timed)) in self.attached_targets.iter_mut().zip(findings) {
            let merge = counting.merge(pools, can_detach.then_some(found.detached));
            let mut blocks = merge.blocks(&found.pooled, timed);
            attached.distribution.add_to(
                &mut blocks,
                (attached.hook, found.pooled.arguments),
                (tuned, timed),
                counting,
            );
            if let Some(details) = &mut details {
                details.add_to(&mut blocks, (attached.slot, &found.pooled), (&merge, timed), notes);
            }
            let classes = 0..counting.cores.classes.len();
            let costs: Vec<_> =
                classes.map(|it| counting.cost(attached.outer_hooks(), Some(it))).collect();
            found.pooled.add_probe_time(&counting.cores, &costs, &mut probe_time);
            if let Some(sampled) = self.sampler.as_mut().zip(sampled.as_mut()) {
                add_memory(
                    &mut blocks,
                    attached,
                    &found.pooled,
                    sampled,
                    counting,
                    &mut probe_time,
                );
            }
            for (cpu, mut block) in blocks {
                if hides_own && !found.hid_nesting || block.caveats.contains(Status::MAP_FULL) {
                    block.forget_own();
                }
                block.batches = found.batches.remove(&cpu).unwrap_or_default();
                mark(&mut block, attached, &found, counting);
                report.blocks.insert((attached.slot, cpu), block);
            }
        }
        let times = counting.cores.cpus.iter().zip(probe_time);
        for (&(cpu, _), time) in times.filter(|(_, time)| *time > 0.0) {
            *report.probe_time.entry(cpu).or_default() += time;
        }
        self.counting.details = details;
    }

    /// Sets the flags and adds the notes that depend on all targets' blocks together.
    fn remark_on(&mut self, report: &mut Report, notes: &mut Notes) {
        self.shows_own |= report.blocks.values().any(|block| block.shows_own);
        report.blocks.values_mut().for_each(|block| block.shows_own = self.shows_own);
        if report.blocks.values().any(TargetStats::lacks_events) {
            notes.note_once("some calls left by a tail call and returned where no probe was, so their events are unknown; name a caller, or the function that is tail-called");
        }
        if report.blocks.values().any(|block| block.caveats.contains(Status::UNREADABLE)) {
            notes.note_once("--filter could not read a value of some calls, and has left them out; if a pointer can be null, test it first, as in 'arg0 && arg0->len > 0'");
        }
        if report.blocks.values().any(|block| block.caveats.contains(Status::MAP_FULL)) {
            notes.note_once("a map of the probes is full, so some calls are not measured; narrow the targets or the filter");
        }
    }

    fn mark_caveats(
        &mut self,
        findings: &mut [ProbeFindings],
        is_last: bool,
        notes: &mut Notes,
    ) -> Result<()> {
        let search_is_due =
            is_last || self.last_tail_call_search.elapsed() >= TAIL_CALL_SEARCH_EVERY;
        if search_is_due && self.attached_targets.iter().any(AttachedTarget::looks_idle) {
            self.mark_tail_called(notes);
        }
        let threads = self.counting.backend.threads();
        let kin_is_unknown =
            threads.map(|threads| threads.gates.has_overflowed()).transpose()? == Some(true);
        let had_company: Vec<_> =
            self.attached_targets.iter().map(|attached| attached.has_company).collect();
        self.find_other_probes(is_last, notes)?;
        let hotplug = self.hotplug.end_interval();
        for ((attached, found), had_company) in
            self.attached_targets.iter().zip(&mut *findings).zip(had_company)
        {
            found.caveats += hotplug
                | (Status::MAP_FULL | Status::UNFOLLOWED)
                    .when(kin_is_unknown && attached.is_filtered)
                | Status::OTHER_PROBES.when(had_company || attached.has_company);
        }
        let gaps = self
            .user
            .as_mut()
            .map(|user| user.take_gaps(&self.attached_targets, &self.filter, notes))
            .transpose()?;
        for (attached, found) in self.attached_targets.iter_mut().zip(&mut *findings) {
            if let Some(&gaps) = gaps.as_ref().and_then(|gaps| gaps.get(&attached.slot))
                && !gaps.is_empty()
            {
                found.caveats += gaps;
                attached.assume_called();
            }
        }
        self.mark_switched_off(findings, notes)
    }

    fn mark_switched_off(
        &mut self,
        findings: &mut [ProbeFindings],
        notes: &mut Notes,
    ) -> Result<()> {
        let now = LazyCell::new(Tracing::of_host);
        let mut remedies = BTreeSet::new();
        for (attached, found) in self.attached_targets.iter().zip(findings) {
            let Some(hook) = attached.hook else { continue };
            let Some(remedy) = Tracing::how_to_switch_on(hook) else { continue };
            let [was_off, is_off] = [self.tracing, *now].map(|tracing| tracing.silences(hook));
            if was_off || is_off {
                found.caveats += Status::SWITCHED_OFF;
                // The exits of the calls in flight may have been missed.
                self.counting.backend.spoil_calls(attached.slot)?;
            }
            remedies.extend((is_off && !was_off).then_some(remedy));
        }
        self.tracing = LazyCell::get(&now).copied().unwrap_or_default();
        for remedy in remedies {
            notes.note(format_args!("probes on kernel functions have been switched off; {remedy}"));
        }
        Ok(())
    }
}

fn mark(
    block: &mut TargetStats,
    attached: &AttachedTarget,
    found: &ProbeFindings,
    counting: &Counting,
) {
    let stops_pmu = attached.target.code.program().is_some_and(Program::handles_overflows);
    let has_company = found.caveats.contains(Status::OTHER_PROBES) && !counting.method.raw;
    let joined = Status::SKIPPED_PROBES.when(found.pooled.may_join_calls());
    block.update_counts(&|id, count| {
        if stops_pmu && counting.selection.events[id.0].can_be_multiplexed() {
            count.discard_if_stopped();
        }
        // An event to which these probes add nothing gains nothing from another tracer's either.
        let counts_probes = count.removed().is_some_and(|removed| removed.per_call > 0.0);
        count.add_excess(joined | Status::OTHER_PROBES.when(has_company && counts_probes));
    });
    block.can_abandon_calls =
        matches!(attached.target.code, TargetKind::User(_) | TargetKind::Span(_));
    block.blind_spot = attached.blind_spot;
    block.caveats += found.caveats | joined;
    if let Some(histogram) = &mut block.histogram {
        histogram.status += Status::SKIPPED_PROBES.when(found.pooled.has_dropped_pairs());
    }
    for memory in block.memory.iter_mut().chain(block.time.as_deref_mut()) {
        memory.status += found.caveats & (Status::HOTPLUG | Status::REPLACED);
    }
}

/// Adds the samples' figures to `blocks`, and the time spent logging windows to each CPU's `probe_time`.
fn add_memory(
    blocks: &mut BTreeMap<Option<Cpu>, TargetStats>,
    attached: &AttachedTarget,
    pooled: &Pooled,
    (sampler, records): (&mut Sampler, &mut SampledInterval),
    counting: &Counting,
    probe_time: &mut [f64],
) {
    let mut ran_without_spe = false;
    for ((&(cpu, class), activity), time) in
        counting.cores.cpus.iter().zip(&pooled.cpus).zip(probe_time)
    {
        let block = counting.view.place_of(cpu).and_then(|place| blocks.get_mut(&place));
        let Some((stretch, block)) =
            block.and_then(|block| Some((block.calls_for_each_seen()?, block)))
        else {
            continue;
        };
        let calls = (activity.windowed as f64 * stretch).round() as u64;
        let Some(mut memory) = sampler.memory(records, attached, cpu, calls) else {
            ran_without_spe |= activity.effort.calls() > 0 && calls > 0;
            continue;
        };
        *time += counting.cost(attached.outer_hooks(), class).window * memory.windows as f64;
        memory.status += Status::DETACHED.when(block.was_detached());
        *block.memory.get_or_insert_default() += memory;
    }
    for (cpu, memory) in
        blocks.iter_mut().filter_map(|(cpu, block)| Some((cpu, block.memory.as_mut()?)))
    {
        memory.status += Status::PARTLY_SAMPLED.when(ran_without_spe && cpu.is_none());
        memory.round();
    }
    for block in blocks.values_mut() {
        block.time = block.memory.take_if(|memory| !memory.source.has_levels()).map(Box::new);
    }
}
