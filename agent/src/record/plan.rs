//! What is to be recorded, and into which files.

use std::{ffi::OsString, path::PathBuf, str::FromStr, time::Duration};

use crate::{event::Pmus, perf::RecordConfig, sys::Topology, targets::ThreadFilter};

const YEAR: Duration = Duration::from_hours(365 * 24);

pub struct RecordPlan {
    pub record_config: RecordConfig,
    pub pmus: Pmus,
    pub topology: Topology,
    /// The processes of `-p`.
    pub filter: ThreadFilter,
    pub command: Vec<OsString>,
    pub output: PathBuf,
    pub rotation: Option<Rotation>,
    pub snapshots: Option<Snapshots>,
    pub fills_cache: bool,
    pub is_quiet: bool,
}

#[derive(Clone, Copy)]
pub struct Rotation {
    pub trigger: Trigger,
    pub most_files: Option<usize>,
}

/// What makes `--switch-output` start the next file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Signal,
    /// In bytes.
    Size(u64),
    Time(Duration),
}

impl FromStr for Trigger {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let time = |seconds: f64| {
            let time =
                Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok();
            time.filter(|time| (Duration::from_millis(100)..=YEAR).contains(time)).map(Self::Time)
        };
        // As in perf, `m` is minutes and `M` is mebibytes.
        let trigger = match unit {
            "signal" if number.is_empty() => Some(Self::Signal),
            "" => None,
            "ms" => time(0.001),
            "s" | "sec" => time(1.0),
            "m" | "min" => time(60.0),
            "h" => time(3600.0),
            "d" => time(24.0 * 3600.0),
            _ => size(text).filter(|&bytes| bytes > 0).map(Self::Size),
        };
        trigger.ok_or(
            "give `signal`, a size such as 100M, or a time from 100ms to 365d such as 30s or 5m; \
             put -- before a command",
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshots {
    pub at_end: bool,
    /// The size of each CPU's AUX ring.
    pub bytes: Option<u64>,
}

impl FromStr for Snapshots {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let rest = text.strip_prefix('e').unwrap_or(text);
        let advice = "give e, a size up to 1G, or both, as in e4M; put -- before a command";
        let bytes = (!rest.is_empty()).then(|| ring_size(rest).ok_or(advice)).transpose()?;
        Ok(Self { at_end: rest != text, bytes })
    }
}

fn size(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(text).ok()
}

pub fn ring_size(text: &str) -> Option<u64> {
    size(text).filter(|bytes| (1..=1 << 30).contains(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn triggers_are_read_as_perf_reads_them() {
        for (text, trigger) in [
            ("signal", Trigger::Signal),
            ("2M", Trigger::Size(2 << 20)),
            (" 1.5 GiB", Trigger::Size(3 << 29)),
            ("2m", Trigger::Time(Duration::from_mins(2))),
            ("0.5s", Trigger::Time(Duration::from_millis(500))),
        ] {
            assert_eq!(text.parse(), Ok(trigger));
        }
        for text in ["", "10", "0K", "0s", "-1s", "366d", "sleep", "1signal"] {
            assert!(text.parse::<Trigger>().is_err(), "{text}");
        }
    }

    #[test]
    fn snapshots_take_the_end_and_a_size() {
        let read = |text: &str| text.parse().map(|it: Snapshots| (it.at_end, it.bytes)).ok();
        let expected = [Some((false, None)), Some((true, None)), Some((true, Some(4096))), None];
        assert_eq!(["", "e", "e4K", "echo"].map(read), expected);
    }
}
