//! CPUs that go and come. The fake host sends no uevents, so they are found when an interval ends.

use super::{FIRST, Run, Setup};
use crate::{
    base::{Cpu, CpuSet},
    model::Status,
};

/// Makes 50 calls on `cpu`, and returns the interval's calls, lost calls and status.
async fn count_on(run: &mut Run, cpu: Cpu) -> (u64, u64, Status) {
    run.kernel.call(FIRST, cpu, 50);
    let interval = run.interval(&[]).await;
    let block = interval.block(0);
    (block.calls, block.lost, block.status())
}

#[tokio::test(start_paused = true)]
async fn counting_resumes_on_an_old_cpu_and_begins_on_a_new_one() {
    let mut run = Setup::of(&[FIRST]).start().await;
    for cpu in [Cpu(1), Cpu(2)] {
        run.kernel.unplug(cpu);
        run.kernel.state().online.insert(cpu);
        assert_eq!(count_on(&mut run, cpu).await, (50, 50, Status::HOTPLUG));
        assert_eq!(count_on(&mut run, cpu).await, (50, 0, Status::empty()));
        assert_eq!(run.notes_with(&format!("CPU {cpu} came online, and is counted")), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cpu_that_stays_away_or_is_not_named_spoils_nothing() {
    let only = Some(CpuSet::from_iter([Cpu(0), Cpu(1)]));
    let mut run = Setup { only, ..Setup::of(&[FIRST]) }.start().await;
    run.kernel.unplug(Cpu(1));
    run.kernel.state().online.insert(Cpu(2));
    run.kernel.call(FIRST, Cpu(2), 30);
    assert_eq!(count_on(&mut run, Cpu(0)).await, (50, 0, Status::empty()));
    assert_eq!(["CPU 1 went offline", "came online"].map(|text| run.notes_with(text)), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_cpu_that_gets_no_counters_is_told_of_once_and_tried_again() {
    let mut run = Setup::of(&[FIRST]).start().await;
    run.kernel.unplug(Cpu(1));
    run.kernel.state().online.insert(Cpu(1));
    for is_refused in [true, true, false] {
        run.kernel.state().refuses_counters = is_refused;
        assert_eq!(count_on(&mut run, Cpu(1)).await, (50, 50, Status::HOTPLUG));
    }
    assert_eq!(count_on(&mut run, Cpu(1)).await, (50, 0, Status::empty()));
    assert_eq!(run.notes_with("its calls are lost for now: the PMU is busy"), 1);
}
