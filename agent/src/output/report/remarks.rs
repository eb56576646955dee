//! What a reader should know before trusting the figures of a recording.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    model::{Container, Dimension, Gap, Outcome, Rank, RecordingProfile, spe::Midr},
    output::{cachelines, drill::BIASED_LINES, inert, log, table::Number},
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
            "of SPE data dropped an unknown number of records; raise the period, or the AUX size in perf's -m",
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
        if findings.unchained > 0 {
            let count = counted(findings.unchained, "record");
            notes.push(format!("no call chain came with {count}, and SPE never gives one"));
        }
        if findings.chained > 0 && header.events.copy_stacks() {
            notes.push("the copies of stacks from --call-graph dwarf are not unwound, so callers in user space are missing; record with --call-graph fp".into());
        }
        if !unverified.is_empty() {
            let files = some_of(&unverified.iter().map(String::as_str).collect::<Vec<_>>());
            notes.push(format!("no build id vouches for the names in {files}, which are wrong if they come from another build"));
        }
        Self { warnings, notes }
    }

    #[must_use]
    pub fn with_rows(mut self, table: &RecordingProfile, outcome: &Outcome) -> Self {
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
        if let saturated @ 1.. = table.total.memory.stall().saturated {
            let loads = counted(saturated, "load");
            self.notes.push(format!("{loads} took longer than SPE can count, so latencies are too low there, and all of such a latency passes for stall"));
        }
        let header = &outcome.header;
        let mut models = header.models.values().copied().chain(header.model_of(None));
        if table.total.records > 0
            && table.keys.iter().any(|key| {
                matches!(key, Dimension::Line | Dimension::Pc | Dimension::Symoff | Dimension::Addr)
                    || key.is_of_branch()
            })
            && models.any(Midr::favours_branch_targets)
        {
            self.notes.push(BIASED_LINES.to_owned());
        }
        self.notes.extend(table.cachelines.iter().filter_map(|it| cachelines::dropped(it.dropped)));
        let unnamed = table.unnamed.iter().map(|((reason, file), &count)| {
            (("symbol", Gap::Symbol(*reason)), (count, Some(&**file)))
        });
        let gaps = table
            .gaps
            .iter()
            .map(|((what, gap, file), &count)| ((*what, *gap), (count, file.as_deref())));
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (reason, file) in unnamed.chain(gaps) {
            by_reason.entry(reason).or_default().push(file);
        }
        for ((what, reason), mut files) in by_reason {
            files.sort_by_key(|&(count, _)| Reverse(count));
            let count = counted(files.iter().map(|(count, _)| count).sum(), "record");
            let files: Vec<_> = files.into_iter().filter_map(|(_, file)| file).collect();
            let files =
                if files.is_empty() { String::new() } else { format!(" in {}", some_of(&files)) };
            self.notes.push(format!(
                "no {what} for {count}{files} ({}): {}",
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

    /// Logs the losses to stderr, for a format that has no place for them.
    pub fn log_losses(outcome: &Outcome) {
        log(&format!("note: {}\n", losses(outcome)));
    }
}

pub fn losses(Outcome { header, trouble, findings, .. }: &Outcome) -> String {
    let of_rings = [(trouble.lost, "dropped record"), (trouble.lost_samples, "dropped sample")];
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

/// What follows the rows that `--limit` shows.
pub fn more(hidden: usize) -> String {
    match hidden {
        0 => String::new(),
        _ => format!("  and {} more; --limit 0 shows all\n", Number::Count(hidden as u64)),
    }
}

fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(FILES_NAMED) {
        Some((some, rest @ [_, ..])) => format!("{} and {} more", some.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
