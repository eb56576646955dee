//! The syntax of `--time`. Pure.

use std::{ops::RangeInclusive, str::FromStr};

use anyhow::{Context, Result, anyhow, ensure};

use crate::base::Time;

#[derive(Clone, Debug, PartialEq)]
pub enum Periods {
    Absolute(Vec<RangeInclusive<Time>>),
    /// Shares of the recording, from 0 at the first sample to 1 at the last.
    Relative(Vec<RangeInclusive<f64>>),
}

impl Periods {
    /// `whole` is from the first sample to the last.
    pub fn within(&self, whole: &RangeInclusive<Time>) -> Vec<RangeInclusive<Time>> {
        let (first, last) = (whole.start().0, whole.end().0);
        let at = |share: f64| first.saturating_add((share * (last - first) as f64).round() as u64);
        // Neighbouring slices share no sample, and the last slice has the last.
        let end = |share: f64| if share >= 1.0 { last } else { at(share).saturating_sub(1) };
        match self {
            Self::Absolute(periods) => periods.clone(),
            Self::Relative(shares) => {
                shares.iter().map(|it| Time(at(*it.start()))..=Time(end(*it.end()))).collect()
            }
        }
    }
}

impl FromStr for Periods {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('%') {
            let slices = text.split(',').map(str::trim).filter(|slice| !slice.is_empty());
            return slices.map(relative).collect::<Result<_>>().map(Self::Relative);
        }
        // Blanks separate periods, so a blank after a comma is allowed only in a single period.
        let periods: Vec<_> = match text.matches(',').count() {
            0 | 1 => vec![text],
            _ => text.split_whitespace().collect(),
        };
        periods.into_iter().map(absolute).collect::<Result<_>>().map(Self::Absolute)
    }
}

fn absolute(period: &str) -> Result<RangeInclusive<Time>> {
    let bound =
        |text: &str, open| if text.trim().is_empty() { Some(open) } else { seconds(text.trim()) };
    let (start, end) = period
        .split_once(',')
        .and_then(|(start, end)| bound(start, Time(0)).zip(bound(end, Time::MAX)))
        .ok_or_else(|| {
            anyhow!("{period:?} is no period; write START,END in seconds like 12.5,13, or 0%-10%")
        })?;
    ensure!(start <= end, "the period {period} runs backwards; write the earlier time first");
    Ok(start..=end)
}

/// Parses seconds exactly, since a float would lose the nanoseconds of a long uptime.
fn seconds(text: &str) -> Option<Time> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let are_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    (are_digits && fraction.len() <= 9).then_some(())?;
    format!("{whole}{fraction:0<9}").parse().ok().map(Time)
}

fn relative(slice: &str) -> Result<RangeInclusive<f64>> {
    let percent = |text: &str| text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    let bounds = if let Some((start, end)) = slice.split_once('-') {
        percent(start).zip(percent(end))
    } else {
        let (size, nth) = slice.split_once('/').unwrap_or((slice, "1"));
        let nth = nth.trim().parse::<u32>().ok().map(f64::from);
        percent(size).zip(nth).map(|(size, nth)| (size * (nth - 1.0), size * nth))
    };
    let (start, end) = bounds.with_context(|| {
        format!("{slice:?} is no slice; write 20%-30%, or 10%/3 for the third tenth")
    })?;
    ensure!(
        0.0 <= start && start < end && end <= 100.0 + 1e-9,
        "the slice {slice} is not a part of 0% to 100%; slices count from 1"
    );
    Ok(start / 100.0..=if end > 100.0 - 1e-9 { 1.0 } else { end / 100.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_read_as_typed() {
        let whole = Time(1000)..=Time(2000);
        for (text, expected) in [
            ("1.5,2", &[(1_500_000_000, 2_000_000_000)][..]),
            (" 1.5, ", &[(1_500_000_000, u64::MAX)]),
            (
                ",.000000001 86400000.000000001,86400001",
                &[(0, 1), (86_400_000_000_000_001, 86_400_001_000_000_000)],
            ),
            ("10%/2, 90%-100%", &[(1100, 1199), (1900, 2000)]),
            ("25%", &[(1000, 1249)]),
        ] {
            let periods = text.parse::<Periods>().unwrap().within(&whole);
            let periods: Vec<_> = periods.iter().map(|it| (it.start().0, it.end().0)).collect();
            assert_eq!(periods, expected, "{text}");
        }
    }

    #[test]
    fn bad_periods_are_refused() {
        for text in [
            "",
            "5",
            "2,1",
            "1,2,3",
            "-1,2",
            "1e3,",
            "0.0000000001,",
            "10%/0",
            "10%/11",
            "30%-20%",
            "nan%",
        ] {
            assert!(text.parse::<Periods>().is_err(), "{text}");
        }
    }
}
