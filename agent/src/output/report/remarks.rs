//! What a reader should know before trusting the figures of a recording.

use std::{cmp::Reverse, collections::BTreeMap};

use super::number::Number;
use crate::{
    datafile::Container,
    output::{inert, log},
    replay::{Outcome, Rank, Table},
};

const FILES_NAMED: usize = 3;

#[derive(Default)]
pub struct Remarks {
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
}

impl Remarks {
    pub fn of(outcome: &Outcome) -> Self {
        let Outcome { header, trouble, findings, unverified } = outcome;
        let (mut warnings, mut notes) = (trouble.warnings.clone(), trouble.notes.clone());
        let mut warn = |count, what: &str, consequence: &str| {
            warnings.extend((count > 0).then(|| format!("{} {consequence}", counted(count, what))));
        };
        warn(
            trouble.lost,
            "record",
            "did not fit in the kernel's ring, so samples and names may be missing; raise perf's -m",
        );
        warn(
            trouble.truncated,
            "truncation",
            "of SPE data lost an unknown number of records; raise the period, or the AUX size in perf's -m",
        );
        warn(findings.damage.records, "SPE record", "had to be left out as damaged");
        warn(findings.untimed, "record", "without a time did not pass --time");
        if trouble.collisions > 0 {
            notes.push("samples collided, which favours quick operations; raise the period".into());
        }
        if findings.lacks_table {
            notes.push(match header.model_of(None) {
                None if header.models.is_empty() => "the CPU model is not known, so levels are only what the event bits prove; name it with --midr",
                _ => "the data sources of a CPU's model are not known, so its levels are only what the event bits prove",
            }.into());
        }
        if findings.lacks_conversion && header.container != Container::Raw {
            notes.push("SPE's timer cannot be related to the recording's clock, so records count as of their place in the file; record without --clockid".into());
        }
        if findings.lacks_threads && header.has_spe && header.container != Container::Raw {
            notes.push("nothing tells the thread of some SPE records; record with --switch-events and ts_enable=1".into());
        }
        if !unverified.is_empty() {
            let files = some_of(&unverified.iter().map(String::as_str).collect::<Vec<_>>());
            notes.push(format!("no build id vouches for the names in {files}, which are wrong if they come from another build"));
        }
        Self { warnings, notes }
    }

    #[must_use]
    pub fn with_rows(mut self, table: &Table, outcome: &Outcome) -> Self {
        if table.total.records + table.total.samples() == 0 {
            self.notes.push(match outcome.findings.filtered_out {
                0 => "the recording holds no samples".into(),
                count => format!("the filters leave none of {}; names must match whole, and a report without filters shows which are unknown", counted(count, "record")),
            });
        } else if let Rank::Event(event) = table.rank
            && table.total.of_event(event) == 0
        {
            self.notes.push(format!("no record or sample has the event {}", event.name));
        }
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for ((reason, file), &count) in &table.unnamed {
            by_reason.entry(*reason).or_default().push((count, &**file));
        }
        for (reason, mut files) in by_reason {
            files.sort_by_key(|&(count, _)| Reverse(count));
            let count = counted(files.iter().map(|(count, _)| count).sum(), "record");
            let files = some_of(&files.into_iter().map(|(_, file)| file).collect::<Vec<_>>());
            self.notes.push(format!(
                "no symbol for {count} in {files} ({}): {}",
                reason.word(),
                reason.explanation()
            ));
        }
        self
    }

    pub fn log(&self) {
        let warnings = self.warnings.iter().map(|text| ("warning", text));
        for (kind, text) in warnings.chain(self.notes.iter().map(|text| ("note", text))) {
            log(&format!("{kind}: {}\n", inert::line(text)));
        }
    }

    /// For a format that has no place for them.
    pub fn log_losses(outcome: &Outcome) {
        log(&format!("note: {}\n", losses(outcome)));
    }
}

pub fn losses(Outcome { header, trouble, findings, .. }: &Outcome) -> String {
    let of_rings = [(trouble.lost, "lost record"), (trouble.lost_samples, "lost sample")];
    let of_aux = [(trouble.truncated, "truncation"), (trouble.collisions, "collision")];
    let of_packets =
        [(findings.damage.records, "damaged record"), (findings.damage.bytes, "bad byte")];
    let (counts, rest) = match (header.container, header.has_spe) {
        (Container::Raw, _) => (of_packets.to_vec(), "; a raw buffer tells of no other losses"),
        (_, true) => ([of_rings, of_aux, of_packets].concat(), ""),
        (_, false) => (of_rings.to_vec(), ""),
    };
    counts.into_iter().map(|(count, what)| counted(count, what)).collect::<Vec<_>>().join(", ")
        + rest
}

pub fn counted(count: u64, what: &str) -> String {
    format!("{} {what}{}", Number::Count(count), if count == 1 { "" } else { "s" })
}

fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(FILES_NAMED) {
        Some((some, rest @ [_, ..])) => format!("{} and {} more", some.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
