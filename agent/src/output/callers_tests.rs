//! The table and the rows of `--by caller`.

use agent_common::Reading;

use super::{tests::layout, *};
use crate::{
    base::Slot,
    event::EventId,
    model::{Bias, Count, Measured, Method, Profile, Status, TargetStats},
};

/// Each call takes these cycles and half as many instructions, besides the probes' 100 of each.
fn block(calls: u64, cycles: u64) -> TargetStats {
    let count = |each: u64| {
        let raw = Reading { count: calls * (each + 100), enabled: 1, running: 1 };
        let bias = Some(Bias { per_call: 100.0, noise: 0.0 }.times(calls as f64));
        let measured = Measured { raw, observed: calls, due: calls, bias, ..Measured::default() };
        Count::measured(measured, Method { scale: true, raw: false }).finish(0.0, true)
    };
    let counts = Profile::from_iter([(EventId(0), count(cycles)), (EventId(1), count(cycles / 2))]);
    TargetStats { calls, counts, ..TargetStats::default() }
}

fn print(format: Format, callers: impl IntoIterator<Item = (String, TargetStats)>) -> String {
    let mut target = TargetStats { caveats: Status::INLINED, ..TargetStats::default() };
    for (name, part) in callers {
        target += part.clone();
        target.callers.insert(name, part);
    }
    let report =
        Report { blocks: Profile::from_iter([((Slot(0), None), target)]), ..Report::default() };
    layout(format).render(&report, Period::Run, jiff::Timestamp::UNIX_EPOCH).unwrap()
}

#[test]
fn callers_are_ranked_by_the_first_event_and_unknown_counts_are_not_zero() {
    let missed = Count::missed(2, Status::empty()).finish(0.0, true);
    let counts = (0..2).map(|id| (EventId(id), missed)).collect();
    let callers = [
        ("often [app]", block(1000, 30)),
        ("dearly\n\x1b[2J [app]", block(10, 9000)),
        ("[unknown]", TargetStats { calls: 2, lost: 2, counts, ..TargetStats::default() }),
    ]
    .map(|(name, block)| (name.to_owned(), block));
    insta::assert_snapshot!(
        [Format::Text, Format::Csv].map(|format| print(format, callers.clone())).concat()
    );
}

#[test]
fn text_adds_the_least_callers_up_and_json_has_all() {
    let callers = || (1..=25).map(|number| (format!("f{number}"), block(1, 100 * number)));
    let text = print(Format::Text, callers());
    let last = text.lines().find(|line| line.ends_with("[5 more]")).unwrap();
    assert_eq!(
        last.split_whitespace().take(4).collect::<Vec<_>>(),
        ["4.6%", "1,500", "5", "300.0"]
    );
    assert!(text.contains(" f6\n") && !text.contains(" f5\n"), "{text}");
    assert_eq!(print(Format::Json, callers()).matches(r#""by":"caller""#).count(), 25 * 4);
}
