//! `doctor`'s findings as one JSON object. Fields are only ever added.

use anyhow::Result;
use serde::Serialize;

use crate::{
    doctor::{
        Check, CheckOutcome, Examination, Verdict,
        self_test::{Agreement, Results, SelfTestFigure},
    },
    output::inert,
};

#[derive(Serialize)]
struct Document<'a> {
    version: &'a str,
    kernel: &'a str,
    architecture: &'a str,
    exit_status: u8,
    stat: Verdict,
    checks: Vec<CheckObject<'a>>,
    self_test: Option<SelfTestObject<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum JsonStatus {
    Ok,
    Failed,
    NotTried,
}

#[derive(Serialize)]
struct CheckObject<'a> {
    id: String,
    status: JsonStatus,
    finding: Option<&'a str>,
    needs: Option<String>,
    effect: Option<&'a str>,
    cause: Option<&'a str>,
    explanation: Option<&'a str>,
    remedy: Option<&'a str>,
}

#[derive(Serialize)]
struct SelfTestObject<'a> {
    arguments: Option<&'a [String]>,
    error: Option<&'a str>,
    cache_bytes: Option<u64>,
    chase_bytes: u64,
    comparisons: Vec<ComparisonObject<'a>>,
}

#[derive(Serialize)]
struct ComparisonObject<'a> {
    workload: String,
    figure: &'a str,
    status: JsonStatus,
    least: f64,
    most: Option<f64>,
    measured: Option<f64>,
    reason: Option<&'a str>,
}

pub fn render(examination: &Examination, version: &str) -> Result<String> {
    let document = Document {
        version,
        kernel: &examination.kernel,
        architecture: examination.architecture,
        exit_status: examination.exit_status(),
        stat: examination.verdict(),
        checks: examination.checks.0.iter().map(check).collect(),
        self_test: examination.self_test.as_ref().map(self_test),
    };
    Ok(format!("{}\n", inert::json(&serde_json::to_string_pretty(&document)?)))
}

fn check(Check { id, outcome, finding }: &Check) -> CheckObject<'_> {
    let (status, cause, needs) = match outcome {
        CheckOutcome::Passed => (JsonStatus::Ok, None, None),
        CheckOutcome::Failed(cause) => (JsonStatus::Failed, Some(cause), None),
        CheckOutcome::NotTried(obstacle) => {
            (JsonStatus::NotTried, None, Some(obstacle.to_string()))
        }
    };
    CheckObject {
        id: id.to_string(),
        status,
        finding: needs.is_none().then_some(finding),
        needs,
        effect: cause.map(|_| id.effect()),
        cause: cause.map(|cause| cause.word),
        explanation: cause.map(|cause| cause.explanation),
        remedy: cause.map(|cause| cause.remedy),
    }
}

fn self_test(results: &Results) -> SelfTestObject<'_> {
    SelfTestObject {
        arguments: results.arguments.as_deref(),
        error: results.error.as_deref(),
        cache_bytes: results.cache_bytes,
        chase_bytes: results.chase_bytes,
        comparisons: results.comparisons.iter().map(comparison).collect(),
    }
}

fn comparison(comparison: &SelfTestFigure) -> ComparisonObject<'_> {
    let &SelfTestFigure { workload, figure, least, most, measured, .. } = comparison;
    let (status, reason) = match &comparison.agreement {
        Agreement::Passed => (JsonStatus::Ok, None),
        Agreement::Failed => (JsonStatus::Failed, None),
        Agreement::NotTried(reason) => (JsonStatus::NotTried, Some(reason.as_str())),
    };
    ComparisonObject {
        workload: workload.to_string(),
        figure,
        status,
        least,
        most,
        measured,
        reason,
    }
}
