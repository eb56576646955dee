//! A model of the maps for single calls, and what is kept of calls whose costs are known.

use agent_common::threads::{
    ARGUMENTS, COMM_WORDS, CallDetail, CallEntry, CallStack, DetailKernel, Fetch, FetchSource,
    FloorSearch, KeyCells, STRING_WORDS, Shortlists, Test, ThreadSettings, ThreadWaits, Wait,
};

use super::*;

/// A call's caller and its first argument.
pub struct Entry(pub Caller, pub u64);

impl CallEntry for Entry {
    fn caller(&self) -> Caller {
        self.0
    }
    fn arguments(&self, into: &[Cell<u64>; ARGUMENTS + 1]) {
        into[0].set(self.1);
    }
}

#[derive(Default)]
pub struct Details {
    pub settings: ThreadSettings,
    pub argument: Cell<u64>,
    by_index: RefCell<HashMap<(bool, u32), &'static CallDetail>>,
    fetches: Vec<Fetch>,
    tests: Vec<Test>,
    lists: Shortlists,
    ranking: Tuning,
    waits: ThreadWaits,
    /// Each slow call's argument, work, waits and longest block, and each drawn call's lot and work.
    slow: RefCell<Vec<[u64; 6]>>,
    drawn: RefCell<Vec<(u64, u64)>>,
}

impl Details {
    fn at(&self, key: (bool, u32)) -> &CallDetail {
        self.by_index.borrow_mut().entry(key).or_insert_with(|| Box::leak(Box::default()))
    }
}

fn key_of(cells: &KeyCells) -> RowKey {
    let KeyCells { caller, slot, cpu, unreadable, values } = cells;
    let (values, unreadable) = (values.each_ref().map(Cell::get), unreadable.get());
    RowKey { caller: caller.get(), slot: slot.get(), cpu: cpu.get(), unreadable, values }
}

impl DetailKernel for Machine {
    fn setting<const OFFSET: u32>(&self) -> u64 {
        bytemuck::cast_slice::<_, u32>(&[self.details.settings])[OFFSET as usize / 4].into()
    }
    fn of_frame(&self, index: FrameIndex) -> Option<&CallDetail> {
        Some(self.details.at((true, index.0.into())))
    }
    fn of_thread(&self, id: StackId) -> Option<&CallDetail> {
        Some(self.details.at((false, id.0)))
    }
    fn system_call(&self) -> impl CallEntry {
        Entry(Caller::UNKNOWN, 0)
    }
    fn system_call_result(&self) -> u64 {
        0
    }
    fn fetch(&self, _: u32, index: usize) -> Option<&Fetch> {
        self.details.fetches.get(index)
    }
    fn test(&self, _: u32, index: usize) -> Option<&Test> {
        self.details.tests.get(index)
    }
    fn fetch_all(&self, detail: &CallDetail) {
        (0..self.details.fetches.len()).for_each(|index| threads::fetch_step(self, detail, index));
    }
    fn test_all(&self, detail: &CallDetail) {
        while threads::test_step(self, detail) {}
    }
    fn of_task(&self, _: FetchSource) -> u64 {
        PROCESS.into()
    }
    fn comm(&self, _: &[Cell<u64>; COMM_WORDS]) {}
    fn load(&self, _: u64, _: bool, _: usize, _: &Cell<u64>) -> bool {
        false
    }
    fn load_string(&self, _: u64, _: bool, _: &[Cell<u64>; STRING_WORDS]) -> bool {
        false
    }
    fn row(&self, key: &KeyCells) -> Option<&ThreadTotals> {
        self.rows.borrow().get(&key_of(key)).copied()
    }
    fn add_row(&self, detail: &CallDetail) -> Option<&ThreadTotals> {
        (self.rows.borrow().len() < self.room_for_rows.get()).then_some(())?;
        Some(
            self.rows
                .borrow_mut()
                .entry(key_of(&detail.key))
                .or_insert_with(|| Box::leak(Box::default())),
        )
    }
    fn shortlists(&self, _: u32) -> Option<&Shortlists> {
        Some(&self.details.lists)
    }
    fn ranking(&self) -> Option<&Tuning> {
        Some(&self.details.ranking)
    }
    fn reports(&self, _: u32) -> bool {
        true
    }
    fn consider(&self, thread: &ThreadRecord, frame: &ThreadFrame, index: FrameIndex) {
        threads::consider(self, thread, frame, index);
    }
    fn find_floor(&self, search: &FloorSearch<'_>, length: usize) {
        (0..length).for_each(|index| search.step(index));
    }
    fn keep_drawn(&self, thread: &ThreadRecord, frame: &ThreadFrame, _: u64, lot: u64) -> bool {
        self.details.drawn.borrow_mut().push((lot, threads::spent(thread, frame, WORK)[0]));
        true
    }
    fn keep_slow(
        &self,
        thread: &ThreadRecord,
        frame: &ThreadFrame,
        index: FrameIndex,
        _: u64,
    ) -> bool {
        let (spent, waits) = (|lane| threads::spent(thread, frame, lane)[0], &self.details.waits);
        let [interrupted, runnable, blocked] =
            Wait::ALL.map(|wait| spent(self.shape().of_wait(wait)));
        let longest =
            waits.longest_lasted.get() * u64::from(waits.has_longest_since(frame.began(self)));
        let argument = self.details.at((true, index.0.into())).registers[0].get();
        self.details.slow.borrow_mut().push([
            argument,
            spent(WORK),
            interrupted,
            runnable,
            blocked,
            longest,
        ]);
        true
    }
    fn waits(&self, _: StackId) -> Option<&ThreadWaits> {
        Some(&self.details.waits)
    }
    fn unwind(&self, _: &Cell<CallStack>) {}
    fn spend(&self, _: u64) {}
}

impl Machine {
    fn keeping(slowest: u32) -> Self {
        let mut machine = Self::new();
        machine.details.settings = ThreadSettings {
            keeps_calls: 1,
            slowest,
            ranked_lane: WORK as u32,
            wall_lane: WALL as u32,
            ..ThreadSettings::default()
        };
        machine.details.ranking.histogram = 1;
        machine.work(1);
        machine
    }

    /// A call at a depth, whose `body` gives its result.
    fn call_with(&self, depth: u64, argument: u64, body: impl FnOnce() -> u64) {
        let frame_key = FrameKey::user(0x8000 - 0x100 * depth, 0x10);
        self.details.argument.set(argument);
        self.enter(depth as usize, Role::empty(), frame_key);
        let result = body();
        threads::exit(self, TASK, site(depth as usize, Role::empty()), || frame_key, || result);
    }

    fn off_cpu(&self, blocked: u64, runnable: u64) -> u64 {
        threads::switch_out(self, TASK, blocked > 0);
        self.work(blocked);
        threads::wake(self, TASK);
        self.work(runnable);
        threads::switch_in(self, TASK);
        0
    }
}

#[test]
fn the_dearest_calls_are_kept_with_few_others_and_the_drawn_ones_are_typical() {
    let (machine, mut random) = (Machine::keeping(5), fastrand::Rng::with_seed(1));
    let mut costs: Vec<_> = (0..20_000).map(|_| random.u64(1..1_000_000)).collect();
    for &cost in &costs {
        machine.call_with(0, cost, || (machine.work(cost), 0).1);
    }
    costs.sort_unstable();
    let (mut slow, mut drawn) = (machine.details.slow.take(), machine.details.drawn.take());
    assert!(slow.len() < 100 && drawn.len() < 600, "{} and {}", slow.len(), drawn.len());
    slow.sort_unstable();
    assert!(slow.iter().rev().take(5).map(|it| it[1]).eq(costs.into_iter().rev().take(5)));
    drawn.sort_unstable();
    let cheap = drawn.iter().rev().take(threads::DRAWN_CALLS).filter(|it| it.1 < 500_000).count();
    assert!((20..=43).contains(&cheap), "{cheap}");
}

#[test]
fn waits_have_their_causes_and_a_longest_block_is_that_calls_or_unknown() {
    let machine = Machine::keeping(100);
    machine.call_with(0, 1, || {
        machine.off_cpu(70, 5);
        machine.off_cpu(0, 900);
        threads::interrupt(&machine, TASK, 8);
        machine.off_cpu(30, 1)
    });
    machine.call_with(0, 2, || {
        machine.off_cpu(500, 1);
        machine.call_with(1, 3, || machine.off_cpu(20, 0));
        0
    });
    assert_eq!(
        machine.details.slow.take(),
        [[1, 0, 8, 906, 100, 70], [3, 0, 0, 0, 20, 20], [2, 0, 0, 1, 520, 0]]
    );
}

#[test]
fn a_filter_on_the_result_counts_only_what_passes_and_an_unreadable_value_is_undecided() {
    let mut machine = Machine { room_for_rows: 9.into(), ..Machine::new() };
    machine.details.settings = ThreadSettings {
        has_rows: 1,
        defers: 1,
        fetches: 1,
        tests: 1,
        key_fetches: 1,
        value_words: 1,
        ..ThreadSettings::default()
    };
    machine.details.fetches = vec![Fetch { source: FetchSource::RESULT, ..Fetch::default() }];
    let next = [Test::REJECT, Test::ACCEPT];
    machine.details.tests =
        vec![Test { mask: u64::MAX, words: 1, holds_for: Test::GREATER, next, ..Test::default() }];
    for result in [0, 7, 7, 0, 9] {
        machine.call_with(0, 0, || (machine.work(10 + result), result).1);
    }
    machine.details.fetches[0].loads = 1;
    machine.call_with(0, 0, || 7);
    let of = |(key, row): (&RowKey, &&ThreadTotals)| {
        (key.values[0], [&row.calls.entries, &row.sums[WORK][0]].map(Cell::get))
    };
    assert_eq!(
        machine.rows.borrow().iter().map(of).collect::<HashMap<_, _>>(),
        [(7, [2, 34]), (9, [1, 19])].into()
    );
    let ThreadCalls { entries, rejected, undecided, .. } = &machine.totals[0].calls;
    assert_eq!(
        ([entries, rejected, undecided].map(Cell::get), machine.is_clean()),
        ([0, 3, 1], true)
    );
}
