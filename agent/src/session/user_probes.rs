//! The uprobes of all user functions, and what keeps them from doing harm.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use agent_common::threads::Role;
use anyhow::{Context, Result, ensure};

use super::Watches;
use crate::{
    event::{Cpu, CpuSet},
    interruption::Interrupted,
    output::Notes,
    perf::tracefs,
    probe::{Descendants, FirstRow, Leases, Meter, Moved, Moves, Probes, Reach, points},
    profile::Status,
    symbol::RealInode,
    target::{self, Code, ExtraProbe, Filter, Process, Slot, UserFunction, first_few},
};

/// A process may have copied the breakpoints just before they went, and not have moved yet.
const LONGEST_COPYING: Duration = Duration::from_millis(100);

pub struct UserProbes {
    /// First, so that all else outlasts them.
    probes: Option<Probes>,
    removed: Option<Instant>,
    reach: Reach,
    pub leases: Leases,
    /// Nothing only under `--force`.
    moves: Option<Moves>,
    /// The counted processes that run targets from a copy.
    movers: BTreeMap<Process, BTreeSet<Slot>>,
}

/// Whether a run's uprobes can be kept in its command.
pub fn can_tie_to_command(filter: &Filter) -> bool {
    filter.command && tracefs::takes_uprobes()
}

pub fn reach_of(filter: &Filter, online: &CpuSet) -> Result<Reach> {
    Ok(if can_tie_to_command(filter) {
        Reach::Command(Descendants::follow(online)?)
    } else if filter.address_spaces.is_empty() {
        Reach::All
    } else {
        Reach::Threads(Vec::new())
    })
}

/// What may be left out of a run, and what may be risked.
#[derive(Clone, Copy)]
pub struct Leeway {
    pub targets_are_optional: bool,
    pub force: bool,
}

impl UserProbes {
    pub fn start(
        mut reach: Reach,
        watches: &mut Watches,
        (meter, filter): (&Meter, &Filter),
        leeway: Leeway,
        notes: &mut Notes,
    ) -> Result<Self> {
        find_anchors(&mut reach, filter)?;
        let (leases, movers) = (Leases::new()?, BTreeMap::new());
        let mut user = Self { probes: None, removed: None, reach, leases, moves: None, movers };

        // A process that has a file mapped would suffer from a writer without any probe.
        let needs_leases = !leeway.force && filter.address_spaces.is_empty();
        let mut files = BTreeSet::new();
        leeway.check_each(watches, |(_, UserFunction { binary, .. })| {
            if !files.contains(&binary.real_inode()) {
                user.leases.add(binary, needs_leases)?;
                files.insert(binary.real_inode());
            }
            Ok(())
        })?;
        user.lease_others(watches, files, needs_leases, notes);
        if watches.user_functions().is_empty() {
            return Ok(user);
        }
        match Moves::watch(&points(&watches.user_functions())?, &user.reach) {
            Ok(guard) => user.moves = Some(guard),
            Err(_) if leeway.force => {}
            Err(error) => leeway.check_each(watches, |_| {
                anyhow::bail!(
                    "a process that moved this code to huge pages would die, and the agent cannot \
                     prevent that here ({error:#}); --force takes the risk"
                )
            })?,
        }
        if let Err(error) = user.attach(watches, meter, filter) {
            if error.is::<Interrupted>() {
                return Err(error);
            }
            // Only one at a time shows which is at fault.
            leeway.check_each(watches, |function| user.place(&[function], meter).map(drop))?;
            user.attach(watches, meter, filter)?;
        }
        user.find_movers(watches, filter, notes);
        Ok(user)
    }

    /// The targets do without their extra probes in a file that cannot be protected.
    fn lease_others(
        &mut self,
        watches: &mut Watches,
        leased: BTreeSet<RealInode>,
        is_needed: bool,
        notes: &mut Notes,
    ) {
        let mut files: BTreeMap<_, _> = leased.into_iter().map(|file| (file, true)).collect();
        for watch in watches.iter_mut().filter(|watch| watch.refusal.is_none()) {
            let Code::User(function) = &mut watch.target.code else { continue };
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
        matches!(self.reach, Reach::All)
    }

    pub fn attach(&mut self, watches: &Watches, meter: &Meter, filter: &Filter) -> Result<()> {
        // Two sets at once would count each call twice.
        self.probes = None;
        let functions = watches.user_functions();
        if !functions.is_empty() {
            find_anchors(&mut self.reach, filter)?;
            self.probes = Some(self.place(&functions, meter)?);
        }
        Ok(())
    }

    fn place(&mut self, functions: &[(Slot, &UserFunction)], meter: &Meter) -> Result<Probes> {
        let threads = meter.threads().context("a function's calls must be accounted by thread")?;
        let attach = || threads.on_user(&points(functions)?, &self.reach, FirstRow::Targets);
        match &mut self.moves {
            Some(moves) => moves.spare_readers(&self.reach, attach),
            None => attach(),
        }
    }

    pub fn take_probes(&mut self) -> Option<Probes> {
        self.probes.take().inspect(|_| self.removed = Some(Instant::now()))
    }

    /// Sets the probes anew if a thread that they were tied to has ended. Returns whether it has.
    pub fn follow_threads(&mut self, watches: &Watches, meter: &Meter, filter: &Filter) -> bool {
        let Reach::Threads(anchors) = &self.reach else { return false };
        if filter.anchors().iter().all(|anchor| anchors.contains(anchor)) {
            return false;
        }
        if self.attach(watches, meter, filter).is_err() {
            // The new thread has most likely ended too, so the next round tries another.
            self.reach = Reach::Threads(Vec::new());
        }
        true
    }

    /// For a CPU that has come online.
    pub fn reopen(&self, cpu: Cpu) -> Result<()> {
        if let Reach::Command(descendants) = &self.reach { descendants.reopen(cpu) } else { Ok(()) }
    }

    /// Ends an interval, and gives the reasons for which calls of each target were not seen in it.
    pub fn take_gaps(
        &mut self,
        watches: &Watches,
        filter: &Filter,
        notes: &mut Notes,
    ) -> BTreeMap<Slot, Status> {
        for moved in self.moves.iter().flat_map(Moves::take).collect::<Vec<_>>() {
            self.learn_of(&moved, watches, filter, notes);
        }
        let is_unfollowed = matches!(&self.reach, Reach::Command(command) if command.take_gap());
        if is_unfollowed {
            notes.note_once(
                "one of the command's processes may have lost its uprobes for a moment, as a setuid \
                 program does, so the calls are unknown; count it with -p, -G or -a",
            );
        }
        let gaps = watches.user_functions().into_iter().map(|(slot, _)| {
            let has_moved = self.movers.values().any(|slots| slots.contains(&slot));
            (slot, Status::MOVED.when(has_moved) | Status::UNFOLLOWED.when(is_unfollowed))
        });
        let gaps = gaps.collect();
        // Its children have the copy too. Those of a command are not told from other processes.
        if !filter.command && self.movers.keys().any(|process| !process.is_alive()) {
            self.find_movers(watches, filter, notes);
        }
        gaps
    }

    fn learn_of(&mut self, moved: &Moved, watches: &Watches, filter: &Filter, notes: &mut Notes) {
        let Moved { process, binary, offsets, repair } = moved;
        if let Err(error) = repair {
            notes.note(format_args!(
                "process {process} has moved code of {} with breakpoints that could not be taken out: {error}",
                binary.file_name()
            ));
        }
        let is_counted = !filter.is_explicit()
            || filter.candidates().contains(process)
            || filter.address_spaces.is_empty() && !process.is_alive();
        let functions = watches.user_functions();
        let points = points(&functions).unwrap_or_default();
        let inside = points.iter().filter(|point| {
            point.binary.real_inode() == binary.real_inode()
                && point.role != Role::RETURN_SITE
                && offsets.contains(&point.offset)
        });
        if is_counted {
            self.add_mover(*process, inside.map(|point| point.slot).collect(), watches, notes);
        }
    }

    /// Finds those that have moved code while nobody watched.
    fn find_movers(&mut self, watches: &Watches, filter: &Filter, notes: &mut Notes) {
        let functions = watches.user_functions();
        for process in filter.candidates().into_iter().filter(|_| !filter.command) {
            let moved = target::moved_by(process, functions.iter().map(|(_, function)| *function));
            let slots = functions.iter().zip(moved).filter(|(_, has_moved)| *has_moved);
            self.add_mover(process, slots.map(|((slot, _), _)| *slot).collect(), watches, notes);
        }
        self.movers.retain(|process, _| process.is_alive());
    }

    fn add_mover(
        &mut self,
        process: Process,
        slots: BTreeSet<Slot>,
        watches: &Watches,
        notes: &mut Notes,
    ) {
        let is_new = |slot: &&Slot| !self.movers.values().any(|known| known.contains(*slot));
        let labels: Vec<_> =
            slots.iter().filter(is_new).map(|slot| &watches[slot.index()].target.label).collect();
        if !labels.is_empty() {
            notes.note(format_args!(
                "process {process} has moved {} to other memory, such as huge pages, where no probe \
                 sees its calls; switch that off in the program, or sample it with `spe-agent record`",
                first_few(labels, ", ")
            ));
        }
        if !slots.is_empty() {
            self.movers.entry(process).or_default().extend(slots);
        }
    }
}

impl Drop for UserProbes {
    fn drop(&mut self) {
        drop(self.take_probes());
        if let Some((moves, removed)) = self.moves.as_ref().zip(self.removed)
            && let processes = self.reach.processes()
            && !processes.is_empty()
        {
            thread::sleep(LONGEST_COPYING.saturating_sub(removed.elapsed()));
            moves.repair_dormant(&processes);
        }
    }
}

impl Leeway {
    /// Refuses each user function that fails `check`, or else the run.
    fn check_each(
        self,
        watches: &mut Watches,
        mut check: impl FnMut((Slot, &UserFunction)) -> Result<()>,
    ) -> Result<()> {
        for watch in watches.iter_mut().filter(|watch| watch.refusal.is_none()) {
            match watch.target.code.user().map(|function| check((watch.slot, function))) {
                Some(Err(error)) if self.targets_are_optional && !error.is::<Interrupted>() => {
                    watch.refuse(error.root_cause());
                }
                Some(result) => {
                    result.with_context(|| format!("cannot probe {}", watch.target.label))?;
                }
                None => {}
            }
        }
        Ok(())
    }
}

fn find_anchors(reach: &mut Reach, filter: &Filter) -> Result<()> {
    if let Reach::Threads(anchors) = reach {
        *anchors = filter.anchors();
        ensure!(!anchors.is_empty(), "the process has ended; name one that is running");
    }
    Ok(())
}
