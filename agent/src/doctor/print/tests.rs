use super::*;
use crate::{
    doctor::{
        Check, CheckOutcome, Checks, Examination, Id,
        self_test::{Agreement, Results, SelfTestFigure, Workload},
    },
    perf::MissingSpe,
};

/// With the checks that the verdict goes by.
fn examination() -> Examination {
    let passed = [
        Id::KptrRestrict,
        Id::FentryProgram,
        Id::FentryKernel,
        Id::Kprobes,
        Id::Uprobes,
        Id::MovedCode,
    ];
    let checks = (passed.into_iter().chain([Id::CounterRead, Id::Pmu]))
        .map(|id| (id, CheckOutcome::Passed, "it worked"))
        .chain([
            (Id::Spe, CheckOutcome::Failed(MissingSpe::Kpti.into()), "no PMU\x1b[2J\u{9b}"),
            (Id::SpeSampling, CheckOutcome::NotTried(Id::Spe), ""),
            (Id::Stat, CheckOutcome::Passed, "ran with -b, -k, -u"),
        ])
        .map(|(id, outcome, finding)| Check { id, outcome, finding: finding.into() });
    let comparisons = [
        ("calls", 200.0, Some(200.0), Some(200.0), Agreement::Passed),
        ("instructions-per-call", 149_852.0, Some(150_152.0), Some(160_000.25), Agreement::Failed),
        ("cycles-per-load", 0.5, None, None, Agreement::Failed),
        ("l1-percent", 95.0, None, None, Agreement::NotTried("needs spe".into())),
    ]
    .map(|(figure, least, most, measured, agreement)| SelfTestFigure {
        workload: Workload::L1Loop,
        figure,
        least,
        most,
        measured,
        agreement,
    });
    Examination {
        kernel: "6.12.0".into(),
        architecture: "aarch64",
        checks: Checks(checks.collect()),
        self_test: Some(Results {
            arguments: Some(vec!["-u".into(), "/proc/self/exe:0x4000".into()]),
            error: None,
            cache_bytes: Some(32 << 20),
            chase_bytes: 4096,
            comparisons: comparisons.into(),
        }),
    }
}

#[test]
fn as_text() {
    insta::assert_snapshot!(text(&examination(), "1.2.3").unwrap());
}

#[test]
fn as_json() {
    insta::assert_snapshot!(json(&examination(), "1.2.3").unwrap());
}
