//! The uprobes of all user functions, and what keeps them from doing harm.

mod gaps;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use super::{
    AttachedTargets,
    attached::AttachedTarget,
    attached_targets::drop_at_once,
    backend::Backend,
    plan::can_tie_to_command,
    uprobe_sets::{Removed, UprobeSets},
};
use crate::{
    base::{Cpu, CpuSet, Process, Slot},
    output::Notes,
    probe::{Descendants, Leases, Moves, Point, Probes, ThreadBackend, UprobeScope, points},
    sys::{
        interruption::{self, SetUpInterrupted},
        tracefs,
    },
    targets::{ExtraProbe, ThreadFilter, UserFunction},
};

pub struct UserProbes {
    /// Declared first, so that the uprobes are dropped before what guards them.
    sets: UprobeSets,
    headroom: Headroom,
    removed: Option<Instant>,
    reach: UprobeScope,
    pub leases: Leases,
    /// The guard against moved code. It watches all uprobes, unless `--force` takes the risk.
    moves: Moves,
    /// The counted processes that run targets from a copy.
    movers: BTreeMap<Process, BTreeSet<Slot>>,
}

pub fn reach_of(filter: &ThreadFilter, online: &CpuSet) -> Result<UprobeScope> {
    Ok(if can_tie_to_command(filter) {
        UprobeScope::Command(Descendants::follow(online, &[])?)
    } else if filter.is_tree && tracefs::takes_uprobes() {
        UprobeScope::Command(Descendants::follow(online, &filter.address_spaces)?)
    } else if !filter.has_fixed_processes() {
        UprobeScope::All
    } else {
        UprobeScope::Threads(Vec::new())
    })
}

/// What may be left out of a run, and what may be risked.
#[derive(Clone, Copy)]
pub struct Headroom {
    pub targets_are_optional: bool,
    pub force: bool,
    /// Whether some targets may be detached while others stay attached.
    pub targets_go_alone: bool,
}

impl UserProbes {
    /// Attaches no probes until [`Self::admit`].
    pub fn new(
        moves: Moves,
        mut reach: UprobeScope,
        filter: &ThreadFilter,
        headroom: Headroom,
    ) -> Result<Self> {
        find_anchors(&mut reach, filter)?;
        let (sets, leases) = (UprobeSets::default(), Leases::new()?);
        Ok(Self { sets, headroom, removed: None, reach, leases, moves, movers: BTreeMap::new() })
    }

    /// Protects and probes the user functions that are new, and lets go of those that have gone.
    pub fn admit(
        &mut self,
        attached_targets: &mut AttachedTargets,
        (backend, filter): (&dyn Backend, &ThreadFilter),
        notes: &mut Notes,
    ) -> Result<()> {
        let headroom = self.headroom;
        self.arrange(attached_targets, backend)?;
        self.repair_dormant();
        self.learn_of_moves(attached_targets, filter, notes)?;
        self.movers
            .values_mut()
            .for_each(|slots| slots.retain(|&it| attached_targets.at(it).is_some()));

        // A process that has a file mapped would suffer from a writer without any probe.
        let needs_leases = !headroom.force && !filter.has_fixed_processes();
        headroom.check_each(attached_targets, |(_, function)| {
            function.binaries().try_for_each(|binary| self.leases.add(binary, needs_leases))
        })?;
        self.lease_others(attached_targets, needs_leases, notes);
        let all = points(&attached_targets.user_functions())?;
        self.leases.keep_only(&all.iter().map(|point| point.binary.real_inode()).collect());
        match self.moves.watch(&all, &self.reach) {
            Ok(()) => {}
            Err(_) if headroom.force => {}
            Err(error) => {
                // The guard still covers those that it watched before.
                let covered =
                    attached_targets.iter().filter(|it| it.has_begun && self.moves.is_watching());
                let covered: BTreeSet<_> = covered.map(|attached| attached.slot).collect();
                headroom.check_each(attached_targets, |(slot, _)| {
                ensure!(covered.contains(&slot),
                    "a process that moved this code to huge pages would die, and the agent cannot \
                     prevent that here ({error:#}); --force takes the risk"
                );
                Ok(())
            })?;
            }
        }
        self.arrange(attached_targets, backend)?;
        if let Err(error) = self.attach(attached_targets, backend, filter) {
            if error.is::<SetUpInterrupted>() {
                return Err(error);
            }
            // Attach one at a time to find the faulty target. Detach first, so none is probed
            // twice.
            self.remove_all();
            attached_targets.iter_mut().for_each(AttachedTarget::mark_reattached);
            find_anchors(&mut self.reach, filter)?;
            headroom.check_each(attached_targets, |it| {
                self.place(&[points(&[it])?], backend).map(drop)
            })?;
            self.arrange(attached_targets, backend)?;
            self.attach(attached_targets, backend, filter)?;
        }
        self.find_movers(attached_targets, filter, notes);
        Ok(())
    }

    fn arrange(
        &mut self,
        attached_targets: &mut AttachedTargets,
        backend: &dyn Backend,
    ) -> Result<()> {
        let threads = backend.threads().filter(|_| self.headroom.targets_go_alone);
        let most = threads.map_or(1, ThreadBackend::most_uprobe_sets);
        let removed = self.sets.arrange(&attached_targets.user_functions(), most)?;
        self.disturb(removed, attached_targets, backend)
    }

    /// Takes out the uprobes of paused targets from the sets that they share with others.
    pub fn split(
        &mut self,
        attached_targets: &mut AttachedTargets,
        (backend, filter): (&dyn Backend, &ThreadFilter),
    ) -> Result<()> {
        let removed = self.sets.split(&attached_targets.probed());
        self.disturb(removed, attached_targets, backend)?;
        self.attach(attached_targets, backend, filter)
    }

    fn disturb(
        &mut self,
        Removed { probes, disturbed }: Removed,
        attached_targets: &mut AttachedTargets,
        backend: &dyn Backend,
    ) -> Result<()> {
        self.remove(probes);
        let is_disturbed = |it: &&mut AttachedTarget| disturbed.contains(&it.slot) && !it.is_paused;
        for attached in attached_targets.iter_mut().filter(is_disturbed) {
            attached.mark_reattached();
            backend.spoil_calls(attached.slot)?;
        }
        Ok(())
    }

    /// Leases the files of the extra probes, and drops those probes whose file cannot be protected.
    fn lease_others(
        &mut self,
        attached_targets: &mut AttachedTargets,
        is_needed: bool,
        notes: &mut Notes,
    ) {
        let mut files = BTreeMap::new();
        for attached in attached_targets.iter_mut().filter(|attached| attached.refusal.is_none()) {
            let Some(function) = attached.target.code.user_mut() else { continue };
            function.extra_probes.retain(|ExtraProbe { binary, .. }| {
                *files.entry(binary.real_inode()).or_insert_with(|| {
                    let added = self.leases.add(binary, is_needed);
                    let tell = |error| {
                        notes.note(format_args!(
                            "tail calls and coroutines are not followed in {}: {error:#}",
                            binary.file_name()
                        ));
                    };
                    added.map_err(tell).is_ok()
                })
            });
        }
    }

    pub fn reaches_all(&self) -> bool {
        matches!(self.reach, UprobeScope::All)
    }

    /// Sets the uprobes that the targets which are attached still lack.
    pub fn attach(
        &mut self,
        attached_targets: &AttachedTargets,
        backend: &dyn Backend,
        filter: &ThreadFilter,
    ) -> Result<()> {
        let (all, probed) =
            (points(&attached_targets.user_functions())?, attached_targets.probed());
        let lacking: Vec<_> = self.sets.lacking(&probed).iter().map(|it| it.among(&all)).collect();
        if !lacking.is_empty() {
            // Sets that stay are tied to the old threads, until `follow_threads` finds those gone.
            if !self.sets.has_probes() {
                find_anchors(&mut self.reach, filter)?;
            }
            let new = self.place(&lacking, backend)?;
            let sets = self.sets.lacking(&probed).into_iter().zip(new);
            sets.for_each(|(set, probes)| set.probes = Some(probes));
        }
        Ok(())
    }

    fn place(&mut self, sets: &[Vec<Point<'_>>], backend: &dyn Backend) -> Result<Vec<Probes>> {
        let threads =
            backend.threads().context("a function's calls must be accounted by thread")?;
        let place = |points: &Vec<_>| {
            interruption::check()?;
            threads.on_user(points, &self.reach)
        };
        let attach = || sets.iter().map(place).collect();
        self.moves.spare_readers(&self.reach, attach)
    }

    pub fn can_go_alone(&self, slot: Slot) -> bool {
        self.sets.can_go_alone(slot)
    }

    pub fn take_probes(&mut self) -> Vec<Probes> {
        self.take_all_but(&BTreeSet::new())
    }

    /// The probes that none of these targets needs.
    pub fn take_all_but(&mut self, probed: &BTreeSet<Slot>) -> Vec<Probes> {
        let taken = self.sets.take_all_but(probed);
        self.note_removal(taken)
    }

    fn remove_all(&mut self) {
        let probes = self.take_probes();
        self.remove(probes);
    }

    /// Detaches probes, and notes when that finished: until then, a process can copy a breakpoint.
    fn remove(&mut self, probes: Vec<Probes>) {
        if !probes.is_empty() {
            drop_at_once(probes);
            self.removed = Some(Instant::now());
        }
    }

    fn note_removal(&mut self, probes: Vec<Probes>) -> Vec<Probes> {
        self.removed = (!probes.is_empty()).then(Instant::now).or(self.removed);
        probes
    }

    /// Repairs copies of removed breakpoints, which would outlast the guard that knows them.
    fn repair_dormant(&mut self) {
        if let Some(removed) = self.removed.take() {
            self.moves.repair_dormant(&self.reach, removed);
        }
    }

    /// Sets the probes anew if a thread that they were tied to has ended. Returns whether it has.
    pub fn follow_threads(
        &mut self,
        attached_targets: &AttachedTargets,
        backend: &dyn Backend,
        filter: &ThreadFilter,
    ) -> bool {
        let UprobeScope::Threads(anchors) = &self.reach else { return false };
        if filter.anchors().iter().all(|anchor| anchors.contains(anchor)) {
            return false;
        }
        self.remove_all();
        if self.attach(attached_targets, backend, filter).is_err() {
            // The new thread has most likely ended too, so the next round tries another.
            self.reach = UprobeScope::Threads(Vec::new());
        }
        true
    }

    /// Follows the command's tasks on a CPU that has come online.
    pub fn reopen(&self, cpu: Cpu) -> Result<()> {
        if let UprobeScope::Command(descendants) = &self.reach {
            descendants.reopen(cpu)
        } else {
            Ok(())
        }
    }
}

impl Drop for UserProbes {
    fn drop(&mut self) {
        self.remove_all();
        self.repair_dormant();
    }
}

impl Headroom {
    /// Refuses each user function that fails `check`. Fails instead, unless targets are optional.
    fn check_each(
        self,
        attached_targets: &mut AttachedTargets,
        mut check: impl FnMut((Slot, &UserFunction)) -> Result<()>,
    ) -> Result<()> {
        for attached in attached_targets.iter_mut().filter(|attached| attached.refusal.is_none()) {
            match attached.target.code.user().map(|function| check((attached.slot, function))) {
                Some(Err(error))
                    if self.targets_are_optional && !error.is::<SetUpInterrupted>() =>
                {
                    attached.refuse(error.root_cause());
                }
                Some(result) => {
                    result.with_context(|| format!("cannot probe {}", attached.target.label))?;
                }
                None => {}
            }
        }
        Ok(())
    }
}

fn find_anchors(reach: &mut UprobeScope, filter: &ThreadFilter) -> Result<()> {
    if let UprobeScope::Threads(anchors) = reach {
        *anchors = filter.anchors();
        ensure!(!anchors.is_empty(), "the process has ended; name one that is running");
    }
    Ok(())
}
