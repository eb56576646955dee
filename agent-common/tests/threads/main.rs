//! Runs the accounting by thread on a model machine, and compares it with a record of which calls
//! were open during each piece of work.

mod callers;
mod details;
mod interrupts;
mod jumps;
mod open;
mod spans;
mod stack_loads;
mod switches;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use agent_common::{
    Odds, Reading, Tuning,
    threads::{
        self, CallKey, Caller, EdgeKind, FrameIndex, FrameKey, MAX_DEPTH, PointIndex, RecordOwner,
        Role, RowKey, Shape, Shaped, Sighting, Site, SpanPoint, StackId, TaskPointer, ThreadCalls,
        ThreadFrame, ThreadKernel, ThreadRecord, ThreadTotals, VacancySearch, inside_lane,
        outside_lane,
    },
};
use proptest::prelude::*;

const CPUS: usize = 2;
const SLOTS: usize = 3;
const PROCESS: u32 = 7;
/// So few that threads often point to the same record.
const STACKS: u32 = 8;
const TASK: TaskPointer = TaskPointer(0x1000);
/// The second kind of hook.
const STRAY: u8 = 1;
const SHAPE: Shape = Shape {
    has_waits: false,
    events: 2,
    is_timed: false,
    is_sampled: true,
    has_interrupts: true,
    wall: 0b10,
    instructions: 0b01,
    hooks: 2,
};
/// Lanes.
const WORK: usize = 0;
const PAUSED: usize = 1;
const WALL: usize = 2;
const INTERRUPTS: usize = 4;
const PROBES: usize = 6;

#[derive(Default)]
struct Machine {
    cpu: Cell<usize>,
    counters: [Cell<u64>; CPUS],
    clock: Cell<u64>,
    /// What every word on the stack reads as.
    stack: Cell<u64>,
    stack_pointer: Cell<u64>,
    /// Leaked, since the accounting holds references while more are made.
    threads: RefCell<HashMap<StackId, &'static ThreadRecord>>,
    frames: RefCell<HashMap<u16, &'static ThreadFrame>>,
    innermost: [[Cell<FrameIndex>; SLOTS]; STACKS as usize],
    last_found: [Cell<StackId>; CPUS],
    holders: RefCell<HashMap<RecordOwner, StackId>>,
    /// How many records and nested frames have an owner.
    taken: Cell<i64>,
    totals: [ThreadTotals; SLOTS],
    rows: RefCell<HashMap<RowKey, &'static ThreadTotals>>,
    /// Without any, all calls are in `totals`.
    room_for_rows: Cell<usize>,
    details: details::Details,
    /// Whether the next calls are not to be drawn.
    passes_over: Cell<bool>,
    /// What a probe spends on each record or frame that it takes or gives back.
    probe_work: u64,
    tuning: Option<Tuning>,
    recorded: RefCell<Vec<u64>>,
    points: [SpanPoint; 8],
    interrupt: Cell<u64>,
}

impl ThreadKernel for Machine {
    fn shape(&self) -> impl Shaped {
        Shape { has_waits: self.details.settings.keeps_calls != 0, ..SHAPE }
    }
    fn cpu(&self) -> u32 {
        self.cpu.get() as u32
    }
    fn read(&self, _: usize) -> Reading {
        Reading { count: self.counters[self.cpu.get()].get(), ..Reading::default() }
    }
    fn now(&self) -> u64 {
        self.clock.get()
    }
    fn peek(&self, _: FrameKey) -> u64 {
        self.stack.get()
    }
    fn ids(&self) -> u64 {
        0
    }
    fn sighting(&self) -> Option<Sighting> {
        Some(Sighting { stack: self.stack_pointer.get(), ..Sighting::default() })
    }
    fn stacks(&self) -> u32 {
        STACKS
    }
    fn thread(&self, id: StackId) -> Option<&ThreadRecord> {
        Some(self.threads.borrow_mut().entry(id).or_insert_with(|| Box::leak(Box::default())))
    }
    fn frame(&self, index: FrameIndex) -> Option<&ThreadFrame> {
        Some(self.frames.borrow_mut().entry(index.0).or_insert_with(|| Box::leak(Box::default())))
    }
    fn innermost(&self, id: StackId, slot: u32) -> Option<&Cell<FrameIndex>> {
        self.innermost[id.0 as usize].get(slot as usize)
    }
    fn last_found(&self) -> Option<&Cell<StackId>> {
        self.last_found.get(self.cpu.get())
    }
    fn compare_exchange(&self, word: &Cell<u64>, old: u64, new: u64) -> bool {
        assert_eq!(word.replace(new), old, "nothing runs in between");
        self.taken.update(|taken| taken + i64::from(old == 0) - i64::from(new == 0));
        self.work(self.probe_work);
        true
    }
    fn held_by(&self, holder: RecordOwner) -> Option<StackId> {
        self.holders.borrow().get(&holder).copied()
    }
    fn add_holder(&self, holder: RecordOwner, id: StackId) -> bool {
        self.holders.borrow_mut().insert(holder, id).is_none()
    }
    fn remove_holder(&self, holder: RecordOwner) -> bool {
        self.holders.borrow_mut().remove(&holder).is_some()
    }
    fn is_target(&self, _: u32) -> bool {
        true
    }
    fn admits(&self, _: u32) -> bool {
        true
    }
    fn is_thinned(&self, _: u32) -> bool {
        self.passes_over.get()
    }
    fn draws(&self, _: u32, _: &Cell<u64>) -> bool {
        !self.passes_over.get()
    }
    fn histogram(&self) -> Option<&Tuning> {
        self.tuning.as_ref()
    }
    fn record(&self, _: u32, _: u32, value: u64) {
        self.recorded.borrow_mut().push(value);
    }
    fn totals(&self, slot: u32, _: u32) -> Option<&ThreadTotals> {
        self.totals.get(slot as usize)
    }
    fn details(&self) -> &impl threads::DetailKernel {
        self
    }
    fn add(&self, total: &Cell<u64>, amount: u64) {
        total.set(total.get().wrapping_add(amount));
    }
    fn draw_window(&self, _: u32) -> Option<Odds> {
        None
    }
    fn log(&self, _: EdgeKind, _: CallKey, _: &ThreadRecord, _: Option<&ThreadFrame>) {}
    fn sweep<const CLOSES: bool>(&self, thread: &ThreadRecord) {
        (0..MAX_DEPTH).all(|_| threads::sweep_step::<CLOSES>(self, thread));
    }
    fn search(&self, search: &VacancySearch) {
        (0..VacancySearch::TRIES).all(|_| search.step(self));
    }
    fn point(&self, index: PointIndex) -> Option<&SpanPoint> {
        self.points.get(index.0 as usize)
    }
    fn pass(&self, thread: &ThreadRecord) {
        (0..SpanPoint::ACTIONS).all(|round| threads::point_step(self, thread, round));
    }
    fn abandon_spans(&self, thread: &ThreadRecord) {
        while threads::abandon_step(self, thread) {}
    }
    fn interrupt(&self) -> u64 {
        self.interrupt.get()
    }
}

fn site(slot: usize, role: Role) -> Site {
    Site { slot: slot as u32, role, stray_hook: STRAY, return_hook: STRAY, ..Site::default() }
}

/// The first two of these point to the same record.
fn task(number: usize) -> TaskPointer {
    TaskPointer(TASK.0 + number as u64 * 0x20)
}

impl Machine {
    fn new() -> Self {
        Self { counters: [7_000_000, 11].map(Cell::new), ..Self::default() }
    }

    fn work(&self, amount: u64) {
        self.counters[self.cpu.get()].update(|count| count + amount);
        self.clock.update(|time| time + amount);
    }

    fn enter(&self, slot: usize, role: Role, frame_key: FrameKey) {
        self.enter_in(TASK, site(slot, role), frame_key);
    }

    fn enter_in(&self, task: TaskPointer, site: Site, frame_key: FrameKey) {
        threads::enter(
            self,
            task,
            site,
            || frame_key,
            &details::Entry(
                Caller::user(frame_key.returns_to(), PROCESS),
                self.details.argument.get(),
            ),
        );
    }

    fn exit(&self, slot: usize, role: Role, frame_key: FrameKey) -> bool {
        threads::exit(self, TASK, site(slot, role), || frame_key, || 0)
    }

    /// Entries, lost calls, calls that the sums cover, and one lane's total and self.
    fn figures(&self, slot: usize, lane: usize) -> [u64; 5] {
        let ThreadCalls { entries, lost, observed, .. } = &self.totals[slot].calls;
        let [total, own] = &self.totals[slot].sums[lane];
        [entries, lost, observed, total, own].map(Cell::get)
    }

    fn is_clean(&self) -> bool {
        let is_none = |index: &Cell<FrameIndex>| index.get() == FrameIndex::NONE;
        self.taken.get() == 0
            && self.holders.borrow().is_empty()
            && self.innermost.iter().flatten().all(is_none)
    }
}

#[derive(Clone, Debug)]
enum Action {
    /// From one of a few places, through untraced frames of some size.
    Call {
        slot: usize,
        from: u64,
        gap: u64,
    },
    Return,
    /// Leaves this many calls without returning from them.
    Longjmp(usize),
    Work(u64),
    Run {
        thread: usize,
        cpu: usize,
    },
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => (0..SLOTS, 1..3u64, 1..4u64).prop_map(|(slot, from, gap)| Action::Call { slot, from, gap }),
        3 => Just(Action::Return),
        1 => (1..4usize).prop_map(Action::Longjmp),
        4 => (1..1000u64).prop_map(Action::Work),
        2 => (0..3usize, 0..CPUS).prop_map(|(thread, cpu)| Action::Run { thread, cpu }),
    ]
}

struct Call {
    slot: usize,
    frame_key: FrameKey,
    cpu: usize,
    returned: bool,
}

struct Run {
    calls: Vec<Call>,
    /// Each piece, and the calls around it.
    work: Vec<(u64, Vec<usize>)>,
}

impl Machine {
    fn run(&self, actions: Vec<Action>) -> Result<Run, TestCaseError> {
        let (mut calls, mut work) = (Vec::<Call>::new(), Vec::new());
        let (mut stacks, mut running) = (<[Vec<usize>; 3]>::default(), 0);
        for action in actions {
            let (task, stack) = (task(running), &mut stacks[running]);
            let site = |slot| site(slot, Role::empty());
            match action {
                Action::Call { slot, from, gap } => {
                    let above = stack.last().map_or(1 << 20, |&call| calls[call].frame_key.stack);
                    let frame_key = FrameKey::user(above - 16 * gap, from);
                    self.enter_in(task, site(slot), frame_key);
                    stack.push(calls.len());
                    calls.push(Call { slot, frame_key, cpu: self.cpu.get(), returned: false });
                }
                Action::Return => {
                    let Some(call) = stack.pop().map(|call| &mut calls[call]) else { continue };
                    call.returned = true;
                    prop_assert!(threads::exit(
                        self,
                        task,
                        site(call.slot),
                        || call.frame_key,
                        || 0
                    ));
                }
                Action::Longjmp(frames) => stack.truncate(stack.len().saturating_sub(frames)),
                Action::Work(amount) => {
                    self.work(amount);
                    work.push((amount, stack.clone()));
                }
                Action::Run { thread, cpu } => {
                    threads::switch_out(self, task, false);
                    self.cpu.set(cpu);
                    self.work(12_345);
                    running = thread;
                    threads::switch_in(self, self::task(thread));
                }
            }
        }
        (0..3).for_each(|number| threads::on_thread_exit(self, task(number)));
        Ok(Run { calls, work })
    }
}

proptest! {
    #[test]
    fn each_piece_of_work_goes_to_the_calls_around_it_that_returned(
        actions in prop::collection::vec(action(), 0..200),
    ) {
        let machine = Machine::new();
        let Run { calls, work } = machine.run(actions)?;
        prop_assert!(machine.is_clean());
        for slot in 0..SLOTS {
            let made = || calls.iter().filter(|call| call.slot == slot);
            let (mut total, mut own) = (0, 0);
            for (amount, stack) in &work {
                let mut around = stack.iter().map(|&call| &calls[call]).filter(|call| call.returned);
                total += amount * u64::from(around.clone().any(|call| call.slot == slot));
                own += amount * u64::from(around.next_back().is_some_and(|call| call.slot == slot));
            }
            let lost = made().filter(|call| !call.returned).count() as u64;
            let [entries, lost_calls, covered, charged, charged_own] = machine.figures(slot, WORK);
            prop_assert_eq!([entries, lost_calls, charged, charged_own], [made().count() as u64, lost, total, own]);
            prop_assert_eq!(covered + machine.totals[slot].calls.unobserved.get(), entries);
        }
    }
}

#[test]
fn wall_time_runs_on_while_the_thread_sleeps() {
    let (machine, frame_key) = (Machine::new(), FrameKey::kernel(0x8000));
    machine.enter(0, Role::empty(), frame_key);
    machine.work(5);
    threads::switch_out(&machine, TASK, false);
    machine.cpu.set(1);
    machine.work(100);
    threads::switch_in(&machine, TASK);
    machine.exit(0, Role::empty(), frame_key);
    assert_eq!([WORK, WALL].map(|lane| machine.figures(0, lane)[3]), [5, 105]);
}

#[test]
fn recursion_beyond_the_frames_is_measured_by_its_outer_calls() {
    let machine = Machine::new();
    let marks = || (0..1000).map(|depth| FrameKey::user((1 << 20) - 16 * depth, 1));
    for frame_key in marks() {
        machine.enter(0, Role::empty(), frame_key);
        machine.work(3);
    }
    marks().rev().for_each(|frame_key| _ = machine.exit(0, Role::empty(), frame_key));
    assert_eq!(machine.figures(0, WORK), [1000, 0, 1000, 3000, 3000]);
    assert_eq!(machine.figures(0, PROBES + inside_lane(0))[3], 1000);
    assert_eq!(machine.figures(0, PROBES + outside_lane(0))[3], 254);
    assert_eq!(machine.figures(0, PROBES + outside_lane(STRAY.into()))[3], 745);
    assert!(machine.is_clean());
}

#[test]
fn a_call_without_room_is_lost_and_leaves_nothing_behind() {
    let (machine, tasks) = (Machine::new(), || (0..=STACKS as usize).map(task));
    tasks()
        .for_each(|task| machine.enter_in(task, site(0, Role::empty()), FrameKey::user(0x8000, 1)));
    assert_eq!(
        (machine.figures(0, WORK), machine.totals[0].calls.crowded_out.get()),
        ([9, 1, 0, 0, 0], 1)
    );
    tasks().for_each(|task| threads::on_thread_exit(&machine, task));
    assert!(machine.is_clean());
}

#[test]
fn the_instructions_before_an_entry_probe_are_charged_once() {
    let (machine, site) = (Machine::new(), Site { skipped: 3, ..site(0, Role::empty()) });
    let marks = [0x8000, 0x7000].map(|stack| FrameKey::user(stack, 1));
    for frame_key in marks {
        machine.work(3);
        machine.enter_in(TASK, site, frame_key);
        machine.work(10);
    }
    marks.into_iter().rev().for_each(|frame_key| _ = machine.exit(0, Role::empty(), frame_key));
    assert_eq!(machine.figures(0, WORK), [2, 0, 2, 26, 26]);
}

#[test]
fn one_return_ends_a_chain_of_tail_calls_and_a_loop_head_begins_no_call() {
    let (machine, frame_key) = (Machine::new(), FrameKey::user(0x8000, 1));
    machine.enter(0, Role::empty(), frame_key);
    machine.work(5);
    for _ in 0..7 {
        machine.enter(1, Role::REPEATS, frame_key);
        machine.work(10);
    }
    machine.exit(0, Role::SHARED, frame_key);
    assert_eq!(
        [0, 1].map(|slot| machine.figures(slot, WORK)),
        [[1, 0, 1, 75, 5], [1, 0, 1, 70, 70]]
    );
}

#[test]
fn a_call_on_an_interrupts_stack_leaves_the_threads_calls_open() {
    let machine = Machine::new();
    let (on_thread, in_interrupt) = (FrameKey::kernel(0x1_3e00), FrameKey::kernel(0x1_8e00));
    machine.enter(0, Role::empty(), on_thread);
    machine.enter(1, Role::empty(), in_interrupt);
    machine.work(10);
    machine.exit(1, Role::empty(), in_interrupt);
    // This one's exit is skipped.
    machine.enter(1, Role::empty(), in_interrupt);
    machine.work(1);
    machine.exit(0, Role::empty(), on_thread);
    assert_eq!(
        [0, 1].map(|slot| machine.figures(slot, WORK)),
        [[1, 0, 1, 11, 1], [2, 1, 1, 10, 10]]
    );
}

#[test]
fn a_frame_whose_exit_was_skipped_does_not_pass_for_an_outer_call() {
    let machine = Machine::new();
    let (first, shifted) = (FrameKey::kernel(0x1_3e00), FrameKey::kernel(0x1_3d00));
    machine.enter(0, Role::SEALED, first);
    machine.stack.set(1);
    machine.enter(0, Role::SEALED, shifted);
    assert!(machine.exit(0, Role::SEALED, shifted));
    // This call's entry is skipped.
    assert!(!machine.exit(0, Role::SEALED, first));
    assert_eq!(machine.figures(0, WORK)[..3], [2, 1, 1]);
}

/// Target 0 works for 100 around two calls of target 1, which work for 7 each.
fn nest(machine: &Machine, outer_is_drawn: bool, inner_are_drawn: [bool; 2]) {
    let (outer, inner) = (FrameKey::user(0x8000, 1), FrameKey::user(0x7000, 1));
    machine.passes_over.set(!outer_is_drawn);
    machine.enter(0, Role::empty(), outer);
    machine.work(100);
    for is_drawn in inner_are_drawn {
        machine.passes_over.set(!is_drawn);
        machine.enter(1, Role::empty(), inner);
        machine.work(7);
        machine.exit(1, Role::empty(), inner);
    }
    machine.exit(0, Role::empty(), outer);
    assert!(machine.is_clean());
}

#[test]
fn inner_probes_measure_their_own_work() {
    let mut tuning = Tuning { histogram: 1, ..Tuning::default() };
    tuning.costs[outside_lane(0)] = 2 * Tuning::COST_UNIT;
    let machine = Machine { probe_work: 1000, tuning: Some(tuning), ..Machine::new() };
    nest(&machine, true, [true; 2]);
    assert_eq!([WORK, PAUSED].map(|lane| machine.figures(0, lane)[3]), [4114, 4000]);
    assert_eq!([WORK, PAUSED].map(|lane| machine.figures(1, lane)[3]), [14, 0]);
    assert_eq!(*machine.recorded.borrow(), [7, 7, 110]);
}

#[test]
fn a_call_is_charged_only_if_it_was_drawn_itself() {
    let machine = Machine::new();
    nest(&machine, true, [false, true]);
    nest(&machine, false, [true, false]);
    assert_eq!(
        [0, 1].map(|slot| machine.figures(slot, WORK)),
        [[2, 0, 1, 114, 100], [4, 0, 2, 14, 14]]
    );
    let ThreadCalls { passed_over, unframed, .. } = &machine.totals[1].calls;
    assert_eq!([passed_over, unframed].map(Cell::get), [1, 1]);
}

#[test]
fn a_loop_head_begins_no_call_in_one_that_was_not_drawn() {
    let (machine, frame_key) = (Machine::new(), FrameKey::user(0x8000, 1));
    machine.passes_over.set(true);
    (0..7).for_each(|_| machine.enter(0, Role::REPEATS, frame_key));
    machine.exit(0, Role::empty(), frame_key);
    assert_eq!(machine.figures(0, WORK), [1, 0, 0, 0, 0]);
}
