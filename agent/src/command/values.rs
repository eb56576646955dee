//! How the enums of the layers below are spelt on the command line.

use clap::{ValueEnum, builder::PossibleValue};

use crate::{
    model::{Dimension, SampleSource, drill::Ranking},
    output::{compare::CompareFormat, report::ReportFormat},
};

impl ValueEnum for Dimension {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::OF_RECORDINGS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let in_perf = match self {
            Self::Sym => Some("symbol"),
            Self::Line => Some("srcline"),
            Self::Cacheline => Some("dcacheline"),
            _ => None,
        };
        Some(PossibleValue::new(self.name()).aliases(in_perf))
    }
}

impl ValueEnum for Ranking {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Stall, Self::Latency, Self::Samples]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Stall => PossibleValue::new("stall")
                .help("The time that loads took beyond a hit, once they were issued"),
            Self::Latency => {
                PossibleValue::new("latency").help("The summed latency of the loads that missed L1")
            }
            Self::Samples => PossibleValue::new("samples").help("How many there are"),
        })
    }
}

impl ValueEnum for ReportFormat {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Text, Self::Csv, Self::Json, Self::Folded, Self::Html, Self::Svg, Self::Pprof]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let value = PossibleValue::new;
        Some(match self {
            Self::Text => value("text"),
            Self::Csv => value("csv").help("RFC 4180, with a header"),
            Self::Json => value("json").help("One object"),
            Self::Folded => value("folded").help("A line for each call stack, for flame graphs"),
            Self::Svg => value("svg").help("A flame graph"),
            Self::Pprof => value("pprof").help("pprof's profile, packed with gzip"),
            Self::Html => value("html").help("One page, with charts"),
        })
    }
}

impl ValueEnum for SampleSource {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Spe => "spe",
            Self::Pebs => "pebs",
            Self::Ibs => "ibs",
            Self::Cycles => "cycles",
            Self::Timer => "cpu-clock",
        }))
    }
}

impl ValueEnum for CompareFormat {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Text => PossibleValue::new("text"),
            Self::Markdown => PossibleValue::new("markdown").alias("md"),
            Self::Csv => PossibleValue::new("csv"),
            Self::Json => PossibleValue::new("json"),
            Self::Html => PossibleValue::new("html"),
        })
    }
}
