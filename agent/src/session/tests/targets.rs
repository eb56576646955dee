//! Targets that are reloaded, added and removed in mid-run.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;

use super::{FIRST, Run, SECOND, Setup, target};
use crate::{
    base::{Cpu, ProgramId, Slot},
    model::{Report, Status},
    output::Notes,
    session::{Choice, IntervalStream, LastChange, Need, Policy},
    targets::{Program, ReloadTracker, Targets},
};

async fn following_first() -> Run {
    let mut first = target(FIRST);
    first.reload_tracker = first.code.program().map(ReloadTracker::by_name);
    Setup { targets: vec![first], ..Setup::default() }.start().await
}

fn reload(run: &Run, id: ProgramId) {
    run.kernel.state().successor = Some(Program::fake(id, "filter"));
}

#[tokio::test(start_paused = true)]
async fn a_reloaded_program_is_found_within_100_ms_and_counted_with_the_old_one() {
    let (mut run, load) = (following_first().await, [(FIRST, 1), (SECOND, 1)]);
    reload(&run, SECOND);
    let during = run.interval(&load).await;
    assert_eq!((during.block(0).calls, during.block(0).status()), (1900, Status::RELOADED));
    let after = run.interval(&load).await;
    assert_eq!((after.block(0).calls, after.block(0).status()), (2000, Status::empty()));
    assert_eq!(run.notes_with("was reloaded, and is counted together with prog 2"), 1);
}

#[tokio::test(start_paused = true)]
async fn only_four_replaced_programs_keep_their_probes() {
    let mut run = following_first().await;
    for id in 2..=6 {
        assert!(run.kernel.slot_probing(FIRST).is_some());
        reload(&run, ProgramId(id));
        run.interval(&[]).await;
    }
    assert_eq!([FIRST, SECOND].map(|id| run.kernel.slot_probing(id)), [None, Some(Slot(0))]);
    assert_eq!(run.notes_with("no longer includes prog 1"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_takes_no_probes_is_not_passed_off_as_idle() {
    let mut run = following_first().await;
    run.kernel.state().refuses_probes = true;
    reload(&run, SECOND);
    for _ in 0..2 {
        let interval = run.interval(&[(SECOND, 1)]).await;
        assert!(interval.block(0).status().contains(Status::REPLACED | Status::NOT_COUNTED));
    }
    assert_eq!(run.notes_with("has a successor that is not counted"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_program_that_joins_a_tail_call_map_later_is_noticed() {
    let mut run = Setup::of(&[FIRST]).start().await;
    assert!(run.interval(&[]).await.block(0).is_idle());
    run.kernel.state().tail_called.insert(FIRST);
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert_eq!(
        run.interval(&[]).await.block(0).status(),
        Status::TAIL_CALLED | Status::NOT_SUPPORTED
    );
    let called = run.interval(&[(FIRST, 1)]).await;
    assert_eq!((called.block(0).calls, called.block(0).status()), (1000, Status::TAIL_CALLED));
}

/// A policy that always wants exactly these programs.
struct Wanted<const N: usize>([ProgramId; N]);

impl<const N: usize> Policy for Wanted<N> {
    fn need(
        &mut self,
        _: &mut IntervalStream,
        _: &Report,
        _: LastChange,
        _: &mut Notes,
    ) -> Option<Need> {
        Some(Need::OtherTargets(BTreeSet::new()))
    }

    fn choose(&mut self, stream: &mut IntervalStream, _: &mut Notes) -> Result<Choice> {
        let list = Vec::from(self.0.map(target));
        let kept = list.iter().filter_map(|target| stream.slot_of(&target.code)).collect();
        Ok(Choice {
            unwanted: stream.all_but(&kept),
            targets: Targets { list, ..Targets::default() },
        })
    }

    fn adopt(&mut self, _: &IntervalStream, _: &mut Notes) -> Result<()> {
        Ok(())
    }
}

/// Changes the targets, and returns the sum of the intervals that this cuts short.
fn retarget(run: &mut Run, mut policy: impl Policy) -> Result<Report> {
    let mut booked = Report::default();
    let book = &mut |report| booked += report;
    run.supervisor.retarget(&mut policy, &BTreeSet::new(), book, &mut run.notes)?;
    Ok(booked)
}

#[tokio::test(start_paused = true)]
async fn no_call_is_lost_or_misplaced_when_a_newcomer_takes_a_slot_over() {
    const THIRD: ProgramId = ProgramId(3);
    let mut run = Setup::of(&[FIRST, SECOND]).start().await;
    run.kernel.call(FIRST, Cpu(0), 10);
    run.kernel.call(SECOND, Cpu(0), 20);
    let booked = retarget(&mut run, Wanted([SECOND, THIRD])).unwrap();
    assert_eq!(booked.blocks.values().map(|block| block.calls).collect::<Vec<_>>(), [10, 20]);
    let next = run.interval(&[(FIRST, 1), (SECOND, 2), (THIRD, 3)]).await;
    assert_eq!([0, 1].map(|slot| next.block(slot).calls), [3000, 2000]);

    let too_many = retarget(&mut run, Wanted([FIRST, SECOND, THIRD])).unwrap_err();
    assert_eq!(too_many.to_string(), "the probes have no room for more targets");
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_ten_times_as_long_as_setting_up_took() {
    let mut run = Setup { took: Duration::from_millis(250), ..Setup::of(&[FIRST]) }.start().await;
    for is_due in [false, false, true] {
        let last = run.interval(&[]).await.report;
        let need = run.supervisor.need(&mut Wanted([SECOND]), &last, &mut run.notes);
        assert_eq!(need.is_some(), is_due);
    }
}
