//! What a recording lacks: because the kernel lost it, or because the file is damaged.

#[derive(Clone, Debug, Default)]
pub struct Trouble {
    /// Records that did not fit in the kernel's ring.
    pub lost: u64,
    /// Samples that the PMU dropped. Newer versions of perf include `lost` in this too.
    pub lost_samples: u64,
    /// How often SPE stopped because its buffer was full. What it missed is not known.
    pub truncated: u64,
    /// How many `AUX` records flag that a sample collided with the one before it.
    pub collisions: u64,
    pub warnings: Vec<String>,
    /// How many records there are of each type.
    pub records: super::RecordCounts,
    pub notes: Vec<String>,
    /// How many records could not be understood, and the offset of the first.
    unreadable: Option<(u64, u64)>,
}

impl Trouble {
    pub(super) fn count_unreadable(&mut self, offset: u64) {
        self.unreadable.get_or_insert((0, offset)).0 += 1;
    }

    pub(super) fn stop(&mut self, offset: u64, why: &str) {
        self.warnings.push(format!("{why} at offset {offset}; what comes before that is reported"));
    }

    pub(super) fn conclude(&mut self) {
        if let Some((count, first)) = self.unreadable.take() {
            let records = if count == 1 { "record is" } else { "records are" };
            self.warnings.push(format!(
                "{count} {records} damaged and left out, the first at offset {first}"
            ));
        }
    }
}
