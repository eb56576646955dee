//! The rows of callers, against a record of who made each call.

use std::collections::BTreeMap;

use super::*;

/// Entries, lost calls, calls that were not drawn, and the total work.
fn figures(totals: &ThreadTotals) -> [u64; 4] {
    let ThreadCalls { entries, lost, unframed, .. } = &totals.calls;
    [entries, lost, unframed, &totals.sums[WORK][0]].map(Cell::get)
}

impl Machine {
    fn with_rows(room: usize) -> Self {
        let mut machine = Self { room_for_rows: room.into(), ..Self::new() };
        (machine.details.settings.has_rows, machine.details.settings.by_caller) = (1, 1);
        machine
    }

    fn call_from(&self, address: u64, work: impl FnOnce()) {
        let frame_key = FrameKey::user(0x8000, address);
        self.enter(0, Role::empty(), frame_key);
        work();
        self.exit(0, Role::empty(), frame_key);
    }

    fn row_of(&self, address: u64) -> Option<[u64; 4]> {
        let key = RowKey { caller: Caller::user(address, PROCESS), ..RowKey::default() };
        self.rows.borrow().get(&key).copied().map(figures)
    }
}

proptest! {
    #[test]
    fn each_call_is_in_its_callers_row_or_else_in_the_targets_totals(
        actions in prop::collection::vec(action(), 0..200),
        room in 0..14usize,
    ) {
        let machine = Machine::with_rows(room);
        let Run { calls, work } = machine.run(actions)?;

        // The first to come get the rows.
        let mut rows = Vec::new();
        let places: Vec<_> = calls.iter().map(|call| {
            let row = (call.cpu, call.frame_key.returns_to());
            if rows.len() < room && !rows.contains(&(call.slot, row)) {
                rows.push((call.slot, row));
            }
            (call.slot, rows.contains(&(call.slot, row)).then_some(row))
        }).collect();
        let mut expected: BTreeMap<_, _> = (0..SLOTS).map(|slot| ((slot, None), [0; 4])).collect();
        for (call, &place) in calls.iter().zip(&places) {
            let figures = expected.entry(place).or_default();
            figures[0] += 1;
            figures[1] += u64::from(!call.returned);
        }
        for ((amount, stack), slot) in work.iter().flat_map(|work| (0..SLOTS).map(move |slot| (work, slot))) {
            if let Some(&innermost) = stack.iter().rfind(|&&call| calls[call].slot == slot && calls[call].returned) {
                expected.entry(places[innermost]).or_default()[3] += amount;
            }
        }

        let mut found: BTreeMap<_, _> = (0..SLOTS).map(|slot| ((slot, None), figures(&machine.totals[slot]))).collect();
        for (key, row) in machine.rows.borrow().iter() {
            found.insert((key.slot as usize, Some((key.cpu as usize, key.caller.address))), figures(row));
        }
        prop_assert_eq!(found, expected);
    }
}

#[test]
fn a_call_that_is_not_drawn_is_counted_for_its_caller() {
    let machine = Machine::with_rows(9);
    machine.call_from(0x10, || machine.work(5));
    machine.passes_over.set(true);
    machine.call_from(0x10, || machine.work(5));
    machine.call_from(0x20, || machine.work(5));
    assert_eq!(
        [0x10, 0x20].map(|from| machine.row_of(from)),
        [Some([2, 0, 1, 5]), Some([1, 0, 1, 0])]
    );
    assert_eq!(figures(&machine.totals[0]), [0; 4]);
}

#[test]
fn a_call_without_a_row_ends_where_it_began_though_its_caller_gets_one() {
    let machine = Machine::with_rows(0);
    machine.call_from(0x10, || {
        machine.work(5);
        machine.room_for_rows.set(1);
        let (site, frame_key) = (site(0, Role::empty()), FrameKey::user(0x9000, 0x10));
        machine.enter_in(task(1), site, frame_key);
        threads::exit(&machine, task(1), site, || frame_key, || 0);
    });
    assert_eq!(
        (figures(&machine.totals[0]), machine.row_of(0x10)),
        ([1, 0, 0, 5], Some([1, 0, 0, 0]))
    );
}

#[test]
fn a_signature_is_no_part_of_a_return_address() {
    assert_eq!(FrameKey::user(0x8000, 0x002a_aaaa_bbbb_0010).returns_to(), 0xaaaa_bbbb_0010);
    assert_eq!(Caller::kernel(0x93d5_8000_8001_0040), Caller::kernel(0xffff_8000_8001_0040));
    assert_eq!([Caller::kernel(0), Caller::user(0, PROCESS)], [Caller::UNKNOWN; 2]);
}
