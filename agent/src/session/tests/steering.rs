//! The budget. A step with N calls takes N thousandths of a CPU if all are measured, and a tenth of
//! that if none is.

use super::{FIRST, Run, SECOND, Setup};
use crate::{base::ProgramId, model::Status, profile::Limits};

async fn with_budget(programs: &[ProgramId], budget: f64) -> Run {
    Setup { budget: Limits::firm(budget), ..Setup::of(programs) }.start().await
}

#[tokio::test(start_paused = true)]
async fn a_hundredfold_load_is_thinned_and_its_calls_stay_exact() {
    let mut run = with_budget(&[FIRST], 0.1).await;
    for (calls, is_thinned) in [(3, false), (300, true), (300, true), (3, false), (3, false)] {
        let interval = run.interval(&[(FIRST, calls)]).await;
        assert!(interval.true_overhead() <= 0.1, "{interval:?}");
        assert_eq!(interval.block(0).calls, 1000 * calls);
        assert_eq!(interval.block(0).status(), Status::empty());
        let measured = interval.tally(FIRST).measured as f64 / (1000 * calls) as f64;
        assert!(
            if is_thinned { (0.05..0.3).contains(&measured) } else { measured > 0.98 },
            "{interval:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_calls_are_thinned_to_five_percent() {
    let mut run = Setup { budget: Some(Limits::DEFAULT), ..Setup::of(&[FIRST]) }.start().await;
    for _ in 0..3 {
        let interval = run.interval(&[(FIRST, 120)]).await;
        assert!((0.02..0.05).contains(&interval.true_overhead()), "{interval:?}");
        assert_eq!(interval.block(0).calls, 120_000);
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_no_call_is_left_out_of_a_ranking_even_after_an_idle_interval() {
    let setup = Setup { budget: Some(Limits::DEFAULT), ranks_calls: true, ..Setup::of(&[FIRST]) };
    let mut run = setup.start().await;
    for calls in [120, 0, 0, 120] {
        let interval = run.interval(&[(FIRST, calls)]).await;
        assert_eq!(interval.tally(FIRST).measured, 1000 * calls);
    }
}

#[tokio::test(start_paused = true)]
async fn probes_whose_hook_alone_is_too_costly_detach_until_the_load_falls() {
    let mut run = with_budget(&[FIRST], 0.02).await;
    for _ in 0..5 {
        let interval = run.interval(&[(FIRST, 500)]).await;
        let (block, tally) = (interval.block(0), interval.tally(FIRST));
        assert!((0.005..=0.02).contains(&interval.true_overhead()), "{interval:?}");
        assert_eq!((block.calls, block.status()), (tally.probed, Status::DETACHED));
        assert!((block.attached() - tally.probed as f64 / tally.calls as f64).abs() < 0.005);
    }
    run.interval(&[(FIRST, 1)]).await;
    let calm = run.interval(&[(FIRST, 1)]).await;
    assert_eq!((calm.block(0).calls, calm.block(0).status()), (1000, Status::empty()));
}

#[tokio::test(start_paused = true)]
async fn a_hot_target_is_detached_alone() {
    let mut run = with_budget(&[FIRST, SECOND], 0.02).await;
    for _ in 0..5 {
        let interval = run.interval(&[(FIRST, 500), (SECOND, 1)]).await;
        assert!(interval.true_overhead() <= 0.02, "{interval:?}");
        assert_eq!(interval.block(0).status(), Status::DETACHED);
        assert_eq!((interval.block(1).calls, interval.block(1).status()), (1000, Status::empty()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_of_ten_times_the_calibrated_one_is_found_within_ten_seconds() {
    let mut run = with_budget(&[FIRST], 0.05).await;
    run.kernel.state().cost.measured *= 10.0;
    run.kernel.state().cost.passed_over *= 10.0;
    for second in 0..15 {
        let interval = run.interval(&[(FIRST, 20)]).await;
        // Until the next calibration, the session takes a fifth of a CPU for a fiftieth.
        assert_eq!(interval.true_overhead() <= 0.05, second >= 10, "{second}: {interval:?}");
        assert_eq!(interval.block(0).calls, 20_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_to_reattach_is_told_once_and_tried_again() {
    let mut run = with_budget(&[FIRST], 0.02).await;
    run.interval(&[(FIRST, 500)]).await;
    run.kernel.state().refuses_probes = true;
    for _ in 0..4 {
        let interval = run.interval(&[(FIRST, 1)]).await;
        assert_eq!(interval.block(0).status(), Status::DETACHED | Status::NOT_COUNTED);
    }
    assert!(run.supervisor.stream.is_stuck());
    assert_eq!(run.notes_with("the probes stay detached for now"), 1);

    run.kernel.state().refuses_probes = false;
    run.interval(&[(FIRST, 1)]).await;
    assert_eq!(run.interval(&[(FIRST, 1)]).await.block(0).calls, 1000);
    assert!(!run.supervisor.stream.is_stuck());
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_reads_its_maps_only_when_an_interval_ends() {
    let mut run = with_budget(&[FIRST], 0.01).await;
    run.interval(&[]).await;
    run.kernel.state().readings = 0;
    let burst = run.interval(&[(FIRST, 16)]).await;
    assert!(run.kernel.state().readings <= 2);
    // Nothing checks the budget meanwhile, so only one call in 16 is measured.
    assert_eq!((burst.block(0).calls, burst.tally(FIRST).measured), (16_000, 1000));
    run.interval(&[(FIRST, 16)]).await;
    assert!(run.kernel.state().readings >= 100);
}
