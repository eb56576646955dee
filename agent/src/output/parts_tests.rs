//! The table and the rows of `--by caller`.

use agent_common::Reading;

use super::{tests::layout, *};
use crate::{
    base::Slot,
    event::EventId,
    model::{Bias, Count, KeyValue, Measured, Method, PartKey, Profile, Status, TargetStats},
    symbol::{BuildId, DsoId, DsoName, Location},
};

/// Each call takes these cycles and half as many instructions, besides the probes' 100 of each.
pub(super) fn block(calls: u64, cycles: u64) -> TargetStats {
    let count = |each: u64| {
        let raw = Reading { count: calls * (each + 100), enabled: 1, running: 1 };
        let bias = Some(Bias { per_call: 100.0, noise: 0.0 }.times(calls as f64));
        let measured = Measured { raw, observed: calls, due: calls, bias, ..Measured::default() };
        Count::measured(measured, Method { scale: true, raw: false }).finish(0.0, true)
    };
    let counts = Profile::from_iter([(EventId(0), count(cycles)), (EventId(1), count(cycles / 2))]);
    TargetStats { calls, counts, ..TargetStats::default() }
}

pub(super) fn caller(name: &str) -> PartKey {
    PartKey::Values(vec![KeyValue::caller(Location {
        function: Ok(name.into()),
        ..Location::UNMAPPED
    })])
}

fn print(format: Format, callers: impl IntoIterator<Item = (PartKey, TargetStats)>) -> String {
    let mut target = TargetStats { caveats: Status::INLINED, ..TargetStats::default() };
    for (caller, part) in callers {
        target += part.clone();
        target.parts.insert(caller, part);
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
    .map(|(name, block)| (caller(name), block));
    insta::assert_snapshot!(
        [Format::Text, Format::Csv].map(|format| print(format, callers.clone())).concat()
    );
}

#[test]
fn text_adds_the_least_callers_up_and_json_has_all() {
    let callers = || (1..=25).map(|number| (caller(&format!("f{number}")), block(1, 100 * number)));
    let text = print(Format::Text, callers());
    let last = text.lines().find(|line| line.ends_with("[5 more]")).unwrap();
    assert_eq!(
        last.split_whitespace().take(4).collect::<Vec<_>>(),
        ["4.6%", "1,500", "5", "300.0"]
    );
    assert!(text.contains(" f6\n") && !text.contains(" f5\n"), "{text}");
    assert_eq!(print(Format::Json, callers()).matches(r#""by":"caller""#).count(), 25 * 4);
}

#[test]
fn a_function_in_two_builds_of_a_library_is_one_caller() {
    let in_build = |id| {
        let dso = DsoId { name: DsoName::File("libc.so.6".into()), build_id: BuildId::new(&[id]) };
        let (dso, function) = (Some(dso.into()), Ok("qsort".into()));
        PartKey::Values(vec![KeyValue::caller(Location { dso, function, ..Location::UNMAPPED })])
    };
    let apart = print(Format::Csv, [(in_build(1), block(3, 50)), (in_build(2), block(4, 50))]);
    assert_eq!(apart, print(Format::Csv, [(caller("qsort [libc.so.6]"), block(7, 50))]));
}
