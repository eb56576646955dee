//! `doctor`'s findings as text for people. The layout may change.

use std::fmt::{self, Write};

use thousands::Separable;

use crate::{
    doctor::{
        Check, CheckOutcome, Examination,
        self_test::{Agreement, Results, SelfTestFigure},
    },
    output::inert,
};

const PASSED: &str = "ok";
const FAILED: &str = "FAILED";
const NOT_TRIED: &str = "not tried";

pub fn render(examination: &Examination, version: &str) -> Result<String, fmt::Error> {
    let Examination { kernel, architecture, checks, self_test } = examination;
    let mut out =
        format!("spe-agent {version} on Linux {}, {architecture}\n\n", inert::line(kernel));
    checks.0.iter().try_for_each(|it| check(&mut out, it))?;

    let verdict = examination.verdict();
    writeln!(out, "\nWhat stat can count")?;
    for (what, answer) in [
        ("BPF programs (-b)", verdict.programs),
        ("kernel functions (-k)", verdict.kernel_functions),
        ("user functions (-u)", verdict.user_functions),
        ("hardware events", verdict.hardware_events),
        ("memory levels", verdict.memory_levels),
    ] {
        writeln!(out, "  {what:23}{answer}")?;
    }
    if let Some(self_test) = self_test {
        results(&mut out, self_test)?;
    }
    Ok(out)
}

fn check(out: &mut String, Check { id, outcome, finding }: &Check) -> fmt::Result {
    let (name, finding) = (id.to_string(), inert::line(finding));
    match outcome {
        CheckOutcome::Passed => writeln!(out, "  {PASSED:11}{name:21}{finding}"),
        CheckOutcome::NotTried(obstacle) => {
            writeln!(out, "  {NOT_TRIED:11}{name:21}needs {obstacle}")
        }
        CheckOutcome::Failed(cause) => {
            writeln!(out, "  {FAILED:11}{name:21}{finding}")?;
            [("effect", id.effect()), ("likely cause", cause.explanation), ("remedy", cause.remedy)]
                .iter()
                .try_for_each(|(label, text)| writeln!(out, "{label:>31}:  {text}"))
        }
    }
}

fn results(out: &mut String, results: &Results) -> fmt::Result {
    writeln!(out, "\n{:23}{:23}{:>20}{:>12}", "Self-test", "", "expected", "measured")?;
    results.comparisons.iter().try_for_each(|it| comparison(out, it))?;
    writeln!(out)?;
    if let Some(arguments) = &results.arguments {
        let kibibytes = |bytes: u64| format!("{} KiB", (bytes >> 10).separate_with_commas());
        let cache = results.cache_bytes.map_or_else(|| "none".to_owned(), kibibytes);
        let chase = kibibytes(results.chase_bytes);
        writeln!(out, "  ran: spe-agent stat {}", arguments.join(" "))?;
        writeln!(out, "  the chase covers {chase}; largest cache in sysfs: {cache}")?;
    }
    if let Some(error) = &results.error {
        writeln!(out, "  that failed: {}", inert::line(error))?;
    }
    let count = |wanted: fn(&SelfTestFigure) -> bool| {
        results.comparisons.iter().filter(|it| wanted(it)).count()
    };
    let (passed, failed) =
        (count(|it| it.agreement == Agreement::Passed), count(SelfTestFigure::has_failed));
    let untried = results.comparisons.len() - passed - failed;
    writeln!(out, "  {passed} passed, {failed} failed, {untried} not tried")
}

fn comparison(out: &mut String, comparison: &SelfTestFigure) -> fmt::Result {
    let &SelfTestFigure { workload, figure, least, most, measured, .. } = comparison;
    let number = |value: f64| ((value * 10.0).round() / 10.0).separate_with_commas();
    let expected = match most {
        None => format!("{} or more", number(least)),
        Some(most) if most > least => format!("{} to {}", number(least), number(most)),
        Some(_) => number(least),
    };
    let measured = format!("{:>12}", measured.map_or_else(|| "none".to_owned(), number));
    let (status, last) = match &comparison.agreement {
        Agreement::Passed => (PASSED, measured),
        Agreement::Failed => (FAILED, measured),
        Agreement::NotTried(reason) => (NOT_TRIED, format!("    {reason}")),
    };
    writeln!(out, "  {status:11}{:10}{figure:23}{expected:>20}{last}", workload.to_string())
}
